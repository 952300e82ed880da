"""What a number in running text is. `lm.next_number` and `wm.read_estimates` both read by this.

A number is read whole, or not at all. `STRETCH` finds all that belongs to it, whether or not we can
read that, and `value_of` reads it or refuses.
"""

from decimal import Decimal
from functools import lru_cache

import regex

from weber_mi.files.numbers import parse

SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "lakh": 10**5,
    "million": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "trillion": 10**12,
    "quadrillion": 10**15,
}
"""The words that multiply the digits before them."""
_UNREAD_WORDS = (
    "k", "mn", "mln", "bn", "bln", "tn", "trn", "mil", "mio", "mrd", "grand", "lac", "cr",
    "quintillion", "tenth", "hundredth", "thousandth", "millionth", "mille", "tausend", "millionen",
    "millón", "millones", "milhão", "milhões", "milione", "milioni", "miljoen", "milliard",
    "milliarde", "milliarden", "тыс", "тысяч", "тысячи", "млн", "млрд", "миллион", "миллиона",
    "миллионов",
)  # fmt: skip
"""These change the digits' size too, but are ambiguous or not English."""
_PLURAL_SCALES = tuple(f"{word}s" for word in (*SCALES, "tenth", "hundredth", "thousandth"))
_SUFFIX_WORDS = (*SCALES, *_PLURAL_SCALES, *_UNREAD_WORDS, "and a half", "and a quarter")

_DASH = r"[-\u2010-\u2015\u2212~]"
# 1,200 or 1_200, and LaTeX's 1{,}200 or 1\,200
_SEPARATOR = r"[.,'\u2019_\xa0\u2009\u202f]|\{[.,]\}|,?\\[,;! ]"
# 3:30, 3/4, 1e3, 10^{-3}, 40-50 or 3 x 10
_OPERATOR = rf"[:/^\u2044]|[eE][-+]?|\^\{{?-?| ?(?:{_DASH}|[x*\xd7]|\\times) ?"
# Either of those and more digits, or the rest of 1 200 or of 1 1/2
_MORE_DIGITS = rf"(?:{_SEPARATOR}|{_OPERATOR})\d+|(?<!\d{{4}}) \d{{3}}(?!\d)| \d\d?/\d+"
# 2 million, and what follows it in 2 million and 300
_WORD = rf"[ \xa0-]?(?i:{'|'.join(_SUFFIX_WORDS)})(?!\p{{L}})(?: (?:and )?\d+)?"
# 1.2M or 5m, but not 5 m
_LETTER = r"(?: ?(?:MM|M|B)|[mbT])(?!\p{L})"
# A fraction or a superscript as one character, or an East Asian multiplier
_CHARACTER = r" ?[\p{No}十百千万萬億亿兆만억]"
STRETCH = rf"\d+(?:{_MORE_DIGITS}|{_WORD}|{_LETTER}|{_CHARACTER})*"
"""Digits, with any separators, ranges, fractions and words that bear on their value."""

_BEGINNING = regex.compile(rf" ?({STRETCH})")
_PARTS = regex.compile(rf"(?i)(.*\d)((?:[ \xa0-]?(?:{'|'.join(SCALES)})s?)*)")
_SPELLINGS = [lead + word for word in (*_SUFFIX_WORDS, "\\times", "mm") for lead in " -"]
_PIECES = {word[i:j] for word in _SPELLINGS for j in range(len(word) + 1) for i in range(j)}
"""Every part of those words that could be a token."""
_SHORT_START = regex.compile(rf" ?(?:[^\p{{L}}\s]|[\xa0\u2009\u202f]|{_CHARACTER})| ?[a-zA-Z]?$")
"""A token that begins with a digit, a mark or a thin space, or that is a single letter."""


def may_belong(token: str) -> bool:
    """Say whether a token could bear on a number. It is a quick sieve for a vocabulary."""
    # "aires" matters since it turns "5 million" into "5 millionaires".
    if token.lower() in _PIECES or token.lower().startswith("ai"):
        return True
    is_short_or_numeric = len(token) <= 4 or bool(regex.search(r"\d", token))
    return is_short_or_numeric and bool(_SHORT_START.match(token))


def stretch_at_start(text: str) -> str:
    """Give the number with which a text begins, after at most one space, as it is written."""
    match = _BEGINNING.match(text)
    return match[1] if match else ""


def is_unfinished(text: str) -> bool:
    """Say whether more text could still change the number with which a text begins."""
    return _BEGINNING.fullmatch(text, partial=True) is not None


@lru_cache(2**14)
def value_of(stretch: str, mark: str = ".") -> float | None:
    """Read a written number under a decimal mark. "1.2 million" has a value, and "1.2M" none."""
    parts = _PARTS.fullmatch(stretch)
    if parts is None:
        return None
    digits = regex.sub(r"\{([.,])\}", r"\1", parts[1])
    digits = regex.sub(r"\\[,; ]", " ", digits.replace("\\!", ""))
    value = parse(digits, mark)
    if value is None:
        return None
    exact = Decimal(repr(value))
    for word in regex.findall("|".join(SCALES), parts[2].lower()):
        exact *= SCALES[word]
    return float(exact)
