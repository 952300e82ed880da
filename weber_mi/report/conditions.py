"""What a run showed its model, in words, and how two runs differ in that."""

from collections.abc import Iterator

from weber_mi.runs.experiment import Experiment, visible_run
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import parse_key
from weber_mi.stimuli.estimation import EstimationTask
from weber_mi.stimuli.tasks import Task

_LONGEST_QUOTED = 80


def conversation_facts(run: Run) -> dict[str, str]:
    """Give the run's system prompt and earlier turns, and those of any task that has its own."""
    settings = run.settings
    told: dict[str, Task | EstimationTask] = {}
    for domain in settings.specs.values():
        for tasks in (domain.tasks, domain.estimation):
            told |= {f" of {domain.name}, {name}": tasks[name] for name in tasks}
    facts = {"System prompt": settings.system or "", "Earlier turns": _turns(settings.turns)}
    for whose, task in told.items():
        if task.system != settings.system:
            facts[f"System prompt{whose}"] = task.system or ""
        if task.turns != settings.turns:
            facts[f"Earlier turns{whose}"] = _turns(task.turns)
    return {fact: text for fact, text in facts.items() if text}


def _turns(turns: tuple[tuple[str, str], ...]) -> str:
    return " / ".join(text for turn in turns for text in turn)


def differing_conditions(first: Run, second: Run) -> Iterator[str]:
    """Name each way, other than the model and the stimuli, in which two runs differ."""
    if first.manifest.imported_from or second.manifest.imported_from:
        return
    ours = _conditions(first)
    theirs = _conditions(second)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            quoted = [_quoted(facts.get(name)) for facts in (ours, theirs)]
            yield f"{name[0].lower()}{name[1:]} ({quoted[0]} against {quoted[1]})"


def _conditions(run: Run) -> dict[str, str]:
    bits = f"{run.settings.quantise} bits" if run.settings.quantise else ""
    facts = conversation_facts(run) | {"Dtype": run.manifest.model.dtype, "Quantisation": bits}
    return {name: text for name, text in facts.items() if text}


def _quoted(text: str | None) -> str:
    if not text:
        return "none"
    return f"“{text[:_LONGEST_QUOTED]}{'…' * (len(text) > _LONGEST_QUOTED)}”"


def templates(run: Run, experiment: Experiment | None, domain: str) -> dict[str, str]:
    """Give, by name, the templates that an experiment read in a domain, or that any did."""
    spec = run.settings.specs.get(domain)
    if spec is None or run.manifest.imported_from:
        return {}
    texts = {}
    visible = visible_run(experiment, run) if experiment else run
    for key in map(parse_key, visible.manifest.measurements):
        name = str(key.details[0]) if key.details else ""
        if key.domain != domain:
            continue
        if key.kind in ("activations", "distances"):
            texts[""] = repr(spec.carriers)
        elif key.kind in ("estimates", "doses") and name in spec.estimation:
            task = spec.estimation[name]
            texts[f"estimation {name}"] = repr((task.questions, task.replies))
        elif name in spec.tasks:
            texts[name] = template_of(spec.tasks[name])
    return texts


def template_of(task: Task) -> str:
    """Give all that a task's prompts say besides their operands."""
    return repr((task.questions, task.options, task.answer, task.cue, task.wording))


def unit_by_text(unit: str, run: Run, domain: str, question: str) -> str:
    """Relabel a template in `influences` by its text, since two files may give one name to two."""
    kind, _, name = unit.partition(" ")
    spec = run.settings.specs.get(domain)
    if kind != "wording" or spec is None or run.manifest.imported_from:
        return unit
    estimation = spec.estimation.get(question.rpartition(" in ")[2])
    if estimation and name.isdigit() and int(name) <= len(estimation.questions):
        return f"wording {estimation.questions[int(name) - 1]}"
    return f"wording {template_of(spec.tasks[name])}" if name in spec.tasks else unit
