"""Predictions for magnitudes that the fit has not seen."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import nnls

from weber_mi.stats.jackknife import pairs_among, sums_without_each
from weber_mi.stats.linked import Pairs, Terms, link

Mask = Bool[np.ndarray, " pair"]
_GROUPS = 4
_FOLDS = 5
_ALPHAS = np.logspace(-6, 2, 17)


class Fitted(NamedTuple):
    """`gaps` is the hypothesis's own distance, and `predicted` that through a rising link."""

    label: str
    gaps: Pairs
    predicted: Pairs


def halves(n_items: int) -> Iterator[tuple[Mask, Mask]]:
    """Pairs to fit and pairs to test, which share no item. Every pair is tested at least once."""
    for groups in combinations(range(_GROUPS), _GROUPS // 2):
        tested = np.isin(np.arange(n_items) % _GROUPS, groups)
        yield pairs_among(~tested), pairs_among(tested)


class Family:
    """A hypothesis's alternatives, ready to be fitted to any of the pairs."""

    def __init__(self, options: Mapping[str, Terms]) -> None:
        self.options = {label: t / t.std(axis=1, keepdims=True) for label, t in options.items()}
        self.links = {label: link(t[0]) for label, t in self.options.items() if len(t) == 1}
        self.parameters = max(map(len, options.values())) - (len(options) == 1)
        """Besides the link's."""

    def fit(self, observed: Pairs, seen: Mask) -> Fitted:
        """The alternative that best predicts the `seen` pairs, and its prediction of all."""
        fits = []
        for label, terms in self.options.items():
            gaps = terms[0] if len(terms) == 1 else _weights(terms, observed, seen) @ terms
            curves = self.links[label] if len(terms) == 1 else link(gaps)
            rising = _weights(curves, observed, seen) @ curves
            # A held-out magnitude may lie far beyond the others, where the link says nothing.
            rising = rising.clip(max=rising[seen].max())
            rising += (observed - rising)[seen].mean()
            fits.append(Fitted(label, gaps, rising))
        return min(fits, key=lambda fit: ((observed - fit.predicted)[seen] ** 2).sum())


def together(predictions: Terms, observed: Pairs, seen: Mask) -> Float[np.ndarray, "sample pair"]:
    """The best mixture of all the predictions, and then that without each of them."""
    gram, cross = _products(predictions, observed, seen)
    kept = np.vstack([np.ones(len(gram)), 1 - np.eye(len(gram))])
    mixed = np.array([_solve(gram * k * k[:, None], cross * k) for k in kept]) @ predictions
    mixed += (observed - mixed)[:, seen].mean(axis=1, keepdims=True)
    return mixed.clip(observed[seen].min(), observed[seen].max())


def explained(
    observed: Pairs, predicted: Terms, baseline: Pairs
) -> Float[np.ndarray, "sample term"]:
    """The out-of-sample R², as the samples of a jackknife over stimuli."""
    errors = sums_without_each((observed - np.vstack([baseline, predicted])) ** 2)
    return 1 - errors[:, 1:] / errors[:, :1]


def readouts(
    points: Float[np.ndarray, "item width"], targets: Float[np.ndarray, "item scale"]
) -> dict[str, Float[np.ndarray, "item scale"]]:
    """Decode held-out targets with a ridge probe, the first principal and the first PLS component.

    The ridge penalty is chosen by leaving one out, among the items that are fitted.
    """
    decoded = {name: np.empty_like(targets) for name in ("ridge", "pca", "pls")}
    for fold in range(_FOLDS):
        tested = np.arange(len(points)) % _FOLDS == fold
        centre = points[~tested].mean(axis=0)
        intercepts = targets[~tested].mean(axis=0)
        # Everything is fitted in the basis of the fitted points' principal components.
        left, sizes, axes = np.linalg.svd(points[~tested] - centre, full_matrices=False)
        centred_targets = targets[~tested] - intercepts
        along = left.T @ centred_targets
        new_points = (points[tested] - centre) @ axes.T

        penalty = _ridge_penalties(left, sizes, centred_targets)
        weights = sizes[:, None] / (sizes[:, None] ** 2 + penalty) * along
        decoded["ridge"][tested] = intercepts + new_points @ weights

        first_component = np.zeros_like(along)
        first_component[0] = 1
        for name, direction in {"pca": first_component, "pls": sizes[:, None] * along}.items():
            scores = sizes[:, None] * direction
            slope = (scores * along).sum(axis=0) / ((scores**2).sum(axis=0) + 1e-300)
            decoded[name][tested] = intercepts + new_points @ direction * slope
    return decoded


def _ridge_penalties(
    left: Float[np.ndarray, "item component"],
    sizes: Float[np.ndarray, " component"],
    targets: Float[np.ndarray, "item scale"],
) -> Float[np.ndarray, " scale"]:
    """Choose each target's penalty by its leave-one-out error, from the centred points' SVD."""
    penalties = _ALPHAS * (sizes**2).sum() / len(targets) + 1e-30
    shrinkage = sizes**2 / (sizes**2 + penalties[:, None])
    leverage = 1 / len(targets) + shrinkage @ (left**2).T
    fitted = (left * shrinkage[:, None]) @ (left.T @ targets)
    errors = (targets - fitted) / (1 - leverage)[..., None]
    return penalties[(errors**2).sum(axis=1).argmin(axis=0)]


def _weights(terms: Terms, observed: Pairs, seen: Mask) -> Float[np.ndarray, " term"]:
    return _solve(*_products(terms, observed, seen))


def _products(terms: Terms, observed: Pairs, seen: Mask) -> tuple[np.ndarray, np.ndarray]:
    x = terms.compress(seen, axis=1)
    x = x - x.mean(axis=1, keepdims=True)
    return x @ x.T, x @ observed[seen]


def _solve(gram: np.ndarray, cross: np.ndarray) -> Float[np.ndarray, " term"]:
    """Least squares with no negative weight."""
    root = np.linalg.cholesky(gram + (1e-9 * gram.trace() + 1e-30) * np.eye(len(gram)))
    return nnls(root.T, np.linalg.solve(root, cross), maxiter=100 * len(gram))[0]
