"""The magnitude direction of Paradigm D, and the layer at which the paper would steer it."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations, Distances, rdm
from weber_mi.core.direction import Direction
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.layers import site
from weber_mi.stats.scaling import coordinates

Points = Float[np.ndarray, "item width"]
Targets = Float[np.ndarray, " item"]
Line = tuple[Float[np.ndarray, " width"], float]
"""The weights and intercept that predict log magnitude from a state."""


def _ridge(points: Points, targets: Targets) -> Line:
    # Solved through the SVD, which stays stable when the states are huge and alpha is negligible.
    centre = points.mean(axis=0)
    u, s, vt = np.linalg.svd(points - centre, full_matrices=False)
    weights = vt.T @ (s / (s**2 + 1.0) * (u.T @ (targets - targets.mean())))
    return weights, targets.mean() - centre @ weights


def _first_component(points: Points, targets: Targets) -> Line:
    centre = points.mean(axis=0)
    u, s, vt = np.linalg.svd(points - centre, full_matrices=False)
    weights = vt[0] * (u[:, 0] @ (targets - targets.mean())) / s[0]
    return weights, targets.mean() - centre @ weights


# Each method with the R2 that the paper requires of it: for PC1, a correlation above 0.8.
METHODS: dict[str, tuple[Callable[[Points, Targets], Line], float]] = {
    "ridge": (_ridge, 0.5),
    "pc1": (_first_component, 0.8**2),
}


def fit_direction(activations: Activations, *, layer: int, method: str = "ridge") -> Direction:
    """The direction of log magnitude among the centroids, by "ridge" (alpha 1) or "pc1"."""
    site(layer, activations.n_blocks)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    centroids, targets = activations.centroids(layer), np.log(activations.values)
    if not _varies(centroids):
        raise InputError(f"All magnitudes have the same state at layer {layer}. Use a later layer.")
    weights, _ = METHODS[method][0](centroids, targets)
    vector = weights / np.linalg.norm(weights)
    smallest, largest = (centroids[[targets.argmin(), targets.argmax()]] @ vector).tolist()
    quality = _quality(coordinates(rdm(centroids, "euclidean")), targets, method)
    origin = (layer, activations.model, activations.domain, method)
    return Direction(vector, *origin, smallest, largest, *quality)


def direction_table(data: Activations | Distances) -> pd.DataFrame:
    """How well each method fits at each layer where the magnitudes differ at all."""
    distances = data.distances()
    rows = [
        (data.domain, layer, method, *_quality(coordinates(gaps), np.log(data.values), method))
        for layer, gaps in enumerate(distances.euclidean)
        if gaps.any()
        for method in METHODS
    ]
    columns = ["domain", "layer", "direction", "r2", "held_out_r2", "valid"]
    return pd.DataFrame(rows, columns=columns)


def _quality(points: Points, targets: Targets, method: str) -> tuple[float, float, bool]:
    """Training R2, leave-one-magnitude-out R2 and the gate. None of them depends on the basis."""
    fit, gate = METHODS[method]
    held_out = np.empty(len(points))
    for i in range(len(points)):
        rest, known = np.delete(points, i, axis=0), np.delete(targets, i)
        weights, intercept = fit(rest, known) if _varies(rest) else (0 * rest[0], known.mean())
        held_out[i] = points[i] @ weights + intercept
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
    ridge = directions.query("direction == 'ridge' and layer < layer.max()")
    return int(ridge["layer"][ridge["r2"] >= ridge["r2"].max() - 0.01].min())


def _varies(points: Points) -> bool:
    return bool(np.ptp(points, axis=0).max() > 1e-10)
