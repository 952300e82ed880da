"""The pairs of magnitudes that comparison tasks ask about."""

import random
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError, unknown
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.graded import graded_pairs
from weber_mi.stimuli.items import bare
from weber_mi.stimuli.tasks import GradedDesign, PairDesign, Task
from weber_mi.stimuli.wording import WORDINGS, Expression, Operands, rewriting

JITTER = (0.85, 1.15)
ITEM_PAIRS = 600
_BASELINES = 5
_FEWEST = 5
_MOST_LEVELS = 16
_TOO_FEW_TO_BAND = 24
# The quantiles between bands. These are narrow among the hard pairs, where a threshold may lie.
_BASELINE_CUTS = (0.2, 0.4, 0.6, 0.8)
_RATIO_CUTS = (0.02, 0.05, 0.1, 0.18, 0.3, 0.45, 0.6, 0.8)


class Pair(NamedTuple):
    """Two values in the order shown, with the nominal baseline and ratio of their cell."""

    baseline: float
    ratio: float
    first: float
    second: float


Worded = tuple[Pair, Expression, Expression]


def worded_pairs(domain: Domain, task: Task, seed: int, rng: random.Random) -> Iterator[Worded]:
    """Yield a task's pairs with their two operands as they are written.

    They come one at a time, since the wording and the caller's choice of question share `rng`.
    """
    assert not isinstance(task.pairs, tuple), "A task that lists its pairs has none to draw."
    design = domain.graded if task.pairs == "graded" else task.pairs or domain.pairs
    if design is None:
        if task.pairs:
            raise InputError(f"{domain.name} has no [graded] design. Add one, or drop `pairs`.")
        if task.wording:
            raise InputError(f"{domain.name}: a `wording` is for drawn values. Give `pairs` too.")
        yield from _of_items(domain, seed)
        return
    named = task.wording if isinstance(task.wording, str) else None
    usual = "units" if domain.units else "digits"
    if (wording := named or usual) not in WORDINGS:
        raise unknown("wording", wording, WORDINGS)
    write = (
        rewriting(WORDINGS[wording], task.wording) if callable(task.wording) else WORDINGS[wording]
    )
    if not domain.units and ("units" in wording or not (named or bare(domain.items))):
        raise InputError(
            f"{domain.name}: drawn values must be written as the items are. Give `units`, such "
            'as [{ many = "${n}" }], or drop the ratios to compare the items themselves.'
        )
    if "log" not in domain.tested:
        raise InputError(f"{domain.name}: without a log scale there are no ratios. Drop them.")
    if isinstance(design, GradedDesign):
        own = None if write is WORDINGS[usual] else write
        yield from _in_cells(graded_pairs(domain, design, own, random.Random(seed)), domain)
        return
    low, high = domain.ends or (0, np.inf)
    for pair in draw_pairs(_with_baselines(design, domain), seed):
        a, b = write(pair.first, pair.second, domain, rng)
        if a.value == b.value or not all(low < one.value <= high for one in (a, b)):
            fault = "are equal as displayed" if a.value == b.value else "leave the variable's range"
            raise InputError(
                f"{domain.name}: {a.text!r} and {b.text!r} {fault}. Use other ratios or "
                "baselines, or give the unit more `decimals`."
            )
        yield pair, a, b


def draw_pairs(design: PairDesign, seed: int) -> list[Pair]:
    """Draw the pairs of each baseline and ratio, with the larger first in every second one."""
    # The standard library's generator, in this order of draws, gives the paper's pairs.
    rng = random.Random(seed + design.seed_offset)
    pairs = []
    for baseline in design.baselines:
        for ratio in design.ratios:
            for index in range(design.per_cell):
                small = baseline * rng.uniform(*JITTER) if index < design.jittered else baseline
                large = small * ratio
                if design.whole_numbers:
                    small = round(small)
                    large = max(small + 1, round(small * ratio))
                shown = (large, small) if index % 2 else (small, large)
                pairs.append(Pair(baseline, ratio, *shown))
    return pairs


def cells(a: pd.Series, b: pd.Series) -> pd.DataFrame:
    """Give a nominal baseline and ratio to pairs that were not drawn by design.

    Each is the geometric mean of a band, or the very value if there are few.
    """
    small = np.minimum(a, b)
    baseline = _banded(small, _BASELINE_CUTS)
    ratio = _banded(np.maximum(a, b) / small, _RATIO_CUTS)
    return pd.DataFrame({"baseline": baseline, "ratio": ratio})


def _banded(values: pd.Series, cuts: tuple[float, ...]) -> pd.Series:
    logs = np.log(values).round(9)
    counts = logs.value_counts()
    if len(logs) <= _TOO_FEW_TO_BAND or (len(counts) <= _MOST_LEVELS and counts.min() >= _FEWEST):
        bands = logs
    else:
        edges = np.quantile(logs, [q for q in cuts if q * len(logs) >= _FEWEST], method="lower")
        bands = np.searchsorted(edges[edges < logs.max()], logs)
    means = np.exp(logs.groupby(bands).transform("mean"))
    return means.map(lambda value: float(f"{value:.6g}"))


def _with_baselines(design: PairDesign, domain: Domain) -> PairDesign:
    if design.baselines:
        return design
    values = [item.value for item in domain.items]
    top = max(values) / max(design.ratios) / JITTER[1]
    if top < min(values):
        raise InputError(f"{domain.name}: the items span too little for such ratios. Lower them.")
    # Lower than this, rounding would blur the smallest ratio.
    steps = [unit.size / 10**unit.decimals for unit in domain.units] or [0.01]
    step = 1 if design.whole_numbers else min(steps)
    bottom = min(top, max(min(values), 2 * step / (min(design.ratios) - 1)))
    spread = (float(f"{value:.2g}") for value in np.geomspace(bottom, 0.95 * top, _BASELINES))
    return design.model_copy(update={"baselines": tuple(dict.fromkeys(spread))})


def _of_items(domain: Domain, seed: int) -> Iterator[Worded]:
    """Yield every pair of items or, of too many, a sample that favours near neighbours."""
    items = [
        Expression(text, value) for text, value in domain.table()[["text", "value"]].to_numpy()
    ]
    rng = np.random.default_rng(seed)
    pairs = np.array(list(combinations(range(len(items)), 2)))
    pairs = pairs[[items[i].value != items[j].value for i, j in pairs]]
    weights = 1 / np.ptp(pairs, axis=1)
    kept = rng.choice(pairs, min(ITEM_PAIRS, len(pairs)), replace=False, p=weights / weights.sum())
    shown = [(items[i], items[j]) for i, j in rng.permuted(np.unique(kept, axis=0), axis=1)]
    return _in_cells(shown, domain)


def _in_cells(shown: list[Operands], domain: Domain) -> Iterator[Worded]:
    values = pd.DataFrame([(a.value, b.value) for a, b in shown])
    nominal = cells(values[0], values[1]) if "log" in domain.tested else values * np.nan
    for (a, b), (baseline, ratio) in zip(shown, nominal.to_numpy().tolist(), strict=True):
        yield Pair(baseline, ratio, a.value, b.value), a, b
