"""Errors for statistics of an RDM. Its pairs share stimuli, so stimuli are what is left out."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.spatial.distance import num_obs_y
from scipy.special import stdtrit

from weber_mi.core.estimate import Estimate

MAX_GROUPS = 30
Kept = Bool[np.ndarray, " item"]


def pairs_among(kept: Kept) -> Bool[np.ndarray, " pair"]:
    """Which pairs of an RDM have both of their items among those kept."""
    first, second = np.triu_indices(len(kept), 1)
    return kept[first] & kept[second]


def leave_out(n_items: int, groups: int = MAX_GROUPS) -> Iterator[Kept]:
    """Each item left out in turn or, past `groups` items, each of that many interleaved groups."""
    groups = min(groups, n_items)
    return (np.arange(n_items) % groups != group for group in range(groups))


def half_width(
    statistic: Callable[[Kept], Float[np.ndarray, "*shape"]], n_items: int
) -> Float[np.ndarray, "*shape"]:
    """Half of the 95% interval of a statistic of the items that are kept."""
    values = np.array([statistic(kept) for kept in leave_out(n_items)])
    return stdtrit(len(values) - 1, 0.975) * np.sqrt((len(values) - 1) * values.var(axis=0))


def fisher_z(r: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Fisher's transform of correlations, kept finite at -1 and 1."""
    return np.arctanh(np.clip(r, -1 + 1e-12, 1 - 1e-12))


def sums_without_each(terms: Float[np.ndarray, "term pair"]) -> Float[np.ndarray, "sample term"]:
    """The sums over all pairs, and then over the pairs that lack each item in turn.

    A statistic that is a function of such sums gets its whole jackknife for the price of one fit.
    """
    total = terms.sum(axis=1)
    return np.vstack([total, total - _membership(num_obs_y(terms[0])) @ terms.T])


def estimate(
    samples: Float[np.ndarray, " sample"],
    by_pairs: float = 0,
    strata: Int[np.ndarray, " item"] | None = None,
) -> Estimate:
    """From a statistic of everything, followed by that statistic without each item.

    A pair is left out with either of its items, so the variance that arises `by_pairs` is counted
    twice. That matters only where the true effect is near zero, and it can be taken off. So can
    the differences between `strata`, where the design fixes how many items each one has.
    """
    value = float(samples[0])
    count = len(samples) - 1
    strata = np.zeros(count, int) if strata is None else strata
    means = np.bincount(strata, samples[1:]) / np.bincount(strata)
    parts = (means[strata] - samples[1:]) * np.sqrt((count - 1) / count)
    counted = parts @ parts
    variance = max(counted - by_pairs, counted / 2)
    half = float(stdtrit(count - 1, 0.975) * np.sqrt(variance))
    influence = parts * np.sqrt(variance / (counted or 1))
    return Estimate(value, value - half, value + half, influence=influence.tolist())


def reaching(effect: Estimate, values: Float[np.ndarray, " other"]) -> Estimate:
    """The estimate, with its interval widened if need be to include these values."""
    half = effect.high - effect.value
    reach = float(abs(values - effect.value).max(initial=0))
    if not reach > half > 0:
        return effect
    influence = [part * reach / half for part in effect.influence]
    return Estimate(effect.value, effect.value - reach, effect.value + reach, influence=influence)


def with_spread(effect: Estimate, others: Float[np.ndarray, " other"]) -> Estimate:
    """A jackknife's estimate, with the variance of some other values of it added to its own.

    Their influences follow the items'. One without an interval stays as it is.
    """
    if len(others) < 2 or not effect.influence:
        return effect
    parts = np.r_[effect.influence, (others - others.mean()) / np.sqrt(len(others) - 1)]
    half = float(stdtrit(len(effect.influence) - 1, 0.975) * np.linalg.norm(parts))
    low = effect.value - half
    high = effect.value + half
    return Estimate(effect.value, low, high, influence=parts.tolist())


def without_offsets(x: Float[np.ndarray, "term pair"]) -> Float[np.ndarray, "term pair"]:
    """What is left once each item may lie further from, or nearer to, all the others alike."""
    n = num_obs_y(x[0])
    sums = _membership(n) @ x.T
    offsets = sums / (n - 2) - sums.sum(axis=0) / (2 * (n - 1) * (n - 2))
    return x - (_membership(n).T @ offsets).T


@lru_cache(maxsize=4)
def _membership(n_items: int) -> csr_array:
    items = np.concatenate(np.triu_indices(n_items, 1))
    return csr_array((np.ones(len(items)), (items, np.tile(np.arange(len(items) // 2), 2))))
