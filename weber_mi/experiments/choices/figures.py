"""The figures of choices: accuracy by kind of pair, the thresholds, confidence and hypotheses."""

from collections.abc import Callable
from functools import partial
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.choices.accounts import MAGNITUDE
from weber_mi.experiments.choices.fit import CELLS_PER_DECADE
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words

_MOST_DRAWN = 6
_SIZE_COLOURS = (style.SKY, style.BLUE, "#012a4a")
_FEWEST_IN_A_CELL = 3
_MOST_KINDS = 9
_PREDICTORS = {
    "power": "power law (fitted k)",
    "all_shortcuts": "all heuristics",
    "length": "numeral length",
}


def draw_kinds(ax: Axes, kinds: pd.DataFrame) -> Axes:
    """Draw one domain's rows of `kinds`: the named failures, and then the least accurate kinds."""
    shortfall = kinds["expected"] - kinds["accuracy_both_orders"].fillna(kinds["accuracy"])
    kinds = kinds.assign(shortfall=-shortfall).sort_values(["rank", "shortfall"]).head(_MOST_KINDS)
    places = np.arange(len(kinds))
    measures = {"accuracy_both_orders": "over both orders", "accuracy": "raw (single prompts)"}
    for index, (column, label) in enumerate(measures.items()):
        if kinds[column].notna().any():
            aside = places + 0.3 * index - 0.15
            bars = style.errors(kinds, column)
            look = style.series(index)
            ax.errorbar(kinds[column], aside, xerr=bars, linestyle="", ms=4, label=label, **look)
    ax.plot(
        kinds["expected"],
        places,
        "|",
        color="black",
        ms=11,
        label="expected from magnitude and difference",
    )
    ax.axvline(0.5, color=style.GREY, linewidth=0.8, linestyle=":")
    labels = [fill(f"{kind.kind} (n={kind.pairs:,})", 48) for kind in kinds.itertuples()]
    ax.set_yticks(places, labels, fontsize=7.5, parse_math=False)
    for tick, fails in zip(ax.get_yticklabels(), kinds["fails"], strict=True):
        tick.set_fontweight("bold" if fails else "normal")
    ax.set(xlabel="accuracy", xlim=(-0.02, 1.02), ylim=(len(kinds) - 0.4, -0.6))
    return ax


@style.applied()
def kinds_figure(tables: Tables) -> style.Figure | None:
    able = judged_on_errors(tables, "kinds")
    failing = rows(tables, "kinds", fails=True).get("domain", ())
    domains = list(dict.fromkeys([*able, *failing]))[:_MOST_DRAWN]
    if not domains:
        return None
    figure, axes = style.grid("Accuracy by kind of pair (failures in bold)", len(domains), 1)
    figure.set_size_inches(7.5, 3.1 * len(domains) + 0.7)
    for domain, (ax,) in zip(domains, axes, strict=True):
        draw_kinds(ax, rows(tables, "kinds", domain=domain)).set_title(domains_in_words([domain]))
    return style.legend_below(figure)


def draw_map(ax: Axes, cells: pd.DataFrame) -> Axes:
    """Draw one domain's `error_map`. Under Weber's law, its colours lie in level stripes."""
    enough = cells["judgements"] >= min(_FEWEST_IN_A_CELL, cells["judgements"].median())
    steps = (CELLS_PER_DECADE * np.log10(cells[["smaller", "percent"]])).round().astype(int)
    x, y = (np.arange(steps[name].min(), steps[name].max() + 2) for name in steps)
    grid = np.full((len(y) - 1, len(x) - 1), np.nan)
    grid[steps["percent"] - y[0], steps["smaller"] - x[0]] = cells["accuracy"].where(enough)
    edges = (10 ** (steps / CELLS_PER_DECADE) for steps in (x, y))
    mesh = ax.pcolormesh(*edges, grid, cmap="viridis", vmin=0.5, vmax=1)
    ax.figure.colorbar(mesh, ax=ax, label="accuracy", extend="min", pad=0.02)
    ax.set(xlabel="smaller magnitude", ylabel="relative difference (%)")
    style.log_axis(ax, "x")
    style.log_axis(ax, "y")
    return ax


def threshold_line(ax: Axes, bands: pd.DataFrame, **look: Any) -> None:
    """Draw one domain's `thresholds`. One that is below one step gets a triangle."""
    below = bands[bands["below_one_step"]]
    # A band without a threshold is NaN, and so leaves a gap in the line.
    line, *_ = ax.errorbar(
        bands["size"], bands["threshold"], style.errors(bands, "threshold"), **look
    )
    ax.plot(below["size"], np.ones(len(below)), "v", color=line.get_color(), fillstyle="none", ms=6)
    ax.set(
        xlabel="magnitude of the pair",
        ylabel=f"threshold ({bands['criterion'].iloc[0]:.0%} correct)",
    )


