"""A periodic component in an RDM, beyond what is smooth in magnitude."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from weber_mi.stats.mantel import permuted_rdms
from weber_mi.stats.scaling import differences, residuals, standardise


class Period(NamedTuple):
    period: float
    r: float
    """The partial correlation of distance with a circle of that period."""
    p: float
    """Allows for having tried every period."""


def best_period(
    observed: Float[np.ndarray, " pair"],
    values: Float[np.ndarray, " item"],
    periods: Float[np.ndarray, " period"],
    *,
    permutations: int,
    rng: np.random.Generator,
) -> Period:
    """Permutes the items of the residual RDM (Freedman and Lane), and takes the best each time."""
    linear, log = differences(values), differences(np.log(values))
    # Distances saturate and curve, and what that leaves must not pass for a long period.
    smooth = np.stack([linear, np.sqrt(linear), log, np.sqrt(log), log**2])
    left = residuals(observed, smooth)
    if not left.std() > 1e-9 * observed.std():
        return Period(np.nan, np.nan, np.nan)
    circles = standardise(residuals(np.abs(np.sin(np.pi * linear / periods[:, None])), smooth))
    r = circles @ standardise(left)
    reached = sum(
        ((standardise(residuals(permuted, smooth)) @ circles.T).max(axis=1) >= r.max()).sum()
        for permuted in permuted_rdms(left, permutations, rng)
    )
    return Period(float(periods[r.argmax()]), float(r.max()), (reached + 1) / (permutations + 1))
