"""The same prompts with another operand A: by a dose in stimulus units, or to flip the answer."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.errors import InputError, unknown
from weber_mi.files.numbers import NUMERAL, numerals_in
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.wording import Expression

_DOSE = re.compile(rf"(x|\*|\N{{MULTIPLICATION SIGN}}|times|/|divided by|\+|-) ?({NUMERAL}) ?(\w*)")
_OPERAND = re.compile(rf"(?P<before>[^\w\s.+\u2212-]?)(?P<numeral>{NUMERAL})(?P<after>\D*)")
_FEWEST_ALIKE, _MOST_ALIKE = 240, 400
"""`operands_alike` adds numerals until there are the fewest, and keeps no more than the most."""


@dataclass(frozen=True)
class Dose:
    """An edit of a magnitude: it becomes `factor` times itself, plus `offset` in the base unit."""

    label: str
    factor: float = 1
    offset: float = 0

    @classmethod
    def both_signs(cls, text: str, units: Mapping[str, float]) -> tuple[Self, Self]:
        """Read a dose such as "times 2" or "-20 years", and give its fall and then its rise."""
        match = _DOSE.fullmatch(str(text).strip().lower().replace("\N{MINUS SIGN}", "-"))
        sign, number, unit = match.groups() if match else ("", "0", "")
        size = float(numerals_in(number)[0])
        adds = sign in ("+", "-")
        if size == 0 or (not adds and (unit or size == 1)):
            raise InputError(f'{text!r} is no dose. Write one as "times 2", "-20" or "+5 minutes".')
        if not adds:
            size = max(size, 1 / size)
            return cls(f"divided by {size:g}", 1 / size), cls(f"times {size:g}", size)
        if unit and unit not in units:
            raise unknown("unit", unit, units or ["none, for this domain"])
        amount = f"{size:g} {unit}".strip()
        offset = size * units.get(unit, 1)
        return cls(f"-{amount}", 1, -offset), cls(f"+{amount}", 1, offset)

    def applied(self, text: str, value: float) -> Expression | None:
        """The operand after this dose, in the same unit and to as many decimals.

        It is None if it can't be written so, or if rounding would alter the dose by a tenth.
        """
        if not (value and (parts := _parts(text))):
            return None
        numeral = float(parts["numeral"])
        decimals = len(parts["numeral"].partition(".")[2])
        exact = numeral * (self.factor + self.offset / value)
        new = round(exact, decimals)
        if new <= 0 or abs(new - exact) > abs(exact - numeral) / 10:
            return None
        # "1 hour" and "2 hours" differ in more than the numeral.
        if parts["after"][-1:].isalpha() and 1 in (new, numeral):
            return None
        text = f"{parts['before']}{new:.{decimals}f}{parts['after']}"
        return Expression(text, value * new / numeral)

    def held_out(
        self, text: str, value: float, fitted: Float[np.ndarray, " item"]
    ) -> Expression | None:
        """As `applied`, if the value lies between the `fitted` ones both before and after."""
        if not (new := self.applied(text, value)):
            return None
        values = np.array([value, new.value])
        inside = fitted.min() < values.min() and values.max() < fitted.max()
        return new if inside and not np.isclose(fitted[:, None], values, rtol=1e-9).any() else None


def _parts(text: str) -> dict[str, str]:
    """An operand's numeral, and what stands before and after it, if we can write others like it."""
    match = _OPERAND.fullmatch(text)
    return match.groupdict() if match and numerals_in(text) == [match["numeral"]] else {}


def _all_parts(texts: pd.Series) -> pd.DataFrame:
    return pd.DataFrame(list(map(_parts, texts)), texts.index, list(_OPERAND.groupindex), object)


def require_proportional(task: Comparisons) -> None:
    """Refuse doses in a task whose values are not proportional to the numerals that they edit."""
    parts = _all_parts(task.operands["text"])
    sizes = (task.operands["value"] / parts["numeral"].astype(float)).groupby(parts["after"])
    if (sizes.max() > 1.01 * sizes.min()).any():
        raise InputError("These values are not multiples of their numerals. Give no dose.")


