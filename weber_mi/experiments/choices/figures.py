"""The figures of choices: the map of errors, the thresholds, confidence, and the accounts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.tables import Tables, rows, task_name
from weber_mi.experiments.choices.accounts import MAGNITUDE
from weber_mi.experiments.choices.fit import CELLS_PER_DECADE
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words

_MOST_DRAWN = 6
_SIZE_COLOURS = (style.SKY, style.BLUE, "#012a4a")
_FEWEST_IN_A_CELL = 3


def draw_map(ax: Axes, cells: pd.DataFrame) -> Axes:
    """One domain's rows of `error_map`. Under Weber's law, its colours lie in level stripes."""
    enough = cells["judgements"] >= min(_FEWEST_IN_A_CELL, cells["judgements"].median())
    steps = (CELLS_PER_DECADE * np.log10(cells[["smaller", "percent"]])).round().astype(int)
    x, y = (np.arange(steps[name].min(), steps[name].max() + 2) for name in steps)
    grid = np.full((len(y) - 1, len(x) - 1), np.nan)
    grid[steps["percent"] - y[0], steps["smaller"] - x[0]] = cells["accuracy"].where(enough)
    edges = (10 ** (steps / CELLS_PER_DECADE) for steps in (x, y))
    mesh = ax.pcolormesh(*edges, grid, cmap="viridis", vmin=0.5, vmax=1)
    ax.figure.colorbar(mesh, ax=ax, label="share right", extend="min", pad=0.02)
    ax.set(xlabel="the smaller value", ylabel="the other is larger by (%)")
    style.log_axis(ax, "x")
    style.log_axis(ax, "y")
    return ax


def threshold_line(ax: Axes, bands: pd.DataFrame, **look: Any) -> None:
    """One domain's rows of `thresholds`. One that is below one step gets a triangle."""
    known, below = bands.dropna(subset="threshold"), bands[bands["below_one_step"]]
    bars = style.errors(known, "threshold")
    line, *_ = ax.errorbar(known["size"], known["threshold"], bars, **look)
    ax.plot(below["size"], np.ones(len(below)), "v", color=line.get_color(), fillstyle="none", ms=6)
    ax.set(
        xlabel="size of the pair", ylabel=f"difference for {bands['criterion'].iloc[0]:.0%} right"
    )


def draw_thresholds(ax: Axes, bands: pd.DataFrame) -> Axes:
    """The thresholds, beside the lines of Weber's law and of a fixed difference through them."""
    threshold_line(ax, bands, label="measured", **style.series(0))
    ends = np.array([bands["size_from"].min(), bands["size_to"].max()])
    if len(known := bands.dropna(subset="threshold")):
        size, threshold = np.exp(np.log(known[["size", "threshold"]]).mean())
        ax.plot(ends, threshold * ends / size, "--", color=style.ORANGE, label="Weber's law")
        ax.plot(ends, [threshold] * 2, ":", color=style.GREY, label="a fixed difference")
    else:
        ax.set_ylim(0.5, 20)
    if bands["below_one_step"].any():
        ax.plot([], [], "v", color=style.BLUE, fillstyle="none", label="below one step")
    ax.set_xlim(ends * [0.9, 1.1])
    style.log_axis(ax, "x")
    style.log_axis(ax, "y")
    ax.legend(fontsize=7.5)
    return ax


def has_thresholds(bands: pd.DataFrame) -> bool:
    return len(bands) > 0 and bool((bands["threshold"].notna() | bands["below_one_step"]).any())


def judged_on_errors(tables: Tables) -> list[str]:
    """The domains whose errors say something about magnitude, by the verdicts if there are any."""
    verdicts = rows(tables, "verdicts", question="can_compare", answer="no")
    unable = set(verdicts["domain"]) if len(verdicts) else set()
    measured = rows(tables, "error_map").get("domain", pd.Series()).unique()
    return [domain for domain in measured if domain not in unable]


def _with_accounts(tables: Tables) -> list[str]:
    """The first of those, and any other that had enough data for a verdict on its confidence."""
    able = judged_on_errors(tables)
    few = rows(tables, "verdicts", question="ratio_dependent", reason="too_few_data").get(
        "domain", ()
    )
    return [name for name in able if name == able[0] or name not in set(few)][:_MOST_DRAWN]


@style.applied()
def errors_figure(tables: Tables) -> style.Figure | None:
    able = judged_on_errors(tables)
    domains = [name for name in able if has_thresholds(rows(tables, "thresholds", domain=name))]
    if not (domains := domains[:_MOST_DRAWN] or able[:1]):
        return None
    figure, axes = style.grid("Where are the errors, and what can be told apart?", len(domains), 2)
    figure.set_figwidth(8)
    for domain, (left, right) in zip(domains, axes, strict=True):
        name = domains_in_words([domain])
        draw_map(left, rows(tables, "error_map", domain=domain)).set_title(f"The map: {name}")
        if has_thresholds(bands := rows(tables, "thresholds", domain=domain)):
            draw_thresholds(right, bands).set_title(f"The thresholds: {name}")
        else:
            right.set_axis_off()
            right.text(0.5, 0.5, "No threshold could be measured.", ha="center")
    return figure


