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
_GROUPS, _FOLDS = 4, 5
_ALPHAS = np.logspace(-6, 2, 17)


class Fitted(NamedTuple):
    """`gaps` is the account's own distance, and `predicted` that through a rising link."""

    label: str
    gaps: Pairs
    predicted: Pairs


def halves(n_items: int) -> Iterator[tuple[Mask, Mask]]:
    """Pairs to fit and pairs to test, which share no item. Every pair is tested at least once."""
    for groups in combinations(range(_GROUPS), _GROUPS // 2):
        tested = np.isin(np.arange(n_items) % _GROUPS, groups)
        yield pairs_among(~tested), pairs_among(tested)


class Family:
    """An account's alternatives, ready to be fitted to any of the pairs."""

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
    """Each target as read by a ridge probe, the first principal component and the first PLS one.

    The ridge penalty is chosen by leaving one out, among the items that are fitted.
    """
    found = {name: np.empty_like(targets) for name in ("ridge", "pca", "pls")}
    for fold in range(_FOLDS):
        new = np.arange(len(points)) % _FOLDS == fold
        centre, level = points[~new].mean(axis=0), targets[~new].mean(axis=0)
        u, s, vt = np.linalg.svd(points[~new] - centre, full_matrices=False)
        y, x = targets[~new] - level, (points[new] - centre) @ vt.T
        along, alphas = u.T @ y, _ALPHAS * (s**2).sum() / len(y) + 1e-30
        shrink = s**2 / (s**2 + alphas[:, None])
        leverage = 1 / len(y) + shrink @ (u**2).T
        errors = (y - (u * shrink[:, None]) @ along) / (1 - leverage)[..., None]
        best = alphas[(errors**2).sum(axis=1).argmin(axis=0)]
        axes = {"pca": np.eye(len(s))[:, [0] * len(level)], "pls": s[:, None] * along}
        found["ridge"][new] = level + x @ (s[:, None] / (s[:, None] ** 2 + best) * along)
        for name, axis in axes.items():
            fitted = s[:, None] * axis
            slope = (fitted * along).sum(axis=0) / ((fitted**2).sum(axis=0) + 1e-300)
            found[name][new] = level + x @ axis * slope
    return found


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
