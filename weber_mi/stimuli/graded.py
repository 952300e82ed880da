"""Pairs for psychophysics: size and ratio vary apart, and some set heuristics against them."""

import math
from collections.abc import Iterator
from itertools import cycle
from random import Random

from weber_mi.core.errors import InputError, unknown
from weber_mi.stimuli.designs import Unit
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.tasks import GradedDesign
from weber_mi.stimuli.wording import Expression, Operands, Wording, digits, in_unit

_ATTEMPTS = 50
"""The draws that are allowed for each pair. A narrow design runs out of distinct ones."""


def graded_pairs(
    domain: Domain, design: GradedDesign, write: Wording | None, rng: Random
) -> list[Operands]:
    """Draw distinct pairs, in a random order within each.

    Most are plain. Two in ten set a pair that straddles a round number beside one of the same ratio
    that doesn't (190 and 210; 210 and 232). Two in ten cross units (3000 metres and 2 km) or,
    without units, one in ten has decimals (9.11 and 9.9). `write` replaces the plain way of writing
    values, and then there are neither crossed units nor decimals.
    """
    units = graded_units(domain, design)
    drawn: dict[frozenset[str], Operands] = {}
    plain = ["plain"] * 3
    kinds = cycle([*plain, "boundary", "trap" if units else "plain", *plain, "trap"])
    for _ in range(_ATTEMPTS * design.count):
        unit = rng.choice(units) if units else None
        for a, b in _draw(next(kinds), design, units, unit, write, domain, rng):
            if a.value != b.value:
                shown = (a, b) if rng.random() < 0.5 else (b, a)
                drawn.setdefault(frozenset((a.text, b.text)), shown)
        if len(drawn) >= design.count:
            return list(drawn.values())[: design.count]
    raise InputError(
        f"{domain.name}: the graded design has only {len(drawn)} distinct pairs. Lower its "
        "`count`, or widen its numerals or ratios."
    )


def _draw(
    kind: str,
    design: GradedDesign,
    units: list[Unit],
    unit: Unit | None,
    write: Wording | None,
    domain: Domain,
    rng: Random,
) -> Iterator[Operands]:
    least, greatest = map(math.log, design.ratios)
    ratio = math.exp(_log_uniform(least, greatest, rng))
    if kind == "trap" and not write:
        yield from _crossed_units(ratio, units, rng) if units else _decimals(rng)
        return
    if kind == "boundary":
        smaller = _around_a_round_number(ratio, design, rng)
    else:
        smaller = [_log_uniform(design.low, design.high / ratio, rng)]
    for numeral in map(round, smaller):
        numerals = numeral, round(numeral * ratio)
        if design.low <= numerals[0] < numerals[1] <= design.high:
            a, b = (n * unit.size if unit else n for n in numerals)
            if write:
                yield write(a, b, domain, rng)
            else:
                yield (in_unit(a, unit), in_unit(b, unit)) if unit else (digits(a), digits(b))


def _around_a_round_number(ratio: float, design: GradedDesign, rng: Random) -> list[float]:
    """Draw the smaller numerals of a pair across a change of first digit, and of one just above."""
    size = _log_uniform(design.low, design.high / ratio, rng)
    step = 10 ** math.floor(math.log10(size))
    boundary = math.ceil(size / step) * step
    return [boundary / math.sqrt(ratio), boundary * math.sqrt(ratio)]


def _decimals(rng: Random) -> Iterator[Operands]:
    """One numeral has a digit more, and half the time it is the smaller."""
    whole = rng.randint(1, 9)
    tenths = rng.randint(1, 9)
    hundredths = rng.randint(11, 99)
    if hundredths % 10:
        a = f"{whole}.{tenths}"
        b = f"{whole}.{hundredths}"
        yield Expression(a, float(a), "decimals"), Expression(b, float(b), "decimals")


def _crossed_units(ratio: float, units: list[Unit], rng: Random) -> Iterator[Operands]:
    """One operand is in the next smaller unit, and half the time it is the smaller."""
    if len(units) < 2:
        return
    ordered = sorted(units, key=lambda unit: unit.size)
    place = rng.randrange(len(ordered) - 1)
    fine, coarse = ordered[place : place + 2]
    value = rng.randint(2, 9) * coarse.size
    other = max(round(value * ratio ** rng.choice([-1, 1]) / fine.size), 1)
    a = in_unit(value, coarse)
    b = in_unit(other * fine.size, fine)
    yield a._replace(format="crossed_units"), b._replace(format="crossed_units")


def _log_uniform(low: float, high: float, rng: Random) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def graded_units(domain: Domain, design: GradedDesign) -> list[Unit]:
    """Look up the units that a graded design names."""
    by_name = {word: unit for unit in domain.units for word in (unit.name, unit.many)}
    for name in design.units:
        if name not in by_name:
            raise unknown(f"unit for {domain.name}'s graded pairs:", name, by_name)
    return [by_name[name] for name in design.units]