def margin_curves(ax: Axes, points: pd.DataFrame, axis: str = "ratio") -> Axes:
    """One task's rows of `choice_curves`: how sure the choice is, for each band of sizes."""
    bands = _along(ax, points[points["sizes"] != "all"], axis).groupby("sizes", sort=False)
    for (sizes, band), colour, marker in zip(bands, _SIZE_COLOURS, style.MARKERS, strict=False):
        style.band(ax, band, "x", "margin", color=colour, marker=marker, label=sizes)
    ax.axhline(0, color=style.GREY, linewidth=0.8, linestyle=":")
    if points["choices_only"].all():
        ax.set_ylabel("share right less share wrong")
    else:
        ax.set_ylabel("log odds of the right answer")
    ax.legend(title="size of the pair", fontsize=7.5, title_fontsize=7.5)
    style.log_axis(ax, "x")
    return ax


def accuracy_curve(ax: Axes, points: pd.DataFrame) -> Axes:
    every = _along(ax, points[points["sizes"] == "all"], "ratio")
    ax.errorbar(every["x"], every["accuracy"], style.errors(every, "accuracy"), **style.series(0))
    ax.axhline(0.75, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.set(ylabel="accuracy, without the bias", ylim=(min(0.45, every["accuracy"].min()), 1.02))
    style.log_axis(ax, "x")
    return ax


def _along(ax: Axes, points: pd.DataFrame, axis: str) -> pd.DataFrame:
    """The points of one axis. A ratio shows as a percentage, which spreads out the close pairs."""
    points = points[points["axis"] == axis]
    if axis == "ratio":
        ax.set_xlabel("ratio: one is larger by (%)")
        return points.assign(x=100 * (points["x"] - 1))
    ax.set_xlabel("difference")
    return points


def best_curves(tables: Tables, domain: str) -> pd.DataFrame:
    """The points of a domain's first wording that has any."""
    points = rows(tables, "choice_curves", domain=domain)
    return points[points["task"] == points["task"].iloc[0]] if len(points) else points


@style.applied()
def confidence_figure(tables: Tables) -> style.Figure | None:
    if not (domains := [d for d in _with_accounts(tables) if len(best_curves(tables, d))]):
        return None
    figure, axes = style.grid("How sure is the choice?", len(domains), 2)
    for domain, (left, right) in zip(domains, axes, strict=True):
        _confidence_panels(left, right, tables, domain)
    return figure


def _confidence_panels(left: Axes, right: Axes, tables: Tables, domain: str) -> None:
    points = best_curves(tables, domain)
    right.sharey(left)
    margin_curves(left, points, "difference").set_title(task_name(domain, points["task"].iloc[0]))
    margin_curves(right, points).set_title("one curve, if it follows the ratio")
    right.legend().remove()


@style.applied()
def psychophysics_figure(tables: Tables) -> style.Figure:
    """For one result: the first wording's confidence and accuracy, the map, and the thresholds."""
    first = tables["psychophysics"].iloc[0]
    panels: list[Callable[[Axes], Axes]] = []
    if len(points := best_curves(tables, first.domain)):
        panels += [partial(margin_curves, points=points, axis=x) for x in ("difference", "ratio")]
        panels.append(partial(accuracy_curve, points=points))
    if "error_map" in tables:
        panels.append(partial(draw_map, cells=tables["error_map"]))
    if has_thresholds(rows(tables, "thresholds")):
        panels.append(partial(draw_thresholds, bands=tables["thresholds"]))
    figure, axes = style.flow("Confidence and errors", max(len(panels), 1))
    if not panels:
        axes[0].set_title(f"no curve: {first.note}")
    for ax, draw in zip(axes, panels, strict=False):
        draw(ax)
    return figure


def rival_accounts(ax: Axes, accounts: pd.DataFrame) -> Axes:
    """One domain's rows of `choice_accounts`. Each bar is the interval of the gap to the ratio."""
    accounts = accounts.sort_values("held_out_r2", ascending=False, ignore_index=True)
    ratio = accounts.set_index("account").loc["ratio", "held_out_r2"]
    for is_magnitude, part in accounts.groupby(accounts["account"].isin(MAGNITUDE)):
        look = style.series(0 if is_magnitude else 1)
        label = "magnitude" if is_magnitude else "shortcut"
        bars = style.errors(part, "ratio_lead")[::-1]
        ax.errorbar(part["held_out_r2"], part.index, xerr=bars, linestyle="", label=label, **look)
    ax.axvline(ratio, color=style.GREY, linewidth=0.8, linestyle="--")
    labels = accounts["account"].str.replace("_", " ")
    ax.set(yticks=accounts.index, yticklabels=labels, ylim=(len(accounts) - 0.4, -0.6))
    ax.set_xlabel("held-out R²")
    return ax


@style.applied()
def accounts_figure(tables: Tables) -> style.Figure | None:
    panels = [
        (f"{domains_in_words([domain])}: {about}", accounts)
        for domain in _with_accounts(tables)
        for about, name in (("errors", "error_accounts"), ("confidence", "choice_accounts"))
        if len(accounts := rows(tables, name, domain=domain))
    ][:_MOST_DRAWN]
    if not panels:
        return None
    figure, axes = style.flow("What predicts the choices?", len(panels), columns=2)
    for ax, (title, accounts) in zip(axes, panels, strict=True):
        rival_accounts(ax, accounts).set_title(title)
    return style.legend_below(figure)
