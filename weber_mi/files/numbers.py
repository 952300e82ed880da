"""A column of numbers, in whichever convention it was written. Nothing ambiguous is guessed."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from weber_mi.core.errors import InputError

_MINUS = dict.fromkeys(map(ord, "\N{MINUS SIGN}\N{EN DASH}"), "-")
_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}"
_PARTS = re.compile(r"([-+]?) ?(\D??) ?([-+]?)([\d.,][\d.,'’ ]*?)(e[-+]?\d{1,3})? ?(\D?)")  # noqa: RUF001


class Cell(NamedTuple):
    """What a cell shows, where it is, and the number that a workbook holds in it."""

    text: str
    place: str = ""
    number: float | None = None


def readings(text: str) -> dict[str, float]:
    """The number under each decimal mark with which the text makes sense."""
    text = unicodedata.normalize("NFKC", text).translate(_MINUS).strip().lstrip("'").lower()
    text = f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text
    if len(text) > 60 or not (parts := _PARTS.fullmatch(text)):
        return {}
    sign, before, inner_sign, digits, exponent, after = parts.groups("")
    symbols = (before + after).removesuffix("%")
    if (sign and inner_sign) or any(unicodedata.category(each) != "Sc" for each in symbols):
        return {}
    found = {}
    for mark, other in (".,", ",."):
        grouped = rf"(?!0)\d{{1,3}}(?P<gap>[{other}{_GAPS}])(\d{{2,3}}(?P=gap))*\d{{3}}"
        if re.fullmatch(rf"({grouped}|\d*)([{mark}]\d*)?", digits):
            plain = re.sub(rf"[{other}{_GAPS}]", "", digits).replace(",", ".")
            if plain != ".":
                number = Decimal(sign + inner_sign + plain + exponent)
                found[mark] = float(number / 100 if after == "%" else number)
    return {mark: value for mark, value in found.items() if math.isfinite(value)}


def numbers(cells: Sequence[Cell], *, delimiter: str = "", whole: bool = False) -> list[float]:
    """One decimal mark holds for the whole column. `whole` says that these are counts."""
    options = [
        readings(cell.text) if cell.number is None else dict.fromkeys(".,", float(cell.number))
        for cell in cells
    ]
    marks = {".", ","}
    for cell, option in zip(cells, options, strict=True):
        if not option:
            what = f"{cell.text!r} is not a number" if cell.text else "A number is missing"
            raise InputError(f"{cell.place}: {what}. Give a plain number, or remove the row.")
        if not (marks := marks & option.keys()):
            raise InputError(
                f"{cell.place}: {cell.text!r} has another decimal mark than the rows above it. "
                "Write them all in the same way."
            )
    columns = {mark: [option[mark] for option in options] for mark in marks}
    unclear = [c for c, o in zip(cells, options, strict=True) if len({o[m] for m in marks}) > 1]
    mark = _decimal_mark(columns, unclear, delimiter, whole) if unclear else min(marks)
    for cell, value in zip(cells, columns[mark], strict=True) if whole else ():
        if value % 1 or abs(value) >= 1e18:
            raise InputError(f"{cell.place}: {cell.text!r} is not a whole number. Give raw counts.")
    return columns[mark]


def _decimal_mark(
    columns: dict[str, list[float]], unclear: Sequence[Cell], delimiter: str, whole: bool
) -> str:
    """For a column whose only marks come before three digits, as in 1,000 and 1.125."""
    used = "," if "," in unclear[0].text else "."
    in_order = [mark for mark, values in columns.items() if _ordered(values)]
    if len(unclear) > 1 and len(in_order) == 1:
        return in_order[0]
    if whole and used == ",":
        return "."
    # A program that writes 1.250 also writes 5.000, so beside a bare 5 that zero means thousands.
    padded = any(re.search(r"0\D*$", cell.text) for cell in unclear)
    plausible = not padded or len(unclear) == len(columns["."])
    if used == "." and delimiter != ";" and plausible and not whole and in_order != [","]:
        return "."
    raise InputError(
        f"{unclear[0].place}: {unclear[0].text!r} could be thousands or a decimal. Write it "
        "without a thousands separator, or a decimal with other than three places."
    )


def _ordered(values: Sequence[float]) -> bool:
    steps = [b - a for a, b in pairwise(values)]
    return min(steps, default=0) > 0 or max(steps, default=0) < 0
