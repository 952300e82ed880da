"""`wm.plot`: the figure that the report would draw of a result."""

from collections.abc import Callable
from functools import partial

from weber_mi.core.errors import InputError
from weber_mi.core.tables import Tables
from weber_mi.core.tabular import Result
from weber_mi.experiments.causes import causal, component_figures, heads, used
from weber_mi.experiments.choices.figures import psychophysics_figure
from weber_mi.experiments.estimates.dose import dose_figure
from weber_mi.experiments.estimates.figures import estimates_figure
from weber_mi.experiments.judging import QUESTIONS
from weber_mi.experiments.paper import behaviour, geometry, precision, steering
from weber_mi.experiments.scale.figures import rivals_figure, tuning_figure
from weber_mi.figures.style import Figure
from weber_mi.report import trends, verdicts


def _effects_by_model(tables: Tables) -> Figure:
    bands = {question.id: question.band for question in QUESTIONS}
    if "model_effects" not in tables or not (figure := trends.figure(tables, bands)):
        raise InputError("These runs have no effect to draw. Measure a stage that gives verdicts.")
    return figure


# By the name of a result's first table.
_FIGURES: dict[str, Callable[[Tables], Figure]] = {
    "verdicts": partial(verdicts.verdicts_figure, QUESTIONS),
    "accounts": rivals_figure,
    "used_accounts": used.used_figure,
    "shifts": causal.shifts_figure,
    "heads": heads.patching_figure,
    "patching": heads.patching_figure,
    "ablations": component_figures.ablations_figure,
    "attention": component_figures.attention_figure,
    "psychophysics": psychophysics_figure,
    "estimates": estimates_figure,
    "doses": dose_figure,
    "differences": _effects_by_model,
    "tuned_units": tuning_figure,
    "geometry": geometry.figure,
    "behaviour": behaviour.figure,
    "precision": precision.figure,
    "steering": steering.figure,
}


def plot(result: Result) -> Figure:
    """Draw a result as the report would.

    Args:
        result: What an analysis or patching returned, such as `wm.geometry(activations)`.

    Returns:
        A matplotlib figure, which a notebook displays.

    Example:
        >>> wm.plot(wm.precision(lm.capture(wm.probes("years")))).savefig("precision.png")
    """
    if not isinstance(result, Result):
        raise InputError(
            f"There is no plot of a {type(result).__name__}. Pass the result of an analysis, such "
            "as wm.geometry(activations), wm.behaviour(trials) or wm.effects(shifts)."
        )
    tables = result.tables()
    return _FIGURES[next(iter(tables))](tables)
