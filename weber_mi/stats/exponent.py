"""The exponent k: the difference needed for a given margin grows as the pair's size to the power k.

    margin = link(ln |a - b| - k ln sqrt(ab) + the offset of the pair's group)

Weber's law is k = 1, and a fixed difference k = 0. Any link that rises is allowed.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from weber_mi.core.estimate import Estimate
from weber_mi.stats import intervals
from weber_mi.stats.mantel import spearman
from weber_mi.stats.single_index import (
    IndexFit,
    Predictors,
    Vector,
    first_influence,
    fit_index,
    influence,
)

FEWEST_PAIRS = 30
_FEWEST_REPEATED_PAIRS = 12
"""Enough if each is answered afresh many times, as people answer a few standards and ratios."""
LEAST_RISE = 0.1
"""Of the mean margin, from the closest twentieth of the pairs to the farthest."""
_CLEARLY = 1.5
"""A slope counts if it is this many half-intervals from zero: about three standard errors."""
_ALIKE = 0.95
"""If ratio and difference rank the pairs more alike than this, they can't be told apart."""


class Pairs(NamedTuple):
    """Distinct pairs of positive values. `items` numbers each one's two members.

    Pairs of one `group`, such as those in one unit, are equally hard at the same size and distance.
    """

    margin: Vector
    smaller: Vector
    larger: Vector
    weight: Vector
    group: Int[np.ndarray, " n"]
    items: Int[np.ndarray, "n 2"]

    @property
    def log_distance(self) -> Vector:
        return np.log(self.larger - self.smaller)

    @property
    def log_size(self) -> Vector:
        return np.log(self.larger * self.smaller) / 2

    @property
    def offsets(self) -> Predictors:
        """A column for each group but the first."""
        return 1.0 * (self.group[:, None] == np.unique(self.group)[1:])

    def within_groups(self, x: Vector) -> Vector:
        """Subtract the mean of each pair's group."""
        means = np.bincount(self.group, x) / np.maximum(np.bincount(self.group), 1)
        return x - means[self.group]


class Exponent(NamedTuple):
    """`trend` is "rises", "flat", "falls" or "unclear". `slope` is the margin's on ln |a - b|."""

    k: Estimate
    trend: str
    slope: Estimate
    influence: Vector
    """Each pair's part in the error of k."""


_WITHOUT_A_RISE = {
    "flat": "confidence is flat: it is as high for close pairs as for distant ones",
    "falls": "confidence falls with distance: it is higher for close pairs than for distant ones",
    "unclear": "confidence does not rise significantly with distance",
}


def fit_exponent(pairs: Pairs) -> Exponent:
    """Fit k to the margins, if they rise with distance and size varies apart from it."""
    none = np.zeros(len(pairs.margin))
    # Each of a pair's two orders has a weight of one, if it is answered once.
    well_repeated = len(none) >= _FEWEST_REPEATED_PAIRS and pairs.weight.sum() >= 4 * FEWEST_PAIRS
    if len(none) < FEWEST_PAIRS and not well_repeated:
        too_few = Estimate.refused(
            f"there are only {len(none)} pairs: the fit needs {FEWEST_PAIRS}, or "
            f"{_FEWEST_REPEATED_PAIRS} that a person answers many times, at several baselines"
        )
        return Exponent(too_few, "unclear", too_few, none)
    trend, slope = distance_effect(pairs)
    if trend != "rises":
        return Exponent(Estimate.refused(_WITHOUT_A_RISE[trend]), trend, slope, none)
    distance = pairs.within_groups(pairs.log_distance)
    size = pairs.within_groups(pairs.log_size)
    if np.std(distance - size) < 0.05 or not spearman(distance, distance - size) < _ALIKE:
        why = (
            "ratio and difference rank these pairs alike, so more magnitudes and ratios are needed"
        )
        return Exponent(Estimate.refused(why), trend, slope, none)
    terms = np.column_stack([-size, pairs.offsets])
    data = (pairs.margin, distance, terms, pairs.weight)

    def squared_error(fit: IndexFit) -> float:
        return float(pairs.weight @ (pairs.margin - fit.predict(distance, terms)) ** 2)

    # The search starts from a fixed difference and from Weber's law.
    no_offsets = np.zeros(terms.shape[1] - 1)
    fit = min((fit_index(*data, np.r_[k, no_offsets]) for k in (0.0, 1.0)), key=squared_error)
    parts = first_influence(fit, *data)
    k = intervals.dyadic(fit.coefficients[0], parts, pairs.items, uneven=True)
    return Exponent(k, trend, slope, parts)


def distance_effect(pairs: Pairs) -> tuple[str, Estimate]:
    """Regress the margin on ln |a - b| at one smaller value, and name the trend."""
    root = np.sqrt(pairs.weight)
    others = np.column_stack([np.ones(len(root)), np.log(pairs.smaller), pairs.offsets])
    distance = pairs.log_distance - others @ np.linalg.lstsq(others, pairs.log_distance)[0]
    span = np.ptp(np.quantile(distance, [0.05, 0.95]))
    if span < 0.1:
        return "unclear", Estimate.refused(
            "the difference hardly varies independently of magnitude"
        )
    design = np.column_stack([distance, others]) * root[:, None]
    fitted = np.linalg.lstsq(design, pairs.margin * root)[0]
    parts = influence(design, pairs.margin * root - design @ fitted)
    slope = intervals.dyadic(fitted[0], parts, pairs.items)
    least = LEAST_RISE * abs(np.average(pairs.margin, weights=pairs.weight)) / span
    is_clear = abs(slope.value) > _CLEARLY * (slope.high - slope.value)
    if is_clear and abs(slope.value) > least:
        return "rises" if slope.value > 0 else "falls", slope
    is_flat = max(-slope.low, slope.high) < 2 * least
    return ("flat" if is_flat else "unclear"), slope
