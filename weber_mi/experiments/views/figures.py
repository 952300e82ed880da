"""Figures of activations for a paper: principal components, RDMs, neurons and fitted directions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.spatial.distance import squareform
from scipy.stats import rankdata
from sklearn.decomposition import PCA

from weber_mi.core.activations import METRICS, Activations, Distances, Metric
from weber_mi.core.codes import Code, Curve, Direction, polynomials
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.scales import NARROW_RANGE
from weber_mi.core.task_states import TaskStates
from weber_mi.experiments.views.points import (
    Color,
    Colouring,
    Points,
    colouring_of,
    suits_a_log_axis,
)
from weber_mi.figures import style
from weber_mi.figures.cells import amount, short_name
from weber_mi.hooks.text.inspection import Inspection
from weber_mi.stats.periodicity import is_evenly_spaced, peaks, spectrum

Layers = int | Sequence[int] | None
MOST_PANELS = 24
_COMPONENTS = 10
_UNITS = {"neurons": "neuron"}


def _listed(numbers: int | Sequence[int] | None) -> list:
    return list(numbers) if np.iterable(numbers) else [numbers]


def _panels(count: int, ax: Axes | None, width: float = 3.9, height: float = 3.2) -> list[Axes]:
    """Make a figure of that many panels, unless there is only one and the user has its axes."""
    if not 1 <= count <= (1 if ax else MOST_PANELS):
        limit = "`ax` holds one panel" if ax else f"A figure has 1 to {MOST_PANELS} panels"
        raise InputError(f"{limit}, and this would be {count}. Choose fewer layers or neurons.")
    if ax is not None:
        return [ax]
    columns = min(count, 4 if count != 5 else 3)
    rows = -(-count // columns)
    figure = style.Figure(figsize=(width * columns, height * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _scatter(
    ax: Axes, x: np.ndarray, y: np.ndarray, colouring: Colouring, has_key: bool = True
) -> None:
    """Draw coloured points, with a colour bar or a legend."""
    size = float(np.clip(3000 / len(x), 6, 26))
    if colouring.levels:
        for code, level in enumerate(colouring.levels):
            own = colouring.values == code
            ax.scatter(x[own], y[own], size, color=colouring.colours[code], label=level, lw=0)
        if has_key:
            handles = ax.collections[-len(colouring.levels) :]
            beside: dict[str, Any] = {
                "loc": "center left",
                "bbox_to_anchor": (1, 0.5),
                "handletextpad": 0,
            }
            ax.legend(handles, colouring.levels, title=colouring.label, fontsize=8, **beside)
        return
    norm = LogNorm() if colouring.logarithmic else None
    dots = ax.scatter(x, y, size, colouring.values, norm=norm, lw=0, plotnonfinite=True)
    dots.set_cmap(dots.get_cmap().with_extremes(bad="#bbbbbb"))
    if has_key:
        bar = ax.figure.colorbar(dots, ax=ax, label=colouring.label)
        if colouring.logarithmic:
            style.log_axis(bar.ax, "y")


@style.applied()
def components_figure(
    data: Activations | TaskStates,
    layer: Layers = None,
    color: Color | None = None,
    ax: Axes | None = None,
) -> style.AnyFigure:
    """Draw the first two principal components of each layer.

    A single layer also gets each component's variance and, if the values allow, their spectrum.
    """
    points = Points(data, color)
    layers = [points.layer_or_middle(number) for number in _listed(layer)]
    if len(points.table) < 3:
        raise InputError("Principal components need at least three points. Capture more.")
    if color is None:
        color = next((name for name in ("value", "value_a") if name in points.table), None)
    plain = colouring_of("", pd.Series("", points.table.index))
    colouring = plain if color is None else points.colouring(color)
    values = points.table.get("value", pd.Series(np.zeros(len(points.table)))).to_numpy(float)

    is_alone = ax is None and len(layers) == 1
    has_spectrum = is_alone and is_evenly_spaced(values)
    axes = _panels(len(layers), ax)
    if is_alone:
        widths = [4.3, 2.3, 3.2][: 2 + has_spectrum]
        figure = style.Figure(figsize=(sum(widths), 3.3), layout="constrained")
        axes = list(figure.subplots(1, len(widths), width_ratios=widths))
    for panel, number in zip(axes, layers, strict=False):
        scores, shares = _components(points.activations(number), values, number)
        _scatter(
            panel, scores[:, 0], scores[:, 1], colouring, color is not None and number == layers[-1]
        )
        panel.set_xlabel(f"PC1 ({shares[0]:.0%} of variance)")
        panel.set_ylabel(f"PC2 ({shares[1]:.0%} of variance)")
        panel.set_title(f"{short_name(data.model)}, {_where(data.site, number)}")
        panel.set_aspect("equal", adjustable="datalim")
    if is_alone:
        _draw_variance(axes[1], shares)
    if has_spectrum:
        _draw_spectrum(axes[2], points.gram(layers[0]), values)
    return style.figure_of(axes[0])


def _where(site: str | None, layer: int) -> str:
    return f"layer {layer}" if site in ("resid", None) else f"{site} at layer {layer}"


def _components(
    states: Float[np.ndarray, "point width"], values: Float[np.ndarray, " point"], layer: int
) -> tuple[Float[np.ndarray, "point component"], Float[np.ndarray, " component"]]:
    """Find the points' scores and the variance shares. Each component rises with the values."""
    if min(states.shape) < 2 or not np.ptp(states, axis=0).any():
        raise InputError(f"All the points have one activation at layer {layer}. Use a later layer.")
    pca = PCA(min(_COMPONENTS, *states.shape), svd_solver="full")
    scores = pca.fit_transform(states)
    return scores * np.where(rankdata(values) @ scores < 0, -1, 1), pca.explained_variance_ratio_


