"""The figure of the estimates: the median and the spread against the stimulus, task by task."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows
from weber_mi.figures import style

_MOST_DRAWN = 5


def task_label(row: pd.Series, *, with_domain: bool) -> str:
    name = row.task.replace("_", " ") + (" (control)" if row.control else "")
    return f"{row.domain}: {name}" if with_domain else name


@style.applied()
def estimates_figure(tables: Tables) -> style.Figure:
    tasks = tables["estimates"]
    if tasks["can_estimate"].any():
        tasks = tasks[tasks["can_estimate"]]
    tasks = tasks.head(_MOST_DRAWN)
    figure, axes = style.grid("The numbers that it writes", 2, len(tasks))
    figure.set_size_inches(max(2.7 * len(tasks), 4.5), 5.2)
    for (_, row), (above, below) in zip(tasks.iterrows(), axes.T, strict=True):
        points = rows(tables, "estimate_points", domain=row.domain, task=row.task)
        label = task_label(row, with_domain=tasks["domain"].nunique() > 1)
        _panel(above, points, points["median"])
        above.set_title(f"{label}\nStevens {_in_words(row, 'stevens')}")
        _panel(below, points, points["q75"] - points["q25"])
        below.set(title=f"spread {_in_words(row, 'spread')}", xlabel="stimulus")
        if row.crossed:
            beside: dict[str, Any] = {
                "loc": "upper left",
                "bbox_to_anchor": (1, 1),
                "handletextpad": 0,
            }
            below.legend(
                title=row.crossed.replace(" ", "\n"), fontsize=7.5, title_fontsize=7.5, **beside
            )
    axes[0, 0].set_ylabel("median answer")
    axes[1, 0].set_ylabel("interquartile range")
    return figure


def _in_words(row: pd.Series, name: str) -> str:
    return "not measured" if pd.isna(row[name]) else f"{Estimate.of(row, name):z.2f}"


def _panel(ax: Axes, points: pd.DataFrame, y: pd.Series) -> None:
    """A point for each prompt, and a dashed line of slope 1 through their middle."""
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
    ax.plot(ends, ends * np.median(points["y"] / points["value"]), "--", color=style.GREY, lw=1)
    style.log_axis(ax, "x")
    style.log_axis(ax, "y")
