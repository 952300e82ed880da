"""Results by condition: a statistic for each level of a column, with its n and its interval.

An interval counts two kinds of sampling. Rows that repeat a stimulus, such as a pair in both
orders, are one cluster. Three or more prompt templates count as a sample of templates.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api.types import is_hashable
from scipy.special import stdtrit

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.tabular import CLASHING, condition_column
from weber_mi.stats.intervals import (
    FEWEST_WORDINGS,
    Clusters,
    clusters_of_pairs,
    of_clusters,
    wilson,
)

By = str | Sequence[str] | None
"""The column whose levels are the conditions, several to cross, or None for all rows together."""
Values = Float[np.ndarray, " row"]
Statistics = Callable[[pd.DataFrame], Mapping[str, Any]]
"""From the rows of one condition to the cells of its row in a summary."""


class Sampling(NamedTuple):
    """Each row's stimulus and prompt template, numbered from 0."""

    stimuli: Clusters
    templates: Clusters

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Sampling":
        """Read them from a table's columns.

        The stimulus is `cluster`, or else the pair `text_a` and `text_b` in either order, or else
        the `prompt`. The template is `template`, or else the `task`.
        """
        if "cluster" in rows:
            stimuli = _numbered(rows["cluster"])
        elif "text_a" in rows and "text_b" in rows:
            stimuli = clusters_of_pairs(rows["text_a"], rows["text_b"])
        else:
            stimuli = _numbered(rows["prompt"])
        templates = _numbered(rows["template" if "template" in rows else "task"])
        # One stimulus in several templates is a sample of templates.
        return cls(stimuli if stimuli.any() else templates, templates)

    def variance(self, values: Values) -> tuple[float, float]:
        """Return the variance of the values' mean, and its degrees of freedom.

        It is the cluster-robust variance over stimuli, plus whatever the templates vary beyond
        the noise of their own stimuli.
        """
        influence = (values - values.mean()) / len(values)
        variance = _clustered_variance(influence, self.stimuli)
        freedom = float(self.stimuli.max())
        n_templates = self.templates.max() + 1
        if n_templates < FEWEST_WORDINGS:
            return variance, freedom
        among_templates = _clustered_variance(influence, self.templates)
        cells = _numbered(self.stimuli * n_templates + self.templates)
        variance += max(among_templates - _clustered_variance(influence, cells), 0)
        if among_templates > 0:
            satterthwaite = (n_templates - 1) * (variance / among_templates) ** 2
            freedom = min(freedom, max(satterthwaite, 1))
        return variance, freedom


def by_condition(table: pd.DataFrame, by: By, statistics: Statistics) -> pd.DataFrame:
    """Compute `statistics` for each level of `by`. A missing value is a level of its own."""
    return tables_by_condition(table, by, lambda rows: pd.DataFrame([statistics(rows)]))


def tables_by_condition(
    table: pd.DataFrame, by: By, summarise: Callable[[pd.DataFrame], pd.DataFrame]
) -> pd.DataFrame:
    """Stack a table for each level of `by`, with the levels as its first columns."""
    columns = condition_columns(table, by)
    if not columns:
        return summarise(table)
    summaries = []
    for levels, rows in table.groupby(columns, dropna=False, observed=True):
        summary = summarise(rows)
        for column, level in reversed(list(zip(columns, levels, strict=True))):
            name = column.removesuffix(CLASHING)
            heading = name + CLASHING if name in summary else name
            summary.insert(0, heading, [level] * len(summary))
        summaries.append(summary)
    return pd.concat(summaries, ignore_index=True)


def condition_columns(table: pd.DataFrame, by: By) -> list[str]:
    """Return the table's columns that `by` names."""
    names = [by] if isinstance(by, str) else dict.fromkeys(() if by is None else by)
    columns = [condition_column(table, name) for name in names]
    for column in columns:
        if table[column].dtype == object and not table[column].map(is_hashable).all():
            raise InputError(f"The column {column!r} holds lists, which are no levels. Join them.")
    return columns


def mean(values: Values, sampling: Sampling, level: float = 0.95) -> Estimate:
    """Estimate a mean, with a t interval. A single stimulus gives no interval."""
    centre = float(values.mean())
    variance, freedom = sampling.variance(values)
    half_width = float(stdtrit(freedom, (1 + level) / 2) * np.sqrt(variance))
    return Estimate(centre, centre - half_width, centre + half_width)