def draw_thresholds(ax: Axes, bands: pd.DataFrame) -> Axes:
    """Draw the thresholds, with the lines of Weber's law and of a fixed difference through them."""
    threshold_line(
        ax, bands, label=f"measured (n = {bands['pairs'].sum():,} pairs)", **style.series(0)
    )
    ends = np.array([bands["size_from"].min(), bands["size_to"].max()])
    if len(known := bands.dropna(subset="threshold")):
        size, threshold = np.exp(np.log(known[["size", "threshold"]]).mean())
        ax.plot(ends, threshold * ends / size, "--", color=style.GREY, label="Weber's law (k = 1)")
        ax.plot(ends, [threshold] * 2, ":", color=style.GREY, label="constant threshold (k = 0)")
    else:
        ax.set_ylim(0.5, 20)
    if bands["below_one_step"].any():
        ax.plot([], [], "v", color=style.BLUE, fillstyle="none", label="threshold below 1")
    ax.set_xlim(ends * [0.9, 1.1])
    style.log_axis(ax, "x")
    style.log_axis(ax, "y")
    # Thresholds rise to the right, so room above them leaves the upper left to the legend.
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, top * (top / bottom) ** 0.45)
    ax.legend(fontsize=7.5, loc="upper left")
    return ax


def has_thresholds(bands: pd.DataFrame) -> bool:
    return len(bands) > 0 and bool((bands["threshold"].notna() | bands["below_one_step"]).any())


def judged_on_errors(tables: Tables, table: str = "error_map") -> list[str]:
    """List a table's domains, but for those in which the verdicts say that it can't compare."""
    verdicts = rows(tables, "verdicts", question="can_compare", answer="no")
    unable = set(verdicts["domain"]) if len(verdicts) else set()
    measured = rows(tables, table).get("domain", pd.Series()).unique()
    return [domain for domain in measured if domain not in unable]


def _with_accounts(tables: Tables) -> list[str]:
    """List the first able domain, and any other with enough data for a verdict on confidence."""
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
    figure, axes = style.grid("Accuracy and discrimination thresholds", len(domains), 2)
    figure.set_figwidth(8)
    for domain, (left, right) in zip(domains, axes, strict=True):
        name = domains_in_words([domain])
        draw_map(left, rows(tables, "error_map", domain=domain)).set_title(f"Accuracy: {name}")
        if has_thresholds(bands := rows(tables, "thresholds", domain=domain)):
            draw_thresholds(right, bands).set_title(f"Thresholds: {name}")
        else:
            right.set_axis_off()
            right.text(0.5, 0.5, "No threshold could be measured.", ha="center")
    return figure


def margin_curves(ax: Axes, points: pd.DataFrame, axis: str = "ratio") -> Axes:
    """Draw one task's `choice_curves`: confidence, for each band of sizes."""
    bands = _along(ax, points[points["sizes"] != "all"], axis).groupby("sizes", sort=False)
    for (sizes, band), colour, marker in zip(bands, _SIZE_COLOURS, style.MARKERS, strict=False):
        style.band(ax, band, "x", "margin", color=colour, marker=marker, label=sizes)
    ax.axhline(0, color=style.GREY, linewidth=0.8, linestyle=":")
    if points["choices_only"].all():
        ax.set_ylabel("proportion correct minus proportion wrong")
    else:
        ax.set_ylabel("log odds of the correct answer")
    ax.legend(title="magnitude", loc="upper left", fontsize=7.5, title_fontsize=7.5)
    style.log_axis(ax, "x")
    return ax


