"""Representational similarity: rank correlations of RDMs, Mantel tests, and reliability."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import num_obs_y, squareform
from scipy.stats import rankdata

from weber_mi.stats.jackknife import Kept, fisher_z, half_width, pairs_among

_CELLS_PER_CHUNK = 200_000
"""Few enough that a chunk stays in the CPU's cache."""


def unit_ranks(x: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch n"]:
    """Ranks scaled so that a dot product is Spearman's rho. NaN for a constant row."""
    centred = rankdata(x, axis=-1) - (x.shape[-1] + 1) / 2
    with np.errstate(invalid="ignore"):
        return centred / np.linalg.norm(centred, axis=-1, keepdims=True)


def spearman(
    observed: Float[np.ndarray, "*batch pair"], predicted: Float[np.ndarray, "*account pair"]
) -> Float[np.ndarray, "..."]:
    """Correlate RDMs by rank with one predicted RDM, or with each row of a table of them."""
    return unit_ranks(observed) @ unit_ranks(predicted).T


def spearman_interval(
    observed: Float[np.ndarray, "layer pair"], predicted: Float[np.ndarray, "*account pair"]
) -> tuple[Float[np.ndarray, "layer *account"], Float[np.ndarray, "layer *account"]]:
    """The 95% interval of rho, by a jackknife over stimuli."""

    def without(kept: Kept) -> Float[np.ndarray, "layer *account"]:
        pairs = pairs_among(kept)
        return fisher_z(spearman(observed[:, pairs], predicted[..., pairs]))

    n_items = num_obs_y(observed[0])
    centre = without(np.ones(n_items, bool))
    half = half_width(without, n_items)
    return np.tanh(centre - half), np.tanh(centre + half)


def mantel(
    observed: Float[np.ndarray, "layer pair"],
    predicted: Float[np.ndarray, " pair"],
    *,
    permutations: int,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, " layer"], Float[np.ndarray, " layer"]]:
    """Spearman's rho and its one-sided p, which counts the observed order and so is never 0.

    Permuting items only rearranges ranks, so they are taken once, and permuting the prediction
    instead of the observations lets one matrix product serve every layer.
    """
    ranks = unit_ranks(observed)
    target = unit_ranks(predicted)
    rho = ranks @ target
    reached = np.zeros(len(observed))
    for permuted in permuted_rdms(target, permutations, rng):
        reached += (permuted @ ranks.T >= rho - 1e-12).sum(axis=0)
    return rho, np.where(np.isnan(rho), np.nan, (reached + 1) / (permutations + 1))


def permuted_rdms(
    rdm: Float[np.ndarray, " pair"], permutations: int, rng: np.random.Generator
) -> Iterator[Float[np.ndarray, "permutation pair"]]:
    """The RDM with its items in random orders, a chunk of orders at a time."""
    square = squareform(rdm, checks=False)
    n = len(square)
    first, second = np.triu_indices(n, 1)
    chunk = max(1, _CELLS_PER_CHUNK // len(rdm))
    for done in range(0, permutations, chunk):
        orders = rng.permuted(np.tile(np.arange(n), (min(chunk, permutations - done), 1)), axis=1)
        # This is square[orders[:, first], orders[:, second]], but faster.
        yield square.take((orders * n).take(first, axis=1) + orders.take(second, axis=1))


def icc(ratings: Float[np.ndarray, "target rater"]) -> float:
    """ICC(3,k) of Shrout and Fleiss: the consistency of the raters' mean."""
    targets, raters = ratings.shape
    means = ratings.mean(axis=1)
    between = raters * means.var(ddof=1)
    if raters < 2 or between == 0:
        return np.nan
    residuals = ratings - means[:, None] - ratings.mean(axis=0) + ratings.mean()
    return float(1 - (residuals**2).sum() / ((targets - 1) * (raters - 1)) / between)
