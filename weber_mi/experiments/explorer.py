"""The report's explorer."""

from weber_mi.experiments.scale import experiment as code
from weber_mi.runs.experiment import Experiment

EXPERIMENT = Experiment(name="explorer", needs=(code.EXPERIMENT,))
