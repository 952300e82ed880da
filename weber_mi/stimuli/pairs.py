"""The pairs of magnitudes that comparison tasks ask about."""

import random
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError, unknown
from weber_mi.stimuli.designs import PairDesign, Task
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.items import bare
from weber_mi.stimuli.wording import WORDINGS, Expression

JITTER = (0.85, 1.15)
ITEM_PAIRS = 600
_BASELINES, _RATIOS = 5, 8


class Pair(NamedTuple):
    """Two values in the order shown, with the nominal baseline and ratio of their cell."""

    baseline: float
    ratio: float
    first: float
    second: float


Worded = tuple[Pair, Expression, Expression]


def worded_pairs(domain: Domain, task: Task, seed: int, rng: random.Random) -> Iterator[Worded]:
    """Lazily, since a wording and the choice of question draw from `rng` in turn."""
    if (design := task.pairs or domain.pairs) is None:
        if task.wording:
            raise InputError(f"{domain.name}: a `wording` is for drawn values. Give `pairs` too.")
        yield from _of_items(domain, seed)
        return
    if (wording := task.wording or ("units" if domain.units else "digits")) not in WORDINGS:
        raise unknown("wording", wording, WORDINGS)
    if not domain.units and ("units" in wording or not (task.wording or bare(domain.items))):
        raise InputError(
            f"{domain.name}: drawn values must be written as the items are. Give `units`, such "
            'as [{ many = "${n}" }], or drop the ratios to compare the items themselves.'
        )
    if "log" not in domain.tested:
        raise InputError(f"{domain.name}: without a log scale there are no ratios. Drop them.")
    low, high = domain.ends or (0, np.inf)
    for pair in draw_pairs(_with_baselines(design, domain), seed):
        a, b = WORDINGS[wording](pair.first, pair.second, domain, rng)
        if a.value == b.value or not all(low < each.value <= high for each in (a, b)):
            fault = "are equal as displayed" if a.value == b.value else "leave the variable's range"
            raise InputError(
                f"{domain.name}: {a.text!r} and {b.text!r} {fault}. Use other ratios or "
                "baselines, or give the unit more `decimals`."
            )
        yield pair, a, b


def draw_pairs(design: PairDesign, seed: int) -> list[Pair]:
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
    """A nominal baseline and ratio for pairs that were not drawn by design.

    Each is the geometric mean of a band of about equal count, or the very value if there are few.
    """
    small = np.minimum(a, b)
    found = {"baseline": (small, _BASELINES), "ratio": (np.maximum(a, b) / small, _RATIOS)}
    banded = {}
    for name, (values, count) in found.items():
        logs = np.log(values).round(9)
        bands = logs if logs.nunique() <= 2 * count else pd.qcut(logs, count, duplicates="drop")
        means = np.exp(logs.groupby(bands, observed=True).transform("mean"))
        banded[name] = means.map(lambda value: float(f"{value:.6g}"))
    return pd.DataFrame(banded)


def _with_baselines(design: PairDesign, domain: Domain) -> PairDesign:
    if design.baselines:
        return design
    values = [item.value for item in domain.items]
    top = max(values) / max(design.ratios) / JITTER[1]
    # Below one unit, too few digits would show.
    bottom = min(top, max(min(values), min((unit.size for unit in domain.units), default=0)))
    spread = (float(f"{value:.2g}") for value in np.geomspace(bottom, 0.95 * top, _BASELINES))
    return design.model_copy(update={"baselines": tuple(dict.fromkeys(spread))})


def _of_items(domain: Domain, seed: int) -> Iterator[Worded]:
    """Every pair of items or, where there are too many, a sample that favours near neighbours."""
    items = [Expression(*each) for each in domain.table()[["text", "value"]].to_numpy()]
    pairs, rng = np.array(list(combinations(range(len(items)), 2))), np.random.default_rng(seed)
    weights = 1 / np.ptp(pairs, axis=1)
    kept = rng.choice(pairs, min(ITEM_PAIRS, len(pairs)), replace=False, p=weights / weights.sum())
    shown = [(items[i], items[j]) for i, j in rng.permuted(np.unique(kept, axis=0), axis=1)]
    values = pd.DataFrame([(a.value, b.value) for a, b in shown])
    nominal = cells(values[0], values[1]) if "log" in domain.tested else values * np.nan
    for (a, b), (baseline, ratio) in zip(shown, nominal.to_numpy(), strict=True):
        yield Pair(baseline, ratio, a.value, b.value), a, b
