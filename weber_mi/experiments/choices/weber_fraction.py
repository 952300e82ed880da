"""The psychometric function of single trials: its Weber fraction, and where a bias centres it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.fit import (
    FEWEST_MIXED_PAIRS,
    TOO_WIDE,
    WIDEST_INTERVAL,
    normal_interval,
)
from weber_mi.experiments.choices.margins import form_of
from weber_mi.experiments.shared.sensitivity import bias
from weber_mi.experiments.shared.trials import clusters, one_option, scored
from weber_mi.stats import intervals
from weber_mi.stats.choices import auc
from weber_mi.stats.exponent import FEWEST_PAIRS
from weber_mi.stats.mantel import spearman
from weber_mi.stats.single_index import Predictors, Vector
from weber_mi.stats.thresholds import ErrorFit, Parameters, fit_errors, log_likelihoods
from weber_mi.stimuli.cues import spelling

NO_RATIOS = Estimate.refused("this task has no ratios")
_FLATTER_THAN_GAUSSIAN = chi2.ppf(0.9, 1) / 2
"""The gain in log-likelihood at which a one-sided 5% test rejects a steepness of 1."""
_INTERCEPT = np.ones(1)


class Curve(NamedTuple):
    """A psychometric function, fitted to the share of right answers to each distinct prompt."""

    fit: ErrorFit
    prompts: pd.DataFrame
    log_likelihoods: Vector
    """Of each of the trials."""

    def interval(self, value: float, gradient: Parameters) -> Estimate:
        """Return the wider of the model's own interval and a sandwich one, clustered by pair."""
        own = normal_interval(value, gradient @ self.fit.covariance @ gradient)
        pairs = intervals.clusters_of_pairs(self.prompts["text_a"], self.prompts["text_b"])
        if pairs.max() + 1 < FEWEST_PAIRS:
            return own
        sandwich = intervals.mean(len(pairs) * self.fit.influence @ gradient, pairs)
        half = max(sandwich.high - sandwich.value, own.high - own.value)
        return Estimate(value, value - half, value + half)


def unbiased_fraction(trials: pd.DataFrame) -> Estimate:
    """Estimate the ratio at which 75% of single answers would be right without a bias, less one.

    The choices are the signs of the centred log odds, so a constant in those changes nothing. What
    bias is left, as in choices that come without log odds, is a term of the curve and is set aside.
    """
    choices = _distinct_choices(trials)
    if choices.empty:
        return NO_RATIOS
    return _weber_fraction(choices, _fit_curve(choices, _log_ratio(choices)))


def subjective_equality(trials: pd.DataFrame) -> dict[str, Estimate]:
    """Estimate the point of subjective equality, where operand A is a standard.

    `pse_ratio` is the comparison's value over the standard's at which both answers are equally
    likely. With a single standard, `pse` is that value itself.
    """
    none = dict.fromkeys(("pse", "pse_ratio"), Estimate(np.nan))
    choices = _distinct_choices(trials)
    has_one_standard = len(choices) > 0 and choices["value_a"].nunique() == 1
    has_standards = "standard" in choices and choices["standard"].any()
    if not (has_one_standard or has_standards) or not _is_above_chance(choices):
        return none
    # The bias is what is measured here, so the answers count as they were given.
    curve = _fit_curve(choices.assign(right=choices["correct"]), _log_ratio(choices))
    offset, gradient = curve.fit.offset_by_bias(_INTERCEPT)
    logs = curve.interval(choices["favours"].iloc[0] * offset, gradient)
    tested = np.log(choices["value_b"] / choices["value_a"])
    is_located = logs.high - logs.low < tested.max() - tested.min()
    if not (is_located and tested.min() <= logs.value <= tested.max()):
        return none
    ratios = np.exp([logs.value, logs.low, logs.high])
    standard = choices["value_a"].iloc[0] if has_one_standard else np.nan
    return {"pse": Estimate(*(standard * ratios).tolist()), "pse_ratio": Estimate(*ratios.tolist())}


