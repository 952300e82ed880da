"""Scoring: the one place where a model's answer is compared with the key."""

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Trials
from weber_mi.stats.intervals import Clusters, clusters_of_pairs

NEARLY_ALL = 0.95
NEVER = -30.0
"""The log-probability that stands for an option that was not chosen."""
MOST_WITHOUT_LOG_ODDS = 0.1
"""If a larger share of a task's trials has only a choice, the task is analysed by its choices.

An API omits the log-probability of the surest answers, so the rest would understate confidence.
"""
SCORES = ["logit", "says_a", "tie", "correct"]
"""The columns that `scored` adds."""
REQUIRED = (
    "domain", "task", "pair", "baseline", "ratio", "text_a", "text_b", "key",
    "logp_a", "logp_b", "option_mass", "entropy", "valid", "chance",
)  # fmt: skip


def scored(table: pd.DataFrame, *, at_standard: bool = False) -> pd.DataFrame:
    """Add `logit`, `says_a`, `tie` and `correct` to trials. As in the paper, a tie goes to B.

    Trials at a standard have equal values and an empty key. They are left out unless `at_standard`
    is true, and then they are keyed as if B were very slightly the larger.
    """
    if missing := [column for column in REQUIRED if column not in table]:
        raise InputError(
            f"The trials lack the columns {missing}. Get them from `choose` on wm.comparisons. "
            "For prompts of your own, use trials.summary(by=...)."
        )
    has_no_key = table["key"].fillna("") == ""
    if has_no_key.any() and {"value_a", "value_b", "favours"} <= set(table):
        is_standard = has_no_key & (table["value_a"] == table["value_b"])
        as_if_b_larger = np.where(table["favours"] > 0, "B", "A")
        table = table.assign(key=table["key"].mask(is_standard, as_if_b_larger))
        table = table if at_standard else table[~is_standard]
    if table.empty:
        raise InputError("There are no trials to analyse.")
    if strays := sorted(map(str, set(table["key"]) - {"A", "B"})):
        raise InputError(f"A key must be A or B, but the trials have {strays[:3]}. Recode them.")
    table = _with_log_odds(table)
    says_a = table["logit"] > 0
    correct = says_a == (table["key"] == "A")
    return table.assign(says_a=says_a, tie=table["logit"] == 0, correct=1.0 * correct)


def _with_log_odds(table: pd.DataFrame) -> pd.DataFrame:
    """Add `logit`. A few trials that lack it don't cost the others theirs."""
    table = table.assign(logit=table["logp_a"] - table["logp_b"])
    few = max(1, MOST_WITHOUT_LOG_ODDS * len(table))
    if unscored := table["logit"].isna().sum():
        if unscored > few or unscored == len(table):
            raise InputError(
                f"{unscored} of the {len(table)} trials have no score. Drop them, or ask the "
                "model again."
            )
        table = table.dropna(subset="logit")
    if "choices_only" not in table or not table["choices_only"].any():
        return table
    is_choice = table["choices_only"].astype(bool)
    choice = np.sign(table["logit"])
    if is_choice.sum() > few or is_choice.all():
        return table.assign(choices_only=True, logit=-NEVER * choice)
    # A mere choice's code would pass for great confidence, so it gets the typical confidence. It
    # still counts as right or wrong, and the fits of confidence leave its pair out.
    typical = table["logit"][~is_choice].abs().median()
    return table.assign(logit=table["logit"].mask(is_choice, choice * typical))


def has_choices_only(trials: pd.DataFrame) -> bool:
    """Whether scored trials' log odds merely code each choice, so that their size means nothing."""
    return "choices_only" in trials and bool(trials["choices_only"].all())


def of_one_task(trials: Trials, *, at_standard: bool = False) -> pd.DataFrame:
    """Score trials, which must be of a single task."""
    table = scored(trials.table, at_standard=at_standard)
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
