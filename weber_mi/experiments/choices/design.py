"""Which pairs a run asks.

The core pairs and the hard ones depend on the seed alone, so that models share them. The others
depend on the model: pairs near its threshold or, if it has none, longer numbers.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.fit import is_faultless, near_pairs, threshold_function
from weber_mi.experiments.choices.margins import margins
from weber_mi.experiments.shared import pilot
from weber_mi.experiments.shared.trials import scored
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, choose
from weber_mi.stimuli.comparisons import Comparisons, comparisons
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.graded import graded_units
from weber_mi.stimuli.hard_pairs import Pair, hard_pairs, item_pairs, numeral_pairs, threshold_pairs
from weber_mi.stimuli.maps import FAR, FARTHEST, Sample, ladders
from weber_mi.stimuli.openings import OPENINGS

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


class Counts(NamedTuple):
    """How much a run asks in each prompt template."""

    values: int
    """Of a map."""
    pairs: int
    """Of a map."""
    decimals: int
    listed: int
    """The pairs of a template that no map can ask."""
    further: int | None
    """The pairs near the pilot's threshold, in a task that it chose."""
    openings: int
    """The sentences after which the operands' frequency is measured."""
    longer_values: int = 40
    longer_pairs: int = 50
    hard: int = 50
    """The pairs of each hard kind, in all the templates together."""


QUICK = Counts(100, 320, 3, 64, 90, 2, longer_values=16, longer_pairs=20, hard=24)
FULL = Counts(160, 800, 8, 150, None, 5)
LONGEST = 10**8 - 1
INFORMATIVE_ACCURACY = 0.9
"""About where one pair says most about the threshold."""
_WITH_TOKEN_COUNTS = 1
"""The version of the measurements, since trials have the operands' token counts."""


def key(domain: str, task: str, design: str = "") -> Key:
    """Name a task's pairs in one design or, without a `design`, its further ones."""
    return Key("choices", domain, task, *filter(None, [design]))


def frequency_key(domain: str) -> Key:
    return Key("scores", domain, "operand_frequency")


def measure_core(run: Run) -> Iterator[Measurement]:
    for spec in run.settings.specs.values():
        for name in core_wordings(run, spec):
            yield _core(run, spec, name)


def measure_further(run: Run) -> Iterator[Measurement]:
    """Measure what the verdicts need beside the core pairs."""
    for domain, spec in run.settings.specs.items():
        if can_do_core(run, domain):
            yield from _hard(run, spec, core_wordings(run, spec))
            if not spec.units:
                yield from _follow_ups(run, spec)
        else:
            yield from _chosen_tasks(run, spec)
            yield from _hard(run, spec, _able_with_pairs(run, domain))


def measure_other_tasks(run: Run) -> Iterator[Measurement]:
    """In a full run, also ask the pilot's choice of tasks where the core templates decide."""
    for domain, spec in run.settings.specs.items():
        if not run.settings.quick and can_do_core(run, domain):
            yield from _chosen_tasks(run, spec)


def core_wordings(run: Run, domain: Domain) -> list[str]:
    """List a domain's likelihood tasks, unless this kind of model can't be asked them."""
    names = [name for name, task in domain.tasks.items() if task.answer == "likelihood"]
    piloted = [name for name in names if pilot.pilot_key(domain.name, name) in run]
    if run.settings.quick:
        # Without a map, each pair costs a pass of its own.
        names = [name for name in names if name in piloted or is_mapped(domain, name)]
    return names if piloted else []


def can_do_core(run: Run, domain: str) -> bool:
    """Whether it can do half of the core templates. Then all count, as they do for other models."""
    able = [pilot.can_compare(trials) for trials in _stored_core(run, domain)]
    return bool(able) and 2 * sum(able) >= len(able)


def asked(run: Run, domain: str, names: list[str], designs: dict[str, str]) -> list[Trials]:
    """Join each named task's trials in several designs, with each pair once.

    `designs` gives each one's `part`, for the trials that have none of their own.
    """
    tasks = []
    for name in names:
        tables = []
        seen: set[frozenset[str]] = set()
        for design, part in designs.items():
            if key(domain, name, design) not in run:
                continue
            table = run[key(domain, name, design)].table
            if "part" not in table or part == "threshold":
                table = table.assign(part=part)
            pairs = pilot.pair_names(table)
            tables.append(table[~pairs.isin(seen)])
            seen |= set(pairs)
        if tables:
            table = pd.concat(tables, ignore_index=True)
            tasks.append(Trials(table.assign(pair=pilot.pair_names(table).factorize()[0])))
    return tasks


