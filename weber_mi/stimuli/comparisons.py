"""Comparison tasks: prompts, options and answer keys."""

import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice, product
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias
from unicodedata import east_asian_width

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.scales import COVARIATE
from weber_mi.core.tabular import Tabular, with_conditions
from weber_mi.stimuli.conversation import ANSWER_CUE, Turns
from weber_mi.stimuli.designs import MOST_PAIRS
from weber_mi.stimuli.domain import PAPER_DOMAINS, PAPER_SEED, Domain, get_domain, is_built_in
from weber_mi.stimuli.listed_pairs import ListedPairs, listed_operands
from weber_mi.stimuli.pairs import Pair, Worded, cells, worded_pairs
from weber_mi.stimuli.phrasing import with_a_labelled_a
from weber_mi.stimuli.tasks import SteeringDesign, Task
from weber_mi.stimuli.templates import filled
from weber_mi.stimuli.wording import Expression

Row = dict[str, Any]
WORD = "{word}"
"""Stays in a likelihood task's prompt, at `word_at`. Each option fills it in turn."""
Pairs: TypeAlias = pd.DataFrame | Iterable[Iterable[Any]]
_OURS = {
    "domain", "task", "pair", "order", "baseline", "ratio", "format", "part", "wording",
    "text_a", "value_a", "format_a", "start", "end", "text_b", "value_b", "format_b", "start_b",
    "end_b", "prompt", "word_at", "foil", "option_a", "option_b", "key", "favours", "system",
    "turns", "cue", "reply", "cluster", "template", "model", "chat", "logp_a", "logp_b",
    "option_mass", "entropy", "valid", "chance", "choices_only", "ending", "n_tokens_a",
    "n_tokens_b", "model_input", "model_input_b", "donor", "standard", "observer", "group",
    "order_unknown",
}  # fmt: skip
"""The columns that we give a comparison task and its trials."""


