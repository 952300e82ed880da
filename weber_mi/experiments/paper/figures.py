"""The paper's Figures 1-5 and 7 for any set of models. `weber-mi corpus` draws Figure 6."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.paper import (
    behaviour,
    controls,
    exploratory,
    geometry,
    hypotheses,
    precision,
    steering,
)
from weber_mi.experiments.paper.behaviour import accuracy_by_ratio, outcome
from weber_mi.experiments.paper.controls import UNIQUE, measures_by_layer
from weber_mi.experiments.paper.exploratory import HUMAN_RANGE
from weber_mi.experiments.paper.geometry import rsa_by_layer
from weber_mi.experiments.paper.precision import precision_curve
from weber_mi.experiments.paper.steering import specificity_by_layer
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.stimuli.domain import PAPER_DOMAINS

B1 = {"domain": "numerical", "task": "cross_format"}


def _models(tables: Tables, name: str, **wanted: object) -> list[str]:
    table = rows(tables, name, **wanted)
    return list(table["model"].unique()) if len(table) else []


def _look(tables: Tables, model: str) -> dict[str, Any]:
    """A model keeps its colour and marker in every figure."""
    return {**style.series(_models(tables, "hypotheses").index(model)), "label": model}


def _absent(ax: Axes) -> None:
    ax.text(0.5, 0.5, "no data", ha="center", color=style.GREY, transform=ax.transAxes)
    ax.set_axis_off()


def _rsa(tables: Tables) -> style.Figure | None:
    domains = [d for d in PAPER_DOMAINS if _models(tables, "geometry", domain=d)]
    if not domains:
        return None
    models = _models(tables, "geometry")
    figure, axes = style.grid(
        "Representational similarity analysis by layer", len(models), len(domains)
    )
    for (m, d), ax in np.ndenumerate(axes):
        table = rows(tables, "geometry", model=models[m], domain=domains[d])
        ax.set_title(f"{models[m]}\n{domains_in_words([domains[d]])}")
        if len(table):
            rsa_by_layer(ax, table)
        else:
            _absent(ax)
    return figure


def _psychometric(tables: Tables) -> style.Figure | None:
    if not (models := _models(tables, "behaviour", **B1)):
        return None
    columns = 2 if len(models) == 4 else 3
    figure, axes = style.flow("Cross-format accuracy against ratio", len(models), columns)
    for ax, model in zip(axes, models, strict=True):
        points = rows(tables, "accuracy_by_ratio", model=model, **B1)
        fit = rows(tables, "psychometric", model=model, baseline="all", **B1)
        accuracy_by_ratio(ax, points, fit, **_look(tables, model) | {"label": None})
        task = rows(tables, "behaviour", model=model, **B1).iloc[0]
        ax.set_title(f"{model}\n{outcome(task)}")
    return figure


def _compression(tables: Tables) -> style.Figure | None:
    domains = [d for d in PAPER_DOMAINS if _models(tables, "exponents", domain=d)]
    if not domains:
        return None
    figure, axes = style.grid("Compression and precision", 2, len(domains))
    for domain, (top, bottom) in zip(domains, axes.T, strict=True):
        for model in _models(tables, "exponents", domain=domain):
            which = {"model": model, "domain": domain}
            look = _look(tables, model)
            style.band(top, rows(tables, "exponents", **which), "layer", "box_cox", ms=2.5, **look)
            precision_curve(bottom, rows(tables, "precision_steps", measure="raw", **which), **look)
        top.axhline(0, color=style.GREY, linewidth=0.8, linestyle="--", label="log (linear is 1)")
        top.set(title=domains_in_words([domain]), ylabel="Box-Cox exponent")
        top.set_ylim(np.clip(top.get_ylim(), -1.05, 2.05))
        style.layer_axis(top)
        style.log_axis(bottom, "x")
        style.log_axis(bottom, "y")
        bottom.set_ylabel("raw precision, relative")
    return figure


def _steering(tables: Tables) -> style.Figure | None:
    if not (models := _models(tables, "steering", **B1)):
        return None
    figure, axes = style.grid("Steering on cross-format prompts", len(models), 2)
    for model, (left, right) in zip(models, axes, strict=True):
        table = rows(tables, "steering", model=model, direction="ridge", **B1)
        graded = table[table.groupby("layer")["dose"].transform("size") > 1]
        for index, (_, doses) in enumerate(graded.groupby("layer")):
            look = {**style.series(index), "label": ("earlier layer", "later layer")[index]}
            style.band(left, doses, "dose", "delta_p", **look)
        left.axhline(0, color=style.GREY, linewidth=0.8)
        left.set(xlabel="dose", ylabel="change in P(correct)", xticks=graded["dose"].unique())
        left.set_title(f"{model}\nlayers {' and '.join(map(str, sorted(set(graded['layer']))))}")
        full = table.dropna(subset="specificity")
        specificity_by_layer(right, full, color="black", marker="o", linestyle="")
        right.set_title("the model gives one answer" if table["one_option"].any() else "")
        right.set_ylim(bottom=0)
    return figure


def _digits(tables: Tables) -> style.Figure | None:
    if not (models := _models(tables, "control_layers", control="digit_boundary")):
        return None
    figure, axes = style.flow(
        "Unique variance of log distance and digit count", len(models), sharey=True
    )
    for ax, model in zip(axes, models, strict=True):
        layers = rows(tables, "control_layers", model=model, control="digit_boundary")
        measures_by_layer(ax, layers, UNIQUE).set(title=model, ylabel="unique R²")
    return figure


def _across_models(tables: Tables) -> style.Figure | None:
    which = {"domain": "numerical", "metric": "cosine", "account": "log"}
    shaped = _models(tables, "geometry", **which)
    asked = _models(tables, "behaviour", **B1)
    if len({*shaped, *asked}) < 2:
        return None
    figure, ((left, middle, right),) = style.grid("Numbers across models", 1, 3)
    for model in shaped:
        table = rows(tables, "geometry", model=model, **which)
        table = table.assign(depth=table["layer"] / table["layer"].max())
        style.band(left, table, "depth", "rho", ms=2.5, **_look(tables, model))
    left.set(title="geometry", xlabel="relative depth", ylabel="rho with log distance")
    for index, model in enumerate(asked):
        look = _look(tables, model)
        task = rows(tables, "behaviour", model=model, **B1)
        points = rows(tables, "accuracy_by_ratio", model=model, **B1)
        fit = rows(tables, "psychometric", model=model, baseline="all", **B1)
        accuracy_by_ratio(middle, points, fit, **look)
        if task["weber_fraction"].notna().all():
            bars = np.minimum(style.errors(task, "weber_fraction"), 10)
            right.errorbar(task["weber_fraction"], [index], xerr=bars, **look)
        else:
            right.text(0.02, index, outcome(task.iloc[0]), va="center", color=look["color"])
    middle.set_title("cross-format accuracy")
    right.axvspan(*HUMAN_RANGE, color="#f0f0f0", zorder=0, label="human range")
    right.set_yticks(range(len(asked)), asked, fontsize=8)
    right.set(title="Weber fraction", ylim=(max(len(asked), 1) - 0.5, -0.5))
    right.set_xlim(min(0, right.get_xlim()[0]), np.clip(right.get_xlim()[1], 1, 2))
    for ax in ([] if shaped else [left]) + ([] if asked else [middle, right]):
        _absent(ax)
    return figure


# Each figure's file name, its caption, and how it is drawn.
FIGURES: dict[str, tuple[str, Callable[[Tables], style.Figure | None]]] = {
    "figure_1_rsa": (
        "Representational similarity analysis of cosine distances, with CIs over stimuli.",
        _rsa,
    ),
    "figure_2_psychometric": (
        "Accuracy with CIs over pairs, and the fitted psychometric function.",
        _psychometric,
    ),
    "figure_3_compression": (
        "The top row shows the Box-Cox exponent (the paper's E2), with CIs over stimuli. It may "
        "be negative, unlike the Stevens exponent, which is mostly at its lower bound. The bottom "
        "row shows the median and range of precision over the primary layers.",
        _compression,
    ),
    "figure_4_steering": (
        "Steering along the ridge probe's direction (the paper's E5), with CIs over prompts.",
        _steering,
    ),
    "figure_5_digits": ("Variance that only one of the two predictors explains.", _digits),
    "figure_7_models": ("Geometry and behaviour side by side.", _across_models),
}


@style.applied()
def _with_legend(
    draw: Callable[[Tables], style.Figure | None], tables: Tables
) -> style.Figure | None:
    figure = draw(tables)
    return None if figure is None else style.legend_below(figure)


_DRAWN = (behaviour, controls, exploratory, geometry, hypotheses, precision, steering)
EXPERIMENT = Experiment(
    name="paper_figures",
    part="paper",
    needs=tuple(each.EXPERIMENT for each in _DRAWN),
    sections=tuple(
        Section(
            f"The paper's Figure {name.split('_')[1]}",
            caption,
            table="hypotheses",
            show=None,
            draw=partial(_with_legend, draw),
            figure=name,
            by_model=True,
        )
        for name, (caption, draw) in FIGURES.items()
    ),
)
