"""The table that every analysis of choices starts from, with a row for each distinct pair."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import COVARIATE
from weber_mi.experiments.shared.sensitivity import centred
from weber_mi.experiments.shared.trials import NEARLY_ALL, SCORES, clusters, has_choices_only
from weber_mi.files.numbers import NUMERAL
from weber_mi.stats import intervals
from weber_mi.stats.exponent import FEWEST_PAIRS, Pairs
from weber_mi.stats.single_index import Vector
from weber_mi.stimuli.comparisons import own_columns
from weber_mi.stimuli.cues import Spelling, spelling

Numbers = Int[np.ndarray, " row"]
SIDES = ("smaller", "larger")
CONDITION = "condition_"
"""Begins the name of each of the user's own columns."""
_FORMS_IN_WORDS = {
    "": "a plain numeral",
    "word": "a number word",
    "words": "in words",
    "rewritten": "rewritten",
    **dict.fromkeys(("product", "percentage", "division"), "an arithmetic expression"),
}
_SUREST = 100
"""Log odds beyond this are an API's stand-in for a probability of zero."""
_SMALLEST_GROUP = 10


def margins(trials: pd.DataFrame) -> pd.DataFrame:
    """Summarise one prompt template's scored trials with a row for each distinct pair.

    The operands' columns end in `_smaller` or `_larger`. A pair of equal values, from a trial at a
    standard, has the `part` "standard". Each of the user's own columns is kept if it describes
    pairs, and not single trials. The answers are in these columns:

    - `margin`: with both orders, half the difference of their log odds, in which a position bias
      cancels. With choices alone, the share of right answers less that of wrong ones.
    - `weight` counts the independent single trials, and `right` is the share of them that are right
      once the bias is removed. `answered` is that share with the bias. `first_judgements` and
      `first_right` count those that have the larger first, and the right ones among them.
    - `correct` is the share of the `judgements` that are right. A judgement is the sign of a margin
      over `both_orders` or, without log odds or without both orders, a single trial.
    - `has_confidence` is false if one of the pair's trials lacks the log odds that the others have.
    """
    operands = _by_magnitude(trials)
    pair = operands.groupby(["text_smaller", "text_larger"], sort=False).ngroup()
    for name in own_columns(trials.drop(columns=SCORES)):
        levels = (
            trials[name] if pd.api.types.is_numeric_dtype(trials[name]) else trials[name].map(str)
        )
        if levels.nunique() > 1 and levels.groupby(pair).nunique().max() == 1:
            operands[CONDITION + name] = levels
    pairs = operands[~pair.duplicated()].reset_index(drop=True)
    return _with_spellings(pairs.join(_answers(trials, pair.to_numpy())))


def _by_magnitude(trials: pd.DataFrame) -> pd.DataFrame:
    """Rename the columns of operands A and B after the smaller and the larger."""
    a_is_larger = (trials["value_a"] > trials["value_b"]).to_numpy()
    is_standard = trials["value_a"] == trials["value_b"]
    columns = {
        "wording": trials["task"].to_numpy(),
        "part": np.where(is_standard, "standard", trials.get("part", "band")),
        "has_ratio": trials["ratio"].notna().to_numpy(),
        "order_unknown": np.asarray(trials.get("order_unknown", False), bool),
        "n_tokens_larger": np.nan,
        "n_tokens_smaller": np.nan,
    }
    covariates = [name[:-2] for name in trials if re.fullmatch(f"{COVARIATE}.*_a", name)]
    for name in ("text", "value", "format", "n_tokens", *covariates):
        if f"{name}_a" in trials:
            a = trials[f"{name}_a"].to_numpy()
            b = trials[f"{name}_b"].to_numpy()
            columns[f"{name}_larger"] = np.where(a_is_larger, a, b)
            columns[f"{name}_smaller"] = np.where(a_is_larger, b, a)
    return pd.DataFrame(columns, trials.index)


