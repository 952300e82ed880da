"""What can the model do? Every task is tried on a few pairs, and the best are used on others."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri

from weber_mi.core.tables import Tables
from weber_mi.experiments.shared.sensitivity import LEAST_AUC, centred, sensitivity
from weber_mi.experiments.shared.trials import scored
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, choose
from weber_mi.stimuli.comparisons import Comparisons, comparisons
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.tasks import Task

PAIRS, QUICK_PAIRS = 32, 12
WORDINGS, QUICK_WORDINGS = 3, 2
_LEAST_RATIO, _GREATEST_RATIO = (1.005, 1.1), (3, 10)
"""The limits within which the pilot sets the two ends of the range of ratios."""
_REACH = 4
"""The log ratios run from this many times below the pilot's threshold to as many above."""


def pilot_key(domain: str, task: str) -> Key:
    return Key("pilots", domain, task)


def measure(run: Run) -> Iterator[Measurement]:
    seed, most = run.settings.seed, QUICK_PAIRS if run.settings.quick else PAIRS
    for domain in run.settings.specs.values():
        for name in [name for name, task in domain.tasks.items() if task.piloted]:
            task = comparisons(domain, name, seed=seed)
            # A domain of a few items has few pairs, and most must be left for the verdicts.
            count = min(most, max(2, task.table["pair"].nunique() // 3))
            arguments = {"task": task.sample(count, seed=seed), "chat": None}
            yield Measurement(pilot_key(domain.name, name), choose, arguments)


def results(run: Run, domain: str) -> pd.DataFrame:
    """A row for each of a domain's tasks that was tried. `rank` orders those that are chosen."""
    spec = run.settings.specs.get(domain)
    tasks = {n: t for n, t in spec.tasks.items() if pilot_key(domain, n) in run} if spec else {}
    if not spec or not tasks:
        return pd.DataFrame(columns=["domain", "task", "can_compare", "rank"])
    table = pd.DataFrame(
        {"domain": domain, "task": name, **_skill(run.stored(pilot_key(domain, name)))}
        for name in tasks
    )
    decisive = [name for name, task in tasks.items() if _is_eligible(spec, task)]
    eligible = table[table["can_compare"] & table["task"].isin(decisive)]
    skill = eligible["auc"].fillna(eligible["unbiased_accuracy"])
    rank = skill.rank(method="first", ascending=False)
    most = QUICK_WORDINGS if run.settings.quick else WORDINGS
    return table.assign(rank=rank[rank <= most].astype("Int64"))


def trials_of(run: Run, domain: str, task: str) -> pd.DataFrame:
    """A task's scored pilot trials. The table is shared between callers, so don't change it."""
    return _trials(run.stored(pilot_key(domain, task)))


@lru_cache(maxsize=128)
def _trials(stored: Stored) -> pd.DataFrame:
    """Read once, since every experiment that plans asks for them, some many times."""
    return scored(stored.load().table)


@lru_cache(maxsize=1024)
def _skill(stored: Stored) -> Mapping[str, Any]:
    """What one task's trials show."""
    trials = _trials(stored)
    counts = {"pairs": trials["pair"].nunique(), "accuracy": trials["correct"].mean()}
    return {"prompt": trials["prompt"].iloc[0]} | counts | sensitivity(trials)


def can_compare(trials: Stored) -> bool:
    """Whether some stored trials, a pilot's or later ones, show that the model can compare."""
    return _skill(trials)["can_compare"]


def _is_eligible(domain: Domain, task: Task) -> bool:
    """Not a control: one that mirrors another task's question, or strips a variable's units."""
    mirrors = task.asks == "smaller" and any(t.asks == "larger" for t in domain.tasks.values())
    return not mirrors and not (domain.units and task.wording == "digits")


def able_tasks(run: Run, domain: str) -> list[str]:
    """The tasks that the verdicts rest on, the best first. None if the model can do none."""
    return list(results(run, domain).dropna(subset="rank").sort_values("rank")["task"])


def is_unable(run: Run, domain: str, task: str) -> bool:
    """Whether the pilot tried the task, and the model could not do it."""
    key = pilot_key(domain, task)
    return key in run and not can_compare(run.stored(key))


def held_out(run: Run, domain: str, name: str, pairs: int | None = None) -> Comparisons:
    """A task on pairs that the pilot did not use: at most `pairs`, or its design's own count.

    Where the domain has a graded design, they come from that, with the threshold among the ratios.
    """
    spec, seed = run.settings.specs[domain], run.settings.seed
    tried = _tried_pairs(run, spec)
    if spec.graded and is_graded(spec, name):
        pairs, seed = pairs or spec.graded.count, seed + 1
        every = regraded(spec, name, ratio_range(run, domain), pairs + QUICK_PAIRS, seed)
    else:
        every = comparisons(spec, name, seed=seed)
    fresh = every.where(~pair_names(every.table).isin(tried))
    if fresh.table.empty:
        # The tasks' pilots have used up a small domain between them. This task's own has not.
        own = pair_names(trials_of(run, domain, name))
        fresh = every.where(~pair_names(every.table).isin(own))
    return fresh.sample(pairs or len(fresh), seed=seed)


def is_graded(domain: Domain, name: str) -> bool:
    """Whether a task can be asked on the pairs of its domain's graded design."""
    task = domain.tasks[name]
    return bool(domain.graded) and task.pairs in (None, "graded") and task.answer != "later_year"


def regraded(
    domain: Domain, name: str, ratios: tuple[float, float], count: int, seed: int
) -> Comparisons:
    """A task on that many graded pairs, from the least of the `ratios` to the greatest."""
    assert domain.graded
    graded = domain.graded.model_copy(update={"ratios": ratios, "count": count})
    tasks = {name: domain.tasks[name].model_copy(update={"pairs": "graded"})}
    spec = domain.model_copy(update={"graded": graded, "tasks": tasks})
    return comparisons(spec, name, seed=seed)


def ratio_range(run: Run, domain: str) -> tuple[float, float]:
    """The least and the greatest ratio, on either side of the chosen tasks' 75% threshold."""
    design = run.settings.specs[domain].graded
    assert design
    trials = [trials_of(run, domain, task) for task in able_tasks(run, domain)]
    if not trials:
        return design.ratios
    signed = np.concatenate(
        [np.sign(centred(each)) * abs(np.log(each["value_a"] / each["value_b"])) for each in trials]
    )
    # The likeliest threshold of a cumulative normal in the log ratio.
    thresholds = np.geomspace(1e-3, 3, 100)
    fits = log_ndtr(ndtri(0.75) * signed[~np.isnan(signed), None] / thresholds).sum(axis=0)
    threshold = thresholds[np.argmax(fits)]
    greatest = min(
        np.clip(np.exp(threshold * _REACH), *_GREATEST_RATIO), design.high / design.low / 2
    )
    least = min(np.clip(np.exp(threshold / _REACH), *_LEAST_RATIO), np.sqrt(greatest))
    return round(float(least), 3), round(float(greatest), 3)


def _tried_pairs(run: Run, domain: Domain) -> set[frozenset[str]]:
    pilots = (trials_of(run, domain.name, task) for task in able_tasks(run, domain.name))
    return {pair for each in pilots for pair in pair_names(each)}


def pair_names(table: pd.DataFrame) -> pd.Series:
    """Each row's pair, in whichever order. Without an operand B, its prompt."""
    other = table["text_b"].where(table["text_b"] != "", table.get("prompt"))
    return pd.Series(map(frozenset, zip(table["text_a"], other, strict=True)), table.index)


def analyse(run: Run, tables: Tables) -> Tables:
    tried = [table for domain in run.domains if len(table := results(run, domain))]
    return {"pilot": pd.concat(tried, ignore_index=True)} if tried else {}


def methods(run: Run, tables: Tables) -> Iterator[str]:
    pilot = tables["pilot"]
    yield (
        f"Each of {len(pilot)} comparison tasks was piloted on up to {pilot['pairs'].max()} pairs, "
        "in both orders, and scored by the log odds of its two options. The AUC is the chance "
        "that an option is favoured more when it is right than when it is wrong. Tasks with one "
        f"of at least {LEAST_AUC} counted as ones that the model can do."
    )
    best = []
    for row in pilot[pilot["rank"] == 1].itertuples():
        task = run.settings.specs[str(row.domain)].tasks[str(row.task)]
        best.append(f"“{task.template}” ({row.domain})")
    if best and "causal" in run.settings.stages:
        yield f"The states were edited and decoded in each domain's best: {'; '.join(best)}."


EXPERIMENT = Experiment(
    name="pilot",
    stage="behaviour",
    measure=measure,
    analyse=analyse,
    tables=("pilot",),
    methods=methods,
)
