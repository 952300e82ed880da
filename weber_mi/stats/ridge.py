"""Linear probes by ridge regression: of single items, and of pairs whose items are held out."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cholesky
from scipy.linalg.lapack import dpotri

Points = Float[np.ndarray, "item width"]
Targets = Float[np.ndarray, " item"]
Line = tuple[Float[np.ndarray, " width"], float]
"""The weights and intercept that predict a target from an activation."""
_FOLDS = 5
_PENALTIES = (1e-4, 1e-3, 1e-2)
"""As shares of the activations' total sum of squares."""


def ridge(points: Points, targets: Targets) -> Line:
    """Fit with alpha 1."""
    return ridges(points, [targets])[0]


def ridges(points: Points, target_sets: Iterable[Targets]) -> list[Line]:
    """Fit each set with alpha 1, by one SVD. That stays stable when alpha is negligible.

    A run makes thousands of these fits, and scikit-learn's checks would take most of their time.
    """
    centre = points.mean(axis=0)
    u, sizes, vt = np.linalg.svd(points - centre, full_matrices=False)
    lines = []
    for targets in target_sets:
        mean = targets.mean()
        weights = (sizes / (sizes**2 + 1) * ((targets - mean) @ u)) @ vt
        lines.append((weights, mean - centre @ weights))
    return lines


class Probe(NamedTuple):
    """A fitted probe. `held_out` has its cross-validated predictions, and NaN for untested rows."""

    weights: Float[np.ndarray, " width"]
    intercept: float
    held_out: Targets


def cross_validated_ridge(
    points: Points, targets: Targets, contexts: Int[np.ndarray, " item"]
) -> Probe:
    """Fit a probe with the penalty whose median held-out error is least.

    A tested row shares no target with a fitted one, nor any context if there are several.
    """
    points = points.astype(float)
    value_fold = np.unique(targets, return_inverse=True)[1] % _FOLDS
    context_fold = np.unique(contexts, return_inverse=True)[1] % _FOLDS
    context_folds = context_fold.max() + 1
    predicted = np.full((len(targets), len(_PENALTIES)), np.nan)
    for fold in range(_FOLDS):
        in_context = context_fold == fold % context_folds
        tested = (value_fold == fold) & in_context
        fitted = (value_fold != fold) & (~in_context | (context_folds == 1))
        if tested.any() and fitted.any():
            weights, intercepts = _ridge_path(points[fitted], targets[fitted])
            predicted[tested] = points[tested] @ weights.T + intercepts
    errors = abs(predicted - targets[:, None])[~np.isnan(predicted[:, 0])]
    best = np.median(errors, axis=0).argmin() if len(errors) else -1
    weights, intercepts = _ridge_path(points, targets)
    return Probe(weights[best], intercepts[best], predicted[:, best])


def _ridge_path(
    points: Points, targets: Targets
) -> tuple[Float[np.ndarray, "penalty width"], Float[np.ndarray, " penalty"]]:
    """Fit the weights and the intercept under each penalty."""
    # Imported here, so that loading a model doesn't load scikit-learn.
    from sklearn.linear_model import ridge_regression

    centre = points.mean(axis=0)
    centred = points - centre
    alphas = np.array(_PENALTIES) * ((centred**2).sum() or 1)
    repeated = np.tile((targets - targets.mean())[:, None], len(alphas))
    weights = ridge_regression(centred, repeated, alphas, solver="cholesky")
    return weights, targets.mean() - weights @ centre


_RIDGE = 0.1
"""As a share of the features' whole variance."""


def gram_matrix(features: Float[Any, "n width"]) -> Float[Any, "n n"]:
    """Multiply the standardised rows of an FP64 array or tensor with each other."""
    # A constant feature becomes exactly zero, however its mean would be rounded.
    shifted = features - features[0]
    centred = shifted - shifted.mean(0)
    spread = (centred**2).mean(0) ** 0.5
    standardised = centred / (spread + (spread == 0))
    return standardised @ standardised.T / (spread > 0).sum().clip(1)


def held_out_predictions(
    grams: Float[np.ndarray, "probe n n"],
    targets: Float[np.ndarray, "n target"],
    items: Int[np.ndarray, "n 2"],
) -> Float[np.ndarray, "probe n target"]:
    """Predict by ridge regression from each `gram_matrix`, for targets whose mean is zero.

    A row is predicted without the rows that share an item with it. That needs no new fit: their
    residuals follow from one inverse of the Gram matrix.
    """
    inverses = np.stack([_inverse(gram + _RIDGE * np.eye(len(gram))) for gram in grams])
    duals = inverses @ targets
    predictions = np.empty(duals.shape)
    # Both orders of a pair leave out the same rows.
    pairs, pair_of = np.unique(np.sort(items), axis=0, return_inverse=True)
    has = (items[:, :, None] == np.arange(items.max() + 1)).any(axis=1).T
    for pair, shares_an_item in enumerate(has[pairs].any(axis=1)):
        (left_out,) = shares_an_item.nonzero()
        residuals = np.linalg.solve(inverses[:, left_out[:, None], left_out], duals[:, left_out])
        own = pair_of[left_out] == pair
        predictions[:, left_out[own]] = targets[left_out[own]] - residuals[:, own]
    return predictions


def _inverse(matrix: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """Invert by Cholesky's factor, in a third of the time of a general inverse."""
    factor = cholesky(matrix.T, lower=True, overwrite_a=True)
    lower = dpotri(factor, lower=True, overwrite_c=True)[0]
    return lower + np.tril(lower, -1).T
