"""Paradigm B's figure."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.analyses.tables import Tables, rows, task_name
from weber_mi.figures import style
from weber_mi.stats.psychometric import Curves

_STATUS = {
    "ceiling": "at ceiling",
    "chance": "at chance",
    "below_chance": "below chance",
    "one_option": "gives one answer",
    "unscorable": "unscorable: the options tie",
    "ok": "no Weber fraction",
}


def accuracy_by_ratio(ax: Axes, points: pd.DataFrame, fit: pd.DataFrame, **look: Any) -> Axes:
    """Observed accuracy with its interval, and the fitted curve if the task has one."""
    bars = style.errors(points, "accuracy")
    ax.errorbar(points["ratio"], points["accuracy"], bars, linestyle="", elinewidth=1, **look)
    for curve in fit.dropna(subset="mu").itertuples() if len(fit) else ():
        x = np.log(np.geomspace(points["ratio"].min(), points["ratio"].max(), 100))
        terms = np.array([[-curve.mu / curve.sigma], [1 / curve.sigma], [curve.lapse]])
        ax.plot(np.exp(x), Curves(*terms)(x)[0], color=look["color"])
    ax.axhline(0.5, color=style.GREY, linewidth=0.8, linestyle=":", label="chance")
    ax.axhline(0.75, color=style.GREY, linewidth=0.8, linestyle="--", label="75% threshold")
    ticks = [points["ratio"].min()]
    for ratio in points["ratio"]:
        if np.log(ratio / ticks[-1]) > np.ptp(np.log(points["ratio"])) / 7:
            ticks.append(ratio)
    style.log_axis(ax, "x", [float(f"{tick:.3g}") for tick in ticks])
    ax.set(xlabel="ratio", ylabel="accuracy", ylim=(-0.02, 1.02))
    return ax


def outcome(task: Any) -> str:
    """A row of the behaviour table in a few words."""
    if task.weber_status != "ok":
        return _STATUS[task.status]
    interval = f"[{task.weber_fraction_low:.2f}, {task.weber_fraction_high:.2f}]"
    return f"Weber fraction {task.weber_fraction:.2f} {interval}"


@style.applied()
def figure(tables: Tables) -> style.Sheet:
    tasks = tables["behaviour"]
    sheet, axes = style.flow("Behaviour: accuracy on each task", len(tasks))
    look: dict[str, Any] = {**style.series(0), "label": "accuracy, 95% interval"}
    for ax, task in zip(axes, tasks.itertuples(), strict=True):
        which = {"domain": task.domain, "task": task.task}
        points = rows(tables, "accuracy_by_ratio", **which)
        if len(points):
            fit = rows(tables, "psychometric", **which, baseline="all")
            accuracy_by_ratio(ax, points, fit, **look)
        else:
            bars = style.errors(rows(tables, "behaviour", **which), "accuracy")
            ax.errorbar([0], [task.accuracy], bars, linestyle="", elinewidth=1, **look)
            ax.axhline(task.chance, color=style.GREY, linewidth=0.8, linestyle=":", label="chance")
            ax.set(xticks=[0], xticklabels=["all prompts"], ylabel="accuracy", ylim=(-0.02, 1.02))
        ax.set_title(f"{task_name(task.domain, task.task)}\n{outcome(task)}")
    return style.legend_below(sheet)