def _draw_variance(ax: Axes, shares: Float[np.ndarray, " component"]) -> None:
    numbers = np.arange(1, len(shares) + 1)
    ax.bar(numbers, shares, color=style.BLUE, label="each")
    ax.plot(numbers, shares.cumsum(), "o-", color=style.GREY, markersize=3, label="cumulative")
    ax.set(xlabel="principal component", ylabel="variance explained", ylim=(0, 1.02))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=5))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(fontsize=8)


def _draw_spectrum(
    ax: Axes, gram: Float[np.ndarray, "item item"], values: Float[np.ndarray, " item"]
) -> None:
    fourier = spectrum(gram, values)
    ax.plot(fourier.frequency, fourier.power, color=style.BLUE, linewidth=1)
    for peak in peaks(fourier):
        top = (fourier.frequency[peak], fourier.power[peak])
        look: dict[str, Any] = {
            "xytext": (0, 2),
            "textcoords": "offset points",
            "ha": "center",
            "fontsize": 8,
        }
        ax.annotate(amount(1 / top[0]), top, **look)
    ticks = fourier.frequency[-1] * np.array([0.04, 0.2, 0.4, 0.6, 0.8, 1])
    ax.set_xticks(ticks, [amount(1 / tick) for tick in ticks])
    ax.set(xlabel="period", ylabel="share of detrended variance", title="Fourier spectrum")
    ax.set_ylim(0, 1.12 * fourier.power.max() or 1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))


@style.applied()
def rdm_figure(
    data: Distances, layer: Layers = None, metric: Metric = "cosine", ax: Axes | None = None
) -> style.AnyFigure:
    """Draw each layer's representational dissimilarity matrix."""
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    points = Points(data)
    layers = [points.layer_or_middle(number) for number in _listed(layer)]
    ticks = np.unique(np.linspace(0, len(data.items) - 1, 7).round().astype(int))
    labels = [_tick_label(item.text, item.value) for item in data.items.iloc[ticks].itertuples()]
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, labels)) > 4 else {}
    axes = _panels(len(layers), ax, 4.3, 3.6)
    for panel, number in zip(axes, layers, strict=True):
        matrix = squareform(data.by(metric)[points.layers.index(number)], checks=False)
        image = panel.imshow(matrix, cmap="viridis", interpolation="nearest")
        name = "cosine" if metric == "cosine" else "Euclidean"
        panel.figure.colorbar(image, ax=panel, label=f"{name} distance", shrink=0.85)
        panel.set_xticks(ticks, labels, fontsize=8, parse_math=False, **slanted)
        panel.set_yticks(ticks, labels, fontsize=8, parse_math=False)
        panel.set_title(f"{short_name(data.model)}, {_where(data.site, number)}")
    return style.figure_of(axes[0])


