"""Psychophysics of magnitude in language models.

Names are imported on first use, so that only `load` and `wrap` pay for torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "load": "hooks.loading",
    "wrap": "hooks.loading",
    "LanguageModel": "hooks.model",
    "Domain": "stimuli.domain",
    "probes": "stimuli.probes",
    "comparisons": "stimuli.comparisons",
    "Activations": "core.activations",
    "Direction": "core.codes",
    "Estimate": "core.estimate",
    "InputError": "core.errors",
    "WeberError": "core.errors",
    "geometry": "analyses.geometry",
    "behaviour": "analyses.behaviour",
    "precision": "analyses.precision",
    "fit_direction": "analyses.directions",
    "fit_subspace": "analyses.directions",
    "fit_curve": "analyses.directions",
    "causal": "analyses.causal",
    "effects": "analyses.effects",
    "rivals": "analyses.rivals",
    "verdicts": "analyses.verdicts",
    "read_activations": "analyses.imported_states",
    "read_rdms": "analyses.imported_states",
    "read_trials": "analyses.imported_trials",
    "plot": "figures.plot",
    "open_run": "runs.folder",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'weber_mi' has no attribute {name!r}")
    return getattr(import_module(f"weber_mi.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
