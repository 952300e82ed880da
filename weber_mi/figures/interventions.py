"""The figures of shifts and of patching."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from weber_mi.analyses.causal import CONDITION
from weber_mi.analyses.tables import Tables, task_name
from weber_mi.figures import style
from weber_mi.figures.verdicts import forest

_STRONGEST = 12


def shift_effects(ax: Axes, shifts: pd.DataFrame) -> Axes:
    """One code's doses, beside its controls and the effect of editing the text."""
    places = np.arange(len(shifts))
    for index, (column, label) in enumerate(
        {"effect": "steering", "text_effect": "editing the text"}.items()
    ):
        if column in shifts:
            look = {"linestyle": "", "label": label, **style.series(index)}
            ax.errorbar(places + 0.15 * index, shifts[column], style.errors(shifts, column), **look)
    for kind, dashes in {"random": ":", "shuffled": "--"}.items():
        if f"{kind}_bound" in shifts:
            look = {"color": style.GREY, "linestyle": dashes, "label": f"95% of {kind} controls"}
            ax.hlines(shifts[f"{kind}_bound"], places - 0.3, places + 0.3, **look)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set_xticks(places, shifts["dose"], rotation=30 * (len(shifts) > 2))
    label = "log-probability lost" if "ablated" in set(shifts["dose"]) else "log odds, as expected"
    ax.set(ylabel=label, xlim=(-0.5, len(shifts) - 0.5))
    return ax


@style.applied()
def shifts_figure(tables: Tables) -> style.Sheet:
    groups = tables["shifts"].groupby(CONDITION, sort=False)
    sheet, axes = style.flow("Does the answer follow a shift of the code?", groups.ngroups, 4)
    for ax, ((domain, task, layer, method), part) in zip(axes, groups, strict=True):
        shift_effects(ax, part).set_title(f"{task_name(domain, task)}\n{method}, layer {layer}")
    return style.legend_below(sheet)


def heat_map(ax: Axes, table: pd.DataFrame, across: str, column: str) -> Axes:
    """Layers run upwards. A patch that was left out is grey."""
    cells = table.astype({"layer": int, across: int}).pivot(
        index="layer", columns=across, values=column
    )
    cells = cells.reindex(
        index=range(cells.index.max() + 1), columns=range(cells.columns.max() + 1)
    )
    reach = np.nanmax(np.abs(cells.to_numpy())) or 1
    image = ax.imshow(cells, cmap="RdBu", vmin=-reach, vmax=reach, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=_LABELS[column])
    ax.set(xlabel=across, ylabel="layer", facecolor="#bbbbbb")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, nbins=8))
    return ax


_LABELS = {"effect": "share of the clean-corrupt gap", "change": "change (the gap is too small)"}


@style.applied()
def patching_figure(tables: Tables) -> style.Sheet:
    """Exact effects are drawn where there are any, and a screen's estimates elsewhere."""
    table = tables["heads" if "heads" in tables else "patching"].drop_duplicates(["patch", "at"])
    first = table.iloc[0]
    column = "effect" if (table["status"] == "ok").all() else "change"
    title = f"Patching: {task_name(first['domain'], first['task'])}"
    if "token" in table:
        tokens = table.drop_duplicates("at").sort_values("at")["token"].str.replace("\n", "\\n")
        sheet, axes = style.grid(f"{title}, by layer and token", 1, 1)
        sheet.set_size_inches(max(5.6, 2 + 0.3 * len(tokens)), 4.4)
        heat_map(axes[0, 0], table, "at", column).set_xlabel("token, from operand A on")
        axes[0, 0].set_xticks(range(len(tokens)), tokens, rotation=90)
        return sheet
    maps = (
        table.dropna(subset="head").groupby("component").filter(lambda part: len(part) > _STRONGEST)
    )
    groups = maps.groupby("component", sort=False)
    sheet, panels = style.flow(title, groups.ngroups + 1)
    sheet.set_size_inches(sheet.get_size_inches() * (1.3, 1.15))
    for ax, (component, part) in zip(panels, groups, strict=False):
        heat_map(ax, part, "head", column).set_title(f"each {component}, patched alone")
    strongest = table.loc[table[column].abs().nlargest(_STRONGEST).index]
    forest(panels[-1], strongest, column, [_name(row) for _, row in strongest.iterrows()])
    panels[-1].set(xlabel=_LABELS[column], title="the strongest")
    return sheet


def _name(row: pd.Series) -> str:
    if row["component"] == "set":
        kind = "random set" if row.get("control_for") else "set"
        return f"{kind} of {row['patch'].count('+') + 1}"
    return row["patch"] + (" (screen)" if row["method"] == "attribution" else "")
