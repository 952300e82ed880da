"""Fits of distance to a scale of magnitude through a free link, beyond some covariates.

For the items i and j, with places s on a scale, the distance d is fitted by least squares as

    d[i, j] = sum_m w[m] f_m(x) + sum_c b[c] covariate_c[i, j] + u[i] + u[j],
    x = |s[i] - s[j]| / (the largest such gap).

The link's curves f are x, x^2, and x / (x + q) for the 5%, 25% and 60% quantiles q of x. Distances
saturate, and a straight link would bend the scale to make up for that. The offsets u absorb items
that lie far from all the others. The covariates and offsets are projected out of both sides first,
so every statistic is a partial one:

    order      the correlation of d with a prediction;
    misfit     the squared error that a scale leaves;
    exponent   the p at which the Box-Cox scale s = (v^p - 1) / p of the values v misfits least.

Pairs share items, so each statistic comes as the samples of a jackknife over items: its value on
all of them, and then without each one's pairs. Differences of statistics then have intervals too.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.interpolate import CubicSpline
from scipy.sparse import csr_array
from scipy.spatial.distance import num_obs_y
from scipy.special import boxcox

from weber_mi.core.estimate import Estimate
from weber_mi.stats.jackknife import estimate, reaching
from weber_mi.stats.scaling import FREE_BOUNDS

Pairs = Float[np.ndarray, " pair"]
Terms = Float[np.ndarray, "term pair"]
Scale = Float[np.ndarray, " item"]
Samples = Float[np.ndarray, " sample"]
"""A statistic of all the items, followed by that statistic without each of them."""
_KNOTS = (0.05, 0.25, 0.6)
_STEPS = 4
_NUDGE = 1e-5
_MARGIN = 0.2
_EXPONENTS = np.linspace(*FREE_BOUNDS, 17)
"""The grid skips the exponent 1: on the numbers 1-9 that scale is collinear with a control."""


def link(gaps: Pairs, like: Pairs | None = None) -> Terms:
    """The link's curves at these gaps. Their shapes are set by the gaps `like`, or by these."""
    like = gaps if like is None else like
    top = like.max() or 1
    apart = like[like > 0] / top if like.any() else np.ones(1)
    x = gaps / top
    knots = np.quantile(apart[:: len(apart) // 1000 + 1], _KNOTS)[:, None]
    return np.vstack([x**2, x, x / (x + knots)])


class FreeScale(NamedTuple):
    """A fitted smooth scale, and where each item would go if it alone were free to move."""

    smooth: Scale
    own: Scale


class PartialRegression:
    """Statistics of what is left of RDMs after the covariates and an offset for each item.

    In real models, items that lie far from all the others make about half of the noise.

    Args:
        covariates: Each one's distance for every pair, in the order of an RDM.
        groups: A number for each item. Only pairs within a group are then used, each group has a
            link of its own, and an item whose number is negative is left out.
    """

    def __init__(self, covariates: Terms, groups: Int[np.ndarray, " item"] | None = None) -> None:
        count = num_obs_y(np.empty(covariates.shape[1]))
        groups = np.zeros(count, int) if groups is None else groups
        first, second = np.triu_indices(count, 1)
        (used,) = ((groups[first] == groups[second]) & (groups[first] >= 0)).nonzero()
        self._used = used[np.argsort(groups[first[used]], kind="stable")]
        self._first = first[self._used]
        self._second = second[self._used]
        ends = np.unique(groups[self._first], return_counts=True)[1].cumsum()
        self._blocks = [slice(*each) for each in zip([0, *ends], ends, strict=False)]
        places = np.r_[self._first, self._second], np.tile(np.arange(len(used)), 2)
        self._members = csr_array((np.ones(2 * len(used)), places), shape=(count, len(used)))
        shared = (self._members @ self._members.T).toarray()
        self._offsets = np.linalg.pinv(shared, 1e-10, hermitian=True)
        self._basis = np.empty((0, len(used)))
        self._basis = self._orthonormal(covariates[:, self._used])
        self._free = len(used) - np.count_nonzero(shared.diagonal()) - len(self._basis)

    def residual_df(self, predicted: Pairs) -> int:
        """Count the degrees of freedom to test a prediction: none, if the controls absorb it."""
        return int(self._free) * len(self._orthonormal(predicted[None, self._used]))

    def order(
        self, observed: Pairs, predicted: Pairs, strata: Int[np.ndarray, " item"] | None = None
    ) -> Estimate:
        """The partial correlation. It is zero if nothing but rounding is left of either."""
        return self.best_order(observed[None], predicted[None], strata)

    def best_order(
        self, observed: Terms, predicted: Terms, strata: Int[np.ndarray, " item"] | None = None
    ) -> Estimate:
        """The largest partial correlation of any of the RDMs with any of the predictions."""
        ys, xs = (self._directions(each[:, self._used]) for each in (observed, predicted))
        if not (len(ys) and len(xs)):
            return Estimate(0.0, 0.0, 0.0)
        row, column = np.unravel_index((ys @ xs.T).argmax(), (len(ys), len(xs)))
        y = ys[row]
        x = xs[column]
        xy, xx, yy = self._sums(np.stack([x * y, x * x, y * y]))
        r = xy / np.sqrt(xx * yy + 1e-300)
        by_pairs = ((x * y - r[0] * (x * x + y * y) / 2) ** 2).sum()
        return estimate(self._widened(r), by_pairs=by_pairs, strata=strata)

    def products(self, observed: Terms, predicted: Pairs) -> Float[np.ndarray, "term sample"]:
        """Each RDM's partial covariance with a prediction, up to a factor that they share."""
        residuals = self._residuals(np.vstack([predicted, observed])[:, self._used])
        return self._widened(self._sums(residuals[1:] * residuals[0]))

    def misfit(
        self, observed: Float[np.ndarray, "*rdm pair"], scale: Scale | None
    ) -> Float[np.ndarray, "*rdm sample"]:
        """The squared error that a scale leaves through the link, or that no scale leaves."""
        return self._misfit(self._rdm_residuals(observed), scale).reshape(*observed.shape[:-1], -1)

    def predict(self, observed: Pairs, scale: Scale, others: Sequence[Scale] = ()) -> Terms:
        """The distances that a scale, and then each of some `others`, gives through its link.

        Unused pairs get zero.
        """
        gaps = self._gaps(scale)
        distances = np.zeros((1 + len(others), len(observed)))
        weights = _weights(self._residuals(self._link(gaps)), self._rdm_residuals(observed)[0])
        for row, places in enumerate([scale, *others]):
            distances[row, self._used] = weights @ self._link(self._gaps(places), gaps)
        return distances

    def order_due_to(self, parts: Terms, observed: Pairs, predicted: Terms) -> Terms:
        """How much of an RDM's partial correlation with each prediction each part would make."""
        xs = self._directions(predicted[:, self._used])
        return xs @ parts[:, self._used].T / (np.linalg.norm(self._rdm_residuals(observed)) or 1)

    def profile(
        self, observed: Terms, family: Callable[[float], Scale], grid: Float[np.ndarray, " x"]
    ) -> list[Estimate]:
        """For each RDM, the parameter whose scale in the `family` fits best, between grid points.

        One at the end of the search has no interval, since leaving out an item would not move it.
        Nor would that move it to another dip in the misfit, so its interval is made to reach any
        that it doesn't beat.
        """
        fine = np.linspace(grid[0], grid[-1], 1501)
        residuals = self._rdm_residuals(observed)
        fits = np.stack([self._misfit(residuals, family(each)) for each in grid], axis=1)
        parameters = []
        for misfits in fits:
            curves = CubicSpline(grid, misfits)(fine).clip(1e-12)
            best = _minima(fine, curves)
            if fine[0] < best[0] < fine[-1]:
                parameters.append(reaching(estimate(best), fine[_unbeaten_dips(curves)]))
            else:
                end = float(best[0])
                reason = "at the end of the search"
                parameters.append(Estimate(end, status="at_bound", reason=reason))
        return parameters

    def exponents(self, observed: Terms, values: Scale) -> list[Estimate]:
        """Of the Box-Cox scale that fits each RDM: 1 is linear, 0.5 the root and 0 the log."""
        return self.profile(observed, lambda power: power_scale(values, power), _EXPONENTS)

    def free_scale(
        self, observed: Pairs, start: Scale, bends: Float[np.ndarray, "bend item"]
    ) -> FreeScale:
        """The scale that fits best when any mixture of `bends` may be added to the `start`."""
        residuals = self._rdm_residuals(observed)
        scale = start / start.std()
        error = self._misfit(residuals, scale)[0, 0]
        for _ in range(_STEPS):
            curves, slopes, rest = self._linearised(residuals[0], scale)
            moves = self._residuals(slopes * (bends[:, self._first] - bends[:, self._second]))
            # Gauss-Newton, with the link's weights free to follow.
            step = _weights(np.vstack([moves, curves]), rest)[: len(bends)] @ bends
            for share in (1, 0.4, 0.1):
                if (new_error := self._misfit(residuals, scale + share * step)[0, 0]) < error:
                    scale = scale + share * step
                    error = new_error
                    break
            else:
                break
        return FreeScale(scale, self._own_places(residuals[0], scale))

    def _own_places(self, residuals: Pairs, scale: Scale) -> Scale:
        """Where each item fits its distances best, while the others and the link stay as they are.

        Every place is tried. A local step would hardly leave the scale, however noisy the item.
        """
        gaps = self._gaps(scale)
        own = scale.copy()
        raw = self._link(gaps)
        curves = self._residuals(raw)
        weights = _weights(curves, residuals)
        adjusted = residuals - weights @ curves + weights @ raw
        for block, mix in zip(self._blocks, weights.reshape(len(self._blocks), -1), strict=True):
            members, ends = np.unique(
                np.r_[self._first[block], self._second[block]], return_inverse=True
            )
            observed = np.zeros((len(members), len(members)))
            observed[tuple(ends.reshape(2, -1))] = adjusted[block]
            observed = observed + observed.T
            others = 1 - np.eye(len(members))
            margin = _MARGIN * np.ptp(scale[members])
            places = np.linspace(scale[members].min() - margin, scale[members].max() + margin, 300)
            apart = abs(scale[members, None] - places)
            predicted = (mix @ link(apart.ravel(), gaps[block])).reshape(apart.shape)
            # The squared error of each item at each place, with its offset free to follow.
            offsets = observed.sum(axis=1, keepdims=True) - others @ predicted
            errors = others @ predicted**2 - 2 * observed @ predicted
            own[members] = places[(errors - offsets**2 / (len(members) - 1)).argmin(axis=1)]
        return own

    def _linearised(self, residuals: Pairs, scale: Scale) -> tuple[Terms, Pairs, Pairs]:
        """The link's curves, the fit's slope on each pair's first item, and what it leaves."""
        signed = scale[self._first] - scale[self._second]
        gaps = abs(signed)
        raw = self._link(gaps)
        curves = self._residuals(raw)
        weights = _weights(curves, residuals)
        slopes = weights @ (self._link(gaps + _NUDGE, gaps) - raw) / _NUDGE
        return curves, slopes * np.sign(signed), residuals - weights @ curves

    def _misfit(self, residuals: Terms, scale: Scale | None) -> Float[np.ndarray, "rdm sample"]:
        if scale is not None:
            curves = self._orthonormal(self._link(self._gaps(scale)))
            residuals = residuals - residuals @ curves.T @ curves
        return self._widened(self._sums(residuals**2)).clip(1e-12)

    def _widened(self, samples: Float[np.ndarray, "*term sample"]) -> np.ndarray:
        """Nothing is refitted without an item, so its effect is scaled by 1 / (1 - leverage)."""
        free = self._free - len(self._blocks) * (2 + len(_KNOTS))
        centre = samples[..., 1:].mean(axis=-1, keepdims=True)
        spread = (samples[..., 1:] - centre) * len(self._used) / max(free, 1)
        return np.concatenate([samples[..., :1], centre + spread], axis=-1)

    def _gaps(self, scale: Scale) -> Pairs:
        return abs(scale[self._first] - scale[self._second])

    def _link(self, gaps: Pairs, like: Pairs | None = None) -> Terms:
        curves = np.zeros((len(self._blocks), 2 + len(_KNOTS), len(gaps)))
        for group, block in enumerate(self._blocks):
            curves[group, :, block] = link(gaps[block], None if like is None else like[block])
        return curves.reshape(-1, len(gaps))

    def _rdm_residuals(self, observed: Float[np.ndarray, "*rdm pair"]) -> Terms:
        return self._residuals(np.atleast_2d(observed)[:, self._used])

    def _residuals(self, x: Terms) -> Terms:
        offsets = (self._members @ x.T).T @ self._offsets
        x = x - offsets.take(self._first, axis=1) - offsets.take(self._second, axis=1)
        return x - x @ self._basis.T @ self._basis

    def _directions(self, x: Terms) -> Terms:
        """The residuals at length one, without those that are only rounding."""
        residuals = self._residuals(x)
        lengths = np.linalg.norm(residuals, axis=1)
        real = lengths > 1e-6 * np.linalg.norm(x, axis=1)
        return residuals[real] / lengths[real, None]

    def _orthonormal(self, x: Terms) -> Terms:
        directions = self._directions(x)
        sizes, axes = np.linalg.eigh(directions @ directions.T)
        real = sizes > 1e-9
        return (axes[:, real] / np.sqrt(sizes[real])).T @ directions

    def _sums(self, x: Terms) -> Float[np.ndarray, "term sample"]:
        total = x.sum(axis=1, keepdims=True)
        return np.hstack([total, total - (self._members @ x.T).T])


def power_scale(values: Scale, exponent: float) -> Scale:
    """Box and Cox's scale: the values to a power, which is the log at an exponent of 0."""
    return boxcox(values / np.exp(np.log(values).mean()), exponent)


def gain(misfit: Samples, rival: Samples) -> Estimate:
    """The share of a rival's error that a fit removes. It is tested as a likelihood ratio."""
    ratio = estimate(np.log(misfit / rival))
    return Estimate(*(-np.expm1([ratio.value, ratio.high, ratio.low])).tolist())


def _weights(terms: Terms, observed: Pairs) -> Float[np.ndarray, " term"]:
    """Least squares, with next to no weight on a term that the controls have all but absorbed."""
    gram = terms @ terms.T
    ridge = 1e-8 * gram.diagonal() + 1e-14 * gram.trace() + 1e-300
    return np.linalg.solve(gram + np.diag(ridge), terms @ observed)


def _unbeaten_dips(curves: Float[np.ndarray, "x sample"]) -> list[int]:
    """The local minima of a misfit that are not significantly above the least."""
    misfit = np.pad(curves[:, 0], 1, constant_values=np.inf)
    (dips,) = ((misfit[1:-1] < misfit[:-2]) & (misfit[1:-1] <= misfit[2:])).nonzero()
    least = curves[curves[:, 0].argmin()]
    return [dip for dip in dips.tolist() if not gain(least, curves[dip]).low > 0]


def _minima(grid: Float[np.ndarray, " x"], curves: Float[np.ndarray, "x sample"]) -> Samples:
    """Where each curve is least. A parabola refines it: samples differ by less than a step."""
    best = curves.argmin(axis=0)
    columns = np.arange(curves.shape[1])
    inner = best.clip(1, len(grid) - 2)
    left, centre, right = (curves[inner + i, columns] for i in (-1, 0, 1))
    shift = (left - right) / (2 * (left - 2 * centre + right).clip(1e-300))
    return grid[best] + (grid[1] - grid[0]) * np.where(best == inner, shift.clip(-1, 1), 0)
