"""Psychometric fits to the choices of one task: by ratio, by difference, and for each format."""

from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.tables import Tables
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.weber_fraction import (
    distinct_choices,
    fit_evidence,
    fit_ratio,
    fraction_of,
)
from weber_mi.experiments.shared.trials import clusters, one_option, scored
from weber_mi.stats import intervals
from weber_mi.stats.choices import ChoiceFit, auc
from weber_mi.stats.mantel import spearman


def ratio_tables(trials: Trials) -> Tables:
    """`ratio` has a row for the task and `formats` one for each format. Both need ratios.

    Each format has its own slope, lapse, bias for the first option and bias for the operand that
    is rewritten. `lead` is the ratio model's log-likelihood over the difference model's, per
    trial: its interval is Vuong's test, clustered by pair. `graded` is the better model's lead over
    one whose errors don't depend on how far apart the operands are. `overlap` is Spearman's rho of
    ratio with difference.
    """
    table = distinct_choices(scored(trials.table))
    if table.empty:
        return {}
    index = table[["domain", "task"]].iloc[0].to_dict()
    lead, formats = np.zeros((2, len(table))), []
    for name, part in table.groupby("format"):
        by_ratio, difference = fit_ratio(part), part["value_a"] - part["value_b"]
        for i, evidence in enumerate((difference, np.sign(difference))):
            rival = fit_evidence(part, evidence)
            lead[i, part.index] = by_ratio.log_likelihoods - rival.log_likelihoods
        formats.append({**index, "format": name, **_format_row(part, by_ratio)})
    pairs, a, b = clusters(table), table["value_a"], table["value_b"]
    row = {
        **index,
        "asks": "larger" if table["favours"].iloc[0] > 0 else "smaller",
        "pairs": pairs.max() + 1,
        "overlap": spearman(*(abs(x.to_numpy()) for x in (np.log(a / b), a - b))),
        "one_option": one_option(table["says_a"], table["key"]),
        **_skill(table),
        **intervals.mean(lead[0], pairs).columns("lead"),
        **intervals.mean(lead[1] - lead[0] * (lead[0].mean() < 0), pairs).columns("graded"),
    }
    return {"ratio": pd.DataFrame([row]), "formats": pd.DataFrame(formats)}


def _skill(table: pd.DataFrame) -> dict[str, float]:
    accuracy = intervals.proportion(table["correct"].to_numpy(), clusters(table))
    area = auc(table["logit"].to_numpy(), (table["key"] == "A").to_numpy(), clusters(table))
    return accuracy.columns("accuracy") | area.columns("auc")


def _format_row(part: pd.DataFrame, fit: ChoiceFit) -> dict[str, Any]:
    fraction = fraction_of(part, fit)
    return {
        "pairs": clusters(part).max() + 1,
        **_skill(part),
        **{name: getattr(fit, name) for name in ("slope", "bias", "side_bias", "lapse")},
        **fraction.columns("weber_fraction"),
        "status": fraction.status,
        "note": fraction.reason,
    }
