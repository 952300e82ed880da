"""Comparison tasks: prompts, options and answer keys."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Tabular
from weber_mi.stimuli.domain import PAPER_DOMAINS, PAPER_SEED, Domain, get_domain
from weber_mi.stimuli.pairs import cells, worded_pairs
from weber_mi.stimuli.tasks import SteeringDesign, Task
from weber_mi.stimuli.wording import Expression

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Comparisons(Tabular):
    """A row for each prompt of one task.

    `order` is 0 as drawn and 1 swapped. `baseline` and `ratio` are nominal; `value_a` and `value_b`
    are what the displayed expressions denote. `prompt[start:end]` is operand A. `option_a` and
    `option_b` list the continuations that count as each answer, and `key` is the right one.
    `favours` is 1 if a larger operand A favours option A, and -1 if it favours B.
    """

    domain: str
    task: str
    operands: pd.DataFrame = field(repr=False)
    """The text, value and format of every operand that could stand in for A."""
    units: Mapping[str, float] = field(repr=False)
    stem: str = ""
    """What all options begin with."""
    continuation: bool = False
    """Whether the prompts are sentences to go on with, which get no chat template."""
    towards: Literal["largest", "smallest"] = "largest"
    """The anchor that steering pushes operand A to."""

    def sample(self, pairs: int, *, seed: int = PAPER_SEED) -> Self:
        """That many pairs, in all of their orders, spread evenly over baselines and ratios."""
        drawn = self.table.drop_duplicates("pair").sample(frac=1, random_state=seed)
        turn = drawn.groupby(["baseline", "ratio"], dropna=False).cumcount()
        kept = drawn["pair"][turn.sort_values(kind="stable").index[:pairs]]
        return replace(self, table=self.table[self.table["pair"].isin(kept)].reset_index(drop=True))

    def split(self, *, seed: int = PAPER_SEED) -> tuple[Self, Self]:
        """Two halves, one to tune on and one to test on. No value is in both."""
        values, other = self.table["value_a"], self.table["value_b"]
        chosen = values.drop_duplicates().sample(frac=0.5, random_state=seed)
        first = values.isin(chosen)
        kept = other.isna() | (other.isin(chosen) == first)
        a, b = (self.table[half & kept].reset_index(drop=True) for half in (first, ~first))
        return replace(self, table=a), replace(self, table=b)


def comparisons(
    domain: str | Path | Domain, task: str | Task | None = None, *, seed: int = PAPER_SEED
) -> Comparisons:
    """Every prompt of a task, each pair in both orders. The default seed gives the paper's.

    `task` names one of the domain's, or is a `Task` of your own.
    """
    spec = get_domain(domain)
    if isinstance(task, Task):
        return _build(spec, "own", task, seed)
    return _build(spec, *spec.task(task), seed)


def steering_prompts(
    domain: str | Path | Domain,
    task: str | None = None,
    *,
    prompts: int = 200,
    seed: int = PAPER_SEED,
) -> Comparisons:
    """A task's prompts for steering: as many from each baseline, in the order drawn."""
    spec = get_domain(domain)
    name, design = spec.task(task)
    if design.steering and design.steering.question:
        labelled = {"questions": (design.steering.question,), "answer": "letter"}
        design = design.model_copy(update=labelled)
    full = _build(spec, name, design, seed)
    rng = random.Random(seed)
    groups = full.table[full.table["order"] == 0].groupby("baseline", dropna=False)
    each = max(1, prompts // groups.ngroups)
    kept = [i for _, group in groups for i in rng.sample(list(group.index), min(each, len(group)))]
    return replace(full, table=full.table.loc[kept].reset_index(drop=True))


def _build(domain: Domain, name: str, task: Task, seed: int) -> Comparisons:
    rows = (_year_rows if task.continuation else _pair_rows)(domain, task, seed)
    table = pd.DataFrame({"domain": domain.name, "task": name, **row} for row in rows)
    if domain.name not in PAPER_DOMAINS and table["ratio"].notna().all():
        # Where rounding has moved the pairs far from their nominal ratios, the real ones count.
        real = np.abs(np.log(table["value_a"] / table["value_b"]))
        if (abs(real / np.log(table["ratio"]) - 1) > 0.25).mean() > 0.05:
            table["ratio"] = cells(table["value_a"], table["value_b"])["ratio"]
    towards = (task.steering or SteeringDesign()).towards
    operands = table[["text_a", "value_a", "format_a"]].set_axis(Expression._fields, axis=1)
    stem = ""
    if task.continuation:
        # The century's first years serve as corruptions, though no prompt starts from them.
        century = int(operands["value"].min()) // 100 * 100
        operands = pd.DataFrame(Expression(str(y), y) for y in range(century + 1, century + 100))
        stem = f" {century // 100}"
    units = {word: unit.size for unit in domain.units for word in (unit.name, unit.many)}
    return Comparisons(
        table,
        domain.name,
        name,
        operands.drop_duplicates(),
        units,
        stem,
        task.continuation,
        towards,
    )


def _pair_rows(domain: Domain, task: Task, seed: int) -> Iterator[Row]:
    rng, favours = random.Random(seed + task.seed_offset), 1 if task.asks == "larger" else -1
    for index, (pair, first, second) in enumerate(worded_pairs(domain, task, seed, rng)):
        question = rng.choice(task.questions) if len(task.questions) > 1 else task.questions[0]
        # "2" is always likelier than "28", which begins with it, so that can't be scored.
        if task.answer == "operand" and max(first.text, second.text).startswith(
            min(first.text, second.text)
        ):
            continue
        for order, (a, b) in enumerate([(first, second), (second, first)]):
            answer_a, answer_b = ("A", "B") if task.answer == "letter" else (a.text, b.text)
            yield {
                "pair": index,
                "order": order,
                "baseline": pair.baseline,
                "ratio": pair.ratio,
                "format": b.format if a.format == "digits" else a.format,
                "text_b": b.text,
                "value_b": float(b.value),
                "format_b": b.format,
                **_operand_a(question.replace("{b}", b.text), a),
                "option_a": (answer_a, f" {answer_a}"),
                "option_b": (answer_b, f" {answer_b}"),
                "key": "A" if favours * (a.value - b.value) > 0 else "B",
                "favours": favours,
            }


def _year_rows(domain: Domain, task: Task, seed: int) -> Iterator[Row]:
    """Each start year in each question. Option A is every later year of its century.

    The key is always A, so a model that merely likes late years would look able. Each prompt
    therefore has a foil, with another start year and the same options, that measures chance.
    """
    values = [int(item.value) for item in domain.items]
    if min(values) // 100 != max(values) // 100 or min(values) < 100 or max(values) % 100 == 99:
        raise InputError(f"{domain.name}: a later_year task needs years 00 to 98 of one century.")
    starts = list(range(min(values), max(values) + 1))
    rng = random.Random(seed + task.seed_offset)
    for index, question in enumerate(task.questions):
        foils = rng.sample(starts, len(starts))
        for offset, (start, foil) in enumerate(zip(starts, foils, strict=True)):
            century = range(start - start % 100, start - start % 100 + 100)
            yield {
                "pair": index * len(starts) + offset,
                "order": 0,
                "baseline": np.nan,
                "ratio": np.nan,
                "format": "digits",
                "text_b": "",
                "value_b": np.nan,
                "format_b": "digits",
                **_operand_a(question, Expression(str(start), start)),
                "option_a": tuple(f" {year}" for year in century if year > start),
                "option_b": tuple(f" {year}" for year in century if year <= start),
                "key": "A",
                "favours": 1,
                "foil": question.replace("{a}", str(foil)),
            }


def _operand_a(question: str, a: Expression) -> Row:
    start = question.index("{a}")
    return {
        "text_a": a.text,
        "value_a": float(a.value),
        "format_a": a.format,
        "prompt": question.replace("{a}", a.text),
        "start": start,
        "end": start + len(a.text),
    }
