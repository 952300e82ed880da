"""Pairs that a sample spread over sizes and differences has too few of."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.stimuli.cues import digit_count, first_digit, spelling
from weber_mi.stimuli.designs import Unit
from weber_mi.stimuli.wording import digits, in_unit

Operand = tuple[str, float]
Pair = tuple[Operand, Operand]
Sizes = Float[np.ndarray, " size"]
_CANDIDATES = 1500
_GROUP = 5
"""Pairs near the threshold are drawn within groups of this many values, to share operands."""
_LEAST_THRESHOLD = 0.4
"""Below this many steps, even neighbours are nearly always told apart."""


def numeral_pairs(low: int, high: int, units: list[Unit], rng: np.random.Generator) -> list[Pair]:
    """Draw many pairs of whole numerals, evenly on a log scale. Each pair has one of the units."""
    numerals = np.exp(rng.uniform(np.log(low), np.log(high), (_CANDIDATES, 2))).round().astype(int)
    pairs = []
    for index, both in enumerate(numerals.tolist()):
        unit = units[index % len(units)] if units else None
        a, b = (in_unit(n * unit.size, unit) if unit else digits(n) for n in both)
        pairs.append(((a.text, a.value), (b.text, b.value)))
    return pairs


def item_pairs(items: pd.DataFrame, rng: np.random.Generator) -> list[Pair]:
    """Draw many pairs of a domain's items, and as many again of its negative ones."""
    pairs = []
    for some in (items, items[items["value"] < 0]):
        operands = list(zip(some["text"].tolist(), some["value"].tolist(), strict=True))
        if operands:
            drawn = rng.integers(len(operands), size=(_CANDIDATES, 2))
            pairs += [(operands[i], operands[j]) for i, j in drawn]
    return pairs


def hard_pairs(candidates: list[Pair], count: int, *, ratios: bool) -> list[Pair]:
    """Take the first `count` of each hard kind: negatives, misleading digits, and far ratios."""
    ordered = [tuple(sorted(pair, key=lambda operand: operand[1])) for pair in candidates]
    distinct = [(a, b) for a, b in dict.fromkeys(ordered) if a[1] < b[1]]
    smaller, larger = (_described([pair[side] for pair in distinct]) for side in (0, 1))
    are_unequal = (smaller["value"] > 0) & (smaller["unit"] == larger["unit"])
    are_unequal &= digit_count(smaller["numeral"]) < digit_count(larger["numeral"])
    lead = first_digit(smaller["numeral"]) - first_digit(larger["numeral"])
    kinds = [
        larger["value"] < 0,
        (larger["value"] > 0) & (-smaller["value"] > larger["value"]),
        are_unequal & (lead > 0),
        are_unequal & (lead == 0),
    ]
    if ratios:
        ratio = larger["value"] / smaller["value"]
        kinds += [ratio.between(3, 10, "right"), ratio > 20]
    chosen = {index for kind in kinds for index in np.flatnonzero(kind)[:count]}
    return [distinct[index] for index in sorted(chosen)]


def _described(operands: list[Operand]) -> pd.DataFrame:
    spellings = pd.DataFrame([spelling(text, value) for text, value in operands])
    return spellings.assign(value=[value for _, value in operands])


def threshold_pairs(
    threshold: Callable[[Sizes], Sizes], low: int, high: int, values: int, rng: np.random.Generator
) -> list[tuple[int, int]]:
    """Draw pairs of about that many whole numbers, whose differences are near the `threshold`.

    The sizes at which neighbours are told apart get none, since no pair there could show it.
    """
    sizes = np.geomspace(low, high, 500)
    thresholds = threshold(sizes)
    (informative,) = np.nonzero((thresholds >= _LEAST_THRESHOLD) & (thresholds < sizes))
    if not len(informative):
        return []
    groups = max(values // _GROUP, 1)
    places = (np.arange(groups) + rng.random(groups)) / groups
    pairs = set()
    for index in informative[(places * len(informative)).astype(int)]:
        gaps = np.round(thresholds[index] * rng.uniform(0.2, 0.8, _GROUP - 1)).clip(min=1)
        members = round(sizes[index]) + np.r_[0, gaps.cumsum()].astype(int)
        for a, b in combinations(members.tolist(), 2):
            if b <= high and b - a <= max(1, 2 * thresholds[index]):
                pairs.add((a, b))
    return sorted(pairs)
