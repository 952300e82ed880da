"""The paper's Paradigm C: how close together are neighbouring magnitudes?"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.tables import Tables, rows, stack
from weber_mi.experiments.paper import ALPHA
from weber_mi.experiments.paper.statistics.precision import precision
from weber_mi.experiments.shared import listed_probes
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run

MEASURES = {"raw": "raw", "normalised": "per log step", "per_unit": "per unit"}


def analyse(run: Run, tables: Tables) -> Tables:
    """Each domain's precision by layer, and its summary."""
    domains = listed_probes.probed_domains(run)
    made = stack(precision(run.representations(domain)).tables() for domain in domains)
    return made | {"precision_summary": _summary(made)} if made else {}


def h3_layers(precision: pd.DataFrame) -> pd.DataFrame:
    """For each domain, at how many layers raw precision falls significantly."""
    falls = precision[precision["measure"] == "raw"].set_index("domain")["p"] < ALPHA
    return falls.groupby("domain", sort=False).agg(passing="sum", layers="size")


def _summary(tables: Tables) -> pd.DataFrame:
    """`falls` is H3's rule for one domain. The other columns are means over the primary layers."""
    primary = rows(tables, "precision", primary=True).groupby(["measure", "domain"])
    mean = primary[["rho", "exponent"]].mean()
    counts = h3_layers(tables["precision"])
    measures = tables["precision"]["measure"].unique()
    columns = {
        f"{measure}_{name}": mean.loc[measure, name] for measure in measures for name in mean
    }
    return counts.assign(falls=counts["passing"] > counts["layers"] / 2, **columns).reset_index()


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
def figure(tables: Tables) -> style.Figure:
    """Precision against magnitude, and its gradient by layer, for each domain."""
    domains = tables["precision"]["domain"].unique()
    figure, axes = style.grid("Precision as a function of magnitude", 2, len(domains))
    for domain, (top, bottom) in zip(domains, axes.T, strict=True):
        for index, (measure, label) in enumerate(MEASURES.items()):
            which = {"domain": domain, "measure": measure}
            look = style.series(index)
            if len(layers := rows(tables, "precision", **which)):
                precision_curve(top, rows(tables, "precision_steps", **which), label=label, **look)
                bottom.plot(layers["layer"], layers["rho"], markersize=3, **look)
        style.magnitude_axis(top, rows(tables, "precision_steps", domain=domain)["midpoint"])
        layers = rows(tables, "precision", domain=domain)
        style.log_axis(top, "y")
        top.set_title(domains_in_words([domain]))
        style.layer_axis(bottom, layers["layer"][layers["primary"]])
        bottom.axhline(0, color=style.GREY, linewidth=0.8)
        bottom.set(ylabel="Spearman rho with magnitude", ylim=(-1, 1))
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="paper_precision",
    part="paper",
    stage="precision",
    needs=(listed_probes.EXPERIMENT,),
    analyse=analyse,
    tables=("precision", "precision_steps", "precision_summary"),
    sections=(
        Section(
            "Precision (the paper's Paradigm C)",
            "Raw precision is the reciprocal of the distance between the activations of "
            "neighbouring magnitudes, so it depends on how the stimuli are spaced. Precision per "
            "log step multiplies raw precision by the log ratio of the two magnitudes. It is "
            "constant if the representation is logarithmic.",
            table="precision_summary",
            show=None,
            draw=figure,
            figure="precision",
        ),
    ),
)
