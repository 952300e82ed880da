"""The Weber fraction apart from bias: it stays put if a constant is added to the log odds."""

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.experiments.shared.sensitivity import bias
from weber_mi.experiments.shared.trials import clusters
from weber_mi.stats import intervals
from weber_mi.stats.choices import ChoiceFit, fit_choices
from weber_mi.stats.exponent import FEWEST_PAIRS

WIDEST_INTERVAL = 10
"""A fraction whose interval spans more than this factor is not given."""


def unbiased_fraction(trials: pd.DataFrame) -> Estimate:
    """The ratio at which 75% of answers would be right without a bias, less one.

    The choices are the signs of the centred log odds. What bias is left, as in choices that come
    without log odds, is a term of the psychometric function and is set aside.
    """
    table = distinct_choices(trials)
    if table.empty:
        return Estimate.refused("this task has no ratios")
    return fraction_of(table, fit_ratio(table))


def distinct_choices(trials: pd.DataFrame) -> pd.DataFrame:
    """Scored trials with ratios, each once. `leans_a` if A's odds are above their centre."""
    table = trials.dropna(subset=["value_b", "ratio"])
    table = table.drop_duplicates(
        table.columns.intersection(["prompt", "text_a", "text_b", "cluster"])
    )
    # Rounding, so that a tie is a tie whatever constant was added.
    return table.assign(leans_a=(table["logit"] - bias(table)).round(9) > 0).reset_index(drop=True)


def fit_ratio(choices: pd.DataFrame) -> ChoiceFit:
    return fit_evidence(choices, np.log(choices["value_a"] / choices["value_b"]))


def fit_evidence(choices: pd.DataFrame, evidence: pd.Series) -> ChoiceFit:
    """With a lapse, a bias for the first option and a bias for the operand that is rewritten."""
    side = 1.0 * (choices["format_a"] != "digits") - (choices["format_b"] != "digits")
    signed = (choices["favours"] * evidence).to_numpy(float)
    return fit_choices(signed, side.to_numpy(), choices["leans_a"].to_numpy())


def fraction_of(choices: pd.DataFrame, fit: ChoiceFit) -> Estimate:
    pairs, tested = clusters(choices), np.abs(np.log(choices["value_a"] / choices["value_b"]))
    if pairs.max() + 1 < FEWEST_PAIRS:
        return Estimate.refused(f"there are fewer than {FEWEST_PAIRS} pairs")
    right = choices["leans_a"] == (choices["key"] == "A")
    if not intervals.proportion(right.to_numpy(float), pairs).low > 0.5:
        return Estimate.refused("the choices are not above chance")
    threshold = fit.threshold(pairs)
    if threshold.status != "ok":
        return threshold
    if not tested.min() <= threshold.value <= tested.max():
        side = "below" if threshold.value < tested.min() else "above"
        return Estimate.refused(f"the threshold is {side} the tested ratios")
    if threshold.low < tested.min() and threshold.high > tested.max():
        return Estimate.refused("its interval spans every tested ratio")
    value, low, high = np.expm1([threshold.value, threshold.low, min(threshold.high, 50)]).tolist()
    if high > WIDEST_INTERVAL * low:
        return Estimate.refused(f"its interval spans more than a factor of {WIDEST_INTERVAL}")
    return Estimate(value, low, high)
