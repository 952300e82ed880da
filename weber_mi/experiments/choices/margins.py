"""A margin for each distinct pair: how surely the larger was chosen, bias aside."""

import re

import numpy as np
import pandas as pd

from weber_mi.core.scales import COVARIATE
from weber_mi.experiments.shared.sensitivity import centred
from weber_mi.experiments.shared.trials import clusters
from weber_mi.files.numbers import NUMERAL
from weber_mi.stats.exponent import FEWEST_PAIRS, Pairs
from weber_mi.stimuli.cues import Spelling, spelling

_SUREST = 100
"""Log odds beyond this are an API's stand-in for a probability of zero."""
_SMALLEST_GROUP = 10


def margins(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each distinct pair in scored trials. Columns end in `_smaller` or `_larger`.

    With both orders, `margin` is half the difference of their log odds, in which a bias cancels.
    With choices alone it is the share of right answers less that of wrong ones.
    `right` is the share of the pair's trials that are right once the bias is removed.
    """
    trials = trials.assign(logit=trials["logit"].clip(-_SUREST, _SUREST))
    if has_choices_only(trials):
        trials = trials.assign(logit=np.sign(trials["logit"]))
    a_is_larger, margin = trials["value_a"] > trials["value_b"], centred(trials)
    table = pd.DataFrame({"margin": margin, "right": (1 + np.sign(margin)) / 2, "a": a_is_larger})
    covariates = [c.removesuffix("_a") for c in trials if re.fullmatch(f"{COVARIATE}.*_a", c)]
    for name in ("text", "value", "format", *covariates):
        a, b = trials[f"{name}_a"], trials[f"{name}_b"]
        table[f"{name}_larger"] = a.where(a_is_larger, b)
        table[f"{name}_smaller"] = b.where(a_is_larger, a)
    pair = ["text_smaller", "text_larger"]
    orders = table.groupby([*pair, "a"], sort=False)[["margin", "right"]].mean()
    found = orders.groupby(pair, sort=False).mean()
    # A cluster is one piece of evidence: a model's repeats of a prompt share one, a person's don't.
    evidence = table.assign(answer=2 * clusters(trials) + a_is_larger)
    found["weight"] = evidence.groupby(pair, sort=False)["answer"].nunique()
    described = table.drop(columns=["margin", "right", "a"]).drop_duplicates(pair)
    return _with_groups(described.merge(found.reset_index(), on=pair))


def has_choices_only(trials: pd.DataFrame) -> bool:
    """Whether the log odds merely code each choice, so that their size means nothing."""
    return "choices_only" in trials and bool(trials["choices_only"].all())


def _with_groups(pairs: pd.DataFrame) -> pd.DataFrame:
    """With each operand's spelling, whether the units are `crossed`, and the pair's `group`."""
    forms = []
    for side in ("smaller", "larger"):
        spelt = pd.DataFrame(map(spelling, pairs[f"text_{side}"], pairs[f"value_{side}"]))
        pairs[[f"{name}_{side}" for name in Spelling._fields]] = spelt
        pattern = pairs[f"text_{side}"].str.replace(NUMERAL, "#", regex=True)
        form = spelt["unit"].fillna(pattern.where(spelt["numeral"].notna(), "words"))
        given = pairs[f"format_{side}"]
        forms.append(form.where(given.isin(["digits", "units", "as given"]), given))
    group = pd.Series([" and ".join(sorted(set(each))) for each in zip(*forms, strict=True)])
    common = group.map(group.value_counts()) >= _SMALLEST_GROUP
    units = pairs[["unit_smaller", "unit_larger"]]
    return pairs.assign(
        crossed=units.notna().all(axis=1) & (units["unit_smaller"] != units["unit_larger"]),
        group=group.where(common, group.mode()[0]),
    )


def within_units(pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs whose operands share a unit or, if there are too few of those, all."""
    shared = pairs[~pairs["crossed"]]
    return shared if len(shared) >= max(FEWEST_PAIRS, len(pairs) / 3) else pairs


def as_arrays(pairs: pd.DataFrame) -> Pairs:
    columns = ("margin", "value_smaller", "value_larger", "weight")
    margin, smaller, larger, weight = (pairs[name].to_numpy(float) for name in columns)
    return Pairs(
        margin, smaller, larger, weight, pairs["group"].factorize()[0], item_numbers(pairs)
    )


def item_numbers(pairs: pd.DataFrame) -> np.ndarray:
    """Each pair's two operands, numbered by their texts."""
    return pd.factorize(pairs[["text_smaller", "text_larger"]].to_numpy().ravel())[0].reshape(-1, 2)