def accuracy_curve(ax: Axes, points: pd.DataFrame) -> Axes:
    every = _along(ax, points[points["sizes"] == "all"], "ratio")
    ax.errorbar(every["x"], every["accuracy"], style.errors(every, "accuracy"), **style.series(0))
    ax.axhline(0.75, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.set(ylabel="bias-corrected accuracy", ylim=(min(0.45, every["accuracy"].min()), 1.02))
    style.log_axis(ax, "x")
    return ax


def _along(ax: Axes, points: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Keep one axis's points. A ratio shows as a percentage, which spreads out the close pairs."""
    points = points[points["axis"] == axis]
    if axis == "ratio":
        ax.set_xlabel("relative difference (%)")
        return points.assign(x=100 * (points["x"] - 1))
    ax.set_xlabel("difference")
    return points


def best_curves(tables: Tables, domain: str) -> pd.DataFrame:
    """Return the points of a domain's first prompt template that has any."""
    points = rows(tables, "choice_curves", domain=domain)
    return points[points["task"] == points["task"].iloc[0]] if len(points) else points


@style.applied()
def confidence_figure(tables: Tables) -> style.Figure | None:
    if not (domains := [d for d in _with_accounts(tables) if len(best_curves(tables, d))]):
        return None
    figure, axes = style.grid(
        "Confidence as a function of difference and of ratio", len(domains), 2
    )
    for domain, (left, right) in zip(domains, axes, strict=True):
        _confidence_panels(left, right, tables, domain)
    return figure


def _confidence_panels(left: Axes, right: Axes, tables: Tables, domain: str) -> None:
    points = best_curves(tables, domain)
    name = domains_in_words([domain])
    right.sharey(left)
    margin_curves(left, points, "difference").set_title(f"{name}, by difference")
    margin_curves(right, points).set_title(f"{name}, by ratio")
    right.legend().remove()


@style.applied()
def psychophysics_figure(tables: Tables) -> style.Figure:
    """Draw the first template's confidence and accuracy, the error map, and the thresholds."""
    if "groups" in tables:
        return _observers_figure(tables)
    first = tables["psychophysics"].iloc[0]
    panels: list[Callable[[Axes], Axes]] = []
    if len(points := best_curves(tables, first.domain)):
        panels += [partial(margin_curves, points=points, axis=x) for x in ("difference", "ratio")]
        panels.append(partial(accuracy_curve, points=points))
    if len(cells := rows(tables, "error_map", domain=first.domain)):
        panels.append(partial(draw_map, cells=cells))
    if has_thresholds(bands := rows(tables, "thresholds", domain=first.domain)):
        panels.append(partial(draw_thresholds, bands=bands))
    if not panels and (by_kind := kinds_figure(tables)):
        return by_kind
    figure, axes = style.flow("Confidence and errors", max(len(panels), 1))
    if not panels:
        axes[0].set_title(f"no curve: {first.note}")
    for ax, draw in zip(axes, panels, strict=False):
        draw(ax)
    return figure


def _observers_figure(tables: Tables) -> style.Figure:
    """Draw each observer's estimates above their group's."""
    estimates = pd.concat([tables["psychophysics"], tables["groups"]], ignore_index=True)
    is_group = estimates["observers"].notna()
    labels = estimates["domain"].mask(is_group, estimates["domain"] + ": mean")
    measures = {"weber_fraction": "Weber fraction", "pse": "point of subjective equality"}
    measures |= {"k_errors": "exponent k of the threshold"}
    drawn = [name for name in measures if estimates[name].notna().any()] or ["weber_fraction"]
    figure, axes = style.flow("Observers and their mean", len(drawn), sharey=True)
    figure.set_figheight(min(1.5 + 0.2 * len(estimates), 20))
    for ax, name in zip(axes, drawn, strict=True):
        for group, some in estimates.groupby(is_group):
            look = style.series(1 if group else 0)
            ax.errorbar(some[name], some.index, xerr=style.errors(some, name), linestyle="", **look)
        ax.set(xlabel=measures[name], ylim=(len(estimates) - 0.4, -0.6))
    axes[0].set_yticks(estimates.index, labels, fontsize=7.5, parse_math=False)
    return figure


def rival_accounts(ax: Axes, accounts: pd.DataFrame) -> Axes:
    """Draw one domain's `choice_accounts`. Each bar is the interval of the gap to the ratio."""
    accounts = accounts.sort_values("held_out_r2", ascending=False, ignore_index=True)
    ratio = accounts.set_index("account").loc["ratio", "held_out_r2"]
    for is_magnitude, part in accounts.groupby(accounts["account"].isin(MAGNITUDE)):
        look = style.series(0 if is_magnitude else 1)
        label = "magnitude" if is_magnitude else "heuristic"
        bars = style.errors(part, "ratio_lead")[::-1]
        ax.errorbar(part["held_out_r2"], part.index, xerr=bars, linestyle="", label=label, **look)
    ax.axvline(ratio, color=style.GREY, linewidth=0.8, linestyle="--")
    labels = accounts["account"].replace(_PREDICTORS).str.replace("_", " ")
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
    figure, axes = style.flow("Predictors of errors and of confidence", len(panels), columns=2)
    for ax, (title, accounts) in zip(axes, panels, strict=True):
        rival_accounts(ax, accounts).set_title(title)
    return style.legend_below(figure)