def _answers(trials: pd.DataFrame, pair: Numbers) -> pd.DataFrame:
    """Return the columns of `margins` that come from the answers, indexed by the pair's number."""
    choices_only = has_choices_only(trials)
    logit = np.sign(trials["logit"]) if choices_only else trials["logit"].clip(-_SUREST, _SUREST)
    margin = centred(trials[["key"]].assign(logit=logit)).to_numpy()
    larger_first = (trials["value_a"] > trials["value_b"]).to_numpy()

    # A single trial is a cluster: a model's repeats of a prompt share one, and a person's don't.
    order, order_rows = _numbered(pair, larger_first)
    single, single_rows = _numbered(order, clusters(trials))
    pair_of_single = pair[single_rows]
    single_right = _means(single, _is_right(margin))
    is_first = larger_first[single_rows]
    table = {
        "margin": _means(pair[order_rows], _means(order, margin)),
        "weight": np.bincount(pair_of_single),
        "right": _means(pair_of_single, single_right),
        "answered": _means(pair_of_single, _means(single, trials["correct"].to_numpy())),
        "first_judgements": np.bincount(pair_of_single, is_first),
        "first_right": np.bincount(pair_of_single, is_first * single_right),
    }

    both_orders = len(order_rows) >= 2 * NEARLY_ALL * (pair.max() + 1) and not choices_only
    table |= {"judgements": table["weight"], "correct": table["right"]}
    if both_orders:
        # The nth trial in one order is judged together with the nth in the other.
        repeat = pd.Series(single_rows).groupby(order[single_rows]).cumcount().to_numpy()
        judgement, judgement_rows = _numbered(pair_of_single, repeat)
        judged_right = _is_right(_means(judgement, _means(single, margin)))
        table["judgements"] = np.bincount(pair_of_single[judgement_rows])
        table["correct"] = _means(pair_of_single[judgement_rows], judged_right)

    has_confidence = True
    if "choices_only" in trials and not choices_only:
        has_confidence = _means(pair, trials["choices_only"].to_numpy(float)) == 0
    return pd.DataFrame(table).assign(both_orders=both_orders, has_confidence=has_confidence)


def _numbered(first: Numbers, second: Numbers) -> tuple[Numbers, Numbers]:
    """Number the combinations of two labels. Return each row's number, and each one's first row."""
    combined = first * (int(second.max()) + 1) + second
    _, first_rows, numbers = np.unique(combined, return_index=True, return_inverse=True)
    return numbers, first_rows


def _means(groups: Numbers, values: Vector) -> Vector:
    return np.bincount(groups, values) / np.bincount(groups)


def _is_right(margin: Vector) -> Vector:
    """Return 1 for a positive margin, 0 for a negative one, and a half for a tie."""
    return (1 + np.sign(margin)) / 2


def _with_spellings(pairs: pd.DataFrame) -> pd.DataFrame:
    """Add each operand's `Spelling` and `form`, whether units are `crossed`, and the `group`."""
    columns: dict[str, Sequence[Any]] = {}
    for side in SIDES:
        texts = pairs[f"text_{side}"].tolist()
        spellings = list(map(spelling, texts, pairs[f"value_{side}"].tolist()))
        for name, column in zip(Spelling._fields, zip(*spellings, strict=True), strict=True):
            columns[f"{name}_{side}"] = column
        formats = pairs[f"format_{side}"].tolist()
        columns[f"form_{side}"] = list(map(form_of, texts, spellings, formats))
    pairs = pairs.join(pd.DataFrame(columns))
    forms = zip(columns["form_smaller"], columns["form_larger"], strict=True)
    group = pd.Series([" and ".join(sorted(set(both))) for both in forms])
    is_common = group.map(group.value_counts()) >= _SMALLEST_GROUP
    have_units = pairs["unit_smaller"].notna() & pairs["unit_larger"].notna()
    return pairs.assign(
        crossed=have_units & (pairs["unit_smaller"] != pairs["unit_larger"]),
        group=group.where(is_common, group.mode()[0]),
    )


def form_of(text: str, spelt: Spelling, named: str) -> str:
    """Return an operand's format if that has a name, and else what its text has beside numerals."""
    if named not in ("digits", "units", "crossed_units", "as given"):
        return named
    if spelt.unit is not None:
        return spelt.unit
    return "words" if np.isnan(spelt.numeral) else re.sub(NUMERAL, "#", text)


