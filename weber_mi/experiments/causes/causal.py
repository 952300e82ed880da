"""The verdict `causal`, and a push of operand A both ways along the probes' direction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.codes import CONTROLS
from weber_mi.core.questions import Question, Results, answer_table, answered, cannot_tell
from weber_mi.core.tables import Tables, rows, stack, task_name
from weber_mi.core.tabular import CONDITION, Shifts
from weber_mi.experiments.causes import used
from weber_mi.experiments.causes.effects import LOSSES, judge_cause
from weber_mi.experiments.causes.used_accounts import SHARE, UsedAccounts, causal_answer
from weber_mi.experiments.shared import listed_probes, pilot
from weber_mi.experiments.shared.directions import direction_table, fit_direction, probe_layer
from weber_mi.figures import style
from weber_mi.figures.cells import MOST_NAMED, domains_in_words, sentences
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stimuli.comparisons import Comparisons, steering_prompts

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

PROMPTS, QUICK_PROMPTS, QUICK_YEAR_PROMPTS = 50, 5, 12
_UNABLE = cannot_tell(
    "not_applicable",
    "The model could do none of the comparison tasks, so it has no answer for an edit to change.",
)


def shift(
    lm: "LanguageModel", task: Comparisons, probes: Stored, layer: int, controls: int, seed: int
) -> Shifts:
    direction = fit_direction(probes.load(), layer=layer, seed=seed)
    return lm.shift(task, direction, controls=controls, seed=seed)


def measure(run: Run) -> Iterator[Measurement]:
    """Each domain's first task, at the probe layer."""
    seed = run.settings.seed
    specs = run.settings.specs
    names = [name for name in specs if specs[name].tasks and Key("activations", name) in run]
    if run.manifest.skips_unable_tasks:
        # Of the tasks that the model can't do, one is shifted only if it can do none at all.
        names = [n for n in names if not pilot.is_unable(run, n, specs[n].task(None)[0])] or names[
            :1
        ]
    for name in names:
        domain = specs[name]
        count, controls = PROMPTS, CONTROLS
        if run.settings.quick and domain.task(None)[1].continuation:
            count = QUICK_YEAR_PROMPTS
        elif run.settings.quick:
            count, controls = QUICK_PROMPTS, CONTROLS // 2
        probes = run.stored(Key("activations", name))
        task = steering_prompts(domain, prompts=count, seed=seed)
        layer = probe_layer(direction_table(probes.load(), held_out=False))
        arguments = {"task": task, "probes": probes, "layer": layer, "controls": controls}
        yield Measurement(Key("shifts", name, task.task), shift, arguments | {"seed": seed})


def analyse(run: Run, tables: Tables) -> Results:
    """The verdict comes from the accounts' test. A run without a pilot has only its shifts."""
    shifted = {key.domain: judge_cause(run[key]) for key in run.keys("shifts")}
    answers = {domain: each.answers["causal"] for domain, each in shifted.items()}
    for domain in run.settings.specs:
        found = [rows(tables, name, domain=domain) for name in ("used_accounts", "causal_test")]
        if len(found[0]):
            answers[domain] = causal_answer(UsedAccounts(*found))
        elif len(pilot.results(run, domain)) and not pilot.able_tasks(run, domain):
            answers[domain] = _UNABLE
    verdicts = [each._replace(question="causal", domain=name) for name, each in answers.items()]
    own = {"verdicts": verdicts, "causal_verdicts": answer_table(verdicts, [CAUSAL])}
    return {**own, **stack(each.tables for each in shifted.values())}


def _summary(tables: Tables) -> Iterator[str]:
    yes = "Its answers use the code for {}: writing another value into it moves them."
    no = "Its answers don't use a scale for {} at any layer tried."
    yield from sentences(tables, "causal", yes=yes)
    readers: dict[str, list[str]] = {}
    for domain in answered(tables, "causal", "yes")["domain"]:
        if account := used.account_in_words(tables, domain):
            readers.setdefault(account, []).append(domain)
    if named := [f"{name} for {domains_in_words(each)}" for name, each in readers.items()]:
        yield f"What it reads is best described as {'; '.join(named[:MOST_NAMED])}."
    yield from sentences(tables, "causal", no=no)


CAUSAL = Question("causal", "Do its answers use the code?", SHARE, summary=_summary, topic="cause")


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
    is_loss = shifts["dose"].isin(LOSSES).any()
    label = "log-probability lost" if is_loss else "change in log odds, as expected"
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
    needs=(listed_probes.EXPERIMENT, pilot.EXPERIMENT, used.EXPERIMENT),
    measure=measure,
    adopts=("shifts/*/*",),
    analyse=analyse,
    questions=(CAUSAL,),
    tables=("causal_verdicts", "shifts"),
    sections=(
        Section(
            "Steering both ways",
            "A direction is fitted to neutral sentences. Operand A's last token is pushed down and "
            "up along it, by half the span of the probes, in the domain's first task. The bars are "
            "what 95% of random directions, and of those fitted to shuffled labels, stay below.",
            table="shifts",
            show=None,
            draw=shifts_figure,
        ),
    ),
)
