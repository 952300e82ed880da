"""A periodic component in a code, beyond what is smooth in magnitude."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import orth

from weber_mi.stats.scaling import residuals

_DEGREE = 5


class Period(NamedTuple):
    period: float
    share: float
    """Of the variance that smooth functions leave, how much a circle of that period explains."""
    p: float
    """Allows for having tried every period."""


def best_period(
    points: Float[np.ndarray, "item width"],
    values: Float[np.ndarray, " item"],
    periods: Float[np.ndarray, " period"],
    *,
    permutations: int,
    rng: np.random.Generator,
) -> Period:
    """Permutes the items' residuals (Freedman and Lane), and takes the best period each time.

    It works on the items, since an RDM's residuals grow with distance and can't be exchanged.
    """
    logs = np.log(values) - np.log(values).mean()
    smooth = np.stack([values, *(logs**power for power in range(1, _DEGREE + 1))])
    left = residuals(points.T, smooth)
    if not left.var() > 1e-12 * points.var():
        return Period(np.nan, np.nan, np.nan)

    angles = 2 * np.pi * values / periods[:, None]
    waves = residuals(np.stack([np.cos(angles), np.sin(angles)], axis=1), smooth)
    circles = [orth(each.T, rcond=1e-6) for each in waves.round(9)]
    # A circle has one dimension where its sine vanishes, so each is judged per dimension.
    ranks = np.array([max(circle.shape[1], 1) for circle in circles])
    projections = np.stack([(circle @ circle.T).ravel() for circle in circles])
    rest = residuals(np.eye(len(values)), smooth).ravel()

    def shares(gram: Float[np.ndarray, "item item"]) -> Float[np.ndarray, " period"]:
        return projections @ gram.ravel() / (rest @ gram.ravel())

    gram = left.T @ left
    observed = shares(gram)
    best = (observed / ranks).argmax()
    orders = (rng.permutation(len(values)) for _ in range(permutations))
    null = np.array([(shares(gram[np.ix_(order, order)]) / ranks).max() for order in orders])
    p = ((null >= observed[best] / ranks[best]).sum() + 1) / (permutations + 1)
    return Period(float(periods[best]), float(observed[best]), float(p))
