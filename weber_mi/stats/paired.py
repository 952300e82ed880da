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
    """The first less the second. The parts are indexed by unit, whose first word is its kind."""
    parts = pd.DataFrame({0: first_parts, 1: second_parts}).fillna(0)
    halves = np.array([(estimate.high - estimate.low) / 2 for estimate in (first, second)])
    kinds = [units.to_numpy() for _, units in parts.groupby(kind_of_unit) if len(units) > 1]
    shared = first_parts.index.intersection(second_parts.index)
    half = np.hypot(*halves)
    if kinds and 2 * len(shared) > len(parts):
        quantiles = [t.ppf(0.975, max(np.count_nonzero(u, axis=0).max() - 1, 1)) for u in kinds]
        explained = np.max(
            [q**2 * (u**2).sum(axis=0) for q, u in zip(quantiles, kinds, strict=True)], axis=0
        )
        paired = max(q**2 * (np.diff(u) ** 2).sum() for q, u in zip(quantiles, kinds, strict=True))
        half = np.sqrt(paired + (halves**2 - explained).clip(0).sum())
    value = first.value - second.value
    return Estimate(value, float(value - half), float(value + half))


def kind_of_unit(unit: str) -> str:
    return unit.partition(" ")[0]