def _distinct_choices(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep each scored trial with a ratio once. It is `right` or not by its centred log odds."""
    table = trials.dropna(subset=["value_b", "ratio"])
    identifying = table.columns.intersection(["prompt", "text_a", "text_b", "cluster"])
    table = table.drop_duplicates(identifying).reset_index(drop=True)
    # Rounding, so that a tie is a tie whatever constant was added.
    chooses_a = (table["logit"] - bias(table)).round(9) > 0
    return table.assign(right=1.0 * (chooses_a == (table["key"] == "A")))


def _log_ratio(choices: pd.DataFrame) -> pd.Series:
    return abs(np.log(choices["value_a"] / choices["value_b"]))


def _fit_curve(choices: pd.DataFrame, distance: pd.Series) -> Curve:
    """Fit accuracy to a distance, with a bias for option A and one for each further format.

    The steepness is free. A lab's few levels say little about it, so there the curve is the usual
    cumulative Gaussian, unless a flatter one fits significantly better.
    """
    towards_a = np.where(choices["key"] == "A", 1.0, -1.0)
    has_positions = ~choices["order_unknown"] if "order_unknown" in choices else True
    sides = (
        towards_a[:, None] * np.c_[np.ones(len(choices)) * has_positions, _format_signs(choices)]
    )
    table = choices[["text_a", "text_b", "right"]].assign(distance=distance)
    by_prompt = table.groupby(["text_a", "text_b"], sort=False, as_index=False)
    prompts = by_prompt.mean().assign(trials=by_prompt.size()["size"])
    with np.errstate(divide="ignore"):
        log_distance = np.log(prompts["distance"].to_numpy())
    data = (
        prompts["right"].to_numpy(),
        prompts["trials"].to_numpy(float),
        log_distance,
        np.ones((len(prompts), 1)),
        sides[~table.duplicated(["text_a", "text_b"])],
    )
    fit = fit_errors(*data)
    if _are_repeated(prompts):
        gaussian = fit_errors(*data, gaussian=True)
        if fit.log_likelihood - gaussian.log_likelihood < _FLATTER_THAN_GAUSSIAN:
            fit = gaussian
    expected = fit.expected[by_prompt.ngroup().to_numpy()]
    return Curve(fit, prompts, log_likelihoods(table["right"].to_numpy(), expected))


def _format_signs(choices: pd.DataFrame) -> Predictors:
    """Make a column for each format but the plainest: 1 if A alone is in it, and -1 if B is."""
    forms = []
    for side in "ab":
        texts = choices[f"text_{side}"].tolist()
        spellings = map(spelling, texts, choices[f"value_{side}"].tolist())
        forms.append(np.array(list(map(form_of, texts, spellings, choices[f"format_{side}"]))))
    a, b = forms
    names, counts = np.unique(np.r_[a[a != b], b[a != b]], return_counts=True)
    # A plain numeral's form is empty, and so comes first.
    biased = names[counts >= FEWEST_MIXED_PAIRS][1:]
    return 1.0 * (a[:, None] == biased) - (b[:, None] == biased)


def _are_repeated(prompts: pd.DataFrame) -> bool:
    """Whether each level was answered many times, as in the method of constant stimuli."""
    return bool(prompts["trials"].mean() > 2)


def _is_above_chance(choices: pd.DataFrame) -> bool:
    apart = choices[choices["value_a"] != choices["value_b"]]
    return intervals.proportion(apart["right"].to_numpy(), clusters(apart)).low > 0.5


def _weber_fraction(choices: pd.DataFrame, curve: Curve) -> Estimate:
    """Read the fraction off a curve of the log ratio, unless the data don't settle it."""
    if clusters(choices).max() + 1 < FEWEST_PAIRS:
        return Estimate.refused(f"there are fewer than {FEWEST_PAIRS} pairs")
    if not _is_above_chance(choices):
        return Estimate.refused("the choices are not above chance")
    if curve.fit.lapse >= 0.5:
        return Estimate.refused("the fitted curve never reaches 75%")
    logs = curve.interval(*curve.fit.log_threshold(_INTERCEPT, 0.75))
    threshold, low, high = np.exp(np.clip([logs.value, logs.low, logs.high], -50, 3))
    tested = curve.prompts["distance"]
    # Between a lab's levels on either side of the standard, a Gaussian curve is interpolated.
    is_interpolated = _are_repeated(curve.prompts) and curve.fit.steepness == 1
    if threshold < tested.min() and not is_interpolated:
        return Estimate.refused("the threshold is below the tested ratios")
    if threshold > tested.max():
        return Estimate.refused("the threshold is above the tested ratios")
    if low < tested[tested > 0].min() and high > tested.max():
        return Estimate.refused("its interval spans every tested ratio")
    fraction = Estimate(*np.expm1([threshold, low, high]).tolist())
    if fraction.high > WIDEST_INTERVAL * fraction.low:
        return Estimate.refused(TOO_WIDE)
    return fraction


def ratio_tables(trials: Trials) -> Tables:
    """Fit each of a task's formats by ratio, and test that against the difference.

    `formats` has a row for each format, with its curve. `ratio` has one for the task. Its `lead` is
    the ratio model's log-likelihood over the difference model's, per trial, with Vuong's test,
    clustered by pair, as its interval. `graded` is the better model's lead over one whose errors
    don't depend on how far apart the operands are. `overlap` is Spearman's rho of ratio with
    difference.
    """
    choices = _distinct_choices(scored(trials.table, at_standard=True))
    if choices.empty:
        return {}
    task = choices[["domain", "task"]].iloc[0].to_dict()
    difference = abs(choices["value_a"] - choices["value_b"])
    distances = {
        "ratio": _log_ratio(choices),
        "difference": difference,
        "flat": np.sign(difference),
    }
    fits = pd.DataFrame(0.0, choices.index, list(distances))
    formats = []
    for name, part in choices.groupby("format"):
        curves = {model: _fit_curve(part, distances[model]) for model in distances}
        for model, curve in curves.items():
            fits.loc[part.index, model] = curve.log_likelihoods
        formats.append({**task, "format": name, **_format_row(part, curves["ratio"])})

    pairs = clusters(choices)
    better = fits[["ratio", "difference"]].sum().idxmax()
    row = {
        **task,
        "asks": "larger" if choices["favours"].iloc[0] > 0 else "smaller",
        "pairs": pairs.max() + 1,
        "overlap": spearman(distances["ratio"].to_numpy(), difference.to_numpy()),
        "one_option": one_option(choices["says_a"], choices["key"]),
        **_skill(choices),
        **intervals.mean((fits["ratio"] - fits["difference"]).to_numpy(), pairs).columns("lead"),
        **intervals.mean((fits[better] - fits["flat"]).to_numpy(), pairs).columns("graded"),
    }
    return {"ratio": pd.DataFrame([row]), "formats": pd.DataFrame(formats)}


def _skill(choices: pd.DataFrame) -> dict[str, float]:
    apart = choices[choices["value_a"] != choices["value_b"]]
    accuracy = intervals.proportion(apart["correct"].to_numpy(), clusters(apart))
    area = auc(apart["logit"].to_numpy(), (apart["key"] == "A").to_numpy(), clusters(apart))
    return accuracy.columns("accuracy") | area.columns("auc")


def _format_row(choices: pd.DataFrame, curve: Curve) -> dict[str, Any]:
    fraction = _weber_fraction(choices, curve)
    position_bias, *format_biases = curve.fit.biases
    return {
        "pairs": clusters(choices).max() + 1,
        **_skill(choices),
        "slope": np.exp(min(-curve.fit.parameters[0], 50)),
        "steepness": curve.fit.steepness,
        "bias": position_bias,
        "side_bias": format_biases[0] if len(format_biases) == 1 else np.nan,
        "lapse": curve.fit.lapse,
        **fraction.columns("weber_fraction"),
        "status": fraction.status,
        "note": fraction.reason,
    }
