"""The pairs of magnitudes that comparison tasks ask about."""

import random
from typing import NamedTuple

from weber_mi.stimuli.domain import PairDesign

JITTER = (0.85, 1.15)


class Pair(NamedTuple):
    """Two values in the order shown, with the nominal baseline and ratio of their cell."""

    baseline: float
    ratio: float
    first: float
    second: float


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
