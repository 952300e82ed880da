"""The trials of each domain's own tasks, on the pairs that its file lists."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from weber_mi.core.tabular import Trials
from weber_mi.experiments.shared import pilot
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, choose
from weber_mi.stimuli.comparisons import Comparisons, comparisons

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

QUICK_PAIRS = 36


def measure(run: Run) -> Iterator[Measurement]:
    settings = run.settings
    for domain in settings.specs.values():
        for name in [name for name, task in domain.tasks.items() if not task.optional]:
            task = comparisons(domain, name, seed=settings.seed)
            if run.settings.quick and pilot.is_unable(run, domain.name, name):
                tried = run.stored(pilot.pilot_key(domain.name, name))
                yield Measurement(Key("trials", domain.name, name), _copy, {"trials": tried})
                continue
            most = domain.tasks[name].sample
            if settings.quick:
                most = min(most or QUICK_PAIRS, QUICK_PAIRS)
            if most:
                task = task.sample(most, seed=settings.seed)
            yield _choices(task, chat=None)
            # E1 compares a chat model with its base model on the very prompts that the latter gets.
            is_b1 = (domain.name, name) == ("numerical", "cross_format")
            if is_b1 and run.manifest.model.chat_template:
                plain = f"{name}_plain"
                renamed = replace(task, task=plain, table=task.table.assign(task=plain))
                yield _choices(renamed, chat=False)


def _choices(task: Comparisons, chat: bool | None) -> Measurement:
    return Measurement(Key("trials", task.domain, task.task), choose, {"task": task, "chat": chat})


def _copy(lm: "LanguageModel", trials: Stored) -> Trials:
    """A quick run spends no more on a task that the model can't do: the pilot's trials serve."""
    return trials.load()


def facts(run: Run) -> dict[str, str]:
    if not run.keys("trials"):
        return {}
    chat = run.manifest.model.chat_template
    if chat:
        return {"Format of direct questions": "the model's chat template"}
    told = {"Format of direct questions": 'plain text, ending in "Answer:"'}
    for domain in run.settings.specs.values():
        for name, task in domain.tasks.items():
            if task.cue is not None:
                told[f"Questions of {domain.name}, {name} end in"] = repr(task.cue)
    return told


EXPERIMENT = Experiment(
    name="listed_tasks",
    stage="behaviour",
    needs=(pilot.EXPERIMENT,),
    measure=measure,
    adopts=("trials/*/*",),
    facts=facts,
)
