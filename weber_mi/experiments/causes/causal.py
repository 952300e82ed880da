"""The verdict `causal`, and a push of operand A both ways along the probes' direction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.codes import CONTROLS
from weber_mi.core.questions import Question, Results, answered, cannot_tell
from weber_mi.core.tables import Tables, rows, stack, task_name
from weber_mi.core.tabular import CONDITION, Shifts
from weber_mi.experiments.causes import used
from weber_mi.experiments.causes.effects import LOSSES, judge_cause
from weber_mi.experiments.causes.used_accounts import SHARE, UsedAccounts, causal_answer
from weber_mi.experiments.shared import listed_probes, pilot
from weber_mi.experiments.shared.directions import direction_table, fit_direction, probe_layer
from weber_mi.figures import style
from weber_mi.figures.cells import MOST_NAMED, domains_in_words, listed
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
    if run.settings.quick:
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
    return {"verdicts": verdicts, **stack(each.tables for each in shifted.values())}


def _summary(tables: Tables) -> Iterator[str]:
    """Where an edit works, and which accounts do best there. Neither is about the number line."""
    templates = {
        "yes": "Writing another value into an operand's states moves its answers for {}.",
        "no": "Writing along a scale of magnitude doesn't move its answers for {}.",
    }
    for answer, template in templates.items():
        verdicts = answered(tables, "causal", answer)
        if len(verdicts) > MOST_NAMED:
            yield template.format(domains_in_words(verdicts["domain"]))
        elif len(verdicts):
            yield template.format(listed(_scope(tables, row) for row in verdicts.itertuples()))
    for domain in answered(tables, "causal", "yes")["domain"][:1]:
        table = rows(tables, "used_accounts", domain=domain, decides=True)
        if len(table) and (names := used.best_accounts(table)):
            verb = (
                "matches the text's edit best"
                if len(names) == 1
                else "tie as the best match to editing the text"
            )
            layer, noun = table["layer"].iloc[0], domains_in_words([domain])
            log = table[(table["account"] == "log") & (table["kind"] == "fitted") & ~table["tied"]]
            worse = (
                f"; a single log axis matches only {log['match'].iloc[0]:z.0%}" if len(log) else ""
            )
            yield f"For {noun}, at layer {layer}, {listed(names)} {verb}{worse}."


def _scope(tables: Tables, verdict: Any) -> str:
    """Such as "numbers (10-520, layer 3)". A verdict from shifts has no range."""
    accounts = rows(tables, "used_accounts", domain=verdict.domain)
    extent = f"{accounts['range'].iloc[0]}, " if len(accounts) else ""
    layers = f"layer{'s' * (',' in str(verdict.layers))} {verdict.layers}"
    return f"{domains_in_words([verdict.domain])} ({extent}{layers})"


CAUSAL = Question(
    "causal", "Do its answers use a code of magnitude?", SHARE, summary=_summary, topic="cause"
)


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
    if "factor" in shifts:
        label = "change in the log of the median answer"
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
    tables=("shifts",),
)
