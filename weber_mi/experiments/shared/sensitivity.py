"""Can the model compare? That goes by sensitivity, since a bias can hide it from raw accuracy."""

from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.experiments.shared.trials import clusters
from weber_mi.stats import intervals
from weber_mi.stats.choices import auc

LEAST_AUC = 0.7
LEAST_LEAD = 0.2
"""Of accuracy over chance, in a task whose key never varies and which therefore has no AUC."""


def bias(table: pd.DataFrame) -> float:
    """The lean towards option A in scored trials: midway between the two keys' mean log odds."""
    means = table.groupby("key")["logit"].mean()
    return float(means.mean()) if len(means) == 2 else 0.0


def centred(table: pd.DataFrame) -> pd.Series:
    """The log odds of the right answer, without the model's lean towards one option."""
    return (table["logit"] - bias(table)) * np.where(table["key"] == "A", 1, -1)


def sensitivity(table: pd.DataFrame) -> dict[str, Any]:
    """For scored trials: `auc`, `unbiased_accuracy`, each with its interval, and `can_compare`.

    The AUC is the chance that a trial whose key is A gets higher odds for A than one whose key is
    B. The unbiased accuracy is that of the log odds once their lean is taken away.
    """
    pairs, margin = clusters(table), centred(table).to_numpy()
    area = auc(table["logit"].to_numpy(), (table["key"] == "A").to_numpy(), pairs)
    right = (1 + np.sign(margin)) / 2
    if area.status == "ok":
        can_compare = area.value >= LEAST_AUC and area.low > 0.5
    else:
        lead: Estimate = intervals.mean(right - table["chance"].to_numpy(), pairs)
        can_compare = lead.value >= LEAST_LEAD and lead.low > 0
    accuracy = intervals.proportion(right, pairs).columns("unbiased_accuracy")
    return area.columns("auc") | accuracy | {"can_compare": bool(can_compare)}