def _tick_label(text: str, value: float) -> str:
    """Shorten an item's text or, if the font can't show it, write its value."""
    short = text if len(text) <= 16 else f"{text[:15]}\N{HORIZONTAL ELLIPSIS}"
    return short if style.legible(short) else amount(value)


@style.applied()
def neurons_figure(
    data: Activations | TaskStates,
    neuron: int | Sequence[int],
    layer: int | None = None,
    color: Color | None = None,
    ax: Axes | None = None,
) -> style.AnyFigure:
    """Draw the tuning curve of each chosen neuron, or of any other dimension of a site."""
    points = Points(data, color)
    if layer is None and len(points.layers) > 1:
        raise InputError(f"Say which layer the neuron is in, such as layer={points.layers[0]}.")
    layer = points.layer_or_middle(layer)
    width = data.states.shape[-1]
    chosen = _listed(neuron)
    for number in chosen:
        if not isinstance(number, int | np.integer) or not 0 <= number < width:
            raise InputError(f"There is no neuron {number!r}. Choose from 0 to {width - 1}.")
    column = next((name for name in ("value", "value_a") if name in points.table), None)
    if column is None:
        raise InputError("A tuning curve needs magnitudes. Give the prompts a column `value`.")
    values = points.table[column].to_numpy(float)
    rising = values.argsort(kind="stable")
    states = data.states[points.layers.index(layer)]
    if color is None and "format" in points.table and points.table["format"].nunique() > 1:
        color = "format"

    axes = _panels(len(chosen), ax, 4.2, 2.8)
    for panel, number in zip(axes, chosen, strict=True):
        by_sentence = states[..., number].reshape(len(values), -1).astype(float)
        means = by_sentence.mean(axis=1)
        if color is not None:
            _scatter(panel, values, means, points.colouring(color), panel is axes[-1])
        else:
            line = "-" if len(set(values)) == len(values) else ""
            panel.plot(values[rising], means[rising], f"o{line}", color=style.BLUE, ms=2.5, lw=0.8)
        if color is None and by_sentence.shape[1] > 1:
            spread = by_sentence[rising].min(axis=1), by_sentence[rising].max(axis=1)
            panel.fill_between(values[rising], *spread, color=style.BLUE, alpha=0.15, lw=0)
            panel.set_ylabel("activation\n(mean and range over sentences)")
        else:
            panel.set_ylabel("activation")
        _magnitude_axis(panel, values)
        noun = _UNITS.get(data.site, f"{data.site} dimension")
        panel.set_title(f"{short_name(data.model)}, layer {layer}, {noun} {number}")
    return style.figure_of(axes[0])


def _magnitude_axis(ax: Axes, values: Float[np.ndarray, " item"]) -> None:
    """Label an axis of magnitudes, which is logarithmic if they are sparse over a wide range."""
    ax.set_xlabel("magnitude")
    if suits_a_log_axis(values):
        style.log_axis(ax, "x")


