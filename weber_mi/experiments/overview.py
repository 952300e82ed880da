"""The figure that opens the report: one domain's main results side by side."""

from collections.abc import Callable
from functools import partial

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


def _panels(tables: Tables, domain: str) -> dict[str, Callable[[Axes], Axes]]:
    """The panels that a domain has results for, by title."""
    found: dict[str, Callable[[Axes], Axes]] = {}
    if len(rows(tables, "scale_line", domain=domain)):
        found["Its number line"] = partial(draw_number_line, tables=tables, domain=domain)
    bands = rows(tables, "thresholds", domain=domain)
    if domain in figures.judged_on_errors(tables) and figures.has_thresholds(bands):
        found["Its thresholds"] = partial(figures.draw_thresholds, bands=bands)
    if (
        len(accounts := rows(tables, "used_accounts", domain=domain))
        and accounts["match"].notna().any()
    ):
        found["The code that it uses"] = partial(used.used_by_layer, tables=tables, domain=domain)
    return found


@style.applied()
def figure(tables: Tables) -> style.Figure | None:
    """For the first of the domains with the most to show."""
    by_domain = {name: _panels(tables, name) for name in tables["verdicts"]["domain"].unique()}
    domain = max(by_domain, key=lambda name: len(by_domain[name]))
    if not (panels := by_domain[domain]):
        return None
    wide = "The code that it uses" in panels
    figure = style.Figure(figsize=(3.1 * len(panels) + 1.3 * wide + 0.4, 2.6), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for ax, (title, draw) in zip(axes, panels.items(), strict=True):
        draw(ax).set_title(f"{title}: {domains_in_words([domain])}", fontweight="bold")
        if not ax.get_legend():
            beside = (
                {"loc": "upper left", "bbox_to_anchor": (1, 1.03)}
                if wide and ax is axes[-1]
                else {}
            )
            ax.legend(fontsize=7.5, **beside)
    return figure


EXPERIMENT = Experiment(
    name="overview",
    part="opening",
    needs=tuple(each.EXPERIMENT for each in (code, choices, used)),
    sections=(
        Section(
            "The main results",
            "The number line places each value by its distances from the others. Under Weber's "
            "law, pairs of all sizes share one curve of sureness against the ratio. A code that "
            "the model uses reproduces the effect of editing the text when it is written in. "
            "Each of the three is drawn only if it could be measured.",
            table="verdicts",
            figure="summary",
            show=None,
            draw=figure,
        ),
    ),
)
