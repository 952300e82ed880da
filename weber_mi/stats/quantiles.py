"""Quantiles of answers that come in steps, such as whole numbers or multiples of five."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

Values = Float[np.ndarray, " value"]
_RAREST = 1e-3
"""The share that is taken to lie beyond the last answer of a distribution."""


def smooth_quantiles(
    answers: Values, weights: Values, grid: Values, levels: Values, *, sampled: bool
) -> Values:
    """Each answer stands for all that is nearer to it than to its neighbours in the `grid`.

    Between the edges of those bins, the distribution function is interpolated on a probit scale.
    That is exact for a rounded normal, whose plain quartiles would jump, or coincide.
    """
    order = np.argsort(answers)
    answers, shares = answers[order], np.cumsum(weights[order]) / weights.sum()
    gaps = np.diff(grid) if len(grid) > 1 else np.ones(1)
    edges = np.r_[grid[0] - gaps[0] / 2, (grid[1:] + grid[:-1]) / 2, grid[-1] + gaps[-1] / 2]
    place = np.searchsorted(grid, answers)
    rarest = 0.5 / (weights.sum() + 1) if sampled else _RAREST
    z = ndtri(np.c_[np.r_[0, shares[:-1]], shares].clip(rarest, 1 - rarest))
    return np.interp(ndtri(levels), z.ravel(), np.c_[edges[place], edges[place + 1]].ravel())
