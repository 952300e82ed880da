"""The dense design: enough magnitudes, irregularly spaced, to tell the accounts of a code apart."""

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError, unknown
from weber_mi.stimuli.designs import DenseDesign, Unit
from weber_mi.stimuli.domain import PAPER_SEED, Domain
from weber_mi.stimuli.items import bare
from weber_mi.stimuli.wording import spell

_BARE = Unit(many="")


def dense_items(domain: Domain, *, quick: bool = False, seed: int = PAPER_SEED) -> pd.DataFrame:
    """Text, value, unit, its `part` (grid, crowd or spread), and its `words`, if it has any.

    Even steps serve a linear scale and log-uniform draws a log one. A crowd of near neighbours
    tells any smooth scale from list position. A quick design has every second one of each kind.
    """
    if (design := domain.dense) is None:
        raise InputError(f"The domain {domain.name!r} has no dense design. Give it `dense`.")
    units, rng = _units(domain, design), np.random.default_rng(seed)
    start = design.low + int(rng.integers(design.step))
    grid = [(numeral, units[0]) for numeral in range(start, design.high + 1, design.step)]
    taken = {numeral * unit.size for numeral, unit in grid}
    middle, size = design.low + (design.high - design.low) * 2 // 5, design.count // 4
    near = range(middle, min(middle + 2 * size, design.high + 1))
    drawn = [(int(n), units[0]) for n in rng.permutation(near) if n * units[0].size not in taken]
    del drawn[size:]
    crowd = set(drawn)
    taken |= {numeral * unit.size for numeral, unit in drawn}
    for _ in range(100 * design.count):
        if len(taken) >= design.count:
            break
        numeral = int(np.exp(rng.uniform(np.log(design.low), np.log(design.high + 1))))
        unit = units[rng.integers(len(units))]
        if numeral * unit.size not in taken:
            taken.add(numeral * unit.size)
            drawn.append((numeral, unit))
    if quick:
        grid, drawn = grid[::2], drawn[::2]
    rows = []
    for index, (numeral, unit) in enumerate([*grid, *drawn]):
        text = unit.written(str(numeral))
        words = {"words": text.replace(str(numeral), spell(numeral), 1)} if design.words else {}
        item = {"text": text, "value": numeral * unit.size, "unit": unit.name}
        part = "grid" if index < len(grid) else "crowd" if (numeral, unit) in crowd else "spread"
        rows.append(item | {"part": part} | words)
    table = pd.DataFrame(rows).astype({"value": float}).sort_values("value", ignore_index=True)
    if domain.ends and not table["value"].between(*domain.ends, inclusive="neither").all():
        raise InputError(f"{domain.name}: the dense design leaves the bounds. Narrow its range.")
    return domain.on_scales(table)


def _units(domain: Domain, design: DenseDesign) -> list[Unit]:
    if not (design.units or bare(domain.items)):
        raise InputError(f"{domain.name}: the dense design needs `units`, to look like the items.")
    known = {unit.many: unit for unit in domain.units}
    for name in design.units:
        if name not in known:
            raise unknown("unit", name, known)
    return [known[name] for name in design.units] or [_BARE]
