"""The number in each reply of a table of estimates. A reply is read whole, or not at all."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float

from weber_mi.core.errors import InputError
from weber_mi.files.columns import DECIMAL_OPTION, Stored, Table, column_option
from weber_mi.files.numbers import readings, symbol, usual_mark
from weber_mi.files.written import STRETCH, value_of

_REPLY = regex.compile(
    r"""[*_`"(\s]*(?i:about|approximately|around|roughly|~|\u2248)?[*\s]*"""
    rf"""(?P<number>[^\s\d]{{0,4}} ?(?>{STRETCH}))\**"""
    r""" ?(?P<unit>\xb0?\p{L}+|[^\w\s.!*`")])?"""
    r"""[*_`")]*[.!]?[*_`")]*"""
)
_LONGEST_REPLY = 80
_ODD_SHARE = 0.05
"""Up to this share of the replies, or a single one, are oddities and not a second convention."""
_MOST_GAIN = 30
"""Replies with a unit and without it may differ by this factor, relative to their stimuli."""
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
"""From the full-width forms of a Chinese or Japanese keyboard to ASCII."""
_SINGULARS = {"feet": "foot", "people": "person", "children": "child", "men": "man"}


class Reply(NamedTuple):
    """A reply's value under each decimal mark with which it makes sense, and its unit."""

    text: str
    values: dict[str, float]
    unit: str = ""
    currency: str = ""


def parsed(cell: str) -> Reply:
    """Divide a reply into its number and its unit. It has no values unless it is no more."""
    if isinstance(cell, Stored):
        return Reply(cell, {} if cell.number is None else dict.fromkeys(".,", cell.number))
    cell = cell.translate(_NARROW)
    # In a table of lengths, "5m" has a unit. After a currency sign it is millions.
    spaced = cell if regex.search(r"\p{Sc}", cell) else regex.sub(r"(?<=\d)m\b", " m", cell)
    match = _REPLY.fullmatch(spaced) if len(cell) <= _LONGEST_REPLY else None
    if match is None:
        return Reply(cell, {})
    values = {}
    for mark in ".,":
        if (value := value_of(match["number"], mark)) is not None:
            values[mark] = value
    currency = symbol(regex.match(r"\D*", match["number"])[0])
    return Reply(cell, values, _singular(match["unit"] or ""), currency)


def decimal_mark(given: Table, replies: Sequence[Reply]) -> str:
    """Find the decimal mark of the replies. No single odd reply decides how others are read."""
    if given.decimal:
        return given.decimal
    stimuli = [readings(cell) for cell in given.cells("value") if not isinstance(cell, Stored)]
    cells = [*stimuli, *(reply.values for reply in replies)]
    witnesses = Counter(next(iter(values)) for values in cells if len(values) == 1)
    unclear = [row for row, reply in enumerate(replies) if len(set(reply.values.values())) > 1]
    usual, other = (",", ".") if given.delimiter == ";" else (".", ",")
    marked = witnesses.total() + len(unclear)
    if witnesses[other] > marked / 2 and _is_odd(witnesses[usual], marked):
        return other
    if not _is_odd(witnesses[other], marked):
        row = next((row for row, reply in enumerate(replies) if set(reply.values) == {other}), 0)
        raise InputError(
            f"{given.place(row)}: the table has numbers with either decimal mark, or that could "
            f"be thousands. {DECIMAL_OPTION}."
        )
    if unclear and usual == "," and witnesses[usual] < 2:
        # Models write English numbers, whichever locale saved the file.
        texts = [replies[row].text for row in unclear]
        if "," in texts[0] or usual_mark(texts, len(unclear) < len(replies), ";") != ",":
            raise InputError(
                f"{given.place(unclear[0])}: {texts[0]!r} could be thousands or a decimal. "
                f"{DECIMAL_OPTION}."
            )
    return usual


def estimates_of(
    given: Table, replies: Sequence[Reply], mark: str, unit: str, stimuli: Float[np.ndarray, " row"]
) -> Float[np.ndarray, " row"]:
    """Give each reply's number in that `unit`, or NaN. The table is told how many have none."""
    estimates = np.array([reply.values.get(mark, np.nan) for reply in replies])
    units = np.array([reply.unit for reply in replies], object)
    estimates[(units != "") & (units != unit)] = np.nan
    if unit == "%":
        # A bare 0.3 could be a share or a percentage. As in every table, 5% is 0.05.
        estimates[(units == "") & (estimates > 0) & (estimates <= 1)] = np.nan
        estimates = estimates / 100
    if unit:
        _require_one_scale(given, estimates, stimuli, units == unit, unit)
        given.remarks.append(f"The replies are in {unit!r}.")
    unread = np.flatnonzero(np.isnan(estimates))
    if len(unread) == len(replies):
        raise InputError(
            f"{given.source} has no reply that is a number: the first is {replies[0].text[:40]!r}. "
            f"Give the numbers alone and in full, or {column_option('estimate')}."
        )
    if len(unread):
        given.doubts.append(
            f"{len(unread):,} of {len(replies):,} replies are not numbers, and are in no estimate "
            f"(row {given.rows[unread[0]]} has {replies[unread[0]].text[:40]!r})."
        )
    return estimates


def usual_unit(given: Table, numbers: Sequence[Reply]) -> str:
    """Find the unit that most replies have, if any. A mix of units is refused."""
    units = Counter(reply.unit for reply in numbers if reply.unit)
    currencies = Counter(reply.currency for reply in numbers if reply.currency)
    # Leaving out the second unit would leave out the smallest answers, or the largest.
    second_units = [
        unit for unit, count in units.most_common()[1:2] if not _is_odd(count, len(numbers))
    ]
    if second_units or len(currencies) > 1:
        mixed = units if second_units else currencies
        named = " and ".join(repr(name) for name, _ in mixed.most_common(2))
        raise InputError(
            f"{given.source} has replies in {named}. Convert them to plain numbers in one unit."
        )
    return next((unit for unit, count in units.items() if 2 * count > len(numbers)), "")


def _require_one_scale(
    given: Table,
    estimates: Float[np.ndarray, " row"],
    stimuli: Float[np.ndarray, " row"],
    has_unit: np.ndarray,
    unit: str,
) -> None:
    """Refuse a "unit" that is a multiplier, as "m" is in 1.2m beside 800,000."""
    usable = (estimates > 0) & (stimuli > 0)
    if not (usable & has_unit).any() or not (usable & ~has_unit).any():
        return
    with_unit = usable & has_unit
    bare = usable & ~has_unit
    gain = np.median(estimates[bare] / stimuli[bare])
    gain /= np.median(estimates[with_unit] / stimuli[with_unit])
    beyond = np.median(estimates[bare]) / np.median(estimates[with_unit])
    if min(gain, beyond) > _MOST_GAIN:
        raise InputError(
            f"{given.place(int(bare.argmax()))}: the replies without {unit!r} are far larger than "
            "those with it, so it may be a multiplier. Write every number in full, in one unit."
        )


def _is_odd(count: int, total: int) -> bool:
    return count <= max(1, _ODD_SHARE * total)


def _singular(unit: str) -> str:
    """Spell a unit in one way, so that "1 hour" goes with "2 hours". "ms" is no plural."""
    unit = unit.lower()
    if len(unit) < 3:
        return unit
    unit = regex.sub(r"ies$", "y", unit)
    unit = regex.sub(r"(?<=ch|sh|x|ss)es$|(?<!s)s$", "", unit)
    return _SINGULARS.get(unit, regex.sub(r"ie$", "y", unit))
