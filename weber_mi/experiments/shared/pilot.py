"""What can the model do? Every task is tried on a few pairs, and the best are used on others."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.tables import Tables
from weber_mi.experiments.shared.sensitivity import LEAST_AUC, centred, sensitivity
from weber_mi.experiments.shared.trials import scored
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run, Stored
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement, choose
from weber_mi.stats.thresholds import fit_errors
from weber_mi.stimuli.comparisons import Comparisons, comparisons
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.tasks import Task

PAIRS = 32
QUICK_PAIRS = 12
WORDINGS = 3
QUICK_WORDINGS = 2
_THRESHOLDS = np.geomspace(1e-3, 3, 100)
"""The pilot's threshold is rounded to one of these, so that a rounding error changes no pair."""
_LEAST_RATIO = (1.005, 1.1)
_GREATEST_RATIO = (3, 10)
"""The limits within which the pilot sets the two ends of the range of ratios."""
_REACH = 4
"""The log ratios run from this many times below the pilot's threshold to as many above."""


def pilot_key(domain: str, task: str) -> Key:
    return Key("pilots", domain, task)


def measure(run: Run) -> Iterator[Measurement]:
    seed = run.settings.seed
    most = QUICK_PAIRS if run.settings.quick else PAIRS
    for domain in run.settings.specs.values():
        for name in [name for name, task in domain.tasks.items() if task.piloted]:
            task = comparisons(domain, name, seed=seed)
            # A domain of a few items has few pairs, and most must be left for the verdicts.
            count = min(most, max(2, task.table["pair"].nunique() // 3))
            arguments = {"task": task.sample(count, seed=seed), "chat": None}
            yield Measurement(pilot_key(domain.name, name), choose, arguments)


def results(run: Run, domain: str) -> pd.DataFrame:
    """Tabulate the skill on each of a domain's piloted tasks. `rank` orders the chosen ones."""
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
    """Return a task's scored pilot trials. Callers share the table, so don't change it."""
    return _trials(run.stored(pilot_key(domain, task)))


@lru_cache(maxsize=128)
def _trials(stored: Stored) -> pd.DataFrame:
    """Read once, since every experiment that plans asks for them, some many times."""
    return scored(stored.load().table)


@lru_cache(maxsize=1024)
def _skill(stored: Stored) -> Mapping[str, Any]:
    """Compute one task's accuracy and sensitivity."""
    trials = _trials(stored)
    counts = {"pairs": trials["pair"].nunique(), "accuracy": trials["correct"].mean()}
    return {"prompt": trials["prompt"].iloc[0]} | counts | sensitivity(trials)


def can_compare(trials: Stored) -> bool:
    """Whether some stored trials, a pilot's or later ones, show that the model can compare."""
    return _skill(trials)["can_compare"]


def _is_eligible(domain: Domain, task: Task) -> bool:
    """Whether a task is no control, which mirrors another's question or strips the units."""
    mirrors = task.asks == "smaller" and any(t.asks == "larger" for t in domain.tasks.values())
    return not mirrors and not (domain.units and task.wording == "digits")


def able_tasks(run: Run, domain: str) -> list[str]:
    """List the tasks that the pilot chose, the best first."""
    return list(results(run, domain).dropna(subset="rank").sort_values("rank")["task"])


def is_unable(run: Run, domain: str, task: str) -> bool:
    """Whether the pilot tried the task, and the model could not do it."""
    key = pilot_key(domain, task)
    return key in run and not can_compare(run.stored(key))


def held_out(run: Run, domain: str, name: str, pairs: int | None = None) -> Comparisons:
    """Build a task on pairs that the pilot did not use: at most `pairs`, or its design's count.

    Where the domain has a graded design, they come from that, with the threshold among the ratios.
    """
    spec = run.settings.specs[domain]
    seed = run.settings.seed
    tried = _tried_pairs(run, spec)
    if spec.graded and is_graded(spec, name):
        pairs = pairs or spec.graded.count
        seed += 1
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
    """Build a task on that many graded pairs, from the least of the `ratios` to the greatest."""
    assert domain.graded
    graded = domain.graded.model_copy(update={"ratios": ratios, "count": count})
    tasks = {name: domain.tasks[name].model_copy(update={"pairs": "graded"})}
    spec = domain.model_copy(update={"graded": graded, "tasks": tasks})
    return comparisons(spec, name, seed=seed)


def ratio_range(run: Run, domain: str) -> tuple[float, float]:
    """Choose the least and the greatest ratio, on either side of the chosen tasks' threshold."""
    design = run.settings.specs[domain].graded
    assert design
    pilots = [trials_of(run, domain, task) for task in able_tasks(run, domain)]
    if not pilots:
        return design.ratios
    threshold = _threshold(pilots)
    greatest = np.clip(np.exp(threshold * _REACH), *_GREATEST_RATIO)
    greatest = min(greatest, design.high / design.low / 2)
    least = np.clip(np.exp(threshold / _REACH), *_LEAST_RATIO)
    least = min(least, np.sqrt(greatest))
    return round(float(least), 3), round(float(greatest), 3)


def _threshold(pilots: list[pd.DataFrame]) -> float:
    """Fit the log ratio at which 75% are right. So few pairs can settle only a plain probit."""
    margin = np.concatenate([centred(trials) for trials in pilots])
    both = pd.concat(pilots)
    log_ratio = abs(np.log(both["value_a"] / both["value_b"])).to_numpy()
    decided = (log_ratio > 0) & (margin != 0)
    right = 1.0 * (margin[decided] > 0)
    if right.all():
        return _THRESHOLDS[0]
    ones = np.ones(len(right))
    log_distance = np.log(log_ratio[decided])
    fit = fit_errors(
        right, ones, log_distance, ones[:, None], 0 * ones, gaussian=True, lapses=False
    )
    log_threshold, _ = fit.log_threshold(np.ones(1), 0.75)
    return _THRESHOLDS[np.argmin(abs(np.log(_THRESHOLDS) - log_threshold))]


def _tried_pairs(run: Run, domain: Domain) -> set[frozenset[str]]:
    tried = set()
    for task in able_tasks(run, domain.name):
        tried |= set(pair_names(trials_of(run, domain.name, task)))
    return tried


def pair_names(table: pd.DataFrame) -> pd.Series:
    """Name each row's pair, in whichever order. Without an operand B, its prompt stands in."""
    other = table["text_b"].where(table["text_b"] != "", table.get("prompt"))
    return pd.Series(map(frozenset, zip(table["text_a"], other, strict=True)), table.index)


def analyse(run: Run, tables: Tables) -> Tables:
    tried = [table for domain in run.domains if len(table := results(run, domain))]
    return {"pilot": pd.concat(tried, ignore_index=True)} if tried else {}


def methods(run: Run, tables: Tables) -> Iterator[str]:
    pilot = tables["pilot"]
    yield (
        f"We piloted {len(pilot)} comparison tasks on up to {pilot['pairs'].max()} pairs each, "
        "presented in both orders. Each prompt was scored by the log odds of its two options. The "
        "AUC is the probability that an option has higher log odds when it is correct than when "
        f"it is incorrect. The model passed a task if the AUC was at least {LEAST_AUC}."
    )
    best = []
    for row in pilot[pilot["rank"] == 1].itertuples():
        task = run.settings.specs[str(row.domain)].tasks[str(row.task)]
        best.append(f"“{task.template}” ({domains_in_words([str(row.domain)])})")
    if best and "causal" in run.settings.stages:
        yield f"Patching and probing used the best task of each domain: {'; '.join(best)}."


EXPERIMENT = Experiment(
    name="pilot",
    stage="behaviour",
    measure=measure,
    analyse=analyse,
    tables=("pilot",),
    methods=methods,
)
