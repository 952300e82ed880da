"""The dense design: enough magnitudes, irregularly spaced, to tell the hypotheses apart."""

from itertools import pairwise

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError, unknown
from weber_mi.stimuli.designs import DenseDesign, Unit
from weber_mi.stimuli.domain import PAPER_SEED, Domain
from weber_mi.stimuli.items import bare
from weber_mi.stimuli.wording import spell

_BARE = Unit(many="")
_LARGEST_NUMERAL = 100_000
_LARGER_DECADES = 2
_PER_DECADE = 40


def dense_items(domain: Domain, *, quick: bool = False, seed: int = PAPER_SEED) -> pd.DataFrame:
    """The magnitudes of a domain's dense design, in rising order. `quick` keeps every second one.

    Even steps serve a linear scale and log-uniform draws a log one. A crowd of near neighbours
    tells any smooth scale from list position. Where two units' ranges would not overlap, some large
    numerals in the smaller unit ("4700 metres") make them.

    The columns are `text`, `value`, `unit`, `part` (grid, crowd, overlap or spread) and, if the
    design has them, `words`.
    """
    if (design := domain.dense) is None:
        raise InputError(f"The domain {domain.name!r} has no dense design. Give it `dense`.")
    units = _units(domain, design)
    rng = np.random.default_rng(seed)
    parts = _drawn(design, units, rng)
    grid = [magnitude for magnitude, part in parts if part == "grid"]
    others = [magnitude for magnitude, part in parts if part != "grid"]
    part_of = dict(parts)
    step = 2 if quick else 1
    rows = []
    for numeral, unit in [*grid[::step], *others[::step]]:
        text = unit.written(str(numeral))
        words = {"words": text.replace(str(numeral), spell(numeral), 1)} if design.words else {}
        item = {"text": text, "value": numeral * unit.size, "unit": unit.name}
        rows.append(item | {"part": part_of[numeral, unit]} | words)
    table = pd.DataFrame(rows).astype({"value": float}).sort_values("value", ignore_index=True)
    if domain.ends and not table["value"].between(*domain.ends, inclusive="neither").all():
        raise InputError(f"{domain.name}: the dense design leaves the bounds. Narrow its range.")
    return domain.on_scales(table)


def _drawn(
    design: DenseDesign, units: list[Unit], rng: np.random.Generator
) -> list[tuple[tuple[int, Unit], str]]:
    """Draw the design's magnitudes, each a numeral and a unit, with the part that it belongs to."""
    first_unit = units[0]
    start = design.low + int(rng.integers(design.step))
    grid = range(start, design.high + 1, design.step)
    drawn = [((numeral, first_unit), "grid") for numeral in grid]

    crowd_size = design.count // 4
    crowd_start = design.low + (design.high - design.low) * 2 // 5
    neighbours = range(crowd_start, min(crowd_start + 2 * crowd_size, design.high + 1))
    crowd = [int(numeral) for numeral in rng.permutation(neighbours) if int(numeral) not in grid]
    drawn += [((numeral, first_unit), "crowd") for numeral in crowd[:crowd_size]]
    drawn += [(magnitude, "overlap") for magnitude in _overlap(design, units, rng)]

    taken = {numeral * unit.size for (numeral, unit), _ in drawn}
    for _ in range(100 * design.count):
        if len(taken) >= design.count:
            break
        numeral = int(np.exp(rng.uniform(np.log(design.low), np.log(design.high + 1))))
        unit = units[rng.integers(len(units))]
        if numeral * unit.size not in taken:
            taken.add(numeral * unit.size)
            drawn.append(((numeral, unit), "spread"))
    return drawn


def is_open_ended(domain: Domain) -> bool:
    """Whether the dense design is of bare numerals, which may go on beyond it."""
    return domain.dense is not None and not (domain.dense.units or domain.ends)


def larger_items(domain: Domain, seed: int) -> pd.DataFrame:
    """Numerals from the two decades above the dense design, drawn evenly on a log scale.

    Every fourth is rounded to two digits, so that frequency is not a function of size alone.
    """
    assert domain.dense
    rng = np.random.default_rng(seed)
    count = _LARGER_DECADES * _PER_DECADE
    decades = (np.arange(count) + rng.random(count)) / _PER_DECADE
    drawn = ((domain.dense.high + 1) * 10**decades).astype(int)
    last_place = 10 ** (np.log10(drawn[::4]).astype(int) - 1)
    drawn[::4] -= drawn[::4] % last_place
    numerals = np.unique(drawn[drawn > domain.dense.high])
    items = {"text": numerals.astype(str), "value": numerals.astype(float), "unit": ""}
    return domain.on_scales(pd.DataFrame(items).assign(part="larger")).assign(format="digits")


def _overlap(
    design: DenseDesign, units: list[Unit], rng: np.random.Generator
) -> list[tuple[int, Unit]]:
    """Numerals above `high` that carry a unit over the first decade of the next larger one."""
    overlapping = []
    for small, large in pairwise(sorted(units, key=lambda unit: unit.size)):
        ratio = large.size / small.size
        start = max(design.high + 1, design.low * ratio)
        stop = 10 * design.low * ratio
        if start < stop <= _LARGEST_NUMERAL:
            drawn = np.exp(rng.uniform(np.log(start), np.log(stop), design.count // 10))
            # People write three digits at most. A whole number of the larger unit may be taken.
            numerals = {int(float(f"{each:.3g}")) for each in drawn}
            overlapping += [(n, small) for n in sorted(numerals) if n % ratio and n > design.high]
    return overlapping


def _units(domain: Domain, design: DenseDesign) -> list[Unit]:
    if not (design.units or bare(domain.items)):
        raise InputError(f"{domain.name}: the dense design needs `units`, to look like the items.")
    known = {unit.many: unit for unit in domain.units}
    for name in design.units:
        if name not in known:
            raise unknown("unit", name, known)
    return [known[name] for name in design.units] or [_BARE]
