"""95% intervals for observations that come in clusters, such as one pair in both orders."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri, stdtrit
from statsmodels.stats.proportion import proportion_confint

from weber_mi.core.estimate import Estimate

Clusters = Int[np.ndarray, " n"]
"""Each observation's cluster, numbered from 0 without gaps."""
Z = float(ndtri(0.975))
FEWEST_WORDINGS = 3
"""With fewer, an interval is about those wordings only."""


def clusters_of_pairs(first: Iterable[str], second: Iterable[str]) -> Clusters:
    """One for each distinct pair of texts, in whichever order."""
    numbers: dict[frozenset[str], int] = {}
    pairs = map(frozenset, zip(first, second, strict=True))
    return np.array([numbers.setdefault(pair, len(numbers)) for pair in pairs])


def _t_quantile(p: float, freedom: float) -> float:
    """Student's `t.ppf`, without the checks that take nearly all of its time."""
    return float(stdtrit(freedom, p))


def _influence(x: Float[np.ndarray, " n"], clusters: Clusters) -> Float[np.ndarray, " cluster"]:
    """Each cluster's part in the error of the mean."""
    sums = np.bincount(clusters, x - x.mean())
    return sums * (np.sqrt(len(sums) / (len(sums) - 1)) / len(x) if len(sums) > 1 else np.nan)


def standard_error(x: Float[np.ndarray, " n"], clusters: Clusters) -> float:
    """The cluster-robust standard error of the mean."""
    return float(np.linalg.norm(_influence(x, clusters)))


def mean(x: Float[np.ndarray, " n"], clusters: Clusters) -> Estimate:
    """Return the mean, with a cluster-robust t interval."""
    centre = float(x.mean())
    parts = _influence(x, clusters)
    half = float(_t_quantile(0.975, clusters.max()) * np.linalg.norm(parts))
    return Estimate(centre, centre - half, centre + half, influence=parts.tolist())


def bounded(estimate: Estimate, least: float = -np.inf, most: float = np.inf) -> Estimate:
    """Cut an interval off where the quantity's own range ends. It still contains the estimate."""
    low = np.maximum(estimate.low, min(least, estimate.value))
    high = np.minimum(estimate.high, max(most, estimate.value))
    return replace(estimate, low=float(low), high=float(high))


def proportion(x: Float[np.ndarray, " n"], clusters: Clusters) -> Estimate:
    """Return the mean of shares, with Wilson's interval at the effective sample size."""
    share = float(x.mean())
    error = standard_error(x, clusters)
    if not error > 1e-12:
        return wilson(share, clusters.max() + 1)
    return wilson(share, min(share * (1 - share) / error**2, len(x)))


def wilson(share: float, n: float, level: float = 0.95) -> Estimate:
    """Return a share of that many independent observations, with Wilson's interval."""
    low, high = proportion_confint(share * n, n, 1 - level, method="wilson")
    return Estimate(share, float(np.clip(low, 0, share)), float(np.clip(high, share, 1)))


def ratio_of_means(
    top: Float[np.ndarray, " n"], bottom: Float[np.ndarray, " n"], clusters: Clusters
) -> Estimate:
    """For positive quantities, by the delta method on the log of the ratio."""
    if not (top.mean() > 0 and bottom.mean() > 0):
        return Estimate.refused("one of the two means is zero")
    ratio = float(top.mean() / bottom.mean())
    spread = mean(top / top.mean() - bottom / bottom.mean(), clusters)
    return Estimate(ratio, float(ratio * np.exp(spread.low)), float(ratio * np.exp(spread.high)))


def ratio(
    top: Float[np.ndarray, " n"], bottom: Float[np.ndarray, " n"], clusters: Clusters
) -> Estimate:
    """Of means, by the delta method. The top may have any sign; the bottom must be far from 0."""
    if bottom.mean() == 0:
        return Estimate.refused("the mean that it is a share of is zero")
    value = top.mean() / bottom.mean()
    return mean(value + (top - value * bottom) / bottom.mean(), clusters)


def null_bound(nulls: Float[np.ndarray, " control"]) -> float:
    """The value that one more control would pass only 5% of the time, if they are normal."""
    count = len(nulls)
    if count < 2:
        return np.nan
    reach = _t_quantile(0.95, count - 1) * nulls.std(ddof=1) * np.sqrt(1 + 1 / count)
    return float(nulls.mean() + reach)


