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
LEAST_OPTION_MASS = 0.5
"""With less of the probability than this, the options must at least be the likeliest replies."""


def gives_neither_answer(table: pd.DataFrame) -> bool:
    """Whether a model would mostly reply to a question with neither of its two options.

    A sentence to continue can go on in many ways, so its options need hold no such share.
    """
    # A reply is spelt both with a space and without, and a continuation in one way.
    is_question = "option_a" not in table or len(table["option_a"].iloc[0]) == 2
    known = table["valid"].dropna()
    replies_with_an_option = len(known) > 0 and known.astype(bool).mean() >= 0.5
    has_little_mass = table["option_mass"].astype(float).mean() < LEAST_OPTION_MASS
    return bool(is_question and has_little_mass and not replies_with_an_option)


def bias(table: pd.DataFrame) -> float:
    """Return the bias towards option A: midway between the two keys' mean log odds."""
    logit = table["logit"].to_numpy()
    key_is_a = (table["key"] == "A").to_numpy()
    if key_is_a.all() or not key_is_a.any():
        return 0.0
    return float(logit[key_is_a].mean() + logit[~key_is_a].mean()) / 2


def centred(table: pd.DataFrame) -> pd.Series:
    """Return the log odds of the right answer, without the model's bias towards one option."""
    return (table["logit"] - bias(table)) * np.where(table["key"] == "A", 1, -1)


def sensitivity(table: pd.DataFrame) -> dict[str, Any]:
    """Give scored trials' `auc` and `unbiased_accuracy`, with intervals, and `can_compare`.

    The AUC is the chance that a trial whose key is A gets higher odds for A than one whose key is
    B. The unbiased accuracy is that of the log odds once their bias is taken away.
    """
    pairs = clusters(table)
    margin = centred(table).to_numpy()
    area = auc(table["logit"].to_numpy(), (table["key"] == "A").to_numpy(), pairs)
    right = (1 + np.sign(margin)) / 2
    if area.status == "ok":
        can_compare = area.value >= LEAST_AUC and area.low > 0.5
    else:
        lead: Estimate = intervals.mean(right - table["chance"].to_numpy(), pairs)
        can_compare = lead.value >= LEAST_LEAD and lead.low > 0
    can_compare = can_compare and not gives_neither_answer(table)
    accuracy = intervals.proportion(right, pairs).columns("unbiased_accuracy")
    return area.columns("auc") | accuracy | {"can_compare": bool(can_compare)}
