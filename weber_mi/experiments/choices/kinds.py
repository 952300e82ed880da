"""The error analysis: accuracy on each kind of pair, and the kinds on which a model clearly fails.

Every pair that was asked counts. Close pairs are hard for any observer, so a kind is compared with
the accuracy that its pairs' sizes and differences lead one to expect.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool
from scipy.special import rel_entr

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import COVARIATE
from weber_mi.experiments.choices.fit import expected_accuracy
from weber_mi.experiments.choices.margins import (
    CONDITION,
    SIDES,
    form_in_words,
    is_trap,
    item_numbers,
)
from weber_mi.figures.cells import comparison_in_words
from weber_mi.stats import conditions, intervals
from weber_mi.stats.single_index import Vector
from weber_mi.stimuli.cues import NUMERALS, cue_signs, digit_count, first_digit, roundness

FREQUENCY = f"{COVARIATE}frequency"
ROUNDNESS = f"{COVARIATE}roundness"
ONE_UNIT = "pairs in one unit"
TWO_UNITS = "pairs in two units"
SHORTFALL = 0.1
"""A kind fails if its accuracy is clearly more than this below what is expected of it."""
_RATIOS = (1, 1.01, 1.1, 3, 10, 20, 100, np.inf)
_LONG = 5
"""Numerals of this many digits or more are analysed apart from shorter ones."""
_FEWEST_PAIRS = 5
_MOST_LEVELS = 20
_MOST_NAMED = 4
Mask = Bool[np.ndarray, " pair"]


class Kind(NamedTuple):
    """Some of the pairs, with a noun phrase for them."""

    factor: str
    name: str
    members: Mask
    heuristic_works: Mask | None = None
    """If the factor is a heuristic that misleads on the members, the pairs on which it works."""


def with_roundness(pairs: pd.DataFrame) -> pd.DataFrame:
    """Add each operand's roundness as a covariate, where no frequency was measured."""
    if f"{FREQUENCY}_larger" in pairs:
        return pairs
    columns = {f"{ROUNDNESS}_{side}": roundness(pairs[f"numeral_{side}"]) for side in SIDES}
    return pairs.assign(**columns)


def kinds_table(pairs: pd.DataFrame) -> pd.DataFrame:
    """Tabulate accuracy on each kind of pair among the `margins` of one or more templates.

    Kinds overlap, so one failure shows in several. Those that explain the errors best get a
    `rank`: the kind with the most surplus errors is set aside, and the rest are tested again.
    """
    pairs = with_roundness(pairs.reset_index(drop=True))
    kinds = [kind for kind in _kinds(pairs) if _FEWEST_PAIRS <= kind.members.sum() < len(pairs)]
    if not kinds:
        return pd.DataFrame()
    measures = [_Measure(pairs)]
    if pairs["both_orders"].any():
        singles = {"both_orders": False, "correct": pairs["right"], "judgements": pairs["weight"]}
        measures.append(_Measure(pairs.assign(**singles), "single prompts"))
    # The tests are one-sided, and share a 5% chance of a false alarm (Bonferroni).
    level = 1 - 2 * 0.05 / (len(kinds) * len(measures))
    failures = _failures(kinds, measures, level) or _doubts(kinds, measures)

    answered = _Measure(pairs.assign(correct=pairs["answered"], judgements=pairs["weight"]))
    expected = expected_accuracy(pairs)
    rows = []
    for index, kind in enumerate(kinds):
        members = kind.members
        both_orders = Estimate(np.nan)
        if pairs["both_orders"][members].all():
            both_orders = measures[0].accuracy(members)
        row = {
            "factor": kind.factor,
            "kind": kind.name,
            "pairs": int(members.sum()),
            **answered.accuracy(members).columns("accuracy"),
            "unbiased_accuracy": measures[-1].mean(measures[-1].correct, members),
            **both_orders.columns("accuracy_both_orders"),
            "expected": measures[0].mean(expected, members),
            "example": _example(pairs, members),
        }
        rows.append(row | _PASSES | failures.get(index, {}))
    return pd.DataFrame(rows).astype({"rank": "Int64"})


