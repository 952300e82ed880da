"""Fit a direction, a subspace or a curve to the centroids, and choose the layer to steer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations, Distances, rdm
from weber_mi.core.codes import CONTROLS, Curve, Direction, Subspace, polynomials
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.layers import site
from weber_mi.core.scales import axis, scales
from weber_mi.core.tabular import condition_column
from weber_mi.core.task_states import TaskStates
from weber_mi.stats.jackknife import leave_out
from weber_mi.stats.ridge import Line, Points, Targets, ridge, ridges
from weber_mi.stats.scaling import coordinates
from weber_mi.stimuli.domain import PAPER_SEED

_HIGHEST_DEGREE = 12
_MOST_NOISE = 2
"""How many times the noise of one magnitude's activation a default curve may have at any point."""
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
    activations: Activations | TaskStates,
    *,
    layer: int,
    by: str | None = None,
    levels: Sequence[Any] | None = None,
    method: str = "ridge",
    seed: int = PAPER_SEED,
) -> Direction:
    """Fit the direction along which activations follow log magnitude, or part two conditions.

    Args:
        activations: From `lm.capture`, of probes, a task or your own prompts. The mean activation
            of each magnitude is fitted. Without a log scale, it is fitted to the value itself.
        layer: The stream after this many blocks.
        by: A column of the prompts' table. If it has two levels, the direction is the difference of
            their mean activations. Otherwise it holds the magnitudes. By default those are the
            items' `value`, or that of the operand that was read.
        levels: The two levels of `by` that the direction points from and to. By default, they are
            in sorted order, so from False to True.
        method: "ridge" for a ridge regression with alpha 1, or "pc1" for the first principal
            component.
        seed: Of the shuffled-label directions that serve as its controls.

    Returns:
        A `Direction`, for `lm.steer`, `lm.shift`, `lm.ablate` and `lm.generate`. For a difference,
        `smallest` and `largest` are the two means' projections, so an `amount` of 1 adds it whole.

    Example:
        >>> direction = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=1)
        >>> vector, fit = direction.vector, direction.held_out_r2
        >>> read = lm.capture(wm.comparisons("numerical", "rose_fell").sample(10), at="b.last")
        >>> difference = wm.fit_direction(read, layer=1, by="key", levels=("B", "A"))
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    rng = np.random.default_rng(seed)
    if by is not None:
        activations = _by_prompt(activations)
        labels = activations.table[condition_column(activations.table, by)]
        is_magnitude = pd.api.types.is_numeric_dtype(labels) and labels.nunique() > 2
        if levels is not None or not is_magnitude:
            return _difference(activations, layer, labels, levels, rng)
    elif levels is not None:
        raise InputError("`levels` are two values of a column. Name it with `by`.")
    activations = _by_magnitude(activations, by)
    centroids, origin = _centroids(activations, layer, method)
    targets = axis(activations.items)
    fits = [METHODS[method][0](centroids, targets)]
    fits += ridges(centroids, [rng.permutation(targets) for _ in range(CONTROLS)])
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


def _difference(
    activations: TaskStates,
    layer: int,
    labels: pd.Series,
    levels: Sequence[Any] | None,
    rng: np.random.Generator,
) -> Direction:
    """Fit the difference between two conditions' mean activations."""
    known = labels.dropna().drop_duplicates().sort_values().tolist()
    levels = known if levels is None else list(levels)
    if len(levels) != 2 or levels[0] == levels[1] or not all(x in known for x in levels):
        raise InputError(
            f"A difference needs two levels of {labels.name!r}, which has {known[:10]}. Name them "
            "as levels=(from, to)."
        )
    kept = labels.isin(levels).to_numpy()
    points = activations.layer(layer)[kept].astype(np.float64)
    targets = (labels[kept] == levels[1]).to_numpy(float)
    low = points[targets == 0].mean(axis=0)
    high = points[targets == 1].mean(axis=0)
    if not _varies(np.stack([low, high])):
        raise InputError(f"Both conditions have the same mean at layer {layer}. Use a later one.")
    fits = [_mean_difference(points, targets)]
    fits += [_mean_difference(points, rng.permutation(targets)) for _ in range(CONTROLS)]
    vectors = np.array([weights / (np.linalg.norm(weights) or 1) for weights, _ in fits])
    r2, held_out_r2 = _explained(_mean_difference, points, targets, tested=True)
    return Direction(
        basis=vectors[:1],
        shuffled=vectors[1:],
        centre=(low + high) / 2,
        fitted_on=np.array([0.0, 1.0]),
        logarithmic=False,
        layer=layer,
        model=activations.model,
        domain=activations.domain,
        method="difference",
        site=activations.component,
        slope=float(np.linalg.norm(high - low)),
        smallest=float(low @ vectors[0]),
        largest=float(high @ vectors[0]),
        r2=r2,
        held_out_r2=held_out_r2,
        valid=r2 > 0.5,
    )


def _mean_difference(points: Points, targets: Targets) -> Line:
    """Regress targets of 0 and 1 on the projection along their difference of means."""
    centre = points.mean(axis=0)
    deviations = targets - targets.mean()
    direction = deviations @ (points - centre)
    along = (points - centre) @ direction
    weights = direction * (along @ deviations) / (along @ along or 1)
    return weights, targets.mean() - centre @ weights


