"""The figure of a result, or of each paradigm in a run."""

from collections.abc import Iterator

from weber_mi.analyses.tables import Tables
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Result
from weber_mi.figures import (
    behaviour,
    causal,
    controls,
    geometry,
    interventions,
    precision,
    verdicts,
)
from weber_mi.figures.style import Sheet

# Each figure's name, the table that it can't do without, and how it is drawn.
PARADIGMS = (
    ("verdicts", "verdicts", verdicts.verdicts_figure),
    ("rivals", "accounts", verdicts.rivals_figure),
    ("fixed_step", "fixed_step", verdicts.fixed_step_figure),
    ("shifts", "shifts", interventions.shifts_figure),
    ("heads", "heads", interventions.patching_figure),
    ("patching", "patching", interventions.patching_figure),
    ("geometry", "geometry", geometry.figure),
    ("behaviour", "behaviour", behaviour.figure),
    ("precision", "precision", precision.figure),
    ("causal", "steering", causal.figure),
    ("controls", "control_layers", controls.figure),
)


def paradigm_figures(tables: Tables) -> Iterator[tuple[str, Sheet]]:
    return ((name, draw(tables)) for name, needed, draw in PARADIGMS if needed in tables)


def plot(result: Result) -> Sheet:
    """A matplotlib figure of the result of an analysis, or of patching."""
    if not isinstance(result, Result):
        raise InputError(
            f"There is no plot of a {type(result).__name__}. Pass the result of an analysis, such "
            "as wm.geometry(activations), wm.behaviour(trials) or wm.effects(shifts)."
        )
    return next(paradigm_figures(result.tables()))[1]
