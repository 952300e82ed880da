"""The report's section on thresholds in noise, which sets them beside the natural ones."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.choices import experiment as choices
from weber_mi.experiments.noise import experiment as noise
from weber_mi.experiments.noise.fit import QUESTION
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words, picked
from weber_mi.runs.experiment import Experiment, Section

_EXPONENTS = {
    "k_noise": "with activation noise",
    "k_within": "within a digit count",
    "k_margins": "with output noise",
}


@style.applied()
def figure(tables: Tables) -> style.Figure | None:
    """Draw the first domain's thresholds beside its natural ones, and its exponents."""
    fits = tables["noise"].dropna(subset="k_noise")
    if fits.empty:
        return None
    domain = fits["domain"].iloc[0]
    fits = fits[fits["domain"] == domain]
    title = f"Thresholds under added noise: {domains_in_words([domain])}"
    figure, ((left, right),) = style.grid(title, 1, 2)
    figure.set_size_inches(8, 3.7)
    _draw_thresholds(left, tables, fits.iloc[0])
    _draw_exponents(right, fits)
    return style.legend_below(figure)


def _draw_thresholds(ax: Axes, tables: Tables, fit: pd.Series) -> None:
    curves = {
        f"noise at layer {fit['layer']}": rows(
            tables, "noise_thresholds", domain=fit["domain"], layer=fit["layer"]
        ),
        "no noise": rows(tables, "thresholds", domain=fit["domain"]),
    }
    for index, (name, bands) in enumerate(curves.items()):
        if bands.empty:
            continue
        look = style.series(index)
        if bands["threshold"].notna().any():
            label = f"{name}, {bands['criterion'].iloc[0]:.0%} correct"
            ax.errorbar(
                bands["size"],
                bands["threshold"],
                style.errors(bands, "threshold"),
                label=label,
                **look,
            )
        below = bands["size"][bands["below_one_step"]]
        if len(below):
            hollow: dict[str, Any] = {"color": look["color"], "fillstyle": "none", "markersize": 6}
            ax.plot(below, [1] * len(below), "v", label=f"{name}, threshold below 1", **hollow)
    noisy = next(iter(curves.values()))
    if len(noisy) and noisy["fraction"].notna().any():
        ends = noisy["size"].agg(["min", "max"])
        ax.plot(
            ends,
            noisy["fraction"].median() * ends,
            "--",
            color=style.GREY,
            label="Weber's law (k = 1)",
        )
    ax.set(xlabel="magnitude of the pair", ylabel="threshold (difference)")
    ax.set_title(f"{fit['pairs']:,} pairs, {fit['draws']} noise samples")
    style.log_axis(ax, "x")
    style.log_axis(ax, "y")


def _draw_exponents(ax: Axes, fits: pd.DataFrame) -> None:
    fits = fits.sort_values("layer").reset_index(drop=True)
    for index, (column, label) in enumerate(_EXPONENTS.items()):
        if fits[column].isna().all():
            continue
        look: dict[str, Any] = style.series((0, 2, 3)[index]) | {
            "linestyle": "",
            "label": f"k {label}",
        }
        ax.errorbar(
            fits.index + 0.15 * (index - 1), fits[column], style.errors(fits, column), **look
        )
    ax.axhline(1, color=style.GREY, linestyle="--", linewidth=1)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set_xticks(fits.index, fits["layer"])
    ax.set(
        xlim=(-0.5, len(fits) - 0.5),
        xlabel="layer at which noise is added",
        ylabel="exponent k (95% CI)",
    )
    ax.set_title("The exponent and its controls")


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    table = table.assign(error_rate=table["error_rate"].map("{:.1%}".format)).round(2)
    headings = {"layer": "layer", "level": "noise level (SD)", "error_rate": "error rate"}
    headings |= {column: f"k {label}" for column, label in _EXPONENTS.items()}
    return picked(table, {"domain": "domain"} | headings)


EXPERIMENT = Experiment(
    name="noise_figures",
    needs=(choices.EXPERIMENT, noise.EXPERIMENT),
    sections=(
        Section(
            "Thresholds under added noise",
            "The table gives the exponent k beside its two controls. If k could be fitted, a "
            "figure also shows the thresholds with and without noise.",
            table="noise",
            show=_shown,
            draw=figure,
            evidence_for=(QUESTION,),
        ),
    ),
)