def _by_prompt(activations: Activations | TaskStates) -> TaskStates:
    if isinstance(activations, TaskStates):
        return activations
    layers = activations.layer_numbers.tolist()
    states = activations.states.reshape(len(layers), len(activations.probes), -1)
    origin = activations.site, activations.domain, activations.model
    return TaskStates(activations.probes, states, layers, activations.at or "a.last", *origin)


def _by_magnitude(activations: Activations | TaskStates, by: str | None = None) -> Activations:
    if isinstance(activations, TaskStates):
        return activations.by_value(by)
    return activations.in_digits()


def fit_subspace(activations: Activations | TaskStates, *, layer: int, rank: int = 4) -> Subspace:
    """Find the first principal components of the magnitudes' mean states.

    Args:
        activations: From `lm.capture`. A task's go by the operand that was read.
        layer: The stream after this many blocks.
        rank: How many components to keep.

    Returns:
        A `Subspace`, for `lm.shift` and `lm.ablate`.

    Example:
        >>> space = wm.fit_subspace(lm.capture(wm.probes("numerical")), layer=1, rank=3)
    """
    activations = _by_magnitude(activations)
    centroids, origin = _centroids(activations, layer, "subspace")
    _, sizes, axes = np.linalg.svd(centroids - origin["centre"], full_matrices=False)
    if not 1 <= rank <= (most := int((sizes > 1e-9 * sizes[0]).sum())):
        raise InputError(f"The centroids span {most} dimensions. Give a rank from 1 to {most}.")
    variance = float((sizes[:rank] ** 2).sum() / (sizes**2).sum())
    return Subspace(basis=axes[:rank], variance=variance, **origin)


def fit_curve(
    activations: Activations | TaskStates, *, layer: int, degree: int | None = None
) -> Curve:
    """Fit a polynomial in log magnitude through the magnitudes' mean states.

    The degree that best predicts a state left out is too stiff to steer with, since the model also
    reads detail that looks like noise. Choose it by steering instead, on half of `task.split()`.

    Args:
        activations: From `lm.capture`. A task's go by the operand that was read.
        layer: The stream after this many blocks.
        degree: By default, one for every four magnitudes, and at most 12. It is lower if such a
            curve would swing widely across the gaps between the magnitudes.

    Returns:
        A `Curve`, for `lm.shift` and `lm.ablate`.

    Example:
        >>> curve = wm.fit_curve(lm.capture(wm.probes("numerical")), layer=1, degree=4)
    """
    activations = _by_magnitude(activations)
    centroids, origin = _centroids(activations, layer, "curve")
    count = len(set(activations.values))
    targets = axis(activations.items)
    degree = _default_degree(targets) if degree is None else degree
    if not 1 <= degree < count:
        raise InputError(f"With {count} magnitudes, a curve's degree is 1 to {count - 1}.")
    weights = np.linalg.lstsq(polynomials(targets, targets, degree), centroids)[0][1:]
    basis = np.linalg.svd(weights, full_matrices=False)[2]
    return Curve(basis=basis, coefficients=weights @ basis.T, degree=degree, **origin)


def _default_degree(targets: Float[np.ndarray, " item"]) -> int:
    """Find the highest degree at which a curve is well determined between the magnitudes too.

    Evenly spaced magnitudes, such as 10, 20, 30 and so on, lie far apart at the low end of a log
    axis. A polynomial of degree 12 would amplify their noise a hundredfold there.
    """
    between = np.linspace(targets.min(), targets.max(), 500)
    for degree in range(min(len(set(targets)) // 4, _HIGHEST_DEGREE), 1, -1):
        fitting = np.linalg.pinv(polynomials(targets, targets, degree))
        weights = polynomials(between, targets, degree) @ fitting
        if np.linalg.norm(weights, axis=1).max() <= _MOST_NOISE:
            return degree
    return 1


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
    distances = data.distances()
    targets = axis(data.items)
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
    r2, held_out_r2 = _explained(fit, points, targets, tested)
    return r2, held_out_r2, r2 > gate


def _explained(
    fit: Callable[[Points, Targets], Line], points: Points, targets: Targets, tested: bool
) -> tuple[float, float]:
    """Return a linear probe's R2 on its training data and, if it is `tested`, on held-out data."""

    def r2(predicted: Targets) -> float:
        return float(1 - np.mean((targets - predicted) ** 2) / targets.var())

    held_out = np.full(len(points), np.nan)
    for kept in leave_out(len(points), _FOLDS) if tested else ():
        if _varies(points[kept]):
            weights, intercept = fit(points[kept], targets[kept])
            held_out[~kept] = points[~kept] @ weights + intercept
        else:
            held_out[~kept] = targets[kept].mean()
    weights, intercept = fit(points, targets)
    return r2(points @ weights + intercept), r2(held_out)


def probe_layer(directions: pd.DataFrame) -> int:
    """The paper's choice: the earliest layer whose ridge R2 is within 0.01 of the best.

    The last layer is left out, since no edit to an operand there can reach the answer.
    """
    ridge = directions.query("direction == 'ridge'")
    ridge = ridge.iloc[:-1] if len(ridge) > 1 else ridge
    return int(ridge["layer"][ridge["r2"] >= ridge["r2"].max() - 0.01].min())


def _varies(points: Points) -> bool:
    return bool(np.ptp(points, axis=0).max() > 1e-10)
