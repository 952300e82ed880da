"""The report's explorer: distances, the number line and steering, layer by layer."""

from weber_mi.experiments.paper import steering
from weber_mi.experiments.scale import experiment as code
from weber_mi.figures.explorer import explorer_html
from weber_mi.runs.experiment import Experiment, Section

EXPERIMENT = Experiment(
    name="explorer",
    needs=(code.EXPERIMENT, steering.EXPERIMENT),
    sections=(
        Section(
            "Explorer",
            "Move through the layers, and point at a mark to see what it is.",
            table="explorer",
            show=None,
            html=explorer_html,
        ),
    ),
)
