"""The paper's psychometric function, fitted to many data sets at once.

P(correct) = lapse / 2 + (1 - lapse) * Phi(intercept + slope * x), where x is the log ratio.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

Counts = Float[np.ndarray, "fit level"]
Levels = Float[np.ndarray, " level"]
_LOWER = np.array([-np.inf, 1e-6, 0.0])
_UPPER = np.array([np.inf, 1e3, 0.5])


class Curves(NamedTuple):
    intercept: Float[np.ndarray, " fit"]
    slope: Float[np.ndarray, " fit"]
    lapse: Float[np.ndarray, " fit"]

    def __call__(self, x: Levels) -> Counts:
        rise = ndtr(self.intercept[:, None] + self.slope[:, None] * x)
        return np.clip(self.lapse[:, None] / 2 + (1 - self.lapse[:, None]) * rise, 1e-10, 1 - 1e-10)

    def threshold(self) -> Float[np.ndarray, " fit"]:
        """Where the curve reaches 75%. Infinite if it never does."""
        return (ndtri((0.75 - self.lapse / 2) / (1 - self.lapse)) - self.intercept) / self.slope


def fit_curves(x: Levels, correct: Counts, total: Counts) -> Curves:
    """Maximum likelihood: the best point of a grid, then damped Fisher scoring within bounds.

    The likelihood is flat and has several peaks, so one starting point would not do.
    """
    theta = _best_of_grid(x, correct, total)
    fit = _log_likelihood(theta, x, correct, total)
    damping = np.full(len(theta), 1e-3)
    active = np.arange(len(theta))
    for _ in range(200):
        k, n = correct[active], total[active]
        trial = _step(theta[active], x, k, n, damping[active])
        gain = _log_likelihood(trial, x, k, n) - fit[active]
        better = gain > 0
        theta[active[better]] = trial[better]
        fit[active[better]] += gain[better]
        damping[active] = np.maximum(damping[active] * np.where(better, 0.3, 6), 1e-9)
        active = active[(np.abs(gain) > 1e-9) & (damping[active] < 1e8)]
        if not len(active):
            break
    return Curves(*theta.T)


def _best_of_grid(x: Levels, correct: Counts, total: Counts) -> Float[np.ndarray, "fit 3"]:
    start, slope, lapse = (
        axis.ravel()
        for axis in np.meshgrid(
            np.r_[-6, -4, np.linspace(-2.5, 2.5, 21)],
            np.geomspace(0.1, 100, 16) / np.ptp(x),
            [0, 0.03, 0.08, 0.15, 0.25, 0.35, 0.45],
        )
    )
    grid = np.column_stack([start - slope * x.min(), slope.clip(max=_UPPER[1]), lapse])
    p = Curves(*grid.T)(x)
    logs, counts = np.log(np.hstack([p, 1 - p])).T, np.hstack([correct, total - correct])
    parts = np.array_split(counts, len(counts) // 256 + 1)
    return grid[np.concatenate([(part @ logs).argmax(axis=1) for part in parts])]


def _log_likelihood(
    theta: Float[np.ndarray, "fit 3"], x: Levels, correct: Counts, total: Counts
) -> Float[np.ndarray, " fit"]:
    p = Curves(*theta.T)(x)
    return (correct * np.log(p) + (total - correct) * np.log1p(-p)).sum(axis=1)


def _step(
    theta: Float[np.ndarray, "fit 3"],
    x: Levels,
    correct: Counts,
    total: Counts,
    damping: Float[np.ndarray, " fit"],
) -> Float[np.ndarray, "fit 3"]:
    z, p = theta[:, :1] + theta[:, 1:2] * x, Curves(*theta.T)(x)
    density = (1 - theta[:, 2:]) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    jacobian = np.stack([density, density * x, 0.5 - ndtr(z)], axis=1)
    gradient = np.einsum("fpl,fl->fp", jacobian, (correct - total * p) / (p * (1 - p)))
    # A parameter that presses on its bound sits this step out.
    free = ~(((theta <= _LOWER) & (gradient < 0)) | ((theta >= _UPPER) & (gradient > 0)))
    jacobian *= free[:, :, None]
    fisher = (jacobian * (total / (p * (1 - p)))[:, None]) @ jacobian.transpose(0, 2, 1)
    fisher = fisher * (1 + damping[:, None, None] * np.eye(3)) + 1e-9 * np.eye(3)
    move = np.linalg.solve(fisher, (gradient * free)[..., None])[..., 0]
    return np.clip(theta + move, _LOWER, _UPPER)
