"""The prompts of an estimation task."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError, unknown
from weber_mi.core.tabular import Tabular
from weber_mi.files.numbers import as_text
from weber_mi.stimuli.domain import PAPER_SEED, Domain, get_domain
from weber_mi.stimuli.estimation import MOST_VALUES, EstimationTask
from weber_mi.stimuli.items import bare

COUNT, _SERIES_LENGTH = 24, 8
_NOUNS = (
    "apple", "chair", "river", "lamp", "horse", "spoon", "cloud", "table", "shirt", "stone",
    "bottle", "window", "pencil", "carpet", "tiger", "basket", "candle", "garden", "hammer",
    "island", "jacket", "kettle", "ladder", "mirror", "needle", "orange", "pillow", "rabbit",
    "saddle", "ticket", "wallet", "bridge", "button", "camera", "desk", "engine", "flower",
    "guitar", "helmet", "knife",
)  # fmt: skip
_ADJECTIVES = (
    ("small", "large", "old", "new", "heavy", "plain"),
    ("red", "blue", "green", "white", "black", "brown"),
)


@dataclass(frozen=True, eq=False)
class EstimationPrompts(Tabular):
    """The prompts of one estimation task, from `wm.estimation_prompts`. `table` has a row for each.

    `prompt[start:end]` is the operand's `text`, whose magnitude is `value`. `wording` numbers the
    template. `reply` is begun for the model, after the earlier `turns`. `crossed` names a second
    thing that is varied, and `crossed_value` is its level.

    Example:
        >>> task = wm.estimation_prompts("numerical", "counting", count=3)
        >>> prompts = task.table[["prompt", "reply", "value"]]
    """

    domain: str
    task: str
    system: str | None = None

    def where(self, kept: pd.Series) -> Self:
        """Keep the prompts that meet a condition.

        Args:
            kept: True for each row of `table` to keep.

        Returns:
            The same task with fewer prompts.

        Example:
            >>> task = wm.estimation_prompts("numerical", "carried_over")
            >>> first_wording = task.where(task.table["wording"] == 1)
        """
        return replace(self, table=self.table[kept].reset_index(drop=True))


def estimation_prompts(
    domain: str | Path | Domain,
    task: str | EstimationTask | None = None,
    *,
    count: int | None = None,
    seed: int = PAPER_SEED,
) -> EstimationPrompts:
    """Build the prompts of an estimation task: each template with each of its values.

    Args:
        domain: A built-in domain's name, a file, or a `Domain`.
        task: The name of one of the domain's estimation tasks, or an `EstimationTask` of your own.
            By default, its first.
        count: The most values for each template, spread evenly on a log scale. By default, 24
            that are drawn, or all that the task or the domain lists.
        seed: Decides the drawn values, lists and series.

    Returns:
        `EstimationPrompts`, for `lm.estimate`.

    Example:
        >>> task = wm.estimation_prompts("numerical", "carried_over")
    """
    spec = get_domain(domain)
    name = "own"
    if not isinstance(task, EstimationTask):
        name = task or next(iter(spec.estimation), "")
        if not spec.estimation:
            raise InputError(f"{spec.name} has no estimation task. Pass a wm.EstimationTask.")
        if name not in spec.estimation:
            raise unknown(f"{spec.name} estimation task", name, spec.estimation)
        task = spec.estimation[name]
    if count is not None and not 1 <= count <= MOST_VALUES:
        raise InputError(f"`count` must be between 1 and {MOST_VALUES:,}.")
    rows = _rows(spec, task, count, np.random.default_rng(seed))
    table = pd.DataFrame({"domain": spec.name, "task": name, **row} for row in rows)
    if table.empty:
        raise InputError(f"{spec.name} has no item above zero in the task's `span`. Widen it.")
    return EstimationPrompts(table, spec.name, name, task.system)


def _rows(
    domain: Domain, task: EstimationTask, count: int | None, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    crossed, levels = _crossed(task)
    for wording, question in enumerate(task.questions):
        question = question.rstrip(" ")
        reply = task.replies[wording % len(task.replies)].rstrip(" ") if task.replies else ""
        values = _values(domain, task, count, rng)
        # Drawn values take the levels in turn, which crosses them without multiplying the prompts.
        cells = [(*item, (i + wording) % len(levels)) for i, item in enumerate(values.items())]
        if task.values:
            cells = [(*item, level) for item, level in product(values.items(), range(len(levels)))]
        for text, value, level in cells:
            turns = list(task.turns)
            if task.shows == "list":
                text = _list(int(value), task.words[level] if task.words else 1, rng)
            if task.shows == "series":
                text = _series(value, task.noises[level], rng)
            for length in task.contexts[level] if task.contexts else ():
                solved = _list(length, 1, rng)
                answer = f"{reply.replace('{x}', solved)} {length}.".lstrip()
                turns.append((question.replace("{x}", solved), answer))
            yield {
                "wording": wording + 1,
                "text": text,
                "value": float(value),
                "right_answer": (task.right_answer or np.nan) * value,
                "crossed": crossed,
                "crossed_value": levels[level],
                "control": task.control,
                "prompt": question.replace("{x}", text),
                "start": question.index("{x}"),
                "end": question.index("{x}") + len(text),
                "is_question": bool(reply) or "?" in question.rpartition("{x}")[2],
                "reply": reply.replace("{x}", text),
                "turns": tuple(turns),
            }


def _crossed(task: EstimationTask) -> tuple[str, list[float]]:
    """The name of the second thing that a task varies, and its levels."""
    if task.words:
        return "words an item", list(task.words)
    if task.contexts:
        return "earlier lengths", [
            float(np.exp(np.log(lengths).mean())) for lengths in task.contexts
        ]
    return ("noise", list(task.noises)) if task.noises else ("", [np.nan])


def _values(
    domain: Domain, task: EstimationTask, count: int | None, rng: np.random.Generator
) -> dict[str, float]:
    """One template's magnitudes by their texts, from small to large."""
    positive = [item for item in domain.items if item.value > 0]
    sizes = [item.value for item in positive] or [0]
    low, high = task.span or (min(sizes), max(sizes))
    if task.values:
        listed = {as_text(value): value for value in task.values}
    elif task.shows == "value" and not (bare(domain.items) and high - low >= COUNT):
        listed = {item.text: item.value for item in positive if low <= item.value <= high}
    else:
        places = (np.arange(count or COUNT) + rng.random(count or COUNT)) / (count or COUNT)
        return {f"{value:.0f}": value for value in np.round(low * (high / low) ** places).clip(1)}
    texts = sorted(listed, key=listed.__getitem__)
    kept = np.linspace(0, len(texts) - 1, min(count or len(texts), len(texts))).round().astype(int)
    return {texts[i]: listed[texts[i]] for i in kept}


def _list(length: int, words: int, rng: np.random.Generator) -> str:
    """That many different things, each named in that many words."""
    nouns = rng.choice(_NOUNS, length, replace=False)
    kinds = _ADJECTIVES[len(_ADJECTIVES) + 1 - words :]
    return ", ".join(" ".join([*(rng.choice(kind) for kind in kinds), noun]) for noun in nouns)


def _series(level: float, noise: float, rng: np.random.Generator) -> str:
    """Whole numbers with that mean and standard deviation, but for rounding."""
    draws = rng.standard_normal(_SERIES_LENGTH)
    numbers = level + noise * (draws - draws.mean()) / draws.std(ddof=1)
    return ", ".join(f"{number:.0f}" for number in numbers.clip(0))
