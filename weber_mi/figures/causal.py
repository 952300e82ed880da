"""Paradigm D's figure."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from weber_mi.analyses.tables import Tables, task_name
from weber_mi.figures import style


def dose_response(ax: Axes, condition: pd.DataFrame, **look: Any) -> Axes:
    """One direction at one layer."""
    style.band(ax, condition, "dose", "delta_p_pushed", **look)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set(xlabel="dose", ylabel="change in P, as pushed", xticks=condition["dose"])
    return ax


def specificity_by_layer(ax: Axes, full_dose: pd.DataFrame, shift: float = 0, **look: Any) -> Axes:
    full_dose = full_dose.sort_values("layer")
    bars = style.errors(full_dose, "specificity")
    ax.errorbar(full_dose["layer"] + shift, full_dose["specificity"], bars, elinewidth=1, **look)
    ax.axhline(1, color=style.GREY, linewidth=0.8, linestyle="--", label="random directions")
    style.layer_axis(ax)
    ax.set_ylabel("specificity")
    return ax


@style.applied()
def figure(tables: Tables) -> style.Sheet:
    tasks = tables["steering"].groupby(["domain", "task"], sort=False)
    methods = list(tables["steering"]["direction"].unique())
    sheet, axes = style.grid("Steering: does a push move the answer?", 2, tasks.ngroups)
    for ((domain, task), table), (top, bottom) in zip(tasks, axes.T, strict=True):
        graded = table[table.groupby(["layer", "direction"])["dose"].transform("size") > 1]
        graded = graded.dropna(subset="delta_p_pushed")
        layers = sorted(graded["layer"].unique())
        for (layer, method), condition in graded.groupby(["layer", "direction"]):
            dashes = ("-", "--", ":", "-.")[layers.index(layer) % 4]
            dose_response(top, condition, linestyle=dashes, **style.series(methods.index(method)))
        for method, part in table.dropna(subset="specificity").groupby("direction", sort=False):
            index = methods.index(method)
            look = {
                **style.series(index),
                "label": method,
                "linestyle": "-" if len(part) > 2 else "",
            }
            specificity_by_layer(bottom, part, 0.2 * index, **look)
        if table["specificity"].notna().any():
            style.log_axis(bottom, "y")
        key = zip(layers, ("solid", "dashed", "dotted", "dash-dot"), strict=False)
        note = "\n(the model gives one answer)" if table["one_option"].any() else ""
        top.set_title(
            f"{task_name(domain, task)}{note}\n" + ", ".join(f"layer {k} {s}" for k, s in key)
        )
    return style.legend_below(sheet)
