"""Find the magnitudes that a text mentions, written as a domain's items are."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from weber_mi.files.numbers import parse
from weber_mi.stimuli.wording import spell

_SMALL = {spell(number): number for number in (*range(20), *range(20, 100, 10))}
_SCALES = {"thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_ONES = "|".join(map(spell, range(1, 10)))
_TENS = "|".join(map(spell, range(20, 100, 10)))
_BELOW_100 = rf"(?:(?:{_TENS})[- ](?:{_ONES})\b|(?:{'|'.join(_SMALL)})\b)"
_BELOW_1000 = rf"(?:(?:a|{_BELOW_100}) hundred\b(?: (?:and )?{_BELOW_100})?|{_BELOW_100})"
_SCALE = rf" (?:{'|'.join(_SCALES)})\b"
_WORDS = rf"(?:{_BELOW_1000}|a(?={_SCALE}))(?:{_SCALE}(?: (?:and )?{_BELOW_1000})?)*"
_DIGITS = rf"[-\u2212]?[0-9]+(?:[.,][0-9]+)*(?: hundred\b)?(?:{_SCALE})?"
_NUMBER = re.compile(rf"(?<![\w.,])(?:{_DIGITS}|{_WORDS})", re.IGNORECASE)


class Mention(NamedTuple):
    """A magnitude in a text.

    Args:
        start: Its first character, and `end` the one after its last.
        value: In the domain's base unit. It is NaN if the text has none of the domain's units.
        form: "digits", "decimals" or "words" for a number, and "names" for any other item.
    """

    start: int
    end: int
    value: float
    form: str


def form_of(text: str) -> str:
    """Name the `Mention.form` of an item's text."""
    number = _NUMBER.search(text)
    if not number:
        return "names"
    if re.search("[a-z]", number[0], re.IGNORECASE):
        return "words"
    return "decimals" if "." in number[0] else "digits"


class Notation:
    """How a domain's items are written: the units around their numbers, or else their names."""

    def __init__(self, items: pd.DataFrame) -> None:
        self.names: dict[str, float] = {}
        examples = defaultdict(list)
        for text, value in zip(items["text"], items["value"], strict=True):
            number = _NUMBER.search(text)
            if number and np.isfinite(amount := _read(number[0])):
                # "1 minute" and "2 minutes" have one unit.
                unit = text[: number.start()], text[number.end() :].removesuffix("s")
                examples[unit].append((amount, value))
            else:
                self.names[text] = value
        self.units = {unit: _conversion(*np.array(pairs).T) for unit, pairs in examples.items()}
        """For the texts before and after a number, the slope and offset that give its value."""

    def mentions(self, text: str) -> list[Mention]:
        """Find every number in a text, with its unit if it has one, and every named item."""
        numbers = [self._with_unit(text, number) for number in _NUMBER.finditer(text)]
        return sorted([*numbers, *self._named(text)])

    def _with_unit(self, text: str, number: re.Match[str]) -> Mention:
        start, end = number.span()
        longest_first = sorted(self.units, key=lambda unit: -len("".join(unit)))
        for before, after in longest_first:
            plural = "s?" if after else ""
            ending = re.compile(rf"{re.escape(after)}{plural}(?!\w)").match(text, end)
            if ending and text.endswith(before, 0, start):
                slope, offset = self.units[before, after]
                value = slope * _read(number[0]) + offset
                return Mention(start - len(before), ending.end(), value, form_of(number[0]))
        return Mention(start, end, np.nan, form_of(number[0]))

    def _named(self, text: str) -> Iterator[Mention]:
        if self.names:
            longest_first = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
            for name in re.finditer(rf"(?<!\w)(?:{longest_first})(?!\w)", text):
                yield Mention(*name.span(), self.names[name[0]], "names")


def _read(number: str) -> float:
    """Read a number in English digits or words. One that can't be read whole is NaN."""
    total = 0.0
    group = 0.0
    for word in re.split(r" |(?<=[a-z])-", number.lower()):
        if word in _SCALES:
            total += group * _SCALES[word]
            group = 0
        elif word == "hundred":
            group *= 100
        elif word in _SMALL or word == "a":
            group += _SMALL.get(word, 1)
        elif word != "and":
            numeral = parse(word, ".")
            group += np.nan if numeral is None else numeral
    return total + group


def _conversion(amounts: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Find the slope and offset from a unit's amounts to their values, or NaN if none fit."""
    low = amounts.argmin()
    high = amounts.argmax()
    if amounts[low] == amounts[high]:
        return (values[low] / amounts[low] if amounts[low] else np.nan), 0.0
    slope = (values[high] - values[low]) / (amounts[high] - amounts[low])
    offset = values[low] - slope * amounts[low]
    fits = np.allclose(slope * amounts + offset, values, rtol=0.01, atol=1e-3 * np.ptp(values))
    return (slope, offset) if fits else (np.nan, np.nan)
