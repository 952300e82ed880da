"""Fit a direction, a subspace or a curve to the centroids, and choose the layer to steer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.activations import Activations, Distances, rdm
from weber_mi.core.codes import CONTROLS, Curve, Direction, Subspace, polynomials
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.layers import site
from weber_mi.core.scales import axis, scales
from weber_mi.stats.jackknife import leave_out
from weber_mi.stats.ridge import Line, Points, Targets, ridge
from weber_mi.stats.scaling import coordinates
from weber_mi.stimuli.domain import PAPER_SEED

_HIGHEST_DEGREE = 12
_FOLDS = 40
"""Up to this many magnitudes are left out one at a time, and more in this many groups."""


def _first_component(points: Points, targets: Targets) -> Line:
    centre = points.mean(axis=0)
    u, s, vt = np.linalg.svd(points - centre, full_matrices=False)
    weights = vt[0] * (u[:, 0] @ (targets - targets.mean())) / s[0]
    return weights, targets.mean() - centre @ weights


# Each method with the R2 that the paper requires of it: for PC1, a correlation above 0.8.
METHODS: dict[str, tuple[Callable[[Points, Targets], Line], float]] = {
    "ridge": (ridge, 0.5),
    "pc1": (_first_component, 0.8**2),
}


def fit_direction(
    activations: Activations, *, layer: int, method: str = "ridge", seed: int = PAPER_SEED
) -> Direction:
    """Fit the direction along which the magnitudes' mean states follow log magnitude.

    Args:
        activations: From `lm.capture(wm.probes(domain))`. Without a log scale, the value itself is
            fitted.
        layer: The stream after this many blocks.
        method: "ridge" for a ridge regression with alpha 1, or "pc1" for the first principal
            component.
        seed: Of the shuffled-label directions that serve as its controls.

    Returns:
        A `Direction`, for `lm.steer`, `lm.shift`, `lm.ablate` and `lm.generate`.

    Example:
        >>> direction = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=1)
        >>> vector, fit = direction.vector, direction.held_out_r2
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    activations = activations.in_digits()
    centroids, origin = _centroids(activations, layer, method)
    targets, rng = axis(activations.items), np.random.default_rng(seed)
    fits = [METHODS[method][0](centroids, targets)]
    fits += [ridge(centroids, rng.permutation(targets)) for _ in range(CONTROLS)]
    vectors = np.array([weights / np.linalg.norm(weights) for weights, _ in fits])
    along = centroids @ vectors[0]
    r2, held_out_r2, valid = _quality(coordinates(rdm(centroids, "euclidean")), targets, method)
    return Direction(
        basis=vectors[:1],
        shuffled=vectors[1:],
        slope=float(np.polyfit(targets - targets.mean(), along, 1)[0]),
        smallest=float(along[targets.argmin()]),
        largest=float(along[targets.argmax()]),
        r2=r2,
        held_out_r2=held_out_r2,
        valid=valid,
        **origin,
    )


def fit_subspace(activations: Activations, *, layer: int, rank: int = 4) -> Subspace:
    """Find the first principal components of the magnitudes' mean states.

    Args:
        activations: From `lm.capture(wm.probes(domain))`.
        layer: The stream after this many blocks.
        rank: How many components to keep.

    Returns:
        A `Subspace`, for `lm.shift` and `lm.ablate`.

    Example:
        >>> space = wm.fit_subspace(lm.capture(wm.probes("numerical")), layer=1, rank=3)
    """
    activations = activations.in_digits()
    centroids, origin = _centroids(activations, layer, "subspace")
    _, sizes, axes = np.linalg.svd(centroids - origin["centre"], full_matrices=False)
    if not 1 <= rank <= (most := int((sizes > 1e-9 * sizes[0]).sum())):
        raise InputError(f"The centroids span {most} dimensions. Give a rank from 1 to {most}.")
    variance = float((sizes[:rank] ** 2).sum() / (sizes**2).sum())
    return Subspace(basis=axes[:rank], variance=variance, **origin)


