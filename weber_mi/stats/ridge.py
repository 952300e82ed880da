"""Linear probes by ridge regression: the paper's, and one whose penalty is cross-validated."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from sklearn.linear_model import ridge_regression

Points = Float[np.ndarray, "item width"]
Targets = Float[np.ndarray, " item"]
Line = tuple[Float[np.ndarray, " width"], float]
"""The weights and intercept that predict a target from an activation."""
_FOLDS = 5
_PENALTIES = (1e-4, 1e-3, 1e-2)
"""As shares of the activations' total sum of squares."""


def ridge(points: Points, targets: Targets) -> Line:
    """Fit with alpha 1. The SVD stays stable when activations are huge and alpha is negligible.

    A run makes thousands of these fits, and scikit-learn's checks would take most of their time.
    """
    centre = points.mean(axis=0)
    mean = targets.mean()
    u, sizes, vt = np.linalg.svd(points - centre, full_matrices=False)
    weights = (sizes / (sizes**2 + 1) * ((targets - mean) @ u)) @ vt
    return weights, mean - centre @ weights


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
    centre = points.mean(axis=0)
    centred = points - centre
    alphas = np.array(_PENALTIES) * ((centred**2).sum() or 1)
    repeated = np.tile((targets - targets.mean())[:, None], len(alphas))
    weights = ridge_regression(centred, repeated, alphas, solver="cholesky")
    return weights, targets.mean() - weights @ centre
