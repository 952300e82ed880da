"""The figures of the verdicts, the rival accounts and the fixed-step precision."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.analyses.code_questions import TOLERANCE
from weber_mi.analyses.tables import Tables, rows
from weber_mi.core.layers import primary_layers
from weber_mi.figures import style

_ANSWERS = {
    "yes": style.series(0),
    "no": style.series(1),
    "cannot_tell": {"color": style.GREY, "marker": "x"},
}


def forest(ax: Axes, table: pd.DataFrame, column: str, labels: list[str]) -> Axes:
    """Values with their intervals, from the top down, by `answer` if the table has one."""
    places = np.arange(len(table))
    answers = table["answer"] if "answer" in table else pd.Series("", table.index)
    for answer in answers.unique():
        at = (answers == answer).to_numpy()
        look = {
            "label": answer.replace("_", " "),
            "linestyle": "",
            **_ANSWERS.get(answer, _ANSWERS["yes"]),
        }
        ax.errorbar(table[column][at], places[at], xerr=style.errors(table[at], column), **look)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    ax.set(yticks=places, yticklabels=labels, ylim=(len(table) - 0.4, -0.6))
    return ax


@style.applied()
def verdicts_figure(tables: Tables) -> style.Sheet:
    table = tables["verdicts"].dropna(subset="effect")
    groups = table.groupby(["question", "measure"], sort=False)
    sheet, axes = style.flow("Verdicts: effects with 95% intervals", max(groups.ngroups, 1))
    axes[0].set_title("no effect could be measured")
    for ax, ((question, measure), part) in zip(axes, groups, strict=False):
        forest(ax, part, "effect", list(part["domain"]))
        ax.set(title=question.replace("_", " "), xlabel=measure)
        if "exponent" in measure:
            ax.axvspan(-TOLERANCE, TOLERANCE, color="#f0f0f0", zorder=0, label="as the log")
            ax.axvline(1, color=style.GREY, linewidth=0.8, linestyle="--", label="linear")
    return style.legend_below(sheet)


def account_scores(ax: Axes, accounts: pd.DataFrame) -> Axes:
    best = accounts["tied"] & accounts["parameters"].isin(
        accounts["parameters"][accounts["winner"]]
    )
    mark = np.where(best, " (wins)" if best.sum() == 1 else " (tied)", "")
    names = accounts["account"].str.replace("_", " ") + mark
    forest(ax, accounts, "r2", list(names))
    ax.plot(
        accounts["unique"], range(len(accounts)), "|", color=style.ORANGE, label="unique R²", ms=7
    )
    if pd.notna(ceiling := accounts["noise_ceiling"].iloc[0]):
        ax.axvline(ceiling, color=style.GREY, linewidth=0.8, linestyle="--", label="noise ceiling")
    ax.set(xlabel="held-out R²", xlim=(-0.1, 1.02))
    ax.tick_params(axis="y", labelsize=8)
    return ax


def readouts_by_layer(ax: Axes, readouts: pd.DataFrame) -> Axes:
    for index, (method, part) in enumerate(readouts.groupby("method", sort=False)):
        for scale, line in part.groupby("scale", sort=False):
            look = {
                "color": style.COLOURS[index + 2],
                "linestyle": {"log": "-", "linear": "--", "logit": ":"}[scale],
                "label": f"{method}, {scale}",
            }
            style.band(ax, line, "layer", "r2", **look)
    style.layer_axis(ax)
    ax.set(ylabel="held-out R²", ylim=(-0.1, 1.02), title="reading the magnitude out")
    return ax


def number_line(ax: Axes, line: pd.DataFrame) -> Axes:
    layer = int(np.median(primary_layers(line["layer"].max())))
    points = line[line["layer"] == layer]
    ax.scatter(points["value"], points["pc1"], s=8, color=style.BLUE, linewidths=0)
    style.magnitude_axis(ax, points["value"])
    ax.set(ylabel="first principal component", title=f"layer {layer}")
    return ax


@style.applied()
def rivals_figure(tables: Tables) -> style.Sheet:
    domains = tables["accounts"]["domain"].unique()
    sheet, axes = style.grid("Rival accounts, on held-out magnitudes", len(domains), 3)
    for domain, (left, middle, right) in zip(domains, axes, strict=True):
        account_scores(left, rows(tables, "accounts", domain=domain))
        left.set_title(domain, fontweight="bold")
        readouts_by_layer(middle, rows(tables, "readouts", domain=domain))
        number_line(right, rows(tables, "number_line", domain=domain))
    return style.legend_below(sheet)


@style.applied()
def fixed_step_figure(tables: Tables) -> style.Sheet:
    tests = tables["fixed_step"]
    sheet, axes = style.flow("Precision per unit of magnitude, over a fixed step", len(tests))
    for ax, test in zip(axes, tests.itertuples(), strict=True):
        steps = rows(tables, "fixed_step_precision", domain=test.domain)
        ax.plot(steps["midpoint"], steps["distance_per_unit"], linestyle="", **style.series(0))
        found = "falls" if test.falls else "no clear fall"
        ax.set(title=f"{test.domain}, step {test.step:g}: {found}", ylim=(0, None))
        ax.set(xlabel="magnitude", ylabel="distance per unit")
    return sheet
