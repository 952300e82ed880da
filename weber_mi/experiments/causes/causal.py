"""The verdict `causal`, and steering of operand A both ways along a linear probe's direction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.codes import CONTROLS
from weber_mi.core.questions import Question, Results, about, cannot_tell
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import CONDITION, Shifts
from weber_mi.experiments.causes import used
from weber_mi.experiments.causes.effects import LOSSES, judge_cause
from weber_mi.experiments.causes.used_accounts import SHARE, UsedAccounts, causal_answer
from weber_mi.experiments.shared import listed_probes, pilot
from weber_mi.experiments.shared.directions import direction_table, fit_direction, probe_layer
from weber_mi.figures import style
from weber_mi.figures.cells import task_title
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stimuli.comparisons import Comparisons, steering_prompts

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

PROMPTS, QUICK_PROMPTS, QUICK_YEAR_PROMPTS = 50, 5, 12
_UNABLE = cannot_tell(
    "not_applicable",
    "The model could do none of the comparison tasks, so there is no answer for a patch to change.",
)


def shift(
    lm: "LanguageModel", task: Comparisons, probes: Stored, layer: int, controls: int, seed: int
) -> Shifts:
    direction = fit_direction(probes.load(), layer=layer, seed=seed)
    return lm.shift(task, direction, controls=controls, seed=seed)


def measure(run: Run) -> Iterator[Measurement]:
    """Steer each domain's first task, at the layer of its best linear probe."""
    seed = run.settings.seed
    specs = run.settings.specs
    names = [name for name in specs if specs[name].tasks and Key("activations", name) in run]
    if run.settings.quick:
        # Of the tasks that the model can't do, one is steered only if it can do none at all.
        able = [name for name in names if not pilot.is_unable(run, name, specs[name].task(None)[0])]
        names = able or names[:1]
    for name in names:
        count = PROMPTS
        controls = CONTROLS
        if run.settings.quick and specs[name].task(None)[1].continuation:
            count = QUICK_YEAR_PROMPTS
        elif run.settings.quick:
            count = QUICK_PROMPTS
            controls = CONTROLS // 2
        probes = run.stored(Key("activations", name))
        task = steering_prompts(specs[name], prompts=count, seed=seed)
        layer = probe_layer(direction_table(probes.load(), held_out=False))
        arguments = {"task": task, "probes": probes, "layer": layer, "controls": controls}
        yield Measurement(Key("shifts", name, task.task), shift, arguments | {"seed": seed})


def analyse(run: Run, tables: Tables) -> Results:
    """Judge by the interchange interventions. A run without a pilot has only its steering."""
    steered = {key.domain: judge_cause(run[key]) for key in run.keys("shifts")}
    answers = {domain: judgement.answers["causal"] for domain, judgement in steered.items()}
    for domain in run.settings.specs:
        hypotheses = rows(tables, "used_accounts", domain=domain)
        if len(hypotheses):
            test = rows(tables, "causal_test", domain=domain)
            answers[domain] = causal_answer(UsedAccounts(hypotheses, test))
        elif len(pilot.results(run, domain)) and not pilot.able_tasks(run, domain):
            answers[domain] = _UNABLE
    verdicts = []
    for domain, answer in answers.items():
        verdicts += about(domain, {"causal": answer})
    return {"verdicts": verdicts, **stack(judgement.tables for judgement in steered.values())}


CAUSAL = Question(
    "causal",
    "Do the answers causally depend on a representation of magnitude?",
    SHARE,
    label="causal use of magnitude",
    background="We patch the activations of the first operand so that they encode a different "
    "magnitude, and leave the text unchanged. We then compare the change in the answer's log odds "
    "with the change from editing that magnitude in the text.",
)


def shift_effects(ax: Axes, shifts: pd.DataFrame) -> Axes:
    """Draw one direction's doses, beside its controls and the effect of editing the text."""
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
    is_loss = shifts["dose"].isin(LOSSES).any()
    label = "log-probability lost" if is_loss else "change in log odds (expected direction)"
    if "factor" in shifts:
        label = "change in the log of the median answer"
    ax.set(ylabel=label, xlim=(-0.5, len(shifts) - 0.5))
    return ax


@style.applied()
def shifts_figure(tables: Tables) -> style.Figure:
    groups = tables["shifts"].groupby(CONDITION, sort=False)
    figure, axes = style.flow("Effect of steering on the answer", groups.ngroups, 4)
    for ax, ((domain, task, layer, method), part) in zip(axes, groups, strict=True):
        shift_effects(ax, part).set_title(f"{task_title(domain, task)}\n{method}, layer {layer}")
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="causal",
    stage="causal",
    needs=(listed_probes.EXPERIMENT, pilot.EXPERIMENT, used.EXPERIMENT),
    measure=measure,
    adopts=("shifts/*/*",),
    analyse=analyse,
    questions=(CAUSAL,),
    tables=("shifts",),
)
