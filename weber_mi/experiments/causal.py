"""Does the model use its code? Operand A is pushed both ways, and so are control directions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.analyses.answer import answer_table
from weber_mi.analyses.directions import direction_table, fit_direction, probe_layer
from weber_mi.analyses.effects import judge_cause
from weber_mi.analyses.paper.causal import CONDITION
from weber_mi.core.codes import CONTROLS
from weber_mi.core.tables import Tables, stack, task_name
from weber_mi.core.tabular import Shifts
from weber_mi.experiments.paper import listed_probes
from weber_mi.figures import style
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stimuli.comparisons import Comparisons, steering_prompts

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

PROMPTS, QUICK_PROMPTS, QUICK_YEAR_PROMPTS = 50, 5, 12


def shift(
    lm: "LanguageModel", task: Comparisons, probes: Stored, layer: int, controls: int, seed: int
) -> Shifts:
    direction = fit_direction(probes.load(), layer=layer, seed=seed)
    return lm.shift(task, direction, controls=controls, seed=seed)


def measure(run: Run) -> Iterator[Measurement]:
    """Each domain's first task, at the probe layer."""
    seed = run.settings.seed
    for name, domain in run.settings.specs.items():
        if not domain.tasks or Key("activations", name) not in run:
            continue
        count, controls = PROMPTS, CONTROLS
        if run.settings.quick and domain.task(None)[1].continuation:
            count = QUICK_YEAR_PROMPTS
        elif run.settings.quick:
            count, controls = QUICK_PROMPTS, CONTROLS // 2
        probes = run.stored(Key("activations", name))
        task = steering_prompts(domain, prompts=count, seed=seed)
        layer = probe_layer(direction_table(probes.load()))
        arguments = {"task": task, "probes": probes, "layer": layer, "controls": controls}
        yield Measurement(Key("shifts", name, task.task), shift, arguments | {"seed": seed})


def analyse(run: Run, tables: Tables) -> Tables:
    parts = []
    for key in run.keys("shifts"):
        answers, support = judge_cause(run[key])
        parts.append({"causal_verdicts": answer_table(key.domain, answers), **support})
    return stack(parts)


def shift_effects(ax: Axes, shifts: pd.DataFrame) -> Axes:
    """One code's doses, beside its controls and the effect of editing the text."""
    places = np.arange(len(shifts))
    for index, (column, label) in enumerate(
        {"effect": "steering", "text_effect": "editing the text"}.items()
    ):
        if column in shifts:
            look = {"linestyle": "", "label": label, **style.series(index)}
            ax.errorbar(places + 0.15 * index, shifts[column], style.errors(shifts, column), **look)
    for kind, dashes in {"random": ":", "shuffled": "--"}.items():
        if f"{kind}_bound" in shifts:
            look = {"color": style.GREY, "linestyle": dashes, "label": f"95% of {kind} controls"}
            ax.hlines(shifts[f"{kind}_bound"], places - 0.3, places + 0.3, **look)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set_xticks(places, shifts["dose"], rotation=30 * (len(shifts) > 2))
    label = "log-probability lost" if "ablated" in set(shifts["dose"]) else "log odds, as expected"
    ax.set(ylabel=label, xlim=(-0.5, len(shifts) - 0.5))
    return ax


@style.applied()
def shifts_figure(tables: Tables) -> style.Figure:
    groups = tables["shifts"].groupby(CONDITION, sort=False)
    figure, axes = style.flow("Does the answer follow a shift of the code?", groups.ngroups, 4)
    for ax, ((domain, task, layer, method), part) in zip(axes, groups, strict=True):
        shift_effects(ax, part).set_title(f"{task_name(domain, task)}\n{method}, layer {layer}")
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="causal",
    stage="causal",
    needs=(listed_probes.EXPERIMENT,),
    measure=measure,
    adopts=("shifts/*/*",),
    analyse=analyse,
    tables=("causal_verdicts", "shifts"),
    sections=(
        Section(
            "Steering both ways",
            "Operand A is pushed down and up by half the span of the probes. A direction that the "
            "model uses beats random directions, and those fitted to shuffled labels, in both "
            "signs.",
            table="shifts",
            show=None,
            draw=shifts_figure,
        ),
    ),
)
