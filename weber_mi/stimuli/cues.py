"""Heuristics: what two operands' spellings say about which is larger, without their magnitudes."""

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
_SIGN = "[-\N{MINUS SIGN}\N{EN DASH}]|minus"
_ROUND = {5: 0.5, 10: 0.5, 100: 1.0, 1000: 1.0}


class Spelling(NamedTuple):
    """How an operand is written.

    `numeral` is the first one shown, or NaN. If it is the only one, it has the value's sign, `unit`
    is the rest of the text in the singular, and `digits` are its own. Otherwise `unit` is None, and
    `digits` are the value's.
    """

    numeral: float
    unit: str | None
    digits: str


@lru_cache(maxsize=2**14)
def spelling(text: str, value: float) -> Spelling:
    """Split an operand into its numeral, unit and digits."""
    numerals = numerals_in(text)
    if len(numerals) == 1:
        rest = re.sub(NUMERAL, "", text)
        unit = re.sub(_SIGN, "", rest, count=1) if value < 0 else rest.removeprefix("+")
        numeral = -float(numerals[0]) if value < 0 else float(numerals[0])
        return Spelling(numeral, unit.strip().removesuffix("s"), numerals[0])
    digits = np.format_float_positional(abs(value), precision=6, trim="-")
    return Spelling(float(numerals[0]) if numerals else np.nan, None, digits)


def first_difference(a: str, b: str) -> tuple[int, int]:
    """Return the place of the first digit in which two numerals differ, and the gap there.

    If one has more digits before the decimal point, the place is -1 and the gap is in length.
    """
    longer = len(a.partition(".")[0]) - len(b.partition(".")[0])
    if longer:
        return -1, longer
    both = zip_longest(a.replace(".", ""), b.replace(".", ""), fillvalue="0")
    return next(((i, int(x) - int(y)) for i, (x, y) in enumerate(both) if x != y), (0, 0))


def solving_cues(table: pd.DataFrame) -> dict[str, float]:
    """Find the heuristics that alone pick the larger operand in nearly all prompts, and how often.

    A heuristic is read whichever way works, so "the shorter text" counts as length.
    """
    table = table.dropna(subset="value_b")
    if table.empty:
        return {}
    larger = np.sign(table["value_a"] - table["value_b"])
    shares = {cue: 0.5 + abs((says * larger).mean()) / 2 for cue, says in cue_signs(table).items()}
    return {cue: float(share) for cue, share in shares.items() if share >= SOLVES}


def cue_signs(table: pd.DataFrame) -> pd.DataFrame:
    """Make a column for each heuristic: 1 where it favours operand A, -1 for B, and otherwise 0.

    Comparing numerals is no heuristic where they are the values, and is left out there.
    """
    a = _spellings(table, "a")
    b = _spellings(table, "b")
    a_is_larger = np.sign(table["value_a"] - table["value_b"])
    have_numerals = a["numeral"].notna() & b["numeral"].notna()
    gaps = {
        "length": table["text_a"].str.len() - table["text_b"].str.len(),
        "the first digit": (_leading(a) - _leading(b)).where(have_numerals),
    }
    by_unit = _by_category(a["unit"], b["unit"], a_is_larger)
    if not np.allclose(a["numeral"][have_numerals], table["value_a"][have_numerals]):
        gaps[NUMERALS] = a["numeral"] - b["numeral"]
        unit_sizes = table["value_a"] / a["numeral"] - table["value_b"] / b["numeral"]
        by_unit = unit_sizes.where(by_unit.notna())
    gaps["the unit"] = by_unit
    for column in table.filter(regex=f"^{COVARIATE}.*_a$"):
        name = column.removesuffix("_a")
        first = table[f"{name}_a"]
        second = table[f"{name}_b"]
        is_number = pd.api.types.is_numeric_dtype(first)
        gap = first - second if is_number else _by_category(first, second, a_is_larger)
        gaps[name.removeprefix(COVARIATE)] = gap
    return np.sign(pd.DataFrame(gaps, dtype=float)).fillna(0)


def _spellings(table: pd.DataFrame, side: str) -> pd.DataFrame:
    spellings = map(spelling, table[f"text_{side}"].tolist(), table[f"value_{side}"].tolist())
    return pd.DataFrame(spellings, table.index)


def roundness(numerals: pd.Series) -> pd.Series:
    """Stand in for frequency without a model: 1 for each final zero, and a half for a final 5."""
    return sum(weight * (numerals % step == 0) for step, weight in _ROUND.items())


def digit_count(numerals: pd.Series) -> pd.Series:
    """Count each numeral's digits before the decimal point."""
    return np.floor(np.log10(numerals.abs().clip(lower=1))) + 1


def first_digit(numerals: pd.Series) -> pd.Series:
    """Return each numeral's first digit, which is 0 below 1."""
    return numerals.abs() // 10 ** (digit_count(numerals) - 1)


def _leading(spellings: pd.DataFrame) -> pd.Series:
    return spellings["digits"].str.extract("([1-9])")[0].astype(float)


def _by_category(first: pd.Series, second: pd.Series, larger: pd.Series) -> pd.Series:
    """For each pair of categories, how far the first tends to go with the larger value."""
    return larger.groupby([first, second]).transform("mean").where(first != second)
