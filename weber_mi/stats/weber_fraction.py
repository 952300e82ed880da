"""The paper's Weber fraction: the ratio at which 75% of answers are right, minus one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from weber_mi.core.estimate import Estimate
from weber_mi.stats.intervals import Clusters, bca
from weber_mi.stats.psychometric import Curves, fit_curves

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
    drawn, left_out, repeats = [], [], []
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
    return WeberFit(Estimate(value, low, high, reason=beyond), curve)


_BEYOND = "the interval reaches beyond the tested ratios"
