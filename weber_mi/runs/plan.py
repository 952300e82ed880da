"""Which measurements a run consists of, and what each one's result depends on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from weber_mi.analyses.directions import direction_table, fit_direction, probe_layer
from weber_mi.analyses.geometry import peak_layer
from weber_mi.core.direction import Direction
from weber_mi.runs.folder import Run
from weber_mi.stimuli.comparisons import Comparisons, comparisons, steering_prompts
from weber_mi.stimuli.domain import Domain, get_domain
from weber_mi.stimuli.probes import Probes, probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel

QUICK_PAIRS = 60
STEERED_PROMPTS = 200
QUICK_STEERED_PROMPTS = {"pairs": 10, "continuation": 24}


@dataclass(frozen=True)
class Measurement:
    """One pass over the model. Besides the model, its result depends on `inputs` alone."""

    name: str
    stages: tuple[str, ...]
    """The stages that need it."""
    inputs: tuple[Any, ...]
    take: Callable[["LanguageModel"], Any]


def plan(run: Run) -> Iterator[Measurement]:
    """In order of need. It is lazy, since what is steered depends on what has been captured."""
    settings = run.manifest.settings
    domains = [get_domain(name) for name in settings.domains]
    for domain in domains:
        steered = any(task.steering for task in domain.tasks.values())
        stages = ("geometry", "precision", *(["causal"] if steered else []))
        yield _capture(domain.name, probes(domain), stages)
    for domain in domains:
        for name in domain.tasks:
            task = comparisons(domain, name, seed=settings.seed)
            yield _choices(task.sample(QUICK_PAIRS, seed=settings.seed) if settings.quick else task)
    for domain in domains:
        yield from _steering(run, domain)


def _capture(name: str, sentences: Probes, stages: tuple[str, ...]) -> Measurement:
    inputs = (sentences.table, sentences.items)
    return Measurement(f"activations/{name}", stages, inputs, lambda lm: lm.capture(sentences))


def _choices(task: Comparisons) -> Measurement:
    name, inputs = f"trials/{task.domain}/{task.task}", (task.table, task.continuation)
    return Measurement(name, ("behaviour",), inputs, lambda lm: lm.choose(task))


def _steering(run: Run, domain: Domain) -> Iterator[Measurement]:
    """The ridge direction, and PC1 where it is valid, at the probe layer and the peak layer."""
    source, settings = f"activations/{domain.name}", run.manifest.settings
    tasks = [name for name, task in domain.tasks.items() if task.steering]
    if not tasks or source not in run:
        return
    activations = run[source]
    distances = activations.distances()
    fitted = [
        fit_direction(activations, layer=layer, method=method)
        for layer in sorted({probe_layer(direction_table(distances)), peak_layer(distances)})
        for method in ("ridge", "pc1")
    ]
    for name in tasks:
        kind = "continuation" if domain.pairs is None else "pairs"
        count = QUICK_STEERED_PROMPTS[kind] if settings.quick else STEERED_PROMPTS
        task = steering_prompts(domain, name, prompts=count, seed=settings.seed)
        for direction in fitted:
            if direction.valid or direction.method == "ridge":
                yield _steer(task, direction, run.manifest.measurements[source], settings.seed)


def _steer(task: Comparisons, direction: Direction, fitted_on: str, seed: int) -> Measurement:
    return Measurement(
        f"steering/{task.domain}/{task.task}/{direction.method}/{direction.layer}",
        ("causal",),
        (task.table, task.continuation, task.towards, fitted_on, seed),
        lambda lm: lm.steer(task, direction, seed=seed),
    )