@style.applied()
def code_figure(
    code: Code,
    activations: Activations | None = None,
    color: Color | None = None,
    ax: Axes | None = None,
) -> style.AnyFigure:
    """Draw a direction, curve or subspace, with some activations projected on it if given."""
    title = f"{short_name(code.model)}, {_where(code.site, code.layer)}: {code.method}"
    points = None
    if activations is not None:
        if (activations.model, activations.site) != (code.model, code.site):
            raise InputError(
                f"That was fitted to the {code.site} of {code.model}. Pass activations of the same."
            )
        points = Points(activations, color)
        points.layer_or_middle(code.layer)
    elif color is not None and not (isinstance(code, Curve) and isinstance(color, str)):
        raise InputError("`color` is for the points of `activations`. Pass those too.")

    if isinstance(code, Curve):
        (ax,) = _panels(1, ax, 4.6, 3.4)
        _draw_curve(ax, code, points, color)
    elif points is not None:
        (ax,) = _panels(1, ax, 4.6, 3.4)
        _draw_projections(ax, code, points, color)
    elif isinstance(code, Direction) and ax is None:
        ax, weights = _panels(2, None, 3.9, 2.9)
        _draw_fitted_line(ax, code)
        _draw_weights(weights, code)
    else:
        (ax,) = _panels(1, ax, 5.6, 2.9)
        _draw_weights(ax, code)
    if variance := getattr(code, "variance", None):
        title += f" ({variance:.0%} of variance)"
    ax.set_title(title)
    return style.figure_of(ax)


def _along(code: Code) -> Float[np.ndarray, " step"]:
    """Step evenly through the fitted range, on the scale that was fitted."""
    spaced = np.geomspace if code.logarithmic else np.linspace
    return spaced(code.fitted_on.min(), code.fitted_on.max(), 300)


def _draw_fitted_line(ax: Axes, code: Direction) -> None:
    values = _along(code)
    projection = code.slope * (code.scaled(values) - code.scaled(code.fitted_on).mean())
    quality = f"R² = {code.r2:.2f}"
    if np.isfinite(code.held_out_r2):
        quality += f", held out {code.held_out_r2:z.2f}"
    ax.plot(values, projection, color=style.ORANGE, label=f"fitted line ({quality})")
    ax.set_ylabel("projection on the direction")
    ax.legend(fontsize=8, loc="upper left" if code.slope > 0 else "lower left")
    _fitted_axis(ax, code)


def _fitted_axis(ax: Axes, code: Code) -> None:
    ax.set_xlabel("magnitude")
    if code.logarithmic and code.fitted_on.max() > NARROW_RANGE * code.fitted_on.min():
        style.log_axis(ax, "x")


def _draw_projections(ax: Axes, code: Code, points: Points, color: Color | None) -> None:
    coordinates = (points.activations(code.layer) - code.centre) @ code.basis.T
    values = points.table["value"].to_numpy(float)
    colouring = points.colouring("value" if color is None else color)
    if len(code.basis) > 1:
        _scatter(ax, coordinates[:, 0], coordinates[:, 1], colouring)
        ax.set(xlabel="component 1 of the subspace", ylabel="component 2 of the subspace")
        return
    if isinstance(code, Direction):
        _draw_fitted_line(ax, code)
    _scatter(ax, values, coordinates[:, 0], colouring, has_key=color is not None)
    ax.set_ylabel("projection on the direction")
    _fitted_axis(ax, code)


def _draw_curve(ax: Axes, code: Curve, points: Points | None, color: Color | None) -> None:
    """Draw a curve in the plane in which it varies most over its fitted magnitudes."""
    span = code.scaled(code.fitted_on)

    def on_curve(values: np.ndarray) -> Float[np.ndarray, "value rank"]:
        return polynomials(code.scaled(values), span, code.degree)[:, 1:] @ code.coefficients

    fitted = on_curve(code.fitted_on)
    centre = fitted.mean(axis=0)
    _, sizes, axes = np.linalg.svd(fitted - centre, full_matrices=False)
    plane = np.pad(axes[:2], ((0, 2 - len(axes[:2])), (0, 0))).T
    plane *= np.where(span @ (fitted - centre) @ plane < 0, -1, 1)
    shares = np.append(sizes**2 / (sizes**2).sum(), 0)
    if points is not None:
        coordinates = (points.activations(code.layer) - code.centre) @ code.basis.T @ plane
        colouring = points.colouring("value" if color is None else color)
    else:
        coordinates = (fitted - centre) @ plane
        colouring = _bare_colouring(code.fitted_on, "value" if color is None else str(color))
    _scatter(ax, coordinates[:, 0], coordinates[:, 1], colouring)
    # Between sparse magnitudes a polynomial may swing far out, and the frame does not follow it.
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    ax.plot(*((on_curve(_along(code)) - centre) @ plane).T, color=style.GREY, lw=1, zorder=0)
    ax.set_xlabel(f"the curve's PC1 ({shares[0]:.0%} of its variance)")
    ax.set_ylabel(f"the curve's PC2 ({shares[1]:.0%})")


