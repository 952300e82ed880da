"""What a set of magnitudes can tell apart, before any model is run."""

import numpy as np
import pandas as pd

from weber_mi.core import progress
from weber_mi.core.scales import scales
from weber_mi.experiments.scale import planted
from weber_mi.experiments.scale.accounts import ACCOUNTS, fixed
from weber_mi.experiments.scale.fits import FittedCode
from weber_mi.experiments.scale.order import Design
from weber_mi.experiments.scale.questions import FEWEST_TWINS, code_answers
from weber_mi.experiments.scale.summaries import by_metric
from weber_mi.stats.mantel import unit_ranks

_QUESTIONS = ("learned", "compressive", "logarithmic")


def confounds(items: pd.DataFrame) -> pd.DataFrame:
    """How alike the accounts are on these items. Near 1, no model could tell two of them apart."""
    ranks = pd.DataFrame({name: unit_ranks(gaps) for name, gaps in fixed(items, ACCOUNTS).items()})
    return (ranks.T @ ranks)[list(scales(items))]


def design_power(items: pd.DataFrame, simulations: int, seed: int) -> pd.DataFrame:
    """For each planted code, how often the questions about its order and its scale get a yes."""
    rng, rows = np.random.default_rng(seed), []
    items = items[items["format"] == "digits"] if "format" in items else items
    design = Design(items)
    # Only codes that these values can have are planted.
    kinds = [c for c in planted.CODES if "log" in scales(items) or c not in ("log", "square_root")]
    for done in range(simulations):
        progress.advance(done, simulations)
        blanks = (planted.plant(planted.CODES["noise"], items, rng) for _ in range(FEWEST_TWINS))
        twins = [by_metric(each) for each in blanks]
        for kind in kinds:
            code = FittedCode(planted.plant(planted.CODES[kind], items, rng), design)
            answers = code_answers(code, twins)
            rows.append({"code": kind} | {q: answers[q].answer == "yes" for q in _QUESTIONS})
    return pd.DataFrame(rows).groupby("code", sort=False).mean()
