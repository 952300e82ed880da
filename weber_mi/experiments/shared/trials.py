"""Scoring: the one place where a model's answer is compared with the key."""

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Trials
from weber_mi.stats.intervals import Clusters, clusters_of_pairs

NEARLY_ALL = 0.95
NEVER = -30.0
"""The log-probability that stands for an option that was not chosen."""
REQUIRED = (
    "domain", "task", "pair", "baseline", "ratio", "text_a", "text_b", "key",
    "logp_a", "logp_b", "option_mass", "entropy", "valid", "chance",
)  # fmt: skip


def scored(table: pd.DataFrame) -> pd.DataFrame:
    """The trials with `logit`, `says_a`, `tie` and `correct`. As in the paper, a tie goes to B."""
    if missing := [column for column in REQUIRED if column not in table]:
        raise InputError(f"The trials lack the columns {missing}. Get them from `choose`.")
    if table.empty:
        raise InputError("There are no trials to analyse.")
    if strays := sorted(map(str, set(table["key"]) - {"A", "B"})):
        raise InputError(f"A key must be A or B, but the trials have {strays[:3]}. Recode them.")
    logit = table["logp_a"] - table["logp_b"]
    if logit.isna().any():
        raise InputError("Some trials have no score. Drop them, or ask the model again.")
    if "choices_only" in table and table["choices_only"].any():
        # Beside real log odds, a mere choice's would pass for great confidence.
        table, logit = table.assign(choices_only=True), -NEVER * np.sign(logit)
    correct = (logit > 0) == (table["key"] == "A")
    return table.assign(logit=logit, says_a=logit > 0, tie=logit == 0, correct=1.0 * correct)


def of_one_task(trials: Trials) -> pd.DataFrame:
    """The scored trials, which must be of a single task."""
    table = scored(trials.table)
    if len(table[["domain", "task"]].drop_duplicates()) > 1:
        raise InputError("These trials mix tasks, which must not be pooled. Pass one at a time.")
    return table


def one_option(says_a: pd.Series, key: pd.Series) -> bool:
    """Whether the model nearly always gives one answer although the key varies."""
    return bool(key.nunique() > 1 and max(says_a.mean(), 1 - says_a.mean()) >= NEARLY_ALL)


def pair_weights(table: pd.DataFrame) -> pd.Series:
    """A pair's orders share one trial's weight, or asking both would double every statistic."""
    return 1 / table.groupby("pair")["pair"].transform("size")


def clusters(table: pd.DataFrame) -> Clusters:
    """One cluster for each distinct pair of expressions.

    The design repeats some pairs many times and a model answers a repeat alike, so neither a
    repeat nor the swapped order is new evidence. Trials from elsewhere may bring their own.
    """
    if "cluster" in table:
        return table["cluster"].factorize()[0]
    return clusters_of_pairs(table["text_a"], table["text_b"])
