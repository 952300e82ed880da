"""The ways in which a pair of values is written out. A task names one in `WORDINGS`."""

import re
from collections.abc import Callable
from functools import lru_cache
from random import Random
from typing import NamedTuple

from num2words import num2words

from weber_mi.stimuli.designs import Unit
from weber_mi.stimuli.domain import Domain


class Expression(NamedTuple):
    """A text and the value that it denotes, which rounding may have moved from the one drawn."""

    text: str
    value: float
    format: str = "digits"


Operands = tuple[Expression, Expression]
Wording = Callable[[float, float, Domain, Random], Operands]

# The paper spells out these numbers as factors, and these and all below 100 as whole operands.
_LISTED = {*range(1, 31), *range(40, 101, 10), 200, 300, 500, 1000}
_FACTORS = (12, 10, 8, 7, 6, 5, 4, 3, 2)


@lru_cache(maxsize=1024)
def spell(n: int) -> str:
    """A whole number in British English."""
    return num2words(n, lang="en_GB").replace(",", "")


def digits(value: float) -> Expression:
    return Expression(str(round(value, 2)), round(value, 2))


def in_unit(value: float, unit: Unit) -> Expression:
    """A value written in a unit, to that unit's decimals unless they are all zeros."""
    count = re.sub(r"\.0+$", "", f"{value / unit.size:.{unit.decimals}f}")
    return Expression(unit.written(count), float(count) * unit.size, "units")


def largest_unit(value: float, domain: Domain) -> Unit:
    """The largest unit that doesn't exceed the value."""
    units = sorted(domain.units, key=lambda unit: unit.size)
    return next((unit for unit in reversed(units) if unit.size <= value), units[0])


def _word(n: int) -> Expression:
    return Expression(spell(n), n, "word") if n < 100 or n in _LISTED else digits(n)


def _product(n: int) -> Expression:
    for factor in _FACTORS:
        quotient, remainder = divmod(n, factor)
        if not remainder and quotient >= 2 and quotient in _LISTED:
            return Expression(f"{spell(quotient)} times {spell(factor)}", n, "product")
    return digits(n)


def _fraction(n: int) -> Expression:
    if n < 100:
        return Expression(f"{n}% of 100", n, "percentage")
    return Expression(f"{2 * n} divided by 2", n, "division")


def _mixed_formats(a: float, b: float, domain: Domain, rng: Random) -> Operands:
    rewrite = rng.choice([_word, _product, _fraction])
    return (rewrite(int(a)), digits(b)) if rng.random() < 0.5 else (digits(a), rewrite(int(b)))


def _percentages(a: float, b: float, domain: Domain, rng: Random) -> Operands:
    def rewrite(value: float) -> Expression:
        percent = rng.randint(30, 70)
        whole = round(value / (percent / 100))
        return Expression(f"{percent}% of {whole}", percent * whole / 100, "percentage")

    return rewrite(a), rewrite(b)


def _units(a: float, b: float, domain: Domain, rng: Random) -> Operands:
    return in_unit(a, largest_unit(a, domain)), in_unit(b, largest_unit(b, domain))


def _crossed_units(a: float, b: float, domain: Domain, rng: Random) -> Operands:
    """One operand, chosen at random, in the next smaller unit, so that the numerals are no cue."""
    coarse = largest_unit(min(a, b), domain)
    fine = largest_unit(coarse.size * 0.999, domain)

    def whole(value: float) -> Expression:
        return in_unit(round(value / fine.size) * fine.size, fine)

    return (whole(a), in_unit(b, coarse)) if rng.random() < 0.5 else (in_unit(a, coarse), whole(b))


def rewriting(plain: Wording, write: Callable[[float], str]) -> Wording:
    """A wording in which one operand, chosen at random, is written by the user's function."""

    def rewrite(a: float, b: float, domain: Domain, rng: Random) -> Operands:
        operands = list(plain(a, b, domain, rng))
        side = rng.randrange(2)
        value = operands[side].value
        operands[side] = Expression(str(write(value)), value, "rewritten")
        return operands[0], operands[1]

    return rewrite


WORDINGS: dict[str, Wording] = {
    "digits": lambda a, b, domain, rng: (digits(a), digits(b)),
    "mixed_formats": _mixed_formats,
    "percentages": _percentages,
    "units": _units,
    "crossed_units": _crossed_units,
}