@dataclass(frozen=True, eq=False)
class Comparisons(Tabular):
    """The prompts of one task, from `wm.comparisons`. `table` has a row for each.

    `order` is 0 as drawn and 1 swapped. `baseline` and `ratio` are nominal; `value_a` and `value_b`
    are what the displayed expressions denote. `prompt[start:end]` is operand A, and
    `prompt[start_b:end_b]` operand B. `option_a` and `option_b` list the continuations that count
    as each answer or, if the prompt has a `{word}`, the word. `key` is the right one. `favours` is
    1 if a larger operand A favours option A, and -1 if it favours B. A task with a `system`
    prompt, earlier `turns`, its own `cue` or a begun `reply` has those columns too.

    Example:
        >>> task = wm.comparisons("numerical", "rose_fell")
        >>> prompts = task.table[["prompt", "option_a", "option_b", "key"]]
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
    """The anchor towards which operand A is steered."""

    @property
    def likelihood(self) -> bool:
        """Whether each prompt stands for two sentences, which differ in the `{word}`."""
        return "word_at" in self.table

    def sample(self, pairs: int, *, seed: int = PAPER_SEED) -> Self:
        """Keep some pairs, in all of their orders, spread evenly over baselines and ratios.

        Args:
            pairs: How many to keep.
            seed: Decides which.

        Returns:
            The same task with fewer prompts.

        Example:
            >>> len(wm.comparisons("numerical").sample(10))
            20
        """
        if isinstance(pairs, bool) or not isinstance(pairs, Integral) or pairs < 0:
            raise InputError(f"Can't sample {pairs!r} pairs. Give a whole number, such as 20.")
        drawn = self.table.drop_duplicates("pair").sample(frac=1, random_state=seed)
        turn = drawn.groupby(["baseline", "ratio"], dropna=False).cumcount()
        kept = drawn["pair"][turn.sort_values(kind="stable").index[:pairs]]
        return self.where(self.table["pair"].isin(kept))

    def where(self, kept: pd.Series) -> Self:
        """Keep the prompts that meet a condition.

        Args:
            kept: True for each row of `table` to keep.

        Returns:
            The same task with fewer prompts.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell")
            >>> three_digits = task.where(task.table[["value_a", "value_b"]].min(axis=1) >= 100)
        """
        return replace(self, table=self.table[kept].reset_index(drop=True))

    def split(self, *, seed: int = PAPER_SEED) -> tuple[Self, Self]:
        """Divide the pairs into a half to tune on and a half to test on, with no value in both.

        Args:
            seed: Decides which values go to which half.

        Returns:
            Two tasks. A pair with a value in each half is in neither.

        Example:
            >>> tune, test = wm.comparisons("years").split()
        """
        values = self.table["value_a"]
        other = self.table["value_b"]
        chosen = values.drop_duplicates().sample(frac=0.5, random_state=seed)
        first = values.isin(chosen)
        kept = other.isna() | (other.isin(chosen) == first)
        return self.where(first & kept), self.where(~first & kept)


def comparisons(
    domain: str | Path | Domain | Pairs = "numerical",
    task: str | Task | None = None,
    *,
    pairs: Pairs | None = None,
    reply: str | None = None,
    seed: int = PAPER_SEED,
) -> Comparisons:
    """Build every prompt of a comparison task, with each pair of magnitudes in both orders.

    Args:
        domain: A built-in domain's name, a file, or a `Domain`. Pairs of numbers may stand here.
        task: The name of one of the domain's tasks, or a `Task` of your own. By default, its first.
        pairs: Your own pairs, in place of the task's. An operand is a number, a numeral such as
            "9.10", an item's text, or a text with its value, as in ("two dozen", 24). In a
            DataFrame they are the columns `a` and `b`, and any other is kept as a condition.
        reply: The beginning of the model's reply, in place of the task's.
        seed: Decides the pairs. The default gives the paper's.

    Returns:
        `Comparisons`, for `lm.choose`, `lm.steer`, `lm.patch` and the like.

    Example:
        >>> task = wm.comparisons("numerical", "rose_fell")
        >>> len(wm.comparisons("numerical", "rose_fell", pairs=[(9.11, 9.9), ("2.50", 2.6)]))
        4
    """
    if isinstance(domain, Iterable) and not isinstance(domain, str | Domain):
        if pairs is not None:
            raise InputError("Give the pairs once: first, or as `pairs` after a domain.")
        return comparisons("numerical", task, pairs=domain, reply=reply, seed=seed)
    spec = get_domain(domain)
    name, design = ("own", task) if isinstance(task, Task) else spec.task(task)
    if pairs is None and reply is None and not isinstance(task, Task):
        return _named(spec, name, design, seed)
    if reply is not None:
        design = Task(**dict(design) | {"reply": reply})
    if pairs is None:
        return _build(spec, name, design, seed)
    built = _build(spec, name, design.model_copy(update={"pairs": _listed(pairs)}), seed)
    if not isinstance(pairs, pd.DataFrame):
        return built
    conditions = pairs.drop(columns=["a", "b"]).iloc[built.table["pair"]]
    return replace(built, table=with_conditions(built.table, conditions.rename(columns=str), _OURS))


def own_columns(table: pd.DataFrame) -> list[str]:
    """List the user's own conditions among the columns of a comparison task or of its trials."""
    return [name for name in table if name not in _OURS and not name.startswith(COVARIATE)]


def _listed(pairs: Pairs) -> ListedPairs:
    if isinstance(pairs, pd.DataFrame):
        if not {"a", "b"} <= set(pairs):
            raise InputError("A table of pairs needs the columns `a` and `b`, with the operands.")
        pairs = zip(pairs["a"], pairs["b"], strict=True)
    listed = list(islice(pairs, MOST_PAIRS + 1))
    if any(isinstance(pair, str) or not isinstance(pair, Iterable) for pair in listed):
        raise InputError("Give a list of pairs, such as [(9.11, 9.9), (40, 7)].")
    return tuple(map(tuple, listed))


