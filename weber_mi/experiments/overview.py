"""The figure that opens the report: one domain's main results side by side."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.causes import used
from weber_mi.experiments.choices import experiment as choices
from weber_mi.experiments.choices import figures
from weber_mi.experiments.scale import experiment as code
from weber_mi.experiments.scale.figures import draw_number_line
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Experiment, Section

_BINS = 14


_CAPTIONS = {
    "Number line": "In the figure above, the “number line” places each magnitude on a line so that "
    "the spacing matches the distances between activations.",
    "Thresholds": "The “threshold” is the smallest difference between two magnitudes that the "
    "model reliably detects.",
    "Interchange interventions": "The “interchange interventions” test hypotheses about how "
    "numbers are represented, such as a log scale. For each, we edit one number's activations so "
    "that, under the hypothesis, they represent another number. A score of 1 means that the model "
    "then answers as if that other number were in the prompt.",
}


def _panels(tables: Tables, domain: str) -> dict[str, Callable[[Axes], Axes]]:
    """List the panels that a domain has results for, by title."""
    panels: dict[str, Callable[[Axes], Axes]] = {}
    if len(rows(tables, "scale_line", domain=domain)):
        panels["Number line"] = partial(draw_number_line, tables=tables, domain=domain)
    bands = rows(tables, "thresholds", domain=domain)
    if domain in figures.judged_on_errors(tables) and figures.has_thresholds(bands):
        panels["Thresholds"] = partial(figures.draw_thresholds, bands=bands)
    if (
        len(accounts := rows(tables, "used_accounts", domain=domain))
        and accounts["match"].notna().any()
    ):
        panels["Interchange interventions"] = partial(
            used.used_by_layer, tables=tables, domain=domain
        )
    return panels


def _shown_domain(tables: Tables) -> str:
    """Choose the first of the domains with the most panels."""
    return max(tables["verdicts"]["domain"].unique(), key=lambda name: len(_panels(tables, name)))


def caption(tables: Tables) -> str:
    """Explain the panels that the figure has."""
    panels = _panels(tables, _shown_domain(tables))
    return " ".join(_CAPTIONS[title] for title in panels)


@style.applied()
def figure(tables: Tables) -> style.Figure | None:
    """Draw the main results of one domain."""
    domain = _shown_domain(tables)
    if not (panels := _panels(tables, domain)):
        return None
    wide = "Interchange interventions" in panels
    figure = style.Figure(figsize=(3.1 * len(panels) + 1.3 * wide + 0.4, 2.6), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for ax, (title, draw) in zip(axes, panels.items(), strict=True):
        draw(ax).set_title(f"{title}: {domains_in_words([domain])}")
        if not ax.get_legend():
            beside = (
                {"loc": "upper left", "bbox_to_anchor": (1, 1.03)}
                if wide and ax is axes[-1]
                else {}
            )
            ax.legend(fontsize=7.5, **beside)
    return figure


@style.applied()
def overlaid(tables: Tables) -> style.Figure | None:
    """Draw several models' thresholds, and their number lines, over each other for one domain."""
    models = list(tables["verdicts"]["model"].unique())
    both = pd.concat([rows(tables, "thresholds"), rows(tables, "scale_line")])
    if len(models) < 2 or both.empty:
        return None
    domain = both.groupby("domain", sort=False)["model"].nunique().idxmax()
    panels = {
        title: (part, draw)
        for title, name, draw in (
            ("Thresholds", "thresholds", _thresholds),
            ("Number lines", "scale_line", _line),
        )
        if len(part := rows(tables, name, domain=domain))
    }
    figure, axes = style.flow(f"Models compared: {domains_in_words([domain])}", len(panels))
    figure.set_size_inches(4.2 * len(panels) + 0.4, 4)
    for ax, (title, (part, draw)) in zip(axes, panels.items(), strict=True):
        draw(ax, part, models)
        ax.set_title(title)
    return style.legend_below(figure)


def _thresholds(ax: Axes, thresholds: pd.DataFrame, models: list[str]) -> None:
    """Draw each model's thresholds, dotted if their criterion is not the commonest."""
    measured = thresholds.dropna(subset="threshold")
    criteria = (measured if len(measured) else thresholds).groupby("model")["criterion"].first()
    criterion = criteria.mode().max()
    for model, bands in thresholds.groupby("model", sort=False):
        if figures.has_thresholds(bands):
            own = bands["criterion"].iloc[0]
            # A little aside, so that one model's marks don't hide another's.
            bands = bands.assign(
                size=bands["size"] * 1.05 ** (models.index(model) - len(models) / 2)
            )
            differs = own != criterion and bands["threshold"].notna().any()
            look = style.series(models.index(model)) | {"linestyle": ":" if differs else "-"}
            figures.threshold_line(
                ax, bands, label=f"{model}, at {own:.0%}" if differs else model, **look
            )
    ax.set_ylabel(f"threshold ({criterion:.0%} correct)")
    if len(measured):
        ends = thresholds["size"].agg(["min", "max"]).to_numpy()
        fraction = measured["fraction"].median()
        ax.plot(
            ends, fraction * ends, "--", color=style.GREY, linewidth=1, label="Weber's law (k = 1)"
        )
    if thresholds["below_one_step"].any():
        ax.plot([], [], "v", color=style.GREY, fillstyle="none", label="threshold below 1")
    style.log_axis(ax, "x")
    style.log_axis(ax, "y")


def _line(ax: Axes, lines: pd.DataFrame, models: list[str]) -> None:
    """Draw each model's places in standard units, as medians of neighbouring magnitudes."""
    lines = lines.query("distance == 'euclidean' and part != 'overlap'")
    for model, line in lines.groupby("model", sort=False):
        line = line.assign(place=(line["place"] - line["place"].mean()) / line["place"].std())
        bins = pd.qcut(line["amount"], _BINS, labels=False, duplicates="drop")
        centres = line.groupby(bins)[["amount", "place"]].median()
        ax.plot(
            centres["amount"], centres["place"], label=model, **style.series(models.index(model))
        )
    ax.set(xlabel="magnitude", ylabel="position on the number line (SD)")
    if len(lines) and lines["amount"].min() > 0:
        ax.set_xlabel("magnitude (log axis)")
        style.log_axis(ax, "x")


EXPERIMENT = Experiment(
    name="overview",
    part="opening",
    needs=(code.EXPERIMENT, choices.EXPERIMENT, used.EXPERIMENT),
    sections=(
        Section(
            "The main results",
            caption,
            table="verdicts",
            figure="summary",
            show=None,
            draw=figure,
        ),
        Section(
            "Thresholds and number lines",
            "A threshold that runs parallel to the dashed line follows Weber's law. The number "
            "line places each magnitude so that the spacing matches the distances between "
            "activations, controlling for surface form and token frequency.",
            table="verdicts",
            figure="overlaid",
            show=None,
            draw=overlaid,
            by_model=True,
        ),
    ),
)
