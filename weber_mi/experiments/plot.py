"""`wm.plot`: a matplotlib figure of any result or measurement."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from inspect import signature
from typing import Any

from matplotlib.axes import Axes

from weber_mi.core.activations import Activations, Distances, Metric
from weber_mi.core.codes import Code
from weber_mi.core.errors import InputError
from weber_mi.core.estimates import Estimates, NextNumber
from weber_mi.core.lens import Lens
from weber_mi.core.tables import Tables
from weber_mi.core.tabular import Interchanges, Result, Shifts, Steering, Trials
from weber_mi.core.task_states import TaskStates
from weber_mi.experiments.causes import causal, component_figures, heads, used
from weber_mi.experiments.causes.used_accounts import used_accounts
from weber_mi.experiments.choices.figures import psychophysics_figure
from weber_mi.experiments.estimates.dose import dose_figure
from weber_mi.experiments.estimates.exponents import estimation
from weber_mi.experiments.estimates.figures import estimates_figure, paths_figure
from weber_mi.experiments.judging import QUESTIONS
from weber_mi.experiments.paper import behaviour, geometry, precision, steering
from weber_mi.experiments.paper.statistics import causal as paper_causal
from weber_mi.experiments.scale.figures import rivals_figure, tuning_figure
from weber_mi.experiments.views import figures as views
from weber_mi.experiments.views.explore import Explorer
from weber_mi.experiments.views.points import Color
from weber_mi.figures.numerals import lens_figure, next_number_figure
from weber_mi.figures.style import AnyFigure, Figure
from weber_mi.hooks.text.inspection import Inspection
from weber_mi.report import trends, verdicts


def _effects_by_model(tables: Tables) -> Figure:
    bands = {question.id: question.band for question in QUESTIONS}
    if "model_effects" not in tables or not (figure := trends.figure(tables, bands)):
        raise InputError("These runs have no effect to draw. Measure a stage that gives verdicts.")
    return figure


# By the name of a result's first table.
_FIGURES: dict[str, Callable[[Tables], Figure]] = {
    "verdicts": partial(verdicts.verdicts_figure, QUESTIONS),
    "accounts": rivals_figure,
    "used_accounts": used.used_figure,
    "shifts": causal.shifts_figure,
    "heads": heads.patching_figure,
    "patching": heads.patching_figure,
    "ablations": component_figures.ablations_figure,
    "attention": component_figures.attention_figure,
    "psychophysics": psychophysics_figure,
    "estimates": estimates_figure,
    "number_paths": paths_figure,
    "doses": dose_figure,
    "differences": _effects_by_model,
    "tuned_units": tuning_figure,
    "geometry": geometry.figure,
    "behaviour": behaviour.figure,
    "precision": precision.figure,
    "steering": steering.figure,
}


_ANALYSES: dict[type, Callable[[Any], Result]] = {
    Steering: paper_causal.causal,
    Interchanges: used_accounts,
    Estimates: estimation,
}
"""A measurement is drawn as its usual analysis."""


def plot(
    result: Any,
    activations: Activations | None = None,
    *,
    layer: int | Sequence[int] | None = None,
    color: Color | None = None,
    ax: Axes | None = None,
    neuron: int | Sequence[int] | None = None,
    metric: Metric | None = None,
    by: str | Sequence[str] | None = None,
) -> AnyFigure:
    """Draw any result or measurement as a matplotlib figure, fit for a paper.

    - `Activations`, `TaskStates`: the first two principal components, with their variance.
    - `Distances`: the RDM.
    - `Direction`, `Curve`, `Subspace`: its shape, and any `activations` projected on it.
    - `NextNumber`: the distribution. `Lens`: the predictions by layer, or one layer's numerals.
    - `Inspection`: the decoded magnitudes by layer. `NumberPaths`: the distribution at each dose.
    - The result of an analysis or of patching: the figure that the report has of it.
    - `Trials`, `Shifts`: the accuracy and the effects, in each condition of `by`.
    - Any other measurement, such as `Estimates`: the figure of its usual analysis.

    An option that makes no sense for the result is an error.

    Args:
        result: What a function or method of this package returned.
        activations: For a direction, curve or subspace, the activations to project on it.
        layer: The layer of activations, distances or a lens. A list gives a panel for each, except
            of a lens. By default, activations and distances are drawn at the middle one.
        color: What points are coloured by: "value", "last_digit", "token_count", "unit" or any
            column of yours. Or a value for each point, or a function of their table.
        ax: Axes of your own to draw in. An analysis's figure of several panels takes none.
        neuron: For activations, the index of a neuron or dimension, or a list. Its tuning curve is
            drawn instead of the components.
        metric: For distances, "cosine" (the default) or "euclidean".
        by: A column of the prompts, to draw each of its levels apart. For activations it is the
            same as `color`.

    Returns:
        A matplotlib figure, which a notebook displays.

    Example:
        >>> years = lm.capture(wm.probes("years"))
        >>> wm.plot(years, layer=1, color="last_digit").savefig("years.png")
        >>> figure = wm.plot(lm.capture(wm.probes("years"), site="neurons1"), neuron=7)
        >>> figure = wm.plot(wm.precision(years))
    """
    if ax is not None and not isinstance(ax, Axes):
        raise InputError("`ax` must be one matplotlib Axes, such as plt.subplots() gives.")
    if isinstance(result, Activations | TaskStates) and color is None and isinstance(by, str):
        color = by
        by = None
    options = {
        "activations": activations,
        "layer": layer,
        "color": color,
        "ax": ax,
        "neuron": neuron,
        "metric": metric,
        "by": by,
    }
    given = {name: value for name, value in options.items() if value is not None}
    draw = _drawing(result, given)
    taken = [name for name in signature(draw).parameters if name in options]
    if strays := [name for name in given if name not in taken]:
        others = f"It takes {', '.join(taken)}." if taken else "Leave it out."
        raise InputError(f"The plot of {type(result).__name__} takes no `{strays[0]}`. {others}")
    return draw(result, **given)


def _drawing(result: Any, options: Container[str]) -> Callable[..., AnyFigure]:
    """Choose the function that draws a result. Its parameters are the options that apply."""
    if isinstance(result, Activations | TaskStates):
        return views.neurons_figure if "neuron" in options else views.components_figure
    if isinstance(result, Trials | Shifts) or ("by" in options and hasattr(result, "summary")):
        return _conditions_figure
    drawings: dict[type, Callable[..., AnyFigure]] = {
        Distances: views.rdm_figure,
        Code: views.code_figure,
        NextNumber: next_number_figure,
        Lens: lens_figure,
        Inspection: views.decoded_figure,
        Explorer: _explored_figure,
        Result: _analysis_figure,
        **dict.fromkeys(_ANALYSES, _analysis_figure),
    }
    for kind, draw in drawings.items():
        if isinstance(result, kind):
            return draw
    raise InputError(
        f"There is no plot of a {type(result).__name__}. Pass a measurement, such as "
        "lm.capture(probes), or the result of an analysis, such as wm.geometry(activations)."
    )


def _analysis_figure(result: Any) -> AnyFigure:
    if not isinstance(result, Result):
        result = _ANALYSES[type(result)](result)
    tables = result.tables()
    return _FIGURES[next(iter(tables))](tables)


def _conditions_figure(result: Any, by: str | Sequence[str] | None = None) -> AnyFigure:
    return component_figures.conditions_figure(result, by)


def _explored_figure(view: Explorer, ax: Axes | None = None) -> AnyFigure:
    return views.variance_figure(view.variance, ax)