def steering_prompts(
    domain: str | Path | Domain,
    task: str | None = None,
    *,
    prompts: int = 200,
    seed: int = PAPER_SEED,
) -> Comparisons:
    """About that many of a task's prompts, for the paper's steering: as many from each baseline.

    Each pair is in the one order in which it was drawn.
    """
    spec = get_domain(domain)
    name, design = spec.task(task)
    if design.steering and design.steering.question:
        labelled = {"questions": (design.steering.question,), "answer": "letter", "options": None}
        design = design.model_copy(update=labelled)
    full = _named(spec, name, design, seed)
    rng = random.Random(seed)
    groups = full.table[full.table["order"] == 0].groupby("baseline", dropna=False)
    per_baseline = max(1, prompts // groups.ngroups)
    kept = []
    for _, group in groups:
        kept += rng.sample(list(group.index), min(per_baseline, len(group)))
    return replace(full, table=full.table.loc[kept].reset_index(drop=True))


def _named(domain: Domain, name: str, task: Task, seed: int) -> Comparisons:
    """One of a domain's own tasks. Ours are built once, since a run asks for each many times."""
    if not is_built_in(domain):
        return _build(domain, name, task, seed)
    kept = _build_ours(domain.name, name, task, seed)
    table = kept.table.copy()
    operands = kept.operands.copy()
    return replace(kept, table=table, operands=operands, units=dict(kept.units))


@lru_cache(maxsize=64)
def _build_ours(domain: str, name: str, task: Task, seed: int) -> Comparisons:
    return _build(get_domain(domain), name, task, seed)


def _build(domain: Domain, name: str, task: Task, seed: int) -> Comparisons:
    years = task.answer == "later_year"
    if years and isinstance(task.pairs, tuple):
        raise InputError("A later_year task has one operand, and so takes no pairs.")
    if task.answer == "letter":
        questions = tuple(with_a_labelled_a(question, task.context) for question in task.questions)
        task = task.model_copy(update={"questions": questions})
    rows = (_year_rows if years else _pair_rows)(domain, task, seed)
    # These are columns only where they are given, so other tasks keep their cached measurements.
    told = task.model_dump(include={"system", "turns", "cue", "reply"}, exclude_defaults=True)
    table = pd.DataFrame({"domain": domain.name, "task": name, **row, **told} for row in rows)
    if domain.name not in PAPER_DOMAINS and table["ratio"].notna().all():
        # Where rounding has moved the pairs far from their nominal ratios, the real ones count.
        real = np.abs(np.log(table["value_a"] / table["value_b"]))
        if (abs(real / np.log(table["ratio"]) - 1) > 0.25).mean() > 0.05:
            table["ratio"] = cells(table["value_a"], table["value_b"])["ratio"]
    towards = (task.steering or SteeringDesign()).towards
    operands = table[["text_a", "value_a", "format_a"]].set_axis(Expression._fields, axis=1)
    stem = ""
    if years:
        # The century's first years serve as corruptions, though no prompt starts from them.
        century = int(operands["value"].min()) // 100 * 100
        operands = pd.DataFrame(Expression(str(y), y) for y in range(century + 1, century + 100))
        stem = f" {century // 100}"
    units = {word: unit.size for unit in domain.units for word in (unit.name, unit.many)}
    items = domain.table().set_index("text")
    if isinstance(task.pairs, tuple):
        of_items = table[["text_a", "text_b"]].isin(list(items.index)).all(axis=None)
    else:
        of_items = (task.pairs or domain.pairs) is None and not years
    if of_items:
        for covariate, side in product(domain.covariates, "ab"):
            table[f"{COVARIATE}{covariate}_{side}"] = table[f"text_{side}"].map(
                items[COVARIATE + covariate]
            )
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
    rng = random.Random(seed + task.seed_offset)
    favours = 1 if task.asks == "larger" else -1
    if isinstance(task.pairs, tuple):
        worded = _own_pairs(task.pairs, domain)
    else:
        worded = worded_pairs(domain, task, seed, rng)
    for index, (pair, first, second) in enumerate(worded):
        question = rng.choice(task.questions) if len(task.questions) > 1 else task.questions[0]
        # "2" is always likelier than "28", which begins with it, so that can't be scored.
        shorter, longer = sorted((first.text, second.text))
        if task.answer == "operand" and longer.startswith(shorter):
            if not isinstance(task.pairs, tuple):
                continue
            raise InputError(
                f"Pair {index}: {longer!r} begins with {shorter!r}, which would always be the "
                "likelier answer. Drop the pair, or have the model answer with a letter."
            )
        for order, (a, b) in enumerate([(first, second), (second, first)]):
            # A space at the end would be a token of its own, which the option should begin with.
            template = question.rstrip(" ") if task.options else question
            prompt, spans = filled(template, {"a": a.text, "b": b.text, "word": WORD})
            places = {span.name: span.start for span in spans}
            option_a, option_b = _options(task, prompt, a, b)
            yield {
                "pair": index,
                "order": order,
                "baseline": pair.baseline,
                "ratio": pair.ratio,
                "format": b.format if a.format == "digits" else a.format,
                "text_b": b.text,
                "value_b": float(b.value),
                "format_b": b.format,
                **_operand_a(prompt, places["a"], a),
                "option_a": option_a,
                "option_b": option_b,
                "key": "A" if favours * (a.value - b.value) > 0 else "B",
                "favours": favours,
                "start_b": places["b"],
                "end_b": places["b"] + len(b.text),
                **({"word_at": places["word"]} if "word" in places else {}),
            }


def _options(task: Task, prompt: str, a: Expression, b: Expression) -> list[tuple[str, ...]]:
    """The spellings that count as each answer. A reply may begin with a space or without."""
    if task.options is None:
        replies = ("A", "B") if task.answer == "letter" else (a.text, b.text)
    else:
        replies = (task.options.a_larger.strip(), task.options.b_larger.strip())
    if task.answer == "likelihood":
        return [(word,) for word in replies]
    if task.answer == "continuation":
        # No space follows a line break or an opening bracket, or parts Chinese or Japanese words.
        joined = prompt[-1] in "\n([" or east_asian_width(prompt[-1]) in "WF"
        return [(words if joined else f" {words}",) for words in replies]
    return [(reply, f" {reply}") for reply in replies]


def _own_pairs(pairs: ListedPairs, domain: Domain) -> Iterator[Worded]:
    """Yield a user's pairs. Unless all their values are positive, they have no nominal ratios."""
    operands = [(Expression(*a), Expression(*b)) for a, b in listed_operands(pairs, domain)]
    values = pd.DataFrame([(a.value, b.value) for a, b in operands])
    has_ratios = "log" in domain.tested and (values > 0).all(axis=None)
    nominal = cells(values[0], values[1]) if has_ratios else values * np.nan
    for (a, b), (baseline, ratio) in zip(operands, nominal.to_numpy().tolist(), strict=True):
        yield Pair(baseline, ratio, a.value, b.value), a, b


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
    for index, question in enumerate(text.rstrip(" ") for text in task.questions):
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
                **_operand_a(
                    question.replace("{a}", str(start)),
                    question.index("{a}"),
                    Expression(str(start), start),
                ),
                "option_a": tuple(f" {year}" for year in century if year > start),
                "option_b": tuple(f" {year}" for year in century if year <= start),
                "key": "A",
                "favours": 1,
                "foil": question.replace("{a}", str(foil)),
            }


def _operand_a(prompt: str, start: int, a: Expression) -> Row:
    return {
        "text_a": a.text,
        "value_a": float(a.value),
        "format_a": a.format,
        "prompt": prompt,
        "start": start,
        "end": start + len(a.text),
    }


def conversation_of(row: Any, *, question: bool) -> tuple[str | None, Turns, str, str]:
    """Return the system prompt, earlier turns, cue and begun reply of a task's row."""
    reply = getattr(row, "reply", "")
    # A begun reply is cue enough.
    cue = getattr(row, "cue", "" if reply else ANSWER_CUE) if question else ""
    # A space at the end belongs to the option.
    return (
        getattr(row, "system", None),
        getattr(row, "turns", ()),
        cue.rstrip(" "),
        reply.rstrip(" "),
    )