def operands_alike(task: Comparisons, rng: np.random.Generator) -> pd.DataFrame:
    """The operands that are written as most of the prompts' operands A are, say in minutes.

    The columns are text, value, numeral and digits. If there are few, and their values go with
    their numerals, the numerals between them are added.
    """
    operands = task.operands.drop_duplicates("text").reset_index(drop=True)
    parts = _all_parts(operands["text"]).fillna("")
    decimals = parts["numeral"].str.partition(".")[2].str.len()
    is_numeral = parts["numeral"] != ""
    ways = pd.Series(zip(parts["before"], parts["after"], decimals, is_numeral, strict=True))
    usual_way = ways[operands["text"].isin(task.table["text_a"])].value_counts().index[0]
    alike = operands[["text", "value"]].assign(written=parts["numeral"])[ways.isin([usual_way])]
    alike = alike.assign(numeral=pd.to_numeric(alike["written"]).astype(float))
    before, after, places, _ = usual_way
    alike = _with_numerals_between(alike, before, after, places, rng)

    # Those in the prompts come first, so that they are the last to go.
    alike = alike.sample(frac=1, random_state=rng)
    alike = alike.iloc[np.argsort(~alike["text"].isin(task.table["text_a"]), kind="stable")]
    digits = alike.pop("written").str.replace(".", "")
    return alike.assign(digits=digits.to_numpy()).head(_MOST_ALIKE).reset_index(drop=True)


def _with_numerals_between(
    operands: pd.DataFrame, before: str, after: str, decimals: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Fill up a short list of operands, if their values are proportional to their numerals."""
    unit_sizes = (operands["value"] / operands["numeral"]).dropna()
    if unit_sizes.empty or not np.allclose(unit_sizes, unit_sizes.iloc[0], rtol=1e-6):
        return operands
    low, high = (operands["numeral"].agg(["min", "max"]) * 10**decimals).round()
    between = np.unique(np.linspace(low, high, 4 * _FEWEST_ALIKE).round()) / 10**decimals
    unused = rng.permutation(between[~np.isin(between, operands["numeral"])])
    numerals = unused[: max(0, _FEWEST_ALIKE - len(operands))]
    if not len(numerals):
        return operands
    added = pd.DataFrame({"numeral": numerals, "value": numerals * unit_sizes.iloc[0]})
    added["written"] = [f"{numeral:.{decimals}f}" for numeral in numerals]
    added["text"] = before + added["written"] + after
    return pd.concat([operands, added])


def with_operand(row: Any, operand: Expression) -> Any:
    """A row of a task's `itertuples` with another operand A. Its options and key stay."""
    if hasattr(row, "option_a") and row.option_a[0] == row.text_a:
        raise InputError(
            "This task is answered with an operand, so another operand would change its options. "
            "Use a task that is answered with A or B, or with its own `options`."
        )
    prompt = row.prompt[: row.start] + operand.text + row.prompt[row.end :]
    growth = len(prompt) - len(row.prompt)
    places = {name: getattr(row, name, -1) for name in ("end", "start_b", "end_b", "word_at")}
    moved = {name: place + growth for name, place in places.items() if place >= row.end}
    return row._replace(prompt=prompt, text_a=operand.text, value_a=operand.value, **moved)


def corruptions(task: Comparisons, row: Any) -> Iterator[Any]:
    """The row with each operand A that would change its answer, the most fitting first.

    Against an operand B, that is the same ratio or, without ratios, the same difference on its
    other side, in the same format. For a sentence to continue, it is the smallest operand there is.
    """
    pool = task.operands
    values = pool["value"].to_numpy()
    if np.isnan(row.value_b):
        usable = values < row.value_a
        misfit = values
    else:
        gap = np.subtract if np.isnan(row.ratio) else lambda x, y: np.log(x / y)
        new_gaps = gap(values, row.value_b)
        own_gap = gap(row.value_a, row.value_b)
        usable = new_gaps * own_gap < 0
        same_format = pool["format"].to_numpy() == row.format_a
        misfit = np.abs(new_gaps + own_gap) + 100 * ~same_format
    ranked = pool[usable].iloc[np.argsort(misfit[usable], kind="stable")]
    return (with_operand(row, Expression(*operand)) for operand in ranked.itertuples(index=False))
