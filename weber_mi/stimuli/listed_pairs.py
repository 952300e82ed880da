"""A user's own list of pairs to compare."""

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from weber_mi.core.errors import InputError
from weber_mi.files.numbers import parse
from weber_mi.stimuli.designs import MOST_PAIRS, plain

if TYPE_CHECKING:
    from weber_mi.stimuli.domain import Domain

ListedPairs = tuple[tuple[Any, ...], ...]
"""Each operand is a number, a numeral's or an item's text, or a text with its value."""
Operand = tuple[str, float]


def as_text(cell: Any) -> str:
    """Write a table's cell for a prompt. A whole float loses its ".0", and 0.1 + 0.2 is "0.3"."""
    if isinstance(cell, np.float32 | np.float16):
        return np.format_float_positional(cell, trim="-")
    if isinstance(cell, float):
        return np.format_float_positional(cell, precision=15, fractional=False, trim="-")
    return str(cell)


def listed_operands(pairs: ListedPairs, domain: "Domain") -> list[tuple[Operand, Operand]]:
    """Return the text and the value of both operands of each pair."""
    if not 1 <= len(pairs) <= MOST_PAIRS:
        raise InputError(f"There are {len(pairs):,} pairs. Give from 1 to {MOST_PAIRS:,}.")
    values = {item.text: item.value for item in domain.items}
    in_numerals = all(parse(text, ".") == value for text, value in values.items())
    operands = []
    for number, pair in enumerate(pairs):
        try:
            if len(pair) != 2:
                raise InputError("A pair has two operands, such as (9.11, 9.9).")
            first, second = (_operand(given, values, in_numerals) for given in pair)
            if first[1] == second[1]:
                raise InputError("They are equal, so neither is the larger. Drop the pair.")
        except InputError as error:
            raise InputError(f"Pair {number}, {str(pair)[:80]}: {error}") from None
        operands.append((first, second))
    return operands


def _operand(given: Any, values: dict[str, float], in_numerals: bool) -> Operand:
    match given:
        case (str(text), Real() as value) if text.strip() and math.isfinite(value):
            return plain(text), float(value)
        case str() if given in values:
            return given, values[given]
        case str() if in_numerals and (number := parse(plain(given), ".")) is not None:
            return given, number
        case Real() if in_numerals and math.isfinite(given):
            return as_text(given), float(as_text(given))
        case Real() if given in values.values():
            return next(item for item in values.items() if item[1] == given)
    raise InputError(
        f"{given!r} is none of the domain's items, nor a number that it would write in digits. "
        'Give its text and its value, as in ("two dozen", 24).'
    )