def _stored_core(run: Run, domain: str) -> list[Stored]:
    keys = [key(domain, name, "core") for name in core_wordings(run, run.settings.specs[domain])]
    return [run.stored(name) for name in keys if name in run]


def _counts(run: Run) -> Counts:
    return QUICK if run.settings.quick else FULL


def _able_with_pairs(run: Run, domain: str) -> list[str]:
    """List the tasks that the pilot chose, but for any with one operand, such as the years."""
    able = pilot.able_tasks(run, domain)
    return [name for name in able if pilot.trials_of(run, domain, name)["value_b"].notna().all()]


def is_mapped(domain: Domain, name: str) -> bool:
    """Whether a task is one sentence about plain numerals, so that a map can ask it."""
    task = domain.tasks[name]
    plain = not domain.units and task.wording in (None, "digits") and len(task.questions) == 1
    return plain and task.answer == "likelihood" and pilot.is_graded(domain, name)


def _seed(run: Run, domain: Domain, name: str) -> int:
    """Give each template pairs of its own, so that together they cover more."""
    entropy = np.random.SeedSequence([run.settings.seed, list(domain.tasks).index(name)])
    return int(entropy.generate_state(1)[0])


def _choices(named: Key, task: Comparisons) -> Measurement:
    return Measurement(named, choose, {"task": task, "chat": None}, version=_WITH_TOKEN_COUNTS)


def _map(
    named: Key,
    task: Comparisons,
    values: list[int],
    pairs: Sample,
    seed: int,
    decimals: Comparisons | None = None,
) -> Measurement:
    arguments = {"task": task.sample(1), "values": values, "pairs": pairs, "seed": seed}
    arguments |= {"decimals": decimals}
    return Measurement(named, _mapped, arguments, version=_WITH_TOKEN_COUNTS)


def _core(run: Run, domain: Domain, name: str) -> Measurement:
    counts = _counts(run)
    seed = _seed(run, domain, name)
    graded = domain.graded
    named = key(domain.name, name, "core")
    if graded and is_mapped(domain, name):
        listed = pilot.regraded(domain, name, graded.ratios, 15 * counts.decimals, seed)
        decimals = listed.where(listed.table["format"] == "decimals").sample(counts.decimals)
        values = ladders(graded.low, graded.high, counts.values, np.random.default_rng(seed))
        return _map(named, listed, values, counts.pairs, seed, decimals)
    if graded and pilot.is_graded(domain, name):
        ratios = (1 + 1 / graded.high, min(FARTHEST, graded.high / graded.low / 2))
        task = pilot.regraded(domain, name, ratios, counts.listed, seed)
        ratio = np.exp(abs(np.log(task.table["value_a"] / task.table["value_b"])))
        parts = np.where(ratio > FAR, "far", "band")
        return _choices(named, replace(task, table=task.table.assign(part=parts)))
    task = comparisons(domain, name, seed=run.settings.seed)
    if pilot.pilot_key(domain.name, name) in run:
        tried = pilot.pair_names(pilot.trials_of(run, domain.name, name))
        task = task.where(~pilot.pair_names(task.table).isin(tried))
    return _choices(named, task.sample(counts.listed, seed=seed))


def _chosen_tasks(run: Run, domain: Domain) -> Iterator[Measurement]:
    """Ask the pilot's choice of tasks their own core pairs, and further ones near its threshold."""
    core = core_wordings(run, domain)
    for name in _able_with_pairs(run, domain.name):
        if name in core and is_mapped(domain, name):
            continue
        if name not in core:
            yield _core(run, domain, name)
        further = pilot.held_out(run, domain.name, name, _counts(run).further)
        yield _choices(key(domain.name, name), further)


