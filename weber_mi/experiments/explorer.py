"""The report's explorer: `wm.explore` of each domain, beside a randomly initialised baseline."""

from weber_mi.experiments.scale import experiment as scale
from weber_mi.experiments.views.explore import (
    MOST_POINTS,
    MOST_POINTS_TIMES_LAYERS,
    Explorer,
    explore,
    markup,
)
from weber_mi.figures.cells import MOST_NAMED
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run

_MOST_DOMAINS = 2 * MOST_NAMED
"""The page would grow by about a megabyte for each further one."""


def view(run: Run) -> str:
    """Render the activations that the verdicts are about, for the first few domains."""
    views: list[Explorer] = []
    for domain in run.settings.specs:
        data = scale.judged_data(run, domain)
        if data is None or len(views) == _MOST_DOMAINS:
            continue
        data = data.in_digits()
        count = len(data.items)
        if not 3 <= count <= min(MOST_POINTS, MOST_POINTS_TIMES_LAYERS / len(data.layer_numbers)):
            continue
        twins = [run[name] for name in run.names(f"distances/{domain}/twins")[:1]]
        alike = [twin for twin in twins if list(twin.items["text"]) == list(data.items["text"])]
        views.append(explore([data, *alike]))
    return markup(views) if views else ""


EXPERIMENT = Experiment(
    name="explorer",
    needs=(scale.EXPERIMENT,),
    sections=(
        Section(
            "Explorer",
            "The explorer shows the activations at each layer, beside those of a randomly "
            "initialised baseline if the run has one. Use wm.explore to view your own activations "
            "in the same way.",
            table="number_line",
            show=None,
            view=view,
        ),
    ),
)
