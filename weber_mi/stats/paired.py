"""The difference between two estimates that were made on some of the same stimuli.

Each estimate comes with the influence u of every unit (an item, a swap, a wording) on its error.
For one kind of unit, the variance of the difference is the sum of (u - u')², where a unit that only
one estimate had counts as 0 in the other. Whatever of an interval its units don't account for is
added as independent. The kind that gives the widest interval decides. If most units are not
shared, the few that are would only add noise, and the two estimates count as independent.
"""

import numpy as np
import pandas as pd
from scipy.stats import t

from weber_mi.core.estimate import Estimate


def paired_difference(
    first: Estimate, second: Estimate, first_parts: pd.Series, second_parts: pd.Series
) -> Estimate:
    """Estimate the first less the second. The parts go by unit, whose first word is its kind."""
    return paired_test(first, second, first_parts, second_parts)[0]


def paired_test(
    first: Estimate, second: Estimate, first_parts: pd.Series, second_parts: pd.Series
) -> tuple[Estimate, float]:
    """Give the `paired_difference`, and the two-sided p-value that agrees with its interval."""
    parts = pd.DataFrame({0: first_parts, 1: second_parts}).fillna(0)
    halves = np.array([(estimate.high - estimate.low) / 2 for estimate in (first, second)])
    kinds = [units.to_numpy() for _, units in parts.groupby(kind_of_unit) if len(units) > 1]
    freedoms = [max(np.count_nonzero(units, axis=0).max() - 1, 1) for units in kinds]
    explained = [np.zeros(2)]
    paired = []
    for units, own_freedom in zip(kinds, freedoms, strict=True):
        squared_quantile = t.ppf(0.975, own_freedom) ** 2
        explained.append(squared_quantile * (units**2).sum(axis=0))
        paired.append(squared_quantile * (np.diff(units) ** 2).sum())
    by_units = np.max(explained, axis=0)
    # An interval that was cut off, as a correlation's is at 1, is narrower than its units' errors.
    unexplained = (halves**2 - by_units).clip(0).sum()
    shared = first_parts.index.intersection(second_parts.index)
    if kinds and 2 * len(shared) > len(parts):
        half = np.sqrt(max(paired) + unexplained)
        freedom = freedoms[int(np.argmax(paired))]
    else:
        half = np.sqrt(by_units.sum() + unexplained)
        # Unpaired, the fewest degrees of freedom are the safest.
        freedom = min(freedoms, default=np.inf)
    value = first.value - second.value
    statistic = abs(value) / max(half, 1e-300) * t.ppf(0.975, freedom)
    difference = Estimate(value, float(value - half), float(value + half))
    return difference, float(2 * t.sf(statistic, freedom))


def kind_of_unit(unit: str) -> str:
    return unit.partition(" ")[0]
