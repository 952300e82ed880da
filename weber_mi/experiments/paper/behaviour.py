"""The paper's Paradigm B: how accurately does the model compare two magnitudes?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.experiments.paper import ORIGIN
from weber_mi.experiments.paper.statistics.behaviour import UNINFORMATIVE, behaviour
from weber_mi.experiments.shared import listed_tasks
from weber_mi.figures import style
from weber_mi.figures.cells import listed, picked, task_title, with_task_names
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run
from weber_mi.stats.psychometric import Curves

_LOW_MASS = 0.5
_STATUS = {
    "ceiling": "at ceiling",
    "chance": "at chance",
    "below_chance": "below chance",
    "one_option": "gives one answer",
    "unscorable": "unscorable: the options tie",
    "ok": "no Weber fraction",
}


def analyse(run: Run, tables: Tables) -> Tables:
    # The paper's own data are there to give the paper's own numbers.
    remove_bias = run.manifest.imported_from != ORIGIN
    options = {"resamples": run.settings.resamples, "seed": run.settings.seed}
    results = (
        behaviour(run[key], **options, remove_bias=remove_bias) for key in run.keys("trials")
    )
    return stack(each.tables() for each in results)


def findings(tables: Tables) -> Iterator[Finding]:
    question = "How accurate is the model on the paper's tasks?"
    tasks = with_task_names(tables["behaviour"])
    unable = tasks["status"].isin(["one_option", "chance"]) & ~tasks["can_compare"]
    if unable.any():
        detail = (
            "The model gives one answer throughout, or is at chance, in "
            f"{_some_tasks(tasks['task'], unable)}."
        )
        yield Finding(question, f"{unable.sum()} of {len(tasks)} tasks", "failed", detail)
    for _, task in tasks[~unable].iterrows():
        detail = f"{task.summary[0].upper()}{task.summary[1:]}."
        if task.weber_status == "ok":
            detail += f" The Weber fraction is {Estimate.of(task, 'weber_fraction'):z.2f}"
            detail += f"; {task.weber_note}." if task.weber_note else "."
        elif task.status == "ok":
            detail += f" There is no Weber fraction: {task.weber_note}."
        short = f"{task.accuracy:.0%} correct" if task.status == "ok" else _STATUS[task.status]
        yield Finding(question, task.task, short, detail)


def cautions(run: Run, tables: Tables) -> Iterator[str]:
    if "behaviour" not in tables:
        return
    table = with_task_names(tables["behaviour"])
    checks = {
        "The two options have equal probability, so nothing can be scored, in": table["status"]
        == "unscorable",
        "The options receive under half of the probability, so the model would mostly give "
        "another reply, in": (table["option_mass"] < _LOW_MASS) & table["can_compare"],
    }
    for text, flagged in checks.items():
        if flagged.any():
            yield f"{text} {_some_tasks(table['task'], flagged)}."


def _some_tasks(names: pd.Series, flagged: pd.Series) -> str:
    """The shorter way to name the flagged tasks."""
    if flagged.sum() <= max(2, len(names) / 2):
        return listed(names[flagged])
    return "every task" if flagged.all() else f"every task except {listed(names[~flagged])}"


def _has_a_curve(tables: Tables) -> bool:
    """Whether it can do any task that has ratios. If not, a line of the findings says all."""
    able = tables["behaviour"][~tables["behaviour"]["status"].isin(UNINFORMATIVE)]
    curves = rows(tables, "accuracy_by_ratio")
    return len(curves) > 0 and len(able.merge(curves[["domain", "task"]])) > 0


def _shown(behaviour: pd.DataFrame) -> pd.DataFrame:
    headings = {name: name for name in ("task", "n", "status", "accuracy", "ties", "invalid")}
    headings |= {
        "first_option_rate": "first option chosen",
        "option_mass": "probability on the options",
        "entropy": "entropy",
        "delta_deviance": "Δ deviance",
        "weber_fraction": "Weber fraction",
        "paper_weber_fraction": "by the paper's estimator",
    }
    able = behaviour["can_compare"] | ~behaviour["status"].isin(["one_option", "chance"])
    return picked(with_task_names(behaviour[able]), headings)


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


def outcome(task: pd.Series) -> str:
    """A row of the behaviour table in a few words."""
    if task.weber_status != "ok":
        return _STATUS[task.status]
    return f"Weber fraction {Estimate.of(task, 'weber_fraction'):.2f}"


@style.applied()
def figure(tables: Tables) -> style.Figure:
    """A panel for each task on which the answers show skill or, if there is none, for the first."""
    tasks = tables["behaviour"]
    skilled = tasks[~tasks["status"].isin(UNINFORMATIVE)]
    tasks = skilled if len(skilled) else tasks[:1]
    figure, axes = style.flow("Behaviour: accuracy on each task", len(tasks))
    look: dict[str, Any] = {**style.series(0), "label": "accuracy (95% CI)"}
    for ax, (_, task) in zip(axes, tasks.iterrows(), strict=True):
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
        ax.set_title(f"{task_title(task.domain, task.task)}\n{outcome(task)}")
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="paper_behaviour",
    part="paper",
    needs=(listed_tasks.EXPERIMENT,),
    analyse=analyse,
    tables=("behaviour", "accuracy_by_ratio", "psychometric"),
    findings=findings,
    cautions=cautions,
    sections=(
        Section(
            "Behaviour (the paper's Paradigm B)",
            "The paper's tasks are scored by raw accuracy. The Weber fraction is the relative "
            "difference at which 75% of answers are correct, after removing any response bias. "
            "The curves show the paper's estimator, which counts that bias as error. An answer is "
            "invalid if the model's likeliest reply is neither option.",
            table="behaviour",
            show=_shown,
            draw=figure,
            is_shown=_has_a_curve,
        ),
    ),
)
