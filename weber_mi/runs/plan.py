"""Which measurements a run consists of."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from weber_mi.analyses.behaviour import UNINFORMATIVE, behaviour
from weber_mi.analyses.directions import direction_table, fit_direction, probe_layer
from weber_mi.analyses.geometry import peak_layer
from weber_mi.core.activations import Activations
from weber_mi.core.codes import CONTROLS, DOSES, Direction
from weber_mi.core.tabular import Tabular
from weber_mi.runs.controls import control_measurements
from weber_mi.runs.folder import Run
from weber_mi.runs.measurement import Measurement, capture
from weber_mi.runs.settings import Settings
from weber_mi.runs.verdicts import dense_measurements, twin_measurements
from weber_mi.stimuli.comparisons import Comparisons, comparisons, steering_prompts
from weber_mi.stimuli.domain import Domain, get_domain
from weber_mi.stimuli.probes import probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

QUICK_PAIRS = 36
STEERED_PROMPTS = 200
SWEPT_PROMPTS = 50
QUICK_STEERED_PROMPTS = {"pairs": 10, "continuation": 24}
QUICK_SWEPT_DEPTHS = (0.25, 0.5)
SHIFTED_PROMPTS = {"full": 50, "pairs": 5, "continuation": 12}
PATCHED_PAIRS, QUICK_PATCHED_PAIRS = 96, 24


def plan(run: Run) -> Iterator[Measurement]:
    """In order of need. It is lazy, since what is steered depends on what has been captured."""
    settings = run.manifest.settings
    domains = settings.specs.values()
    for domain in domains:
        yield capture(domain.name, probes(domain), ("geometry", "precision", "controls", "causal"))
    yield from dense_measurements(settings)
    for domain in domains:
        yield from _behaviour(run, domain)
    for domain in domains:
        if domain.tasks and (source := f"activations/{domain.name}") in run:
            activations = run[source]
            directions = direction_table(activations)
            yield from _steering(run, domain, activations, directions)
            yield _shifts(run, domain, activations, probe_layer(directions))
    yield _heads(settings)
    yield from control_measurements(run)
    yield from twin_measurements(settings)


def _behaviour(run: Run, domain: Domain) -> Iterator[Measurement]:
    settings = run.manifest.settings
    for name in domain.tasks:
        task = comparisons(domain, name, seed=settings.seed)
        task = task.sample(QUICK_PAIRS, seed=settings.seed) if settings.quick else task
        yield _choose(task, chat=None)
        # E1 compares a chat model with its base model on the very prompts that the latter gets.
        if (domain.name, name) == (
            "numerical",
            "cross_format",
        ) and run.manifest.model.chat_template:
            plain = f"{name}_plain"
            yield _choose(
                replace(task, task=plain, table=task.table.assign(task=plain)), chat=False
            )


def _choose(task: Comparisons, chat: bool | None) -> Measurement:
    name, inputs = f"trials/{task.domain}/{task.task}", (task.table, task.continuation, chat)
    return Measurement(name, ("behaviour",), inputs, lambda lm: lm.choose(task, chat=chat))


def _steering(
    run: Run, domain: Domain, activations: Activations, directions: pd.DataFrame
) -> Iterator[Measurement]:
    """Ridge, and PC1 where valid, at the probe and peak layers. Then E5: ridge at the others."""
    source, settings = f"activations/{domain.name}", run.manifest.settings
    tasks = {name: task.steering for name, task in domain.tasks.items() if task.steering}
    if not tasks:
        return
    chosen = sorted({probe_layer(directions), peak_layer(activations.distances())})
    swept = set(directions["layer"]) - {*chosen, activations.n_blocks}
    counts = STEERED_PROMPTS, SWEPT_PROMPTS
    if settings.quick:
        swept &= set(np.multiply(QUICK_SWEPT_DEPTHS, activations.n_blocks).astype(int))
        count = QUICK_STEERED_PROMPTS[_kind(domain)]
        counts = count, count

    def steer(task: Comparisons, direction: Direction, doses: Sequence[float]) -> Measurement:
        fitted_on = run.manifest.measurements[source]
        return Measurement(
            f"steering/{task.domain}/{task.task}/{direction.method}/{direction.layer}",
            ("causal",),
            (task.table, task.continuation, task.towards, fitted_on, doses, settings.seed),
            lambda lm: lm.steer(task, direction, doses=doses, seed=settings.seed),
        )

    for name, design in tasks.items():
        main, few = (steering_prompts(domain, name, prompts=n, seed=settings.seed) for n in counts)
        for layer in chosen:
            yield steer(main, fit_direction(activations, layer=layer), DOSES)
            if (pc1 := fit_direction(activations, layer=layer, method="pc1")).valid:
                yield steer(main, pc1, DOSES)
        for layer in sorted(swept) if design.by_layer else ():
            yield steer(few, fit_direction(activations, layer=layer), DOSES[-1:])


def _shifts(run: Run, domain: Domain, activations: Activations, layer: int) -> Measurement:
    """For the causal verdict: the domain's first task, pushed both ways at the probe layer."""
    source, settings = f"activations/{domain.name}", run.manifest.settings
    kind = _kind(domain)
    direction = fit_direction(activations, layer=layer, seed=settings.seed)
    count = SHIFTED_PROMPTS[kind if settings.quick else "full"]
    controls = CONTROLS // 2 if settings.quick and kind == "pairs" else CONTROLS
    task = steering_prompts(domain, prompts=count, seed=settings.seed)
    return Measurement(
        f"shifts/{domain.name}/{task.task}",
        ("causal",),
        (task.table, task.continuation, run.manifest.measurements[source], controls, settings.seed),
        lambda lm: lm.shift(task, direction, controls=controls, seed=settings.seed),
    )


def _kind(domain: Domain) -> str:
    return "continuation" if domain.task(None)[1].continuation else "pairs"


def _heads(settings: Settings) -> Measurement:
    """On the first domain whose first task the model can do. Failing that, on the year task."""
    asking = [domain for domain in settings.specs.values() if domain.tasks]
    tasks = [comparisons(each, seed=settings.seed) for each in (*asking, get_domain("years"))]
    tasks = [task.sample(PATCHED_PAIRS, seed=settings.seed) for task in tasks]
    count = QUICK_PATCHED_PAIRS if settings.quick else PATCHED_PAIRS

    def take(lm: "LanguageModel") -> Tabular:
        able = (
            t for t in tasks if behaviour(lm.choose(t), resamples=99).status not in UNINFORMATIVE
        )
        task = next(able, tasks[-1]).sample(count, seed=settings.seed)
        # The report gives the warning about a small gap itself.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return Tabular(lm.patch_heads(task).prompts)

    return Measurement("patches/heads", ("heads",), (count, *(task.table for task in tasks)), take)