def form_in_words(form: str) -> str:
    """Complete the sentence "The operand is ..." for one of `form_of`'s results."""
    return _FORMS_IN_WORDS.get(form, f'written with "{form}"')


def within_units(pairs: pd.DataFrame) -> pd.DataFrame:
    """Keep the pairs whose operands share a unit or, if there are too few of those, all."""
    return _if_enough(pairs, ~pairs["crossed"])


def token_surplus(pairs: pd.DataFrame) -> pd.Series:
    """Count the larger operand's tokens beyond the smaller's. It is 0 where they are unknown."""
    return (pairs["n_tokens_larger"] - pairs["n_tokens_smaller"]).fillna(0)


def with_equal_tokens(pairs: pd.DataFrame) -> pd.DataFrame:
    """Keep the pairs whose operands have equally many tokens or, if there are too few, all."""
    return _if_enough(pairs, token_surplus(pairs) == 0)


def _if_enough(pairs: pd.DataFrame, kept: pd.Series) -> pd.DataFrame:
    return pairs[kept] if kept.sum() >= max(FEWEST_PAIRS, len(pairs) / 3) else pairs


def has_units(pairs: pd.DataFrame) -> bool:
    """Whether the pairs are in several units, and each is in a single one."""
    return not pairs["crossed"].any() and pairs["unit_larger"].nunique() > 1


def with_sizes(pairs: pd.DataFrame) -> pd.DataFrame:
    """Add `low`, `high`, `size`, `ratio` and `difference`: of the numerals, if units vary."""
    name = "numeral" if has_units(pairs) else "value"
    low = pairs[f"{name}_smaller"]
    high = pairs[f"{name}_larger"]
    return pairs.assign(
        low=low, high=high, size=np.sqrt(low * high), ratio=high / low, difference=high - low
    )


def is_trap(pairs: pd.DataFrame) -> pd.Series:
    """Mark the decimals that a design of whole numbers adds, to set length against magnitude."""
    return pairs["format_larger"] == "decimals"


def without_traps(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs if is_trap(pairs).all() else pairs[~is_trap(pairs)]


def accuracy(pairs: pd.DataFrame) -> float:
    """Return the share of the pairs' judgements that are right."""
    if pairs.empty:
        return np.nan
    return float(np.average(pairs["correct"], weights=pairs["judgements"]))


def as_arrays(pairs: pd.DataFrame) -> Pairs:
    return Pairs(
        margin=pairs["margin"].to_numpy(float),
        smaller=pairs["value_smaller"].to_numpy(float),
        larger=pairs["value_larger"].to_numpy(float),
        weight=pairs["weight"].to_numpy(float),
        group=pairs["group"].factorize()[0],
        items=item_numbers(pairs),
    )


def item_numbers(pairs: pd.DataFrame) -> Int[np.ndarray, "pair 2"]:
    """Number each pair's two operands by their texts."""
    numbers, _ = pd.factorize(pairs[["text_smaller", "text_larger"]].to_numpy().ravel())
    return numbers.reshape(-1, 2)


def pooled(value: float, influence: Vector, pairs: pd.DataFrame) -> Estimate:
    """Give a statistic of these pairs an interval that is clustered by operand and by template."""
    wordings = pairs["wording"].factorize()[0]
    return intervals.dyadic(value, influence, item_numbers(pairs), uneven=True, wordings=wordings)


def influence_rows(question: str, influence: Vector, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return each operand's and each template's part in an effect's error, for paired intervals."""
    items, texts = pd.factorize(pairs[["text_smaller", "text_larger"]].to_numpy().ravel())
    of_items = np.bincount(items, influence.repeat(2))
    variance, _ = intervals.dyadic_variance(influence, items.reshape(-1, 2))
    parts = pd.Series(of_items * np.sqrt(variance / (of_items @ of_items or 1)), "item " + texts)
    wordings, names = pairs["wording"].factorize()
    if len(names) >= intervals.FEWEST_WORDINGS:
        of_wordings = pd.Series(intervals.of_clusters(influence, wordings), "wording " + names)
        parts = pd.concat([parts, of_wordings])
    return pd.DataFrame({"question": question, "unit": parts.index, "influence": parts.to_numpy()})
