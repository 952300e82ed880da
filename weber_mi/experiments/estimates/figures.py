"""Figures of written numbers: their medians and spreads, and their distributions under steering."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows
from weber_mi.figures import style

_MOST_DRAWN = 5
_BINS = 18
_PATHS: dict[str, dict[str, Any]] = {
    "text": {"label": "editing the text", "fill": True, "color": "#d4d4d4"},
    "curve": {"label": "along the fitted curve", "color": style.BLUE, "linewidth": 1.5},
    "chord": {"label": "along the straight chord", "color": style.ORANGE, "linewidth": 1.5},
}
_BUILT_IN_TASKS = {
    "carried_over": "predicting a quantity from its previous value",
    "pages": "predicting a chapter's last page",
    "series": "continuing a noisy series",
    "counting": "counting a list",
    "counting_in_context": "counting a list after examples",
    "mass": "estimating a mass",
    "estimation": "the estimation task",
    "own": "the given prompts",
}


def task_in_words(name: str) -> str:
    """Say what a built-in task is, and quote the name of any other."""
    return _BUILT_IN_TASKS.get(name, f"the task “{name.replace('_', ' ')}”")


def task_label(row: pd.Series, *, with_domain: bool) -> str:
    name = task_in_words(row.task) + (" (control)" if row.control else "")
    return f"{name} ({row.domain})" if with_domain else name


@style.applied()
def estimates_figure(tables: Tables) -> style.Figure:
    tasks = tables["estimates"]
    if tasks["can_estimate"].any():
        tasks = tasks[tasks["can_estimate"]]
    tasks = tasks.head(_MOST_DRAWN)
    figure, axes = style.grid("Numerical estimates as a function of the stimulus", 2, len(tasks))
    figure.set_size_inches(max(2.7 * len(tasks), 4.5), 5.2)
    for (_, row), (above, below) in zip(tasks.iterrows(), axes.T, strict=True):
        points = rows(tables, "estimate_points", domain=row.domain, task=row.task)
        label = task_label(row, with_domain=tasks["domain"].nunique() > 1)
        _panel(above, points, points["median"], row.stevens)
        heading = fill(label[0].upper() + label[1:], 28)
        above.set_title(f"{heading}\nexponent {_in_words(row, 'stevens')}")
        _panel(below, points, points["q75"] - points["q25"], row.spread)
        below.set(title=f"exponent {_in_words(row, 'spread')}", xlabel="stimulus magnitude")
        if row.crossed:
            beside: dict[str, Any] = {
                "loc": "upper left",
                "bbox_to_anchor": (1, 1),
                "handletextpad": 0,
            }
            below.legend(
                title=row.crossed.replace(" ", "\n"), fontsize=7.5, title_fontsize=7.5, **beside
            )
    axes[0, 0].set_ylabel("median estimate")
    axes[1, 0].set_ylabel("interquartile range")
    return figure


def _in_words(row: pd.Series, name: str) -> str:
    return "not measured" if pd.isna(row[name]) else f"{Estimate.of(row, name):z.2f}"


def _panel(ax: Axes, points: pd.DataFrame, y: pd.Series, exponent: float) -> None:
    """Draw a point for each prompt, and the fitted power law through their geometric mean."""
    points = points.assign(y=y).query("y > 0 and value > 0")
    if points.empty:
        return
    for index, (level, part) in enumerate(points.groupby("crossed_value", dropna=False)):
        look: dict[str, Any] = style.series(index) | {
            "linestyle": "",
            "markersize": 3,
            "label": f"{level:.2g}",
        }
        ax.plot(part["value"], part["y"], **look)
    ends = points["value"].agg(["min", "max"]).to_numpy()
    offset = np.mean(np.log(points["y"]) - exponent * np.log(points["value"]))
    ax.plot(ends, np.exp(offset) * ends**exponent, color="black", linewidth=1)
    style.log_axis(ax, "x")
    style.log_axis(ax, "y")


@style.applied()
def paths_figure(tables: Tables) -> style.Figure:
    """Draw the answer's distribution at each dose, for the text edit, the curve and the chord."""
    table = tables["number_paths"]
    distributions = tables["number_distributions"]
    if table["median"].isna().all():
        raise InputError("The model writes no number after this prompt, so there is none to draw.")
    low = max(table["q25"].min(), table["q75"].max() / 1000) / 4
    edges = np.geomspace(low, 4 * table["q75"].max(), _BINS + 1)
    title = f"Distribution of the written number under steering at layer {table['layer'].iloc[0]}"
    doses = table[table["dose"] > 0].groupby(["dose", "target"])
    figure, axes = style.flow(title, doses.ngroups, 4, sharex=True, sharey=True)
    for ax, ((dose, target), _) in zip(axes, doses, strict=True):
        for path, look in _PATHS.items():
            own = distributions[(distributions["path"] == path) & (distributions["dose"] == dose)]
            shares, _ = np.histogram(own["value"], edges, weights=own["probability"])
            ax.stairs(shares / max(own["probability"].sum(), 1e-30), edges, **look)
        ax.set(title=f"dose {dose:.2f} (the value {target:g})", xlabel="written number")
        style.log_axis(ax, "x")
    axes[0].set_ylabel("probability, among numbers")
    return style.legend_below(figure)
