"""Least-squares fits of distance to a difference on some scale of magnitude."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import squareform

POWER_BOUNDS = (0.01, 2.0)


class PowerFit(NamedTuple):
    exponent: Float[np.ndarray, " layer"]
    r2: Float[np.ndarray, " layer"]
    at_bound: Bool[np.ndarray, " layer"]


def differences(scale: Float[np.ndarray, "*batch item"]) -> Float[np.ndarray, "*batch pair"]:
    """The RDM of a one-dimensional code."""
    first, second = np.triu_indices(scale.shape[-1], 1)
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
    observed: Float[np.ndarray, "layer pair"], values: Float[np.ndarray, " item"]
) -> PowerFit:
    """Stevens' exponent. A grid finds the best basin, since the line's terms have a closed form."""
    grid = np.linspace(*POWER_BOUNDS, 200)
    coarse = np.stack([r_squared(observed, differences(values**beta)) for beta in grid], axis=1)
    exponent, r2 = np.full((2, len(observed)), np.nan)
    for layer in np.flatnonzero(np.isfinite(coarse).all(axis=1)):
        best = int(coarse[layer].argmax())
        found = minimize_scalar(
            lambda beta, d=observed[layer]: -r_squared(d, differences(values**beta)),
            bounds=(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]),
            options={"xatol": 1e-8},
        )
        # The grid holds the bounds exactly, so fits that end there tie instead of ranking by noise.
        r2[layer], exponent[layer] = max((coarse[layer, best], grid[best]), (-found.fun, found.x))
    return PowerFit(exponent, r2, np.isin(exponent, POWER_BOUNDS))
