"""Figures of the code for magnitude: its number line, its rival accounts and its exponent."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.scale.fits import TOLERANCE
from weber_mi.experiments.scale.rivals import joint_winners
from weber_mi.figures import style


def draw_number_line(ax: Axes, tables: Tables, domain: str) -> Axes:
    """Where the model puts each magnitude, against the magnitude, beside a log and a straight line.

    A place is where the item's Euclidean distances to the others put it, with the controls removed.
    In a domain with several units, it is drawn against the numeral.
    """
    line = rows(tables, "scale_line", domain=domain, distance="euclidean")
    if line.empty:
        ax.text(0.5, 0.5, "no ordered code was found", ha="center", transform=ax.transAxes)
        ax.set(title=domain, xticks=[], yticks=[])
        return ax
    # The few large numerals that make units overlap would squeeze the rest into a corner.
    line = line[line["part"] != "overlap"]
    amounts, places = line["amount"].to_numpy(), line["place"].to_numpy()
    ax.scatter(amounts, places, s=10, color=style.BLUE, linewidths=0, label="the model", zorder=3)
    positive = amounts.min() > 0
    grid = (np.geomspace if positive else np.linspace)(amounts.min(), amounts.max(), 200)
    shapes: dict[str, tuple[Any, str, str]] = {"straight line": (np.asarray, style.GREY, "--")}
    shapes |= {"log": (np.log, style.ORANGE, "-")} if positive else {}
    for label, (scale, colour, dashes) in shapes.items():
        fitted = np.polynomial.Polynomial.fit(scale(amounts), places, 1)
        ax.plot(grid, fitted(scale(grid)), color=colour, linestyle=dashes, label=label)
    within = line["unit"].nunique() > 1
    ax.set(xlabel="numeral, in any unit" if within else "magnitude", ylabel="place in the model")
    ax.set_title(f"{domain}, layers {line['layers'].iloc[0]}")
    if positive and amounts.max() > 20_000 * amounts.min():
        style.log_axis(ax, "x")
    return ax


def _account_scores(ax: Axes, accounts: pd.DataFrame) -> None:
    best = joint_winners(accounts)
    mark = np.where(best, " (wins)" if best.sum() == 1 else " (tied)", "")
    names = accounts["account"].str.replace("_", " ") + mark
    style.forest(ax, accounts, "r2", list(names))
    places = range(len(accounts))
    ax.plot(accounts["unique"], places, "|", color=style.ORANGE, label="unique R²", ms=7)
    if accounts["partial_r2"].notna().any():
        look: dict[str, Any] = {
            "color": style.GREEN,
            "markerfacecolor": "none",
            "label": "partial R²",
        }
        ax.plot(accounts["partial_r2"], places, "D", **look)
    if pd.notna(ceiling := accounts["noise_ceiling"].iloc[0]):
        ax.axvline(ceiling, color=style.GREY, linewidth=0.8, linestyle="--", label="noise ceiling")
    ax.set(xlabel="held-out R²", xlim=(-0.1, 1.02))
    ax.tick_params(axis="y", labelsize=8)


def _readouts_by_layer(ax: Axes, readouts: pd.DataFrame) -> None:
    for index, (method, part) in enumerate(readouts.groupby("method", sort=False)):
        for scale, line in part.groupby("scale", sort=False):
            look = {
                "color": style.COLOURS[index + 3],
                "linestyle": {"log": "-", "linear": "--", "logit": ":"}[scale],
                "label": f"{method}, {scale}",
            }
            style.band(ax, line, "layer", "r2", **look)
    style.layer_axis(ax)
    ax.set(ylabel="held-out R²", ylim=(-0.1, 1.02), title="reading the magnitude out")


@style.applied()
def rivals_figure(tables: Tables) -> style.Figure:
    """For each domain: the accounts' scores, the readouts by layer, and the number line."""
    domains = tables["accounts"]["domain"].unique()
    figure, axes = style.grid("Rival accounts, on held-out magnitudes", len(domains), 3)
    for domain, (left, middle, right) in zip(domains, axes, strict=True):
        _account_scores(left, rows(tables, "accounts", domain=domain))
        left.set_title(domain, fontweight="bold")
        _readouts_by_layer(middle, rows(tables, "readouts", domain=domain))
        draw_number_line(right, tables, domain)
    return style.legend_below(figure)


@style.applied()
def robustness_figure(tables: Tables) -> style.Figure:
    """The exponent under each analysis, with a panel for each domain."""
    table = tables["robustness"]
    table = table.assign(label=table["choice"] + ": " + table["option"])
    table = table.sort_values("choice", key=lambda c: pd.Series(c.factorize()[0]), kind="stable")
    labels, domains = list(table["label"].unique()), table["domain"].unique()
    figure, axes = style.flow("The exponent under other analyses", len(domains), 4, sharey=True)
    height = (0.19 * len(labels) + 0.8) * -(-len(domains) // 4) + 0.8
    figure.set_size_inches(2.6 + 2.3 * min(max(len(domains), 1.5), 4), height)
    for ax, domain in zip(axes, domains, strict=True):
        part = table[table["domain"] == domain].set_index("label").reindex(labels)
        style.forest(ax, part, "exponent", labels)
        for place in np.flatnonzero(part["status"] == "not_identified").tolist():
            ax.text(0.35, place, "no order", color=style.GREY, fontsize=8, va="center")
        ax.axvspan(-TOLERANCE, TOLERANCE, color="#f0f0f0", zorder=0, label="counts as the log")
        ax.axvline(1, color=style.GREY, linewidth=0.8, linestyle="--", label="straight line")
        ax.set(title=domain, xlabel="exponent", xlim=(-1.05, 1.55))
    return style.legend_below(figure)


@style.applied()
def fixed_step_figure(tables: Tables) -> style.Figure:
    """The distance per unit over each fixed step, with a panel for each domain."""
    tests = tables["fixed_step"]
    figure, axes = style.flow("Precision per unit of magnitude, over a fixed step", len(tests))
    for ax, test in zip(axes, tests.itertuples(), strict=True):
        steps = rows(tables, "fixed_step_precision", domain=test.domain)
        ax.plot(steps["midpoint"], steps["distance_per_unit"], linestyle="", **style.series(0))
        found = "falls" if test.falls else "no clear fall"
        ax.set(title=f"{test.domain}, step {test.step:g}: {found}", ylim=(0, None))
        ax.set(xlabel="magnitude", ylabel="distance per unit")
    return figure


@style.applied()
def tuning_figure(tables: Tables) -> style.Figure:
    units = tables["tuned_units"].head(24)
    figure, axes = style.flow("Tuning curves, in sentences that did not choose them", len(units), 4)
    for ax, unit in zip(axes, units.itertuples(), strict=True):
        curve = rows(tables, "tuning_curves", layer=unit.layer, unit=unit.unit).sort_values("value")
        ax.plot(curve["value"], curve["activation"], **style.series(0))
        style.magnitude_axis(ax, curve["value"])
        ax.set(title=f"layer {unit.layer}, unit {unit.unit}: {unit.shape}", ylabel="activation")
    return figure
