"""Shortcuts: what two operands' spellings say about which is larger, without their magnitudes."""

import re
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.scales import COVARIATE
from weber_mi.files.numbers import NUMERAL, numerals_in

SOLVES = 0.95
NUMERALS = "the numerals as displayed"
_ROUND = {5: 0.5, 10: 0.5, 100: 1.0, 1000: 1.0}


class Spelling(NamedTuple):
    """How an operand is written.

    `numeral` is the first one shown, or NaN. If it is the only one, `unit` is the rest of the text
    in the singular, and `digits` are its own. Otherwise they are None, and the value's digits.
    """

    numeral: float
    unit: str | None
    digits: str


@lru_cache(maxsize=2**14)
def spelling(text: str, value: float) -> Spelling:
    """Split an operand into its numeral, unit and digits."""
    numerals = numerals_in(text)
    if len(numerals) == 1:
        unit = re.sub(NUMERAL, "", text).strip().removesuffix("s")
        return Spelling(float(numerals[0]), unit, numerals[0])
    digits = np.format_float_positional(abs(value), precision=6, trim="-")
    return Spelling(float(numerals[0]) if numerals else np.nan, None, digits)


def first_difference(a: str, b: str) -> tuple[int, int]:
    """The place of the first digit in which two numerals differ, and a's digit there less b's.

    If one has more digits before the decimal point, the place is -1 and the gap is in length.
    """
    longer = len(a.partition(".")[0]) - len(b.partition(".")[0])
    if longer:
        return -1, longer
    both = zip_longest(a.replace(".", ""), b.replace(".", ""), fillvalue="0")
    return next(((i, int(x) - int(y)) for i, (x, y) in enumerate(both) if x != y), (0, 0))


def solving_cues(table: pd.DataFrame) -> dict[str, float]:
    """The cues that alone pick the larger operand in nearly all of a task's prompts, and how often.

    A cue is read whichever way works, so "the shorter text" counts as length.
    """
    table = table.dropna(subset="value_b")
    if table.empty:
        return {}
    larger = np.sign(table["value_a"] - table["value_b"])
    shares = {cue: 0.5 + abs((says * larger).mean()) / 2 for cue, says in cue_signs(table).items()}
    return {cue: float(share) for cue, share in shares.items() if share >= SOLVES}


def cue_signs(table: pd.DataFrame) -> pd.DataFrame:
    """A column for each cue: 1 in the rows where it favours operand A, -1 for B, and otherwise 0.

    Comparing numerals is no shortcut where they are the values, and is left out there.
    """
    a, b = (
        pd.DataFrame(map(spelling, table[f"text_{side}"], table[f"value_{side}"]), table.index)
        for side in "ab"
    )
    larger = np.sign(table["value_a"] - table["value_b"])
    gaps = {"length": table["text_a"].str.len() - table["text_b"].str.len()}
    shown = a["numeral"].notna() & b["numeral"].notna()
    gaps["the first digit"] = (_leading(a) - _leading(b)).where(shown)
    if not np.allclose(a["numeral"][shown], table["value_a"][shown]):
        gaps[NUMERALS] = a["numeral"] - b["numeral"]
    gaps["the unit"] = _by_category(a["unit"], b["unit"], larger)
    if NUMERALS in gaps:
        sizes = table["value_a"] / a["numeral"] - table["value_b"] / b["numeral"]
        gaps["the unit"] = sizes.where(gaps["the unit"].notna())
    for name in (c.removesuffix("_a") for c in table if re.fullmatch(f"{COVARIATE}.*_a", c)):
        first, second = table[f"{name}_a"], table[f"{name}_b"]
        is_number = pd.api.types.is_numeric_dtype(first)
        gap = first - second if is_number else _by_category(first, second, larger)
        gaps[name.removeprefix(COVARIATE)] = gap
    return np.sign(pd.DataFrame(gaps, dtype=float)).fillna(0)


def roundness(numerals: pd.Series) -> pd.Series:
    """A stand-in for frequency that needs no model: 1 for each final zero, and a half for a 5."""
    return sum(weight * (numerals % step == 0) for step, weight in _ROUND.items())


def _leading(spellings: pd.DataFrame) -> pd.Series:
    return spellings["digits"].str.extract("([1-9])")[0].astype(float)


def _by_category(first: pd.Series, second: pd.Series, larger: pd.Series) -> pd.Series:
    """For each pair of categories, how far the first tends to go with the larger value."""
    return larger.groupby([first, second]).transform("mean").where(first != second)
