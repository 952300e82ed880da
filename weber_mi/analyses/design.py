"""What a set of magnitudes can tell apart, before any model is run."""

import numpy as np
import pandas as pd

from weber_mi.analyses import planted
from weber_mi.analyses.accounts import ACCOUNTS, fixed
from weber_mi.analyses.code_questions import TWINS, code_answers
from weber_mi.analyses.summaries import summarise
from weber_mi.core import progress
from weber_mi.core.scales import scales
from weber_mi.stats.mantel import unit_ranks


def confounds(items: pd.DataFrame) -> pd.DataFrame:
    """Spearman's rho of each scale with each that has nothing to fit."""
    ranks = pd.DataFrame({name: unit_ranks(gaps) for name, gaps in fixed(items, ACCOUNTS).items()})
    return (ranks.T @ ranks)[list(scales(items))]


def design_power(items: pd.DataFrame, simulations: int, seed: int) -> pd.DataFrame:
    """For each planted code, how often each question about the code gets a yes."""
    rng, rows = np.random.default_rng(seed), []
    words = "format" in items and items["format"].nunique() > 1
    items = items.drop_duplicates("value")
    # Only codes that these values can have are planted.
    kinds = [c for c in planted.CODES if "log" in scales(items) or c not in ("log", "square_root")]
    for done in range(simulations):
        progress.advance(done, simulations)
        codes = [planted.CODES["noise"]] * TWINS + [planted.CODES[kind] for kind in kinds]
        made = [summarise(planted.plant(code, items, rng, words=words)) for code in codes]
        for name, subject in zip(kinds, made[TWINS:], strict=True):
            answers = code_answers(subject, made[:TWINS])
            rows.append({"code": name} | {q: each.answer == "yes" for q, each in answers.items()})
    return pd.DataFrame(rows).groupby("code", sort=False).mean()
