"""The table that every analysis of choices starts from, with a row for each distinct pair."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Int

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import COVARIATE
from weber_mi.experiments.shared.sensitivity import centred
from weber_mi.experiments.shared.trials import NEARLY_ALL, clusters, has_choices_only
from weber_mi.files.numbers import NUMERAL
from weber_mi.stats import intervals
from weber_mi.stats.exponent import FEWEST_PAIRS, Pairs
from weber_mi.stats.single_index import Vector
from weber_mi.stimuli.cues import Spelling, spelling

SIDES = ("smaller", "larger")
_SUREST = 100
"""Log odds beyond this are an API's stand-in for a probability of zero."""
_SMALLEST_GROUP = 10


def margins(trials: pd.DataFrame) -> pd.DataFrame:
    """Summarise one prompt template's scored trials with a row for each distinct pair.

    The operands' columns end in `_smaller` or `_larger`. A pair of equal values, from a trial at a
    standard, has the `part` "standard". The answers are in these columns:

    - `margin`: with both orders, half the difference of their log odds, in which a position bias
      cancels. With choices alone, the share of right answers less that of wrong ones.
    - `weight` counts the independent single trials, and `right` is the share of them that are right
      once the bias is removed. `first_judgements` and `first_right` count those that have the
      larger first, and the right ones among them.
    - `correct` is the share of the `judgements` that are right. A judgement is the sign of a margin
      over `both_orders` or, without log odds or without both orders, a single trial.
    - `has_confidence` is false if one of the pair's trials lacks the log odds that the others have.
    """
    operands = _by_magnitude(trials)
    pair = operands.groupby(["text_smaller", "text_larger"], sort=False).ngroup()
    pairs = operands[~pair.duplicated()].reset_index(drop=True)
    return _with_spellings(pairs.join(_answers(trials, pair)))


def _by_magnitude(trials: pd.DataFrame) -> pd.DataFrame:
    """Rename the columns of operands A and B after the smaller and the larger."""
    table = pd.DataFrame({"wording": trials["task"], "part": trials.get("part", "band")})
    table["part"] = table["part"].mask(trials["value_a"] == trials["value_b"], "standard")
    a_is_larger = trials["value_a"] > trials["value_b"]
    covariates = [name[:-2] for name in trials if re.fullmatch(f"{COVARIATE}.*_a", name)]
    for name in ("text", "value", "format", *covariates):
        table[f"{name}_larger"] = trials[f"{name}_a"].where(a_is_larger, trials[f"{name}_b"])
        table[f"{name}_smaller"] = trials[f"{name}_b"].where(a_is_larger, trials[f"{name}_a"])
    return table


def _answers(trials: pd.DataFrame, pair: pd.Series) -> pd.DataFrame:
    """Return the columns of `margins` that come from the answers, indexed by the pair's number."""
    choices_only = has_choices_only(trials)
    logit = np.sign(trials["logit"]) if choices_only else trials["logit"].clip(-_SUREST, _SUREST)
    margin = centred(trials.assign(logit=logit))
    larger_first = trials["value_a"] > trials["value_b"]
    answers = pd.DataFrame(
        {"pair": pair, "larger_first": larger_first, "margin": margin, "right": _is_right(margin)}
    )
    orders = answers.groupby(["pair", "larger_first"]).mean()
    # A cluster is one piece of evidence: a model's repeats of a prompt share one, a person's don't.
    singles = answers.groupby(["pair", "larger_first", clusters(trials)]).mean()
    with_larger_first = singles.query("larger_first").groupby("pair")["right"]

    table = orders.groupby("pair")[["margin"]].mean()
    table["weight"] = singles.groupby("pair").size()
    table["right"] = singles.groupby("pair")["right"].mean()
    table["first_judgements"] = with_larger_first.size()
    table["first_right"] = with_larger_first.sum()
    table = table.fillna(0)

    both_orders = len(orders) >= 2 * NEARLY_ALL * len(table) and not choices_only
    table["both_orders"] = both_orders
    table["judgements"] = table["weight"]
    table["correct"] = table["right"]
    if both_orders:
        repeat = singles.groupby(["pair", "larger_first"]).cumcount()
        judgements = _is_right(singles.groupby(["pair", repeat])["margin"].mean()).groupby("pair")
        table["judgements"] = judgements.size()
        table["correct"] = judgements.mean()

    table["has_confidence"] = True
    if "choices_only" in trials and not choices_only:
        table["has_confidence"] = ~trials["choices_only"].astype(bool).groupby(pair).any()
    return table


def _is_right(margin: pd.Series) -> pd.Series:
    """Return 1 for a positive margin, 0 for a negative one, and a half for a tie."""
    return (1 + np.sign(margin)) / 2


def _with_spellings(pairs: pd.DataFrame) -> pd.DataFrame:
    """Add each operand's `Spelling`, whether the units are `crossed`, and the pair's `group`."""
    forms = []
    for side in SIDES:
        texts = pairs[f"text_{side}"].tolist()
        spellings = list(map(spelling, texts, pairs[f"value_{side}"].tolist()))
        pairs = pairs.join(pd.DataFrame(spellings).add_suffix(f"_{side}"))
        forms.append(list(map(_form, texts, spellings, pairs[f"format_{side}"].tolist())))
    group = pd.Series([" and ".join(sorted(set(both))) for both in zip(*forms, strict=True)])
    is_common = group.map(group.value_counts()) >= _SMALLEST_GROUP
    have_units = pairs["unit_smaller"].notna() & pairs["unit_larger"].notna()
    return pairs.assign(
        crossed=have_units & (pairs["unit_smaller"] != pairs["unit_larger"]),
        group=group.where(is_common, group.mode()[0]),
    )


def _form(text: str, spelt: Spelling, named: str) -> str:
    """Return an operand's format if that has a name, and else what its text has beside numerals."""
    if named not in ("digits", "units", "as given"):
        return named
    if spelt.unit is not None:
        return spelt.unit
    return "words" if np.isnan(spelt.numeral) else re.sub(NUMERAL, "#", text)


def within_units(pairs: pd.DataFrame) -> pd.DataFrame:
    """Keep the pairs whose operands share a unit or, if there are too few of those, all."""
    shared = pairs[~pairs["crossed"]]
    return shared if len(shared) >= max(FEWEST_PAIRS, len(pairs) / 3) else pairs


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
