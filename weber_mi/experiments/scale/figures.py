"""Figures of the code for magnitude: its number line, its rival accounts and its tuned units."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.tables import Tables, rows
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
        left.set_title(domain)
        _readouts_by_layer(middle, rows(tables, "readouts", domain=domain))
        draw_number_line(right, tables, domain)
    return style.legend_below(figure)


@style.applied()
def lines_figure(tables: Tables) -> style.Figure | None:
    """The number line of each domain that has one. A single one is in the opening figure."""
    domains = tables["scale_line"]["domain"].unique()
    if len(domains) < 2:
        return None
    figure, axes = style.flow("The model's number lines", len(domains), 4)
    for ax, domain in zip(axes, domains, strict=True):
        draw_number_line(ax, tables, domain)
    return style.legend_below(figure)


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
