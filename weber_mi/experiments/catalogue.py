"""The experiments of every run, in the order of the report."""

from importlib import import_module

from weber_mi.runs.experiment import Experiment

# Each is a module of this package that defines `EXPERIMENT`.
_MODULES = (
    "overview",
    "shared.pilot",
    "scale.experiment",
    "choices.experiment",
    "noise.experiment",
    "noise.figures",
    "estimates.experiment",
    "estimates.dose",
    "causes.used",
    "causes.causal",
    "causes.knowledge",
    "causes.heads",
    "explorer",
    "paper.disagreements",
    "paper.hypotheses",
    "paper.geometry",
    "paper.behaviour",
    "paper.precision",
    "paper.steering",
    "paper.controls",
    "paper.exploratory",
    "paper.tuning",
    "paper.tables",
    "paper.figures",
)
EXPERIMENTS: tuple[Experiment, ...] = tuple(
    import_module(f"weber_mi.experiments.{name}").EXPERIMENT for name in _MODULES
)
