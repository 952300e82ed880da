"""The paper's psychometric function, fitted to many data sets at once, and its Weber fraction.

P(correct) = lapse / 2 + (1 - lapse) * Phi(intercept + slope * x), where x is the log ratio. The
Weber fraction is the ratio at which 75% of answers are right, minus one.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from weber_mi.core.estimate import Estimate
from weber_mi.stats.intervals import Clusters, bca, bounded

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
        k = correct[active]
        n = total[active]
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
    logs = np.log(np.hstack([p, 1 - p])).T
    counts = np.hstack([correct, total - correct])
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
    z = theta[:, :1] + theta[:, 1:2] * x
    p = Curves(*theta.T)(x)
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


MIN_RATIOS = 4
MIN_PAIRS_PER_RATIO = 5


class WeberFit(NamedTuple):
    fraction: Estimate
    curve: Curves | None = None


def fit_weber_fraction(
    ratios: Float[np.ndarray, " n"],
    correct: Float[np.ndarray, " n"],
    weights: Float[np.ndarray, " n"],
    clusters: Clusters,
    *,
    resamples: int,
    rng: np.random.Generator,
) -> WeberFit:
    """The fit and its BCa interval, which redraws whole clusters within each ratio."""
    levels = np.unique(ratios)
    # Each level is a table of clusters by (weighted successes, weighted trials).
    tables = []
    for level in levels:
        at = ratios == level
        members = np.unique(clusters[at], return_inverse=True)[1]
        sums = [np.bincount(members, w[at]) for w in (weights * correct, weights)]
        tables.append(np.column_stack(sums))
    if sum(len(table) >= MIN_PAIRS_PER_RATIO for table in tables) < MIN_RATIOS:
        needs = f"{MIN_RATIOS} ratios with {MIN_PAIRS_PER_RATIO} distinct pairs each"
        return WeberFit(Estimate.refused(f"too few trials: a fit needs {needs}"))

    x = np.log(levels)

    def fit(counts: Float[np.ndarray, "fit level 2"]) -> Curves:
        return fit_curves(x, counts[..., 0], counts[..., 1])

    totals = np.array([table.sum(axis=0) for table in tables])
    curve = fit(totals[None])
    threshold = float(curve.threshold()[0])
    if not x[0] <= threshold <= x[-1]:
        side = f"above 75% even at the smallest ratio, {levels[0]:g}"
        if threshold > x[-1]:
            side = f"below 75% even at the largest ratio, {levels[-1]:g}"
        return WeberFit(Estimate.refused(f"the fitted accuracy is {side}"), curve)

    # Clusters come in few kinds, so a draw is a multinomial count of each kind.
    drawn = []
    left_out = []
    repeats = []
    for level, table in enumerate(tables):
        kinds, counts = np.unique(table.round(10), axis=0, return_counts=True)
        drawn.append(rng.multinomial(len(table), counts / len(table), resamples) @ kinds)
        left_out.append(totals - np.eye(len(levels))[level, :, None] * kinds[:, None])
        repeats.append(counts)
    jackknife = np.repeat(fit(np.concatenate(left_out)).threshold(), np.concatenate(repeats))
    low, high = bca(threshold, fit(np.stack(drawn, axis=1)).threshold(), jackknife)
    if low < x[0] and high > x[-1]:
        return WeberFit(Estimate.refused("its interval spans every tested ratio"), curve)
    with np.errstate(over="ignore"):
        value, low, high = np.expm1([threshold, low, high]).tolist()
    beyond = "" if levels[0] <= 1 + low and 1 + high <= levels[-1] else _BEYOND
    # A resampled curve may pass 75% below a ratio of 1, but no pair has such a ratio.
    return WeberFit(bounded(Estimate(value, low, high, reason=beyond), least=0), curve)


_BEYOND = "the interval reaches beyond the tested ratios"
