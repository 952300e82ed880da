"""Shrinking the few directions in which states scatter so widely that they would hide a code."""

import numpy as np
from jaxtyping import Float
from scipy.linalg import eigh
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
