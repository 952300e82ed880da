"""Least-squares fits of distance to a difference on some scale of magnitude."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import orth
from scipy.spatial.distance import squareform
from scipy.special import boxcox
from scipy.stats import gmean

POWER_BOUNDS = (0.01, 2.0)
FREE_BOUNDS = (-1.0, 2.0)
_upper_triangle = lru_cache(maxsize=8)(np.triu_indices)
_CELLS_AT_ONCE = 2**18


class PowerFit(NamedTuple):
    """Each layer's best exponent, its R², and whether the search ended at a bound."""

    exponent: Float[np.ndarray, " layer"]
    r2: Float[np.ndarray, " layer"]
    at_bound: Bool[np.ndarray, " layer"]


def differences(scale: Float[np.ndarray, "*batch item"]) -> Float[np.ndarray, "*batch pair"]:
    """The RDM of a one-dimensional code."""
    first, second = _upper_triangle(scale.shape[-1], 1)
    return np.abs(scale[..., first] - scale[..., second])


def coordinates(euclidean: Float[np.ndarray, " pair"]) -> Float[np.ndarray, "item component"]:
    """Points with these distances, on their principal axes, largest first (classical scaling)."""
    squares = squareform(euclidean) ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
    variances, axes = np.linalg.eigh(-centred / 2)
    real = variances > 1e-12 * variances[-1]
    return (axes[:, real] * np.sqrt(variances[real]))[:, ::-1]


def standardise(x: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch n"]:
    """Centred and of length one, so that a dot product is Pearson's r. NaN for a constant row."""
    centred = x - x.mean(axis=-1, keepdims=True)
    length = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred / np.where(np.ptp(x, axis=-1, keepdims=True) > 0, length, np.nan)


def r_squared(
    observed: Float[np.ndarray, "*batch pair"], predicted: Float[np.ndarray, " pair"]
) -> Float[np.ndarray, "*batch"]:
    """Of `observed = a + b * predicted`."""
    return np.minimum((standardise(observed) @ standardise(predicted)) ** 2, 1.0)


def information(
    observed: Float[np.ndarray, "layer pair"], r2: Float[np.ndarray, " layer"], parameters: int
) -> tuple[Float[np.ndarray, " layer"], Float[np.ndarray, " layer"]]:
    """AIC and BIC as the paper defines them, which treats the pairs as independent."""
    n = observed.shape[-1]
    with np.errstate(divide="ignore"):
        misfit = n * np.log(observed.var(axis=-1) * (1 - r2))
    return misfit + 2 * parameters, misfit + parameters * np.log(n)


def fit_power(
    observed: Float[np.ndarray, "layer pair"],
    values: Float[np.ndarray, " item"],
    bounds: tuple[float, float] = POWER_BOUNDS,
) -> PowerFit:
    """The exponent of a Box-Cox scale, which is Stevens' above 0 and the logarithm at 0.

    The line's terms have a closed form, so only the exponent is searched: on a grid, then by a
    parabola through the best point. Fits that end on a bound tie there exactly.
    """
    grid, step = np.linspace(*bounds, 400, retstep=True)
    scaled = values / gmean(values)
    target = standardise(observed)
    parts = np.array_split(grid, min(len(grid) * target.shape[-1] // _CELLS_AT_ONCE + 1, len(grid)))
    predicted = (standardise(differences(boxcox(scaled, part[:, None]))) for part in parts)
    fits = np.hstack([target @ some.T for some in predicted]) ** 2
    best = fits.argmax(axis=1)
    middle = best.clip(1, len(grid) - 2)
    left, centre, right = (fits[np.arange(len(fits)), middle + i] for i in (-1, 0, 1))
    bend = left - 2 * centre + right
    vertex = grid[middle] + step * (left - right) / (2 * np.where(bend < 0, bend, np.nan))
    exponent = np.where(bend < 0, vertex.clip(*bounds), grid[best])
    r2 = (target * standardise(differences(boxcox(scaled, exponent[:, None])))).sum(axis=1) ** 2
    exponent[np.isnan(r2)] = np.nan
    return PowerFit(exponent, np.minimum(r2, 1.0), np.isin(exponent, bounds))


def joint_r_squared(
    observed: Float[np.ndarray, "layer pair"], predictors: Float[np.ndarray, "term pair"]
) -> Float[np.ndarray, " layer"]:
    """Of a regression on all the predictors."""
    return 1 - (residuals(standardise(observed), predictors) ** 2).sum(axis=-1)


def residuals(
    observed: Float[np.ndarray, "*batch pair"], predictors: Float[np.ndarray, "term pair"]
) -> Float[np.ndarray, "*batch pair"]:
    """What a regression on the predictors, with an intercept, leaves."""
    basis = span(predictors)
    return observed - observed @ basis @ basis.T


def span(predictors: Float[np.ndarray, "term pair"]) -> Float[np.ndarray, "pair rank"]:
    """An orthonormal basis of the predictors and an intercept."""
    terms = np.vstack([np.ones(predictors.shape[-1]), np.nan_to_num(standardise(predictors))])
    return orth(terms.T, rcond=1e-10)
