"""Paradigm A's figure."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial.distance import squareform

from weber_mi.analyses.tables import Tables, rows
from weber_mi.figures import style

ACCOUNTS: dict[str, dict[str, Any]] = {
    "log": {"color": style.BLUE, "linestyle": "-", "label": "log"},
    "power": {"color": style.GREEN, "linestyle": ":", "label": "power (0.5)"},
    "logit": {"color": style.PINK, "linestyle": "-.", "label": "logit"},
    "linear": {"color": style.ORANGE, "linestyle": "--", "label": "linear"},
}


def rsa_by_layer(ax: Axes, geometry: pd.DataFrame) -> Axes:
    """One domain's cosine RSA for each account, with its interval over stimuli."""
    cosine = geometry[geometry["metric"] == "cosine"]
    for account, look in ACCOUNTS.items():
        line = cosine[cosine["account"] == account]
        if line.empty:
            continue
        if account == "power":
            # Its band would only muddy the linear one, which it nearly covers.
            ax.plot(line["layer"], line["rho"], **look)
        else:
            style.band(ax, line, "layer", "rho", **look)
    style.layer_axis(ax, cosine["layer"][cosine["primary"]])
    ax.set(ylabel="Spearman rho", ylim=(min(0, cosine["rho"].min() - 0.1), 1))
    return ax


def distance_matrix(ax: Axes, rdm: pd.DataFrame) -> Axes:
    matrix = squareform(rdm["cosine"].to_numpy())
    first = rdm[["text_a", "value_a"]].to_numpy()[0]
    items = [first, *rdm[["text_b", "value_b"]].to_numpy()[: len(matrix) - 1]]
    texts = [text if style.legible(text) else f"{value:g}" for text, value in items]
    image = ax.imshow(matrix, cmap="viridis")
    ticks = np.unique(np.linspace(0, len(texts) - 1, 6).round().astype(int))
    ax.set_yticks(ticks, [texts[i] for i in ticks], fontsize=8)
    ax.set_xticks(ticks, [texts[i] for i in ticks], fontsize=8, rotation=45, ha="right")
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    ax.set_title(f"cosine distance, layer {rdm['layer'].iloc[0]}")
    return ax


def distance_by_ratio(ax: Axes, rdm: pd.DataFrame) -> Axes:
    """A log code puts every pair on one straight line here."""
    by = "ratio" if rdm["ratio"].notna().all() else "difference"
    rdm = rdm.assign(difference=abs(rdm["value_b"] - rdm["value_a"]))
    ax.scatter(rdm[by], rdm["cosine"], s=6, alpha=0.5, color=style.BLUE, linewidths=0)
    if by == "ratio":
        style.log_axis(ax, "x")
    ax.set(xlabel=f"{by} of the two magnitudes", ylabel="cosine distance")
    ax.set_title(f"every pair, layer {rdm['layer'].iloc[0]}")
    return ax


@style.applied()
def figure(tables: Tables) -> style.Sheet:
    domains = tables["geometry"]["domain"].unique()
    sheet, axes = style.grid("Geometry: which scale do distances follow?", len(domains), 3)
    for domain, (left, middle, right) in zip(domains, axes, strict=True):
        rsa_by_layer(left, rows(tables, "geometry", domain=domain))
        left.set_title(domain, fontweight="bold")
        distance_matrix(middle, rows(tables, "rdm", domain=domain))
        distance_by_ratio(right, rows(tables, "rdm", domain=domain))
    return style.legend_below(sheet)