def _bare_colouring(values: Float[np.ndarray, " item"], color: str) -> Colouring:
    """Colour bare magnitudes, of which only the value and the last digit are known."""
    known = {"value": values, "last_digit": abs(values) % 10}
    name = color.replace(" ", "_")
    if name not in known or (name == "last_digit" and (values % 1).any()):
        raise InputError(f"To colour by {color!r}, pass the `activations` too.")
    return colouring_of(name, pd.Series(known[name]))


def _draw_weights(ax: Axes, code: Code) -> None:
    """Draw the basis over the model's dimensions, which shows whether a few of them carry it."""
    if len(code.basis) == 1:
        ax.vlines(np.arange(code.basis.shape[1]), 0, code.basis[0], color=style.BLUE, lw=0.7)
        ax.set(xlabel="dimension", ylabel="weight")
        return
    reach = abs(code.basis).max()
    extent = (-0.5, code.basis.shape[1] - 0.5, len(code.basis) + 0.5, 0.5)
    look: dict[str, Any] = {"cmap": "RdBu_r", "aspect": "auto", "interpolation": "nearest"}
    image = ax.imshow(code.basis, vmin=-reach, vmax=reach, extent=extent, **look)
    ax.figure.colorbar(image, ax=ax, label="weight")
    ax.set(xlabel="dimension", ylabel="basis vector")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))


@style.applied()
def decoded_figure(seen: Inspection, ax: Axes | None = None) -> style.AnyFigure:
    """Draw each magnitude of an inspection as it is decoded by layer, within the probe's error."""
    magnitudes = seen.magnitudes.dropna(subset="decoded")
    if magnitudes.empty:
        raise InputError("No magnitude in this text was decoded. Plot its `lens` or `next_number`.")
    logarithmic = seen.logarithmic
    (ax,) = _panels(1, ax, 5.6, 3.2)
    groups = magnitudes.groupby(["text", "position"], sort=False)
    for index, (_, own) in enumerate(groups):
        error = own["error"]
        low = own["decoded"] / error if logarithmic else own["decoded"] - error
        high = own["decoded"] * error if logarithmic else own["decoded"] + error
        look = style.series(index) | {"label": own["written"].iloc[0]}
        style.band(ax, own.assign(decoded_low=low, decoded_high=high), "layer", "decoded", **look)
        ax.axhline(own["value"].iloc[0], color=look["color"], linestyle=":", linewidth=1)
    ax.set_ylabel("decoded magnitude")
    ax.set_title("Linear probe, within its median held-out error (dotted: as written)")
    style.layer_axis(ax)
    if logarithmic:
        style.log_axis(ax, "y")
    ax.legend(fontsize=8)
    return style.figure_of(ax)


@style.applied()
def variance_figure(variance: pd.DataFrame, ax: Axes | None = None) -> style.AnyFigure:
    """Draw the share of variance that an explorer's three components explain, by layer."""
    (ax,) = _panels(1, ax, 4.6, 3.0)
    for index, (model, own) in enumerate(variance.groupby("model", sort=False)):
        explained = own[["pc1", "pc2", "pc3"]].sum(axis=1)
        ax.plot(own["layer"], explained, label=model, **style.series(index))
    ax.set(ylabel="variance in three components", ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.layer_axis(ax)
    ax.legend(fontsize=8)
    return style.figure_of(ax)