def named(kinds: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of `kinds_table` that the verdicts name, the worst first."""
    return kinds.dropna(subset="rank").sort_values("rank") if len(kinds) else kinds


def doubted(kinds: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of `kinds_table` that are `doubtful`, the least accurate first."""
    if kinds.empty:
        return kinds
    return kinds[kinds["doubtful"]].sort_values(["accuracy_both_orders", "unbiased_accuracy"])


def _example(pairs: pd.DataFrame, members: Mask) -> str:
    """Pick the pair that is answered worst."""
    worst = pairs["margin"][members].idxmin()
    return f"{pairs['text_larger'][worst]} against {pairs['text_smaller'][worst]}"


# Which kinds fail

_PASSES = {
    "fails": False,
    "doubtful": False,
    "rank": None,
    "fails_in": "",
    "decides": False,
    "elsewhere": np.nan,
}


class _Measure:
    """One way to count each pair's right answers: over both orders, or in single prompts."""

    def __init__(self, pairs: pd.DataFrame, name: str = "") -> None:
        self.pairs = pairs
        self.name = name or ("both orders" if pairs["both_orders"].any() else "single prompts")
        self.correct = pairs["correct"].to_numpy(float)
        self.judgements = pairs["judgements"].to_numpy(float)
        self.items = item_numbers(pairs)
        self.stimuli = self.items[:, 0] * (self.items.max() + 1) + self.items[:, 1]
        self.templates = pairs["wording"].factorize()[0]

    def mean(self, values: Vector, members: Mask) -> float:
        return float(np.average(values[members], weights=self.judgements[members]))

    def accuracy(self, members: Mask) -> Estimate:
        """Estimate the members' accuracy, with the interval of any result by condition."""
        judgements = self.judgements[members]
        if judgements.mean() > 2:
            # A person answers each repeat afresh.
            return intervals.wilson(self.mean(self.correct, members), judgements.sum())
        stimuli = pd.factorize(self.stimuli[members])[0]
        templates = pd.factorize(self.templates[members])[0]
        return conditions.proportion(self.correct[members], conditions.Sampling(stimuli, templates))

    def limits(self, members: Mask, level: float) -> Estimate:
        """Bound the members' accuracy in these templates. Pairs that share an operand are alike."""
        share = self.mean(self.correct, members)
        judgements = self.judgements[members]
        if judgements.mean() > 2:
            return intervals.wilson(share, judgements.sum(), level)
        effective_size = float(len(np.unique(self.stimuli[members])))
        if 0 < share < 1:
            influence = (self.correct[members] - share) / members.sum()
            variance, _ = intervals.dyadic_variance(influence, self.items[members])
            effective_size = min(share * (1 - share) / max(variance, 1e-12), judgements.sum())
        return intervals.wilson(share, effective_size, level)

    def surpluses(self, kinds: list[Kind], among: Mask, level: float) -> dict[int, float]:
        """Find the kinds that fail `among` some pairs, with the deviance of their extra errors."""
        expected = np.zeros(len(among))
        expected[among] = expected_accuracy(self.pairs[among])
        failing = {}
        for index, kind in enumerate(kinds):
            members = kind.members & among
            if not _FEWEST_PAIRS <= members.sum() < among.sum():
                continue
            share = self.mean(self.correct, members)
            due = self.mean(expected, members)
            if share < due - SHORTFALL and self.limits(members, level).high < due - SHORTFALL:
                divergence = rel_entr(share, due) + rel_entr(1 - share, 1 - due)
                failing[index] = 2 * self.judgements[members].sum() * divergence
        return failing


def _failures(
    kinds: list[Kind], measures: list[_Measure], level: float
) -> dict[int, dict[str, Any]]:
    """Return the cells of the kinds that fail, by their place in the list."""
    cells: dict[int, dict[str, Any]] = {}
    remaining = np.ones(len(kinds[0].members), bool)
    ranked: list[int] = []
    for measure in measures:
        while len(ranked) < _MOST_NAMED and (failing := measure.surpluses(kinds, remaining, level)):
            for index in failing:
                cells.setdefault(index, {"fails": True, "fails_in": measure.name})
            # Of two kinds that have the same pairs, the earlier is the plainer.
            worst = max(failing, key=failing.__getitem__)
            ranked.append(worst)
            decides = measure is measures[0] and _decides(kinds[worst], measure, remaining, level)
            cells[worst] |= {"rank": len(ranked), "fails_in": measure.name, "decides": decides}
            remaining &= ~kinds[worst].members
    for index in ranked:
        cells[index]["elsewhere"] = measures[0].mean(measures[0].correct, remaining)
    return cells


def _doubts(kinds: list[Kind], measures: list[_Measure]) -> dict[int, dict[str, Any]]:
    """Return the cells of the kinds that would fail without the correction for many tests.

    That correction guards against naming a kind wrongly. It must not help a model to a yes.
    """
    every_pair = np.ones(len(kinds[0].members), bool)
    cells: dict[int, dict[str, Any]] = {}
    for measure in measures:
        for index in measure.surpluses(kinds, every_pair, 0.95):
            cells.setdefault(index, {"doubtful": True, "fails_in": measure.name})
    return cells


def _decides(kind: Kind, measure: _Measure, among: Mask, level: float) -> bool:
    """Whether answers follow a heuristic: below chance where it misleads, above where it works."""
    if kind.heuristic_works is None or not (kind.heuristic_works & among).any():
        return False
    where_it_misleads = measure.limits(kind.members & among, level)
    where_it_works = measure.limits(kind.heuristic_works & among, 0.95)
    return where_it_misleads.high < 0.5 < where_it_works.low


# What kinds there are


def _kinds(pairs: pd.DataFrame) -> Iterator[Kind]:
    """List the kinds, from the plainest on."""
    # Lengths and first digits mean something else below zero, and in different units or formats.
    are_alike = (pairs["value_smaller"] > 0) & (pairs["form_smaller"] == pairs["form_larger"])
    are_numerals = are_alike & pairs["unit_smaller"].notna() & pairs["unit_larger"].notna()
    are_numerals &= ~pairs["crossed"]
    is_long = are_numerals & (digit_count(pairs["numeral_larger"]) >= _LONG)
    factors = {
        "sign": _by_sign(pairs),
        "ratio": _long_apart(_by_ratio(pairs), is_long),
        "format": _by_format(pairs),
        "unit": _by_unit(pairs),
        "decimals": _by_decimals(pairs, are_numerals),
        "digit count": _by_digit_count(pairs, are_numerals & ~is_trap(pairs), is_long),
        "token count": _by_token_count(pairs, are_alike),
        "prompt template": _by_template(pairs),
    }
    users_own = {}
    for column in pairs.filter(regex=f"^{CONDITION}"):
        name = column.removeprefix(CONDITION)
        users_own[name] = _by_level(pairs[column], f"pairs whose {name} is {{}}")
    for factor, masks in (*users_own.items(), *factors.items()):
        for name, members in masks.items():
            yield Kind(factor, name, members.to_numpy(bool))
    yield from _by_heuristic(pairs)


def _by_sign(pairs: pd.DataFrame) -> dict[str, pd.Series]:
    smaller = pairs["value_smaller"]
    larger = pairs["value_larger"]
    are_opposite = (smaller < 0) & (larger > 0)
    return {
        "pairs of two negative numbers": larger < 0,
        "pairs of opposite signs with the negative further from zero": (
            are_opposite & (-smaller > larger)
        ),
        "pairs of opposite signs with the negative no further from zero": are_opposite
        & (-smaller <= larger),
        "pairs with a zero": (smaller == 0) | (larger == 0),
        "pairs of two positive numbers": smaller > 0,
    }


def _by_ratio(pairs: pd.DataFrame) -> dict[str, pd.Series]:
    # Positive numerals have a ratio to the eye, even in a domain that goes below zero.
    is_shown = (pairs["value_smaller"] > 0) & (pairs["numeral_smaller"] == pairs["value_smaller"])
    ratio = (pairs["value_larger"] / pairs["value_smaller"]).where(pairs["has_ratio"] | is_shown)
    bands = {}
    for low, high in pairwise(_RATIOS):
        span = f"above {low}" if high == np.inf else f"from {low} to {high}"
        bands[f"pairs with a ratio {span}"] = (ratio > low) & (ratio <= high)
    return bands


def _long_apart(masks: dict[str, pd.Series], is_long: pd.Series) -> dict[str, pd.Series]:
    """Split each kind by length, or the short numerals would hide a failure on the long ones."""
    if not is_long.any() or is_long.all():
        return masks
    split = {}
    for name, members in masks.items():
        split[f"{name} (up to {_LONG - 1} digits)"] = members & ~is_long
        split[f"{name} ({_LONG} or more digits)"] = members & is_long
    return split


def _by_format(pairs: pd.DataFrame) -> dict[str, pd.Series]:
    """Split by how the operands are written. A unit is no format here."""
    smaller, larger = (
        pairs[f"form_{side}"].mask(pairs[f"form_{side}"] == pairs[f"unit_{side}"], "")
        for side in SIDES
    )
    forms = pd.concat([smaller, larger]).value_counts().index[:_MOST_LEVELS]
    words = {form: form_in_words(form) for form in forms if form != "decimals"}
    smaller = smaller.map(words)
    larger = larger.map(words)
    masks = {}
    for name in dict.fromkeys(words.values()):
        if name != form_in_words(""):
            masks[f"pairs whose smaller operand is {name}"] = (smaller == name) & (larger != name)
            masks[f"pairs whose larger operand is {name}"] = (smaller != name) & (larger == name)
        masks[f"pairs in which each operand is {name}"] = (smaller == name) & (larger == name)
    return masks if len(set(words.values())) > 1 else {}


def _by_unit(pairs: pd.DataFrame) -> dict[str, pd.Series]:
    is_shared = pairs["unit_smaller"] == pairs["unit_larger"]
    masks = {TWO_UNITS: pairs["crossed"], ONE_UNIT: is_shared} if pairs["crossed"].any() else {}
    units = pairs["unit_larger"].where(is_shared & (pairs["unit_larger"] != ""))
    return masks | _by_level(units, "pairs in the unit {}")


def _by_decimals(pairs: pd.DataFrame, are_numerals: pd.Series) -> dict[str, pd.Series]:
    smaller, larger = (
        pairs[f"digits_{side}"].str.replace(r"^[^.]*\.?", "", regex=True).str.len()
        for side in SIDES
    )
    are_decimals = are_numerals & (smaller + larger > 0)
    return {
        "decimals of which the smaller has more places": are_decimals & (smaller > larger),
        "decimals of which the larger has more places": are_decimals & (smaller < larger),
        "decimals with equally many places": are_decimals & (smaller == larger),
    }


def _by_digit_count(
    pairs: pd.DataFrame, are_numerals: pd.Series, is_long: pd.Series
) -> dict[str, pd.Series]:
    """Split by the digits before the decimal point."""
    shorter, longer = (digit_count(pairs[f"numeral_{side}"]) for side in SIDES)
    lead = first_digit(pairs["numeral_smaller"]) - first_digit(pairs["numeral_larger"])
    are_unequal = are_numerals & (shorter < longer)
    unequal = {
        "pairs of unequal length whose first digits suggest the wrong answer": are_unequal
        & (lead > 0),
        "pairs of unequal length with the same first digit": are_unequal & (lead == 0),
        "pairs in which the longer number also has the larger first digit": are_unequal
        & (lead < 0),
    }
    equal = longer.where(are_numerals & (shorter == longer)).astype("Int64")
    return _long_apart(unequal, is_long) | _by_level(equal, "pairs of {}-digit numerals")


def _by_token_count(pairs: pd.DataFrame, are_alike: pd.Series) -> dict[str, pd.Series]:
    surplus = (pairs["n_tokens_larger"] - pairs["n_tokens_smaller"]).where(are_alike)
    return {
        "pairs whose smaller operand is split into more tokens": surplus < 0,
        "pairs whose larger operand is split into more tokens": surplus > 0,
        "pairs with equal token counts": surplus == 0,
    }


def _by_template(pairs: pd.DataFrame) -> dict[str, pd.Series]:
    masks = _by_level(pairs["wording"], "{}")
    return {f"pairs in {comparison_in_words(name)}": members for name, members in masks.items()}


def _by_level(levels: pd.Series, name: str) -> dict[str, pd.Series]:
    """Split by a column's levels or, if those are many numbers, by its quartiles."""
    if levels.nunique() > _MOST_LEVELS:
        if not pd.api.types.is_numeric_dtype(levels):
            return {}
        levels = pd.qcut(levels, 4, duplicates="drop")
    before, _, after = name.rpartition("{}")
    masks = {}
    for level in sorted(levels.dropna().unique(), key=str):
        masks[f"{before}{level}{after}"] = (levels == level).fillna(False)
    return masks


def _by_heuristic(pairs: pd.DataFrame) -> Iterator[Kind]:
    """Split by whether each heuristic, such as "the longer is the larger", gives the right answer.

    A heuristic is read in the direction in which it works more often, unless the answers follow
    the other.
    """
    eligible = pairs["value_smaller"] >= 0
    if not is_trap(pairs).all():
        eligible &= ~is_trap(pairs)
    if not eligible.any():
        return
    signs = _heuristics_signs(pairs[eligible]).reindex(pairs.index, fill_value=0)
    correct = pairs["correct"].to_numpy()
    # Where the units differ, length and first digit often go with these two, which say more.
    first = [name for name in (NUMERALS, "the unit") if name in signs]
    for heuristic in dict.fromkeys([*first, *signs]):
        sign = signs[heuristic]
        misleads, works = sorted([sign.to_numpy() < 0, sign.to_numpy() > 0], key=np.sum)
        if misleads.sum() < _FEWEST_PAIRS:
            continue
        if correct[works].mean() < min(0.5, correct[misleads].mean()):
            misleads, works = works, misleads
        misleading = f"pairs for which judging by {heuristic} gives the wrong answer"
        if heuristic == "the unit" and NUMERALS in signs and (sign[misleads] < 0).all():
            misleading = "pairs in which the larger quantity has the smaller unit"
        if heuristic == NUMERALS and (sign[misleads] < 0).all():
            misleading = "pairs in which the larger quantity has the smaller numeral"
        yield Kind(str(heuristic), misleading, misleads, works)
        yield Kind(
            str(heuristic),
            f"pairs for which judging by {heuristic} gives the correct answer",
            works,
        )


def _heuristics_signs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Sign each pair and heuristic: 1 if the larger operand has more of it, and -1 if less."""
    operands = pairs.filter(regex=f"^(text|value|{COVARIATE}.*)_(smaller|larger)$")
    orders = []
    for first, second in (SIDES[::-1], SIDES):
        names = operands.columns.str.replace(f"_{first}$", "_a", regex=True)
        orders.append(operands.set_axis(names.str.replace(f"_{second}$", "_b", regex=True), axis=1))
    return cue_signs(pd.concat(orders, ignore_index=True)).iloc[: len(pairs)].set_axis(pairs.index)
