"""Fits of distance to a scale of magnitude through a free link, beyond some covariates.

Distances saturate, and a straight line through them would bend the scale to make up for it. Each
statistic comes as the samples of a jackknife over stimuli, so that differences have intervals too.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import num_obs_y
from scipy.special import boxcox
from scipy.stats import gmean

from weber_mi.core.estimate import Estimate
from weber_mi.stats.jackknife import estimate, sums_without_each, without_offsets
from weber_mi.stats.scaling import FREE_BOUNDS, differences, span

Pairs = Float[np.ndarray, " pair"]
Samples = Float[np.ndarray, " sample"]
_KNOTS = (0.05, 0.25, 0.6)


def link(gaps: Pairs) -> Float[np.ndarray, "term pair"]:
    """Rising curves: a parabola, a line, and three that level off at quantiles of the gaps."""
    x = gaps / (gaps.max() or 1)
    apart = x[x > 0] if x.any() else np.ones(1)
    knots = np.quantile(apart[:: len(apart) // 2000 + 1], _KNOTS)[:, None]
    return np.vstack([x**2, x, x / (x + knots)])


class PartialRegression:
    """Statistics of what is left of an RDM after the covariates and an offset for each item.

    In real models, items that lie far from all the others make about half of the noise.
    """

    def __init__(self, covariates: Float[np.ndarray, "term pair"]) -> None:
        self._basis = span(without_offsets(covariates).round(9))

    def spare(self, predicted: Pairs) -> int:
        """The degrees of freedom left to test a prediction: none, if nothing is left of it."""
        left = self._residuals(predicted[None])[0]
        free = len(left) - num_obs_y(left) - self._basis.shape[1]
        return int(free) if left @ left > 1e-12 * (predicted @ predicted) else 0

    def order(
        self, observed: Pairs, predicted: Pairs, strata: Int[np.ndarray, " item"] | None = None
    ) -> Estimate:
        """The partial correlation. It is zero if nothing but rounding is left of either."""
        given = np.stack([observed, predicted])
        y, x = left = self._residuals(given)
        if ((left**2).sum(axis=1) <= 1e-12 * (given**2).sum(axis=1)).any():
            return Estimate(0.0, 0.0, 0.0)
        xy, xx, yy = sums_without_each(np.stack([x * y, x * x, y * y])).T
        r, x, y = xy / np.sqrt(xx * yy), x / np.sqrt(xx[0]), y / np.sqrt(yy[0])
        return estimate(
            r, by_pairs=((x * y - r[0] * (x * x + y * y) / 2) ** 2).sum(), strata=strata
        )

    def misfit(self, observed: Pairs, scale: Float[np.ndarray, " item"]) -> Samples:
        """The squared error that this scale leaves, through the link."""
        left = self._residuals(np.vstack([observed, link(differences(scale))]))
        # Orthogonal terms keep the small systems well conditioned.
        sizes, axes = np.linalg.eigh(left[1:] @ left[1:].T)
        left[1:] = (axes / np.sqrt(sizes.clip(0) + 1e-12)).T @ left[1:]
        row, column = np.triu_indices(len(left))
        sums = sums_without_each(left[row] * left[column])
        gram = np.empty((len(sums), len(left), len(left)))
        gram[:, row, column] = gram[:, column, row] = sums
        cross = gram[:, 1:, :1]
        weights = np.linalg.solve(gram[:, 1:, 1:] + 1e-9 * np.eye(len(left) - 1), cross)
        return (gram[:, 0, 0] - (weights * cross).sum(axis=(1, 2))).clip(1e-12)

    def exponent(self, observed: Pairs, values: Float[np.ndarray, " item"]) -> Estimate:
        """Of the Box-Cox scale that fits best: 1 is linear, 0.5 the square root and 0 the log."""
        coarse, fine = np.linspace(*FREE_BOUNDS, 25), np.linspace(*FREE_BOUNDS, 6001)
        fits = [self.misfit(observed, boxcox(values / gmean(values), each)) for each in coarse]
        best = fine[CubicSpline(coarse, fits)(fine).argmin(axis=0)]
        if best[0] in FREE_BOUNDS:
            return Estimate(float(best[0]), status="at_bound", reason="at the end of the search")
        return estimate(best)

    def _residuals(self, x: Float[np.ndarray, "term pair"]) -> Float[np.ndarray, "term pair"]:
        x = without_offsets(x)
        return x - x @ self._basis @ self._basis.T


def gain(misfit: Samples, rival: Samples) -> Estimate:
    """The share of the rival's error that is removed. It is tested as a likelihood ratio."""
    ratio = estimate(np.log(misfit / rival))
    return Estimate(*(-np.expm1([ratio.value, ratio.high, ratio.low])).tolist())
