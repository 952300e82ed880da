"""Which pairs a run asks. The core ones depend on the seed alone, so that models share them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.fit import is_faultless, near_pairs
from weber_mi.experiments.choices.margins import margins
from weber_mi.experiments.shared import pilot
from weber_mi.experiments.shared.trials import scored
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, choose
from weber_mi.stimuli.comparisons import Comparisons, comparisons
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.maps import FAR, FARTHEST, ladders
from weber_mi.stimuli.openings import OPENINGS

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


class Counts(NamedTuple):
    """For each wording: a map's values, its pairs and its decimals, or else the `listed` pairs.

    A task that the pilot chose gets `further` pairs, and `openings` measure operands' frequency.
    """

    values: int
    pairs: int
    decimals: int
    listed: int
    further: int | None
    openings: int


QUICK, FULL = Counts(100, 320, 3, 64, 90, 2), Counts(160, 800, 8, 150, None, 5)
LONGEST = 10**8 - 1
_LONGER_VALUES, _LONGER_PAIRS = 40, 50


def key(domain: str, task: str, design: str = "") -> Key:
    """Of a task's "core" or "longer" pairs or, without a `design`, of its further ones."""
    return Key("choices", domain, task, *filter(None, [design]))


def frequency_key(domain: str) -> Key:
    return Key("scores", domain, "operand_frequency")


def measure_core(run: Run) -> Iterator[Measurement]:
    for spec in run.settings.specs.values():
        for name in core_wordings(run, spec):
            yield _core(run, spec, name)


def measure_further(run: Run) -> Iterator[Measurement]:
    """What the verdicts need beside the core, which depends on the model."""
    for domain, spec in run.settings.specs.items():
        if not can_do_core(run, domain):
            yield from _chosen_tasks(run, spec)
        elif not spec.units:
            yield from _follow_ups(run, spec)


def measure_other_tasks(run: Run) -> Iterator[Measurement]:
    """A full run also asks the pilot's choice of tasks where the core wordings decide."""
    for domain, spec in run.settings.specs.items():
        if not run.settings.quick and can_do_core(run, domain):
            yield from _chosen_tasks(run, spec)


def _chosen_tasks(run: Run, domain: Domain) -> Iterator[Measurement]:
    """Their own core pairs, and further ones about the threshold that the pilot showed."""
    core = core_wordings(run, domain)
    for name in pilot.able_tasks(run, domain.name):
        if _has_ratios(run, domain.name, name) and not (name in core and _is_mapped(domain, name)):
            if name not in core:
                yield _core(run, domain, name)
            task = pilot.held_out(run, domain.name, name, _counts(run).further)
            yield Measurement(key(domain.name, name), choose, {"task": task, "chat": None})


def _counts(run: Run) -> Counts:
    return QUICK if run.settings.quick else FULL


def core_wordings(run: Run, domain: Domain) -> list[str]:
    """A domain's likelihood tasks, unless this kind of model can't be asked them."""
    names = [name for name, task in domain.tasks.items() if task.answer == "likelihood"]
    piloted = [name for name in names if pilot.pilot_key(domain.name, name) in run]
    if run.settings.quick:
        # Without a map, each pair costs a pass of its own.
        names = [name for name in names if name in piloted or _is_mapped(domain, name)]
    return names if any(_has_ratios(run, domain.name, name) for name in piloted) else []


def asked(run: Run, domain: str, design: str = "core") -> list[Trials]:
    """The trials of the core wordings in one design."""
    return [trials.load() for trials in _stored(run, domain, design)]


def _stored(run: Run, domain: str, design: str) -> list[Stored]:
    keys = [key(domain, name, design) for name in core_wordings(run, run.settings.specs[domain])]
    return [run.stored(name) for name in keys if name in run]


def can_do_core(run: Run, domain: str) -> bool:
    """Whether it can do half of the core wordings. Then all count, as they do for other models."""
    able = [pilot.can_compare(trials) for trials in _stored(run, domain, "core")]
    return bool(able) and 2 * sum(able) >= len(able)


def _has_ratios(run: Run, domain: str, name: str) -> bool:
    return bool(pilot.trials_of(run, domain, name)["ratio"].notna().all())


def _is_mapped(domain: Domain, name: str) -> bool:
    """Whether a task is one sentence about plain numerals, so that a map can ask it."""
    task = domain.tasks[name]
    plain = not domain.units and task.wording in (None, "digits") and len(task.questions) == 1
    return plain and task.answer == "likelihood" and pilot.is_graded(domain, name)


def _seed(run: Run, domain: Domain, name: str) -> int:
    """Each wording has pairs of its own, so that together they cover more."""
    entropy = np.random.SeedSequence([run.settings.seed, list(domain.tasks).index(name)])
    return int(entropy.generate_state(1)[0])


def _core(run: Run, domain: Domain, name: str) -> Measurement:
    counts = _counts(run)
    seed, graded, named = _seed(run, domain, name), domain.graded, key(domain.name, name, "core")
    if graded and _is_mapped(domain, name):
        listed = pilot.regraded(domain, name, graded.ratios, 15 * counts.decimals, seed)
        decimals = listed.where(listed.table["format"] == "decimals").sample(counts.decimals)
        values = ladders(graded.low, graded.high, counts.values, np.random.default_rng(seed))
        arguments = {"task": listed.sample(1), "values": values, "pairs": counts.pairs}
        return Measurement(named, _mapped, arguments | {"seed": seed, "decimals": decimals})
    if graded and pilot.is_graded(domain, name):
        ratios = (1 + 1 / graded.high, min(FARTHEST, graded.high / graded.low / 2))
        task = pilot.regraded(domain, name, ratios, counts.listed, seed)
        ratio = np.exp(abs(np.log(task.table["value_a"] / task.table["value_b"])))
        task = replace(task, table=task.table.assign(part=np.where(ratio > FAR, "far", "band")))
    else:
        task = comparisons(domain, name, seed=run.settings.seed)
        if pilot.pilot_key(domain.name, name) in run:
            tried = pilot.pair_names(pilot.trials_of(run, domain.name, name))
            task = task.where(~pilot.pair_names(task.table).isin(tried))
        task = task.sample(counts.listed, seed=seed)
    return Measurement(named, choose, {"task": task, "chat": None})


def _follow_ups(run: Run, domain: Domain) -> Iterator[Measurement]:
    """The operands' frequencies and, in a full run of a model that is exact, longer numbers."""
    tables = [scored(trials.table) for trials in asked(run, domain.name)]
    items = pd.concat(tables)[["text_a"]].drop_duplicates().set_axis(["text"], axis=1)
    arguments = {
        "items": items.reset_index(drop=True),
        "openings": OPENINGS[: _counts(run).openings],
    }
    yield Measurement(frequency_key(domain.name), _frequency, arguments)
    mapped = [name for name in core_wordings(run, domain) if _is_mapped(domain, name)]
    if run.settings.quick or not mapped or not domain.graded or domain.ends:
        return
    if is_faultless(near_pairs(pd.concat(map(margins, tables), ignore_index=True))):
        for name in mapped:
            seed = _seed(run, domain, name)
            rng = np.random.default_rng(seed)
            values = ladders(domain.graded.high + 1, LONGEST, _LONGER_VALUES, rng)
            task = comparisons(domain, name, seed=seed).sample(1)
            further = {"task": task, "values": values, "pairs": _LONGER_PAIRS, "seed": seed}
            yield Measurement(key(domain.name, name, "longer"), _mapped, further)


def _mapped(
    lm: "LanguageModel",
    task: Comparisons,
    values: list[int],
    pairs: int,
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