def proportion(values: Values, sampling: Sampling, level: float = 0.95) -> Estimate:
    """Estimate a proportion, with Wilson's interval at the effective sample size.

    That size allows for the clusters and for the variance's degrees of freedom, as Korn and
    Graubard's does. If all stimuli score alike, each counts once.
    """
    share = float(values.mean())
    variance, freedom = sampling.variance(values)
    size = float(sampling.stimuli.max() + 1)
    if variance > 1e-20:
        # Independent rows need no allowance, since Wilson's interval estimates no variance.
        quantile = (1 + level) / 2
        allowance = (stdtrit(len(values) - 1, quantile) / stdtrit(freedom, quantile)) ** 2
        size = min(allowance * share * (1 - share) / variance, len(values))
    return wilson(share, size, level)


def accuracy_by(trials: pd.DataFrame, by: By = None, *, level: float = 0.95) -> pd.DataFrame:
    """Tabulate accuracy and the logit difference by condition, from the table of `Trials`.

    `help(wm.Trials.summary)` lists the columns. Trials without a score are left out.
    """
    if not 0 < level < 1:
        raise InputError(f"`level` is an interval's coverage, such as 0.95. It is {level!r}.")
    condition_columns(trials, by)
    scored = trials[(trials["logp_a"] - trials["logp_b"]).notna()]
    if scored.empty:
        raise InputError("There are no scored trials to summarise.")
    return by_condition(scored, by, lambda rows: accuracy_cells(rows, level))


def accuracy_cells(trials: pd.DataFrame, level: float = 0.95) -> dict[str, float]:
    """Compute one condition's row of `accuracy_by`."""
    sampling = Sampling.of(trials)
    log_odds = (trials["logp_a"] - trials["logp_b"]).to_numpy(float)
    key_is_a = (trials["key"] == "A").to_numpy()
    # As in the paper, a tie goes to option B.
    correct = ((log_odds > 0) == key_is_a).astype(float)
    cells: dict[str, float] = {"n": len(trials), "stimuli": int(sampling.stimuli.max()) + 1}
    cells |= proportion(correct, sampling, level).columns("accuracy")

    difference = logit_difference(trials)
    if "choices_only" in trials and trials["choices_only"].any():
        cells |= Estimate.refused("only the choices are known").columns("logit_difference")
        difference = np.sign(difference)
    else:
        cells |= mean(difference, sampling, level).columns("logit_difference")
    if "option_mass" in trials:
        cells["option_mass"] = trials["option_mass"].mean()
    return cells | _both_orders_cells(trials, difference, sampling, level)


def logit_difference(trials: pd.DataFrame) -> Values:
    """Return each trial's log-probability of the right answer less that of the wrong one."""
    log_odds = (trials["logp_a"] - trials["logp_b"]).to_numpy(float)
    return np.where(trials["key"] == "A", log_odds, -log_odds)


def _both_orders_cells(
    trials: pd.DataFrame, difference: Values, sampling: Sampling, level: float
) -> dict[str, float]:
    """Score each pair once in each template, by its mean logit difference over the two orders.

    A bias towards one position cancels in that mean. A tie counts as half right.
    """
    if "text_a" not in trials or "text_b" not in trials:
        return {}
    answers = pd.DataFrame(
        {
            "cluster": sampling.stimuli,
            "template": sampling.templates,
            "pair": clusters_of_pairs(trials["text_a"], trials["text_b"]),
            "key": trials["key"].to_numpy(),
            "difference": difference,
        }
    )
    orders = answers.groupby(["cluster", "template", "pair", "key"])["difference"].mean()
    pairs = orders.unstack("key").reindex(columns=["A", "B"]).dropna()
    if pairs.empty:
        return {}
    correct = (1 + np.sign(pairs.sum(axis=1).to_numpy())) / 2
    accuracy = proportion(correct, Sampling.of(pairs.reset_index()), level)
    return {"n_both_orders": len(pairs), **accuracy.columns("accuracy_both_orders")}


def _numbered(labels: pd.Series | np.ndarray) -> Clusters:
    return pd.factorize(labels, use_na_sentinel=False)[0]


def _clustered_variance(influence: Values, clusters: Clusters) -> float:
    return float(np.sum(of_clusters(influence, clusters) ** 2))
