"""Principal components from inner products: finding them, shrinking them and aligning them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import eigh, orthogonal_procrustes
from scipy.spatial.distance import squareform

from weber_mi.stats.scaling import differences

MOST_DIRECTIONS = 8


def inner_products(squares: Float[np.ndarray, " pair"]) -> Float[np.ndarray, "item item"]:
    """The inner products of centred points with these squared distances."""
    matrix = squareform(squares)
    means = matrix.mean(axis=0)
    return (means + means[:, None] - means.mean() - matrix) / 2


def shrink_scatter(
    squares: Float[np.ndarray, " pair"], explained: Float[np.ndarray, "item term"]
) -> Float[np.ndarray, " pair"]:
    """The same RDM after a mild noise normalisation, so that no direction of scatter is massive.

    Scatter is what the `explained` terms leave of the states. Its first eight principal axes are
    shrunk until together they can hold no more variance than all the others, except any along
    which the terms explain most of the variance. The map is linear, so it doesn't bend a straight
    code. Shrinking further would make pure noise look ordered.
    """
    gram = inner_products(squares)
    count = len(explained)
    few = min(MOST_DIRECTIONS, (count - explained.shape[1]) // 4)
    if few < 1:
        return squares
    scatter = gram - explained @ (explained.T @ gram)
    scatter -= scatter @ explained @ explained.T
    variances, axes = eigh(scatter, subset_by_index=(count - few, count - 1))
    cap = max(scatter.trace() - variances.sum(), 0) / few
    for variance, axis in zip(variances, axes.T, strict=True):
        if variance > max(cap, 1e-9 * gram.trace()):
            places = gram @ axis / np.sqrt(variance)
            if variance > places @ places / 2:
                squares = squares - (1 - cap / variance) * differences(places) ** 2
    return squares.clip(0)


Scores = Float[np.ndarray, "point component"]


class Components(NamedTuple):
    """Each point's `scores`, and the `shares` of the total variance that the components explain."""

    scores: Scores
    shares: Float[np.ndarray, " component"]


def principal_components(
    gram: Float[np.ndarray, "point point"], count: int, rising: Float[np.ndarray, " point"]
) -> Components:
    """Find centred points' first components. Those beyond their rank are zero.

    A component's sign is arbitrary, so each is made to go up with the ranks of `rising`.
    """
    size = len(gram)
    variances, axes = eigh(gram, subset_by_index=(max(size - count, 0), size - 1))
    variances = np.pad(variances[::-1].clip(0), (0, count - len(variances)))
    axes = np.pad(axes[:, ::-1], ((0, 0), (0, count - axes.shape[1])))
    scores = axes * np.sqrt(variances)
    signs = np.where(rising.argsort().argsort() @ scores < 0, -1, 1)
    return Components(scores * signs, variances / (gram.trace() or 1))


def aligned(layers: Sequence[Scores], start: int, reference: Scores | None = None) -> list[Scores]:
    """Scale each layer's points to an RMS radius of one, and turn them to match their neighbour's.

    The layer at `start` stays as it is, or is turned to match the `reference`. The others follow
    from there outwards, by orthogonal Procrustes, which keeps all distances within a layer.
    """
    turned = [scores / (np.sqrt((scores**2).sum(axis=1).mean()) or 1) for scores in layers]
    if reference is not None:
        turned[start] = _turned(turned[start], reference)
    for layer in range(start + 1, len(turned)):
        turned[layer] = _turned(turned[layer], turned[layer - 1])
    for layer in reversed(range(start)):
        turned[layer] = _turned(turned[layer], turned[layer + 1])
    return turned


def _turned(scores: Scores, target: Scores) -> Scores:
    rotation, _ = orthogonal_procrustes(scores, target)
    return scores @ rotation
