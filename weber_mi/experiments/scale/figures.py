"""Draw the representation of magnitude: its number line, the hypotheses and the tuned units."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.scales import NARROW_RANGE
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.scale.rivals import joint_winners
from weber_mi.experiments.shared.wording import named_layers
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words


def draw_number_line(ax: Axes, tables: Tables, domain: str) -> Axes:
    """Draw each magnitude's position in the model, beside a logarithmic and a linear fit.

    A position is where the item's Euclidean distances to the others put it, given the controls.
    In a domain with several units, it is drawn against the numeral.
    """
    line = rows(tables, "scale_line", domain=domain, distance="euclidean")
    if line.empty:
        ax.text(0.5, 0.5, "distances do not follow magnitude", ha="center", transform=ax.transAxes)
        ax.set(title=domains_in_words([domain]), xticks=[], yticks=[])
        return ax
    # The few large numerals that make units overlap would squeeze the rest into a corner.
    line = line[line["part"] != "overlap"]
    amounts = line["amount"].to_numpy()
    origin, end = line["smooth"].iloc[[amounts.argmin(), amounts.argmax()]]
    places = (line["place"].to_numpy() - origin) / (end - origin)
    look: dict[str, Any] = {"color": style.BLUE, "linewidths": 0, "zorder": 3}
    ax.scatter(amounts, places, s=10, label="one magnitude", **look)
    is_wide = amounts.max() >= NARROW_RANGE * amounts.min() > 0
    spaced = np.geomspace if is_wide else np.linspace
    grid = spaced(amounts.min(), amounts.max(), 200)
    linear = np.polynomial.Polynomial.fit(amounts, places, 1)
    ax.plot(grid, linear(grid), "--", color=style.GREY, label="linear fit")
    name = "numeral, ignoring its unit" if line["unit"].nunique() > 1 else "magnitude"
    if is_wide:
        log = np.polynomial.Polynomial.fit(np.log(amounts), places, 1)
        ax.plot(grid, log(np.log(grid)), color=style.ORANGE, label="logarithmic fit")
        style.log_axis(ax, "x")
        name += " (log axis)"
    ax.set(xlabel=name, ylabel="position on the number line\n(0 = smallest, 1 = largest)")
    ax.set_title(f"{domains_in_words([domain])}, {named_layers(line['layers'].iloc[0])}")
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
    ax.set(ylabel="held-out R²", ylim=(-0.1, 1.02), title="linear probes")


@style.applied()
def rivals_figure(tables: Tables) -> style.Figure:
    """Draw each domain's hypotheses, its linear probes by layer, and its number line."""
    domains = tables["accounts"]["domain"].unique()
    figure, axes = style.grid("Hypotheses compared on held-out magnitudes", len(domains), 3)
    for domain, (left, middle, right) in zip(domains, axes, strict=True):
        _account_scores(left, rows(tables, "accounts", domain=domain))
        left.set_title(domains_in_words([domain]))
        _readouts_by_layer(middle, rows(tables, "readouts", domain=domain))
        draw_number_line(right, tables, domain)
    return style.legend_below(figure)


@style.applied()
def lines_figure(tables: Tables) -> style.Figure | None:
    """Draw each domain's number line. A single one is in the report's opening figure."""
    domains = tables["scale_line"]["domain"].unique()
    if len(domains) < 2:
        return None
    figure, axes = style.flow(
        "Number lines recovered from the distances between activations", len(domains), 4
    )
    for ax, domain in zip(axes, domains, strict=True):
        draw_number_line(ax, tables, domain)
    return style.legend_below(figure)


@style.applied()
def tuning_figure(tables: Tables) -> style.Figure:
    units = tables["tuned_units"].head(24)
    figure, axes = style.flow("Tuning curves, on held-out sentences", len(units), 4)
    for ax, unit in zip(axes, units.itertuples(), strict=True):
        curve = rows(tables, "tuning_curves", layer=unit.layer, unit=unit.unit).sort_values("value")
        ax.plot(curve["value"], curve["activation"], **style.series(0))
        style.magnitude_axis(ax, curve["value"])
        ax.set(title=f"layer {unit.layer}, unit {unit.unit}: {unit.shape}", ylabel="activation")
    return figure
