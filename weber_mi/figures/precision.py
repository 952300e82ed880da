"""Paradigm C's figure."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.analyses.tables import Tables, rows
from weber_mi.figures import style

MEASURES = {"raw": "raw", "normalised": "per log step", "per_unit": "per unit"}


def precision_curve(ax: Axes, steps: pd.DataFrame, **look: Any) -> Axes:
    """One measure's median and range over the primary layers, each scaled to a mean of one."""
    steps = steps[steps["primary"] & np.isfinite(steps["precision"])]
    logs = np.log(steps["precision"])
    relative = np.exp(logs - logs.groupby(steps["layer"]).transform("mean"))
    curve = relative.groupby(steps["midpoint"]).agg(y="median", y_low="min", y_high="max")
    style.band(ax, curve.reset_index(), "midpoint", "y", markersize=3, **look)
    ax.set(xlabel="magnitude", ylabel="relative precision")
    return ax


@style.applied()
def figure(tables: Tables) -> style.Sheet:
    domains = tables["precision"]["domain"].unique()
    sheet, axes = style.grid("Precision: how close are neighbouring magnitudes?", 2, len(domains))
    for domain, (top, bottom) in zip(domains, axes.T, strict=True):
        for index, (measure, label) in enumerate(MEASURES.items()):
            which, look = {"domain": domain, "measure": measure}, style.series(index)
            if len(layers := rows(tables, "precision", **which)):
                precision_curve(top, rows(tables, "precision_steps", **which), label=label, **look)
                bottom.plot(layers["layer"], layers["rho"], markersize=3, **look)
        style.magnitude_axis(top, rows(tables, "precision_steps", domain=domain)["midpoint"])
        layers = rows(tables, "precision", domain=domain)
        style.log_axis(top, "y")
        top.set_title(domain, fontweight="bold")
        style.layer_axis(bottom, layers["layer"][layers["primary"]])
        bottom.axhline(0, color=style.GREY, linewidth=0.8)
        bottom.set(ylabel="gradient (Spearman rho)", ylim=(-1, 1))
    return style.legend_below(sheet)
