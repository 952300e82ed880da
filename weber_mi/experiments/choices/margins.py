"""A margin for each distinct pair: how surely the larger was chosen, bias aside."""

import re

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import COVARIATE
from weber_mi.experiments.shared.sensitivity import centred
from weber_mi.experiments.shared.trials import NEARLY_ALL, clusters
from weber_mi.files.numbers import NUMERAL
from weber_mi.stats import intervals
from weber_mi.stats.exponent import FEWEST_PAIRS, Pairs
from weber_mi.stats.single_index import Vector
from weber_mi.stimuli.cues import Spelling, spelling

_SUREST = 100
"""Log odds beyond this are an API's stand-in for a probability of zero."""
_SMALLEST_GROUP = 10


def margins(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each distinct pair in one wording's scored trials.

    The operands' columns end in `_smaller` or `_larger`. With both orders, `margin` is half the
    difference of their log odds, in which a bias cancels. With choices alone it is the share of
    right answers less that of wrong ones. `right` is the share of the pair's trials that are right
    once the bias is removed. `correct` is the share of its `judgements` that are right. A judgement
    is the sign of a margin over both orders or, without log odds or both orders, one trial.
    `first_judgements` counts the trials with the larger first, and `first_right` the right ones.
    """
    logit = trials["logit"].clip(-_SUREST, _SUREST)
    trials = trials.assign(logit=np.sign(logit) if has_choices_only(trials) else logit)
    a_is_larger, margin = trials["value_a"] > trials["value_b"], centred(trials)
    table = pd.DataFrame({"wording": trials["task"], "part": trials.get("part", "band")})
    covariates = [c.removesuffix("_a") for c in trials if re.fullmatch(f"{COVARIATE}.*_a", c)]
    for name in ("text", "value", "format", *covariates):
        a, b = trials[f"{name}_a"], trials[f"{name}_b"]
        table[f"{name}_larger"] = a.where(a_is_larger, b)
        table[f"{name}_smaller"] = b.where(a_is_larger, a)
    pair = table.groupby(["text_smaller", "text_larger"], sort=False).ngroup()
    answers = pd.DataFrame({"pair": pair, "order": a_is_larger, "margin": margin})
    answers["right"] = _is_positive(margin)
    orders = answers.groupby(["pair", "order"]).mean()
    of_pairs = orders.groupby("pair").mean()
    # A cluster is one piece of evidence: a model's repeats of a prompt share one, a person's don't.
    answers = answers.groupby(["pair", "order", clusters(trials)]).mean()
    larger_first = answers.query("order").groupby("pair")["right"]
    of_pairs["first_right"], of_pairs["first_judgements"] = larger_first.sum(), larger_first.size()
    of_pairs = of_pairs.fillna(0)
    of_pairs["weight"] = of_pairs["judgements"] = answers.groupby("pair").size()
    of_pairs["correct"] = answers.groupby("pair")["right"].mean()
    both_orders = len(orders) >= 2 * NEARLY_ALL * len(of_pairs) and not has_choices_only(trials)
    of_pairs["both_orders"] = both_orders
    if both_orders:
        turn = answers.groupby(["pair", "order"]).cumcount()
        judged = _is_positive(answers.groupby(["pair", turn])["margin"].mean()).groupby("pair")
        of_pairs["correct"], of_pairs["judgements"] = judged.mean(), judged.size()
    return _with_groups(table[~pair.duplicated()].reset_index(drop=True).join(of_pairs))


def _is_positive(margin: pd.Series) -> pd.Series:
    """1, 0 or, for a tie, a half."""
    return (1 + np.sign(margin)) / 2


def has_choices_only(trials: pd.DataFrame) -> bool:
    """Whether the log odds merely code each choice, so that their size means nothing."""
    return "choices_only" in trials and bool(trials["choices_only"].all())


def _with_groups(pairs: pd.DataFrame) -> pd.DataFrame:
    """With each operand's spelling, whether the units are `crossed`, and the pair's `group`."""
    added: dict[str, list[object]] = {}
    forms = []
    for side in ("smaller", "larger"):
        texts, values, formats = (
            pairs[f"{name}_{side}"].tolist() for name in ("text", "value", "format")
        )
        spelt = list(map(spelling, texts, values))
        columns = zip(Spelling._fields, zip(*spelt, strict=True), strict=True)
        added |= {f"{name}_{side}": list(column) for name, column in columns}
        forms.append(map(_form, texts, spelt, formats))
    pairs = pairs.join(pd.DataFrame(added))
    group = pd.Series([" and ".join(sorted(set(both))) for both in zip(*forms, strict=True)])
    common = group.map(group.value_counts()) >= _SMALLEST_GROUP
    units = pairs[["unit_smaller", "unit_larger"]]
    return pairs.assign(
        crossed=units.notna().all(axis=1) & (units["unit_smaller"] != units["unit_larger"]),
        group=group.where(common, group.mode()[0]),
    )


def _form(text: str, spelt: Spelling, named: str) -> str:
    """An operand's format if it has a name, and otherwise what its text has beside numerals."""
    if named not in ("digits", "units", "as given"):
        return named
    if spelt.unit is not None:
        return spelt.unit
    return "words" if np.isnan(spelt.numeral) else re.sub(NUMERAL, "#", text)


def within_units(pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs whose operands share a unit or, if there are too few of those, all."""
    shared = pairs[~pairs["crossed"]]
    return shared if len(shared) >= max(FEWEST_PAIRS, len(pairs) / 3) else pairs


def has_units(pairs: pd.DataFrame) -> bool:
    """Whether the pairs are in several units, and each is in a single one."""
    return not pairs["crossed"].any() and pairs["unit_larger"].nunique() > 1


def with_sizes(pairs: pd.DataFrame) -> pd.DataFrame:
    """With `low`, `high`, `size`, `ratio` and `difference`: of the numerals, if units vary."""
    name = "numeral" if has_units(pairs) else "value"
    low, high = pairs[f"{name}_smaller"], pairs[f"{name}_larger"]
    sizes = {"size": np.sqrt(low * high), "ratio": high / low, "difference": high - low}
    return pairs.assign(low=low, high=high, **sizes)


def is_trap(pairs: pd.DataFrame) -> pd.Series:
    """The decimals that a design of whole numbers adds, to set length against magnitude."""
    return pairs["format_larger"] == "decimals"


def without_traps(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs if is_trap(pairs).all() else pairs[~is_trap(pairs)]


def as_arrays(pairs: pd.DataFrame) -> Pairs:
    columns = ("margin", "value_smaller", "value_larger", "weight")
    margin, smaller, larger, weight = (pairs[name].to_numpy(float) for name in columns)
    return Pairs(
        margin, smaller, larger, weight, pairs["group"].factorize()[0], item_numbers(pairs)
    )


def item_numbers(pairs: pd.DataFrame) -> np.ndarray:
    """Each pair's two operands, numbered by their texts."""
    return pd.factorize(pairs[["text_smaller", "text_larger"]].to_numpy().ravel())[0].reshape(-1, 2)


def pooled(value: float, influence: Vector, pairs: pd.DataFrame) -> Estimate:
    """The interval of a statistic of these pairs, which counts their operands and wordings."""
    items, wordings = item_numbers(pairs), pairs["wording"].factorize()[0]
    return intervals.dyadic(value, influence, items, uneven=True, wordings=wordings)


def influence_rows(question: str, influence: Vector, pairs: pd.DataFrame) -> pd.DataFrame:
    """Each operand's and each wording's part in an effect's error, for paired comparisons."""
    items, texts = pd.factorize(pairs[["text_smaller", "text_larger"]].to_numpy().ravel())
    of_items = np.bincount(items, influence.repeat(2))
    variance, _ = intervals.dyadic_variance(influence, items.reshape(-1, 2))
    parts = pd.Series(of_items * np.sqrt(variance / (of_items @ of_items or 1)), "item " + texts)
    wordings, names = pairs["wording"].factorize()
    if len(names) >= intervals.FEWEST_WORDINGS:
        of_wordings = pd.Series(intervals.of_clusters(influence, wordings), "wording " + names)
        parts = pd.concat([parts, of_wordings])
    return pd.DataFrame({"question": question, "unit": parts.index, "influence": parts.to_numpy()})