def _hard(run: Run, domain: Domain, names: list[str]) -> Iterator[Measurement]:
    """Ask the deciding tasks some pairs of each kind that models often fail on."""
    for name in names:
        task = domain.tasks[name]
        rng = np.random.default_rng(_seed(run, domain, name))
        graded = domain.graded
        if graded and pilot.is_graded(domain, name) and task.wording is None:
            candidates = numeral_pairs(graded.low, graded.high, graded_units(domain, graded), rng)
        elif (task.pairs or domain.pairs) is None:
            candidates = item_pairs(domain.table(), rng)
        else:
            # Its pairs, or the way that they are written, are the user's or the paper's own.
            continue
        yield from _of_hard_kinds(run, domain, name, candidates, len(names), "hard")


def _of_hard_kinds(
    run: Run, domain: Domain, name: str, candidates: list[Pair], templates: int, design: str
) -> Iterator[Measurement]:
    count = ceil(_counts(run).hard / templates)
    if pairs := hard_pairs(candidates, count, ratios="log" in domain.tested):
        task = comparisons(domain, name, pairs=pairs, seed=run.settings.seed)
        yield _choices(key(domain.name, name, design), task)


def _follow_ups(run: Run, domain: Domain) -> Iterator[Measurement]:
    """Measure the operands' frequencies, and look for the threshold of the mapped templates."""
    tables = [scored(trials.load().table) for trials in _stored_core(run, domain.name)]
    texts = pd.concat(tables)["text_a"].drop_duplicates()
    arguments = {
        "items": pd.DataFrame({"text": texts.to_numpy()}),
        "openings": OPENINGS[: _counts(run).openings],
    }
    yield Measurement(frequency_key(domain.name), _frequency, arguments)
    mapped = [name for name in core_wordings(run, domain) if is_mapped(domain, name)]
    if not mapped:
        return
    near = near_pairs(pd.concat(map(margins, tables), ignore_index=True))
    if is_faultless(near):
        yield from () if domain.ends else _longer(run, domain, mapped)
    elif not run.settings.quick:
        yield from _near_the_threshold(run, domain, mapped, near)


def _longer(run: Run, domain: Domain, names: list[str]) -> Iterator[Measurement]:
    assert domain.graded
    counts = _counts(run)
    shortest = domain.graded.high + 1
    for name in names:
        seed = _seed(run, domain, name)
        rng = np.random.default_rng(seed)
        values = ladders(shortest, LONGEST, counts.longer_values, rng)
        task = comparisons(domain, name, seed=seed)
        yield _map(key(domain.name, name, "longer"), task, values, counts.longer_pairs, seed)
        candidates = numeral_pairs(shortest, LONGEST, [], rng)
        yield from _of_hard_kinds(run, domain, name, candidates, len(names), "longer_hard")


def _near_the_threshold(
    run: Run, domain: Domain, names: list[str], near: pd.DataFrame
) -> Iterator[Measurement]:
    """Spend as many values again on pairs near the threshold that the core pairs showed."""
    assert domain.graded
    threshold = threshold_function(near, INFORMATIVE_ACCURACY)
    for name in names:
        seed = _seed(run, domain, name)
        rng = np.random.default_rng([seed, 1])
        ends = (domain.graded.low, domain.graded.high)
        if pairs := threshold_pairs(threshold, *ends, _counts(run).values, rng):
            task = comparisons(domain, name, seed=seed)
            values = np.unique(pairs).tolist()
            yield _map(key(domain.name, name, "threshold"), task, values, pairs, seed)


def _mapped(
    lm: "LanguageModel",
    task: Comparisons,
    values: list[int],
    pairs: Sample,
    seed: int,
    decimals: Comparisons | None = None,
) -> Trials:
    tables = [lm.comparison_map(task, values, pairs=pairs, seed=seed, rest=False).table]
    if decimals:
        traps = lm.choose(decimals).table
        later = tables[0]["pair"].max() + 1
        tables.append(traps.assign(pair=traps["pair"] + later, part="trap", ending=True))
    return Trials(pd.concat(tables, ignore_index=True))


def _frequency(lm: "LanguageModel", items: pd.DataFrame, openings: tuple[str, ...]) -> pd.DataFrame:
    return lm.frequency(items, openings)[["text", "frequency"]]


CORE = Experiment(
    name="core_pairs", stage="thresholds", needs=(pilot.EXPERIMENT,), measure=measure_core
)
FURTHER = Experiment(
    name="further_pairs",
    stage="thresholds",
    needs=(pilot.EXPERIMENT, CORE),
    measure=measure_further,
)