def fit_curve(activations: Activations, *, layer: int, degree: int | None = None) -> Curve:
    """Fit a polynomial in log magnitude through the magnitudes' mean states.

    The degree that best predicts a state left out is too stiff to steer with, since the model also
    reads detail that looks like noise. Choose it by steering instead, on half of `task.split()`.

    Args:
        activations: From `lm.capture(wm.probes(domain))`.
        layer: The stream after this many blocks.
        degree: By default, one for every four magnitudes, and at most 12.

    Returns:
        A `Curve`, for `lm.shift` and `lm.ablate`.

    Example:
        >>> curve = wm.fit_curve(lm.capture(wm.probes("numerical")), layer=1, degree=4)
    """
    activations = activations.in_digits()
    centroids, origin = _centroids(activations, layer, "curve")
    count = len(set(activations.values))
    degree = int(np.clip(count // 4, 1, _HIGHEST_DEGREE)) if degree is None else degree
    if not 1 <= degree < count:
        raise InputError(f"With {count} magnitudes, a curve's degree is 1 to {count - 1}.")
    targets = axis(activations.items)
    weights = np.linalg.lstsq(polynomials(targets, targets, degree), centroids)[0][1:]
    basis = np.linalg.svd(weights, full_matrices=False)[2]
    return Curve(basis=basis, coefficients=weights @ basis.T, degree=degree, **origin)


def _centroids(activations: Activations, layer: int, method: str) -> tuple[Points, dict[str, Any]]:
    """The magnitudes' mean states at a layer, and the fields that say where a `Code` comes from."""
    if activations.layers is None:
        site(layer, activations.n_blocks)
    centroids = activations.centroids(layer)
    if not _varies(centroids):
        raise InputError(f"All magnitudes have the same state at layer {layer}. Use a later layer.")
    return centroids, {
        "centre": centroids.mean(axis=0),
        "fitted_on": activations.values,
        "logarithmic": "log" in scales(activations.items),
        "layer": layer,
        "model": activations.model,
        "domain": activations.domain,
        "method": method,
        "site": activations.site,
    }


def direction_table(data: Activations | Distances, held_out: bool = True) -> pd.DataFrame:
    """How well each method fits at each layer where the magnitudes differ at all.

    Choosing a layer needs no `held_out` R2, which takes a fit for each magnitude.
    """
    distances, targets = data.distances(), axis(data.items)
    rows = [
        (data.domain, layer, method, *_quality(coordinates(gaps), targets, method, held_out))
        for layer, gaps in zip(distances.layer_numbers, distances.euclidean, strict=True)
        if gaps.any()
        for method in METHODS
    ]
    columns = ["domain", "layer", "direction", "r2", "held_out_r2", "valid"]
    return pd.DataFrame(rows, columns=columns)


def _quality(
    points: Points, targets: Targets, method: str, tested: bool = True
) -> tuple[float, float, bool]:
    """Training R2, leave-one-magnitude-out R2 and the gate. None of them depends on the basis."""
    fit, gate = METHODS[method]
    held_out = np.full(len(points), np.nan)
    for kept in leave_out(len(points), _FOLDS) if tested else ():
        rest, known = points[kept], targets[kept]
        weights, intercept = fit(rest, known) if _varies(rest) else (0 * rest[0], known.mean())
        held_out[~kept] = points[~kept] @ weights + intercept
    weights, intercept = fit(points, targets)
    r2, held_out_r2 = (
        float(1 - np.mean((targets - predicted) ** 2) / targets.var())
        for predicted in (points @ weights + intercept, held_out)
    )
    return r2, held_out_r2, r2 > gate


def probe_layer(directions: pd.DataFrame) -> int:
    """The paper's choice: the earliest layer whose ridge R2 is within 0.01 of the best.

    The last layer is left out, since no edit to an operand there can reach the answer.
    """
    ridge = directions.query("direction == 'ridge'")
    ridge = ridge.iloc[:-1] if len(ridge) > 1 else ridge
    return int(ridge["layer"][ridge["r2"] >= ridge["r2"].max() - 0.01].min())


def _varies(points: Points) -> bool:
    return bool(np.ptp(points, axis=0).max() > 1e-10)
