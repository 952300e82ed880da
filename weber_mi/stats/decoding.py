"""A linear read-out of pairs, each predicted by a fit that has seen neither of its two items."""

import numpy as np
from jaxtyping import Float, Int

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
    inverse = np.linalg.inv(gram + _RIDGE * np.eye(len(x)))
    dual, predictions = inverse @ targets, np.empty(targets.shape)
    for row, pair in enumerate(items):
        left_out = np.flatnonzero(np.isin(items, pair).any(axis=1))
        residuals = np.linalg.solve(inverse[np.ix_(left_out, left_out)], dual[left_out])
        predictions[row] = targets[row] - residuals[np.searchsorted(left_out, row)]
    return predictions
