"""A linear read-out of pairs, each predicted by a fit that has seen neither of its two items."""

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cholesky
from scipy.linalg.lapack import dpotri

_RIDGE = 0.1
"""As a share of the features' whole variance."""


def held_out_predictions(
    features: Float[np.ndarray, "n width"],
    targets: Float[np.ndarray, "n target"],
    items: Int[np.ndarray, "n 2"],
) -> Float[np.ndarray, "n target"]:
    """Ridge regression on standardised features, for targets whose mean is zero by design.

    Leaving rows out needs no new fit: their residuals follow from one inverse of the Gram matrix.
    """
    spread = features.std(axis=0, dtype=float)
    x = (features - features.mean(axis=0, dtype=float)) / np.where(spread > 0, spread, 1)
    gram = x @ x.T / max((spread > 0).sum(), 1)
    # By Cholesky's factor, in a third of the time of a general inverse. It fills one triangle.
    gram[np.diag_indices(len(x))] += _RIDGE
    lower = dpotri(cholesky(gram.T, lower=True, overwrite_a=True), lower=True, overwrite_c=True)[0]
    inverse = lower + np.tril(lower, -1).T
    dual, predictions = inverse @ targets, np.empty(targets.shape)
    # Both orders of a pair leave out the same rows.
    pairs, pair_of = np.unique(np.sort(items), axis=0, return_inverse=True)
    has = (items[:, :, None] == np.arange(items.max() + 1)).any(axis=1).T
    for pair, shares_an_item in enumerate(has[pairs].any(axis=1)):
        (left_out,) = shares_an_item.nonzero()
        residuals = np.linalg.solve(inverse[left_out[:, None], left_out], dual[left_out])
        own = pair_of[left_out] == pair
        predictions[left_out[own]] = targets[left_out[own]] - residuals[own]
    return predictions
