"""Numbers as people write them, with either decimal mark."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from babel import Locale
from babel.numbers import parse_decimal

NUMERAL = r"\d+(?:[.,]\d+|[ '\xa0\u202f]\d{3}(?!\d))*"
"""A number within a text, with any decimal mark and separators: 12, 2,5 or 1 200.75."""
_LOCALES = {".": (Locale("en"), Locale("en", "IN")), ",": (Locale("de"),)}
_MINUS = dict.fromkeys(map(ord, "\N{MINUS SIGN}\N{EN DASH}"), "-")
_GAP = re.compile(r"(?<=\d)[ '\u2019](?=(\d\d[ '\u2019])*\d{3}(?!\d))")
_PARTS = re.compile(
    r"(?P<sign>[-+]?) ?(?P<before>[A-Z]{1,3}\$|[^\w\s.,+-]?) ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>[\d.,]{1,60}(?:[eE][-+]?\d{1,3})?) ?(?P<after>\W?)"
)


@lru_cache(2**14)
def parse(text: str, mark: str) -> float | None:
    """The number that a text stands for if `mark` is its decimal mark. "5%" is 0.05."""
    # Normalising would turn a superscript into a digit.
    if not text.isascii() and any(unicodedata.category(character) == "No" for character in text):
        return None
    text = _GAP.sub("", unicodedata.normalize("NFKC", text).translate(_MINUS).strip().lstrip("'"))
    parts = _PARTS.fullmatch(f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text)
    if not parts or (parts["sign"] and parts["inner_sign"]):
        return None
    symbols = parts["before"][-1:] + parts["after"].removesuffix("%")
    if any(unicodedata.category(character) != "Sc" for character in symbols):
        return None
    for locale in _LOCALES[mark]:
        with suppress(ValueError, ArithmeticError):
            exact = parse_decimal(parts["digits"], locale, strict=True)
            size = float(exact / 100 if parts["after"] == "%" else exact)
            if math.isfinite(size):
                return -size if "-" in (parts["sign"], parts["inner_sign"]) else size
    return None


def as_text(number: float | np.number) -> str:
    """Write a number as a person would: without an exponent, and 0.1 + 0.2 as 0.3."""
    if isinstance(number, int | np.integer) or (
        float(number).is_integer() and abs(float(number)) < 2**53
    ):
        return str(int(number))
    digits = 6 if isinstance(number, np.float32) else 12
    return np.format_float_positional(float(f"{number:.{digits}g}"), trim="-")


def readings(text: str) -> dict[str, float]:
    """The number under each decimal mark with which the text makes sense."""
    return {mark: number for mark in _LOCALES if (number := parse(text, mark)) is not None}


def numerals_in(text: str) -> list[str]:
    """Each number in a text, with a decimal point and no separators. "1,200" is read as English."""
    numerals = []
    for numeral in re.findall(NUMERAL, text):
        marks = readings(numeral) or {".": 0}
        digits = re.sub(r"[^\d.]" if "." in marks else r"[^\d,]", "", numeral).replace(",", ".")
        numerals.append(".".join(digits.split(".")[:2]))
    return numerals


def symbol(text: str) -> str:
    """The currency sign or the % beside a number."""
    return "".join(
        re.findall(
            r"[A-Z]+\$|[^\w\s.,'\u2019()+\u2212\u2013-]", unicodedata.normalize("NFKC", text)
        )
    )


def usual_mark(unclear: Sequence[str], beside_bare: bool, delimiter: str) -> str | None:
    """The decimal mark that convention gives to cells such as 1.250 and 1,000, if it gives one.

    Commas divide a table whose decimal mark is the point, and semicolons one whose mark is the
    comma. Whoever writes 5 without decimals doesn't write 1 as 1,000. Where those two conventions
    conflict, or neither applies, there is no answer.
    """
    used, other = (",", ".") if "," in unclear[0] else (".", ",")
    as_decimal = {",": ".", ";": ","}.get(delimiter) == used
    # Only a program quotes a comma in such a table, and it pads all of its decimals or none.
    zeros = "0" if used == delimiter else "000"
    as_thousands = beside_bare and any(re.search(rf"{zeros}\D*$", text) for text in unclear)
    if as_decimal == as_thousands:
        return None
    return used if as_decimal else other
