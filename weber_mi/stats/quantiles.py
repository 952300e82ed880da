"""Quantiles of one prompt's answers, which come in steps such as whole numbers or fives."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

Values = Float[np.ndarray, " value"]
_RAREST = 1e-3
"""The share that is taken to lie beyond the last answer of a distribution."""
_FINE, _COARSEST = 0.1, 0.5
"""Steps, as shares of the median: one that needs no further evidence, and the largest there is."""


def smooth_quantiles(
    answers: Values, weights: Values, step: float, levels: Values, *, sampled: bool
) -> Values:
    """Estimate quantiles from distinct, rising answers that were rounded to a `step`.

    Each answer stands for a bin of that width, or up to halfway to a nearer neighbour. Between the
    bins' edges, the distribution function is interpolated on a probit scale. That is exact for a
    rounded normal, whose plain quartiles would jump, or coincide. A step of 0 gives those.
    """
    reach = np.minimum(np.diff(answers), step) / 2
    lower = answers - np.r_[min(step, abs(answers[0]) or step) / 2, reach]
    upper = answers + np.r_[reach, step / 2]
    shares = np.cumsum(weights) / weights.sum()
    rarest = 0.5 / (weights.sum() + 1) if sampled else _RAREST
    z = ndtri(np.c_[np.r_[0, shares[:-1]], shares].clip(rarest, 1 - rarest)).ravel()
    edges = np.c_[lower, upper].ravel()
    # A level that falls exactly between two bins gets the middle of the gap.
    below = np.interp(ndtri(levels) - 1e-9, z, edges)
    above = np.interp(ndtri(levels) + 1e-9, z, edges)
    return (below + above) / 2


def rounding_step(answers: Values, weights: Values) -> float:
    """Find the step to which distinct, rising answers were rounded: their smallest gap.

    A wide gap may instead be that to a wild answer, as 2000 is beside 200. It counts as a step only
    if a second gap is like it. Otherwise the step is 0.
    """
    gaps = np.sort(np.diff(answers))
    if not len(gaps):
        return 0.0
    median = abs(answers[np.searchsorted(np.cumsum(weights), weights.sum() / 2)])
    smallest = float(gaps[0])
    are_neighbours = smallest == 1 and not (answers % 1).any()
    is_repeated = len(gaps) > 1 and gaps[1] <= 2 * smallest
    if are_neighbours or smallest <= (_COARSEST if is_repeated else _FINE) * median:
        return smallest
    return 0.0