def bca(
    value: float, draws: Float[np.ndarray, " draw"], jackknife: Float[np.ndarray, " left_out"]
) -> tuple[float, float]:
    """Efron's BCa interval. Every draw counts, an infinite one too."""
    tied = np.isclose(draws, value, rtol=0, atol=1e-7)
    below = ((draws < value) & ~tied).mean() + tied.mean() / 2
    bias = ndtri(np.clip(below, 1 / len(draws), 1 - 1 / len(draws)))
    influence = jackknife.mean() - jackknife if np.isfinite(jackknife).all() else np.zeros(1)
    scale = (influence**2).sum() ** 1.5
    acceleration = (influence**3).sum() / (6 * scale) if scale > 0 else 0.0
    z = bias + np.array([-Z, Z])
    levels = ndtr(bias + z / (1 - acceleration * z))
    low, high = np.quantile(draws, levels, method="inverted_cdf")
    return float(low), float(high)


def dyadic(
    value: float,
    influence: Float[np.ndarray, " n"],
    items: Int[np.ndarray, "n 2"],
    *,
    uneven: bool = False,
    wordings: Clusters | None = None,
) -> Estimate:
    """The interval of a statistic of pairs, any two of which may be alike if they share an item.

    `influence` is each pair's part in the statistic's error, and `items` numbers its two members. A
    pair may be listed more than once. The variance is Fafchamps and Gubert's (2007) for dyads, but
    never less than if distinct pairs were independent. If a few pairs may hold most of the
    information, `uneven` lowers the degrees of freedom to Satterthwaite's.

    Enough `wordings` count as a sample of wordings: what they vary beyond their own pairs' noise
    is added to the variance, and their number limits the degrees of freedom.
    """
    variance, freedom = dyadic_variance(influence, items, uneven=uneven)
    if wordings is not None and wordings.max() + 1 >= FEWEST_WORDINGS:
        among = float(np.sum(of_clusters(influence, wordings) ** 2))
        apart = items + (items.max() + 1) * wordings[:, None]
        variance += max(among - dyadic_variance(influence, apart)[0], 0)
        freedom = min(freedom, wordings.max() * (variance / max(among, 1e-300)) ** 2)
    half = _t_quantile(0.975, max(freedom, 1)) * np.sqrt(variance)
    return Estimate(float(value), float(value - half), float(value + half))


def dyadic_variance(
    influence: Float[np.ndarray, " n"], items: Int[np.ndarray, "n 2"], *, uneven: bool = False
) -> tuple[float, float]:
    """The variance that `dyadic` gets from the items, and its degrees of freedom."""
    low, high = np.sort(items, axis=1).T
    _, first, pair = np.unique(low * (high.max() + 1) + high, True, True)
    of_pairs = np.bincount(pair, influence)
    of_items = np.bincount(items[first].ravel(), of_pairs.repeat(2))
    independent = of_pairs @ of_pairs
    freedom = min(len(first), np.unique(items).size) - 1
    if uneven and independent > 0:
        freedom = min(freedom, 3 / np.sum((of_pairs**2 / independent) ** 2) - 2)
    return float(max(of_items @ of_items - independent, independent)), freedom


def of_clusters(
    influence: Float[np.ndarray, " n"], clusters: Clusters
) -> Float[np.ndarray, " cluster"]:
    """Each cluster's part in a statistic's error. The squares sum to its variance."""
    sums = np.bincount(clusters, influence)
    return (sums - sums.mean()) * np.sqrt(len(sums) / max(len(sums) - 1, 1))


def error_saved(
    errors: Float[np.ndarray, " n"],
    rival_errors: Float[np.ndarray, " n"],
    items: Int[np.ndarray, "n 2"],
    floor: float,
    wordings: Clusters | None = None,
) -> Estimate:
    """A rival's total squared error on some pairs, less an account's own.

    The `dyadic` interval is found for the log of the totals' ratio, and carried back. On their
    difference, a rival could escape by missing a few pairs badly, since that widens the interval
    faster than it raises the estimate. `floor` is added to both totals, so that neither is zero.
    """
    own = errors.sum() + floor
    rival = rival_errors.sum() + floor
    influence = rival_errors / rival - errors / own
    lead = dyadic(np.log(rival / own), influence - influence.mean(), items, wordings=wordings)
    log_ratios = np.array([lead.value, lead.low, lead.high])
    saved = np.sign(log_ratios) * min(own, rival) * np.expm1(abs(log_ratios))
    return Estimate(*saved.tolist())
