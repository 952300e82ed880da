"""Errors for statistics of an RDM. Its pairs share stimuli, so stimuli are what is left out."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import t

MAX_GROUPS = 30
Kept = Bool[np.ndarray, " item"]


def pairs_among(kept: Kept) -> Bool[np.ndarray, " pair"]:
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
    return t.ppf(0.975, len(values) - 1) * np.sqrt((len(values) - 1) * values.var(axis=0))


def fisher_z(r: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.arctanh(np.clip(r, -1 + 1e-12, 1 - 1e-12))
