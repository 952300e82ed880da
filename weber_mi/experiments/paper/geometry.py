"""The paper's Paradigm A: which scale do the distances between magnitudes follow?"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial.distance import squareform

from weber_mi.core.scales import NARROW_RANGE
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.experiments.paper import ALPHA
from weber_mi.experiments.paper.statistics.geometry import geometry
from weber_mi.experiments.shared import listed_probes
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run

ACCOUNTS: dict[str, dict[str, Any]] = {
    "log": {"color": style.BLUE, "linestyle": "-", "label": "log"},
    "power": {"color": style.GREEN, "linestyle": ":", "label": "power (0.5)"},
    "logit": {"color": style.PINK, "linestyle": "-.", "label": "logit"},
    "linear": {"color": style.ORANGE, "linestyle": "--", "label": "linear"},
}


def analyse(run: Run, tables: Tables) -> Tables:
    options: dict[str, Any] = {"permutations": run.settings.permutations, "seed": run.settings.seed}
    made = stack(
        geometry(run.representations(domain), **options).tables()
        for domain in listed_probes.probed_domains(run)
    )
    return made | {"geometry_summary": _summary(made)} if made else {}


def h1_layers(geometry: pd.DataFrame) -> pd.DataFrame:
    """For each domain and metric, how many primary layers favour log over linear."""
    with_log = geometry["domain"].isin(geometry["domain"][geometry["account"] == "log"])
    wide = geometry[geometry["primary"] & with_log].set_index(["domain", "metric", "layer"])
    log, linear = (wide[wide["account"] == account] for account in ("log", "linear"))
    passes = (log["rho"] > linear["rho"]) & (log["p"] < ALPHA) & (log["aic"] < linear["aic"])
    return passes.groupby(["domain", "metric"], sort=False).agg(passing="sum", layers="size")


def narrow_domains(tables: Tables) -> list[str]:
    """Those over whose range the log is nearly a straight line, or that have no ratios."""
    widest = tables["rdm"].groupby("domain")["ratio"].max().round(9)
    return list(widest.index[~(widest >= NARROW_RANGE)])


def _summary(tables: Tables) -> pd.DataFrame:
    """Means over the primary layers, and `closer_to_log`: H1's rule, for one domain and metric."""
    primary = rows(tables, "geometry", primary=True)
    which = ["domain", "metric"]
    mean = primary.groupby([*which, "account"], sort=False)[["rho", "r2"]].mean().unstack()
    power = primary[primary["account"] == "power"].groupby(which)
    counts = h1_layers(primary)
    majority = counts["passing"] > counts["layers"] / 2
    columns = {
        "passing": counts["passing"],
        "layers": primary.groupby(which)["layer"].nunique(),
        "closer_to_log": majority.map({True: "yes", False: "no"}),
        **{f"rho_{name}": mean["rho"].get(name) for name in ("log", "logit", "linear")},
        **{f"r2_{name}": mean["r2"].get(name) for name in ("log", "linear", "power")},
        "exponent": power["exponent"].mean(),
        "layers_at_bound": power["at_bound"].sum(),
        "carrier_icc": primary.groupby(which)["carrier_icc"].mean(),
    }
    table = pd.DataFrame(columns, mean.index).reset_index()
    table.loc[table["domain"].isin(narrow_domains(tables)), "closer_to_log"] = "cannot_tell"
    return table.astype({"passing": "Int64", "layers_at_bound": "Int64"})


def _shown(summary: pd.DataFrame) -> pd.DataFrame:
    cosine = summary[summary["metric"] == "cosine"].dropna(axis=1, how="all").round(2)
    table = cosine.filter(["domain", "passing", "layers", "rho_log", "rho_linear", "exponent"])
    table = table.assign(
        closer_to_log=cosine.get("closer_to_log", pd.Series(dtype=str)).str.replace("_", " ")
    )
    return table.rename(
        columns={
            "passing": "layers passing H1",
            "layers": "primary layers",
            "rho_log": "rho (log)",
            "rho_linear": "rho (linear)",
            "exponent": "Stevens exponent",
        }
    )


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
def figure(tables: Tables) -> style.Figure:
    domains = tables["geometry"]["domain"].unique()
    figure, axes = style.grid("Representational similarity analysis by layer", len(domains), 3)
    for domain, (left, middle, right) in zip(domains, axes, strict=True):
        rsa_by_layer(left, rows(tables, "geometry", domain=domain))
        left.set_title(domains_in_words([domain]))
        distance_matrix(middle, rows(tables, "rdm", domain=domain))
        distance_by_ratio(right, rows(tables, "rdm", domain=domain))
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="paper_geometry",
    part="paper",
    stage="geometry",
    needs=(listed_probes.EXPERIMENT,),
    analyse=analyse,
    tables=("geometry", "rdm", "geometry_summary"),
    sections=(
        Section(
            "Geometry (the paper's Paradigm A)",
            "Representational similarity analysis (RSA) correlates the cosine distances between "
            "activations with those predicted by a linear, a log and a power scale. The table "
            "averages over the primary layers. The Stevens exponent is the fitted power, with a "
            "lower bound of 0.01.",
            table="geometry_summary",
            show=_shown,
            draw=figure,
            figure="geometry",
        ),
    ),
)
