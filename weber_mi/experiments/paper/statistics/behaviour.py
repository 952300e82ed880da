"""Paradigm B: how well does the model compare magnitudes, and does that depend on their ratio?"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from weber_mi.core.estimate import Estimate
from weber_mi.core.limits import RESAMPLES, require_resamples
from weber_mi.core.tabular import Result, Trials
from weber_mi.experiments.choices.weber_fraction import unbiased_fraction
from weber_mi.experiments.shared.sensitivity import sensitivity
from weber_mi.experiments.shared.trials import (
    NEARLY_ALL,
    clusters,
    of_one_task,
    one_option,
    pair_weights,
)
from weber_mi.stats import intervals
from weber_mi.stats.deviance import DevianceTest, deviance_test
from weber_mi.stats.psychometric import WeberFit, fit_weber_fraction
from weber_mi.stimuli.domain import PAPER_SEED

EXACT_ENTROPY = 0.1
UNINFORMATIVE = ("unscorable", "one_option", "chance", "below_chance")
"""The statuses of a task on which the model's choices show no skill."""


@dataclass(frozen=True, eq=False)
class Behaviour(Result):
    """What `wm.behaviour` returns for one task. `table` has one row.

    `status` is "ok", "ceiling", "chance", "below_chance", "one_option" or "unscorable", and
    `summary` says it in words. `by_ratio` has the accuracy at each ratio, and `fits` the paper's
    psychometric fit of each baseline and of all together.

    Example:
        >>> result = wm.behaviour(lm.choose(wm.comparisons("numerical").sample(5)))
        >>> status, fraction = result.status, result.weber_fraction
    """

    status: str
    summary: str
    accuracy: Estimate
    weber_fraction: Estimate
    by_ratio: pd.DataFrame = field(repr=False)
    fits: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "behaviour": self.table,
            "accuracy_by_ratio": self.by_ratio,
            "psychometric": self.fits,
        }


def behaviour(
    trials: Trials, *, resamples: int = RESAMPLES, seed: int = PAPER_SEED, remove_bias: bool = True
) -> Behaviour:
    """Score a model's answers to one task: accuracy, biases and the Weber fraction (Paradigm B).

    The Weber fraction is the ratio at which 75% of answers are right, less one. The paper fits it
    to raw accuracy, which a lean towards one option lowers. Ours sets that lean aside.

    Args:
        trials: From `lm.choose` or `wm.read_trials`.
        resamples: Bootstrap draws for the interval of the paper's estimator.
        seed: Of those draws.
        remove_bias: If False, `weber_fraction` is the paper's estimator too.

    Returns:
        `Behaviour`. Its `table` has one row, for the `n` trials of a `domain` and `task`. An
        estimate `x` comes with `x_low` and `x_high`. The columns are:

        - skill: `accuracy` beside `chance`; `status` and its `summary` in words; `p_correct`, the
        mean probability of the right option; `auc`, which a bias can't lower, and `can_compare`,
        which goes by it; and `accuracy_slope`, on the log ratio;
        - the answers: `first_option_rate`, the counts of `ties` and `invalid` ones, the options'
        mean `option_mass`, the mean `entropy`, and `exact_processing`, which says that most trials
        have under 0.1 nats;
        - ratio against difference: the paper's `delta_deviance`, which is positive where the ratio
        fits better, its `deviance_p`, and `vuong_p`, which allows for models that are not nested;
        - the threshold: `weber_fraction` with its `weber_status` and `weber_note`, whether it has
        the `bias_removed`, and `paper_weber_fraction` with its `paper_weber_note`.

    Example:
        >>> result = wm.behaviour(lm.choose(wm.comparisons("numerical").sample(5)))
    """
    require_resamples("resamples", resamples)
    table = of_one_task(trials)
    index = table[["domain", "task"]].iloc[0].to_dict()
    accuracy = intervals.proportion(table["correct"].to_numpy(), clusters(table))
    status, summary = _status(table, accuracy)

    skill = sensitivity(table)
    slope = _accuracy_slope(table)
    hidden_by_bias = status in UNINFORMATIVE and skill["can_compare"]
    if hidden_by_bias:
        summary += f", though its log odds do discriminate the magnitudes (AUC {skill['auc']:.2f})"
    if slope.high < 0:
        summary += ", and its accuracy falls as the ratio grows"

    fits: dict[str, WeberFit] = {}
    if status != "ok":
        papers = Estimate.refused(summary)
    elif table["ratio"].isna().all():
        papers = Estimate.refused("this task has no ratios")
    else:
        groups = {"all": table} | {f"{b:g}": part for b, part in table.groupby("baseline")}
        fits = {name: _fit(part, resamples, seed) for name, part in groups.items()}
        papers = fits["all"].fraction
    fraction = unbiased_fraction(table) if remove_bias else papers
    if fraction.status != "ok" and papers.status != "ok" and not hidden_by_bias:
        fraction = papers  # Neither has a value, and the paper's reason says more.

    row = {
        **index,
        "n": len(table),
        **accuracy.columns("accuracy"),
        "status": status,
        **_descriptives(table),
        **(DevianceTest() if status in UNINFORMATIVE else deviance(table))._asdict(),
        **fraction.columns("weber_fraction"),
        "weber_status": fraction.status,
        "weber_note": fraction.reason,
        "summary": summary,
        "bias_removed": remove_bias,
        **papers.columns("paper_weber_fraction"),
        "paper_weber_note": papers.reason,
        "can_compare": skill["can_compare"],
        **slope.columns("accuracy_slope"),
    }
    curves = pd.DataFrame([{**index, "baseline": b, **_fit_row(fit)} for b, fit in fits.items()])
    by_ratio = _by_ratio(table, index)
    return Behaviour(pd.DataFrame([row]), status, summary, accuracy, fraction, by_ratio, curves)


def _status(table: pd.DataFrame, accuracy: Estimate) -> tuple[str, str]:
    """Whether the answers show any skill, as a `status` and a sentence."""
    ties = table["tie"].mean()
    first = table["says_a"].mean()
    if ties > 0.5:
        return (
            "unscorable",
            f"the two options tie on {ties:.0%} of trials, so the task cannot be scored",
        )
    if one_option(table["says_a"], table["key"]):
        letter, place = ("A", "first") if first > 0.5 else ("B", "second")
        lettered = "option_a" not in table or table["option_a"].iloc[0][0] == "A"
        answer = f'"{letter}"' if lettered else f"with the {place} number"
        share = max(first, 1 - first)
        often = "throughout" if share == 1 else f"on {share:.1%} of trials"
        return "one_option", f"the model answers {answer} {often}, whichever is larger"
    lead = intervals.mean((table["correct"] - table["chance"]).to_numpy(), clusters(table))
    level = f"{accuracy.value:.1%} correct, where chance is {table['chance'].mean():.0%}"
    if lead.high < 0:
        return "below_chance", f"the model is below chance ({level})"
    if not lead.low > 0:
        return "chance", f"the model can't be told from chance ({level})"
    if accuracy.value >= NEARLY_ALL:
        return "ceiling", f"the model is at ceiling ({level})"
    return "ok", f"the model is above chance and below ceiling ({level})"


def _accuracy_slope(table: pd.DataFrame) -> Estimate:
    """The slope of a straight line through accuracy against the log ratio."""
    if table["ratio"].isna().any() or table["ratio"].nunique() < 2:
        return Estimate.refused("the ratio doesn't vary")
    x = np.log(table["ratio"].to_numpy(float))
    y = table["correct"].to_numpy()
    return intervals.ratio((x - x.mean()) * (y - y.mean()), (x - x.mean()) ** 2, clusters(table))


def _descriptives(table: pd.DataFrame) -> dict[str, float]:
    key_is_a = table["key"] == "A"
    exact = table["entropy"] < EXACT_ENTROPY
    return {
        "chance": table["chance"].mean(),
        "p_correct": expit(table["logit"].where(key_is_a, -table["logit"])).mean(),
        "auc": roc_auc_score(key_is_a, table["logit"]) if key_is_a.nunique() > 1 else np.nan,
        "first_option_rate": table["says_a"].mean(),
        "ties": int(table["tie"].sum()),
        "option_mass": table["option_mass"].mean(),
        "invalid": int((~table["valid"]).sum()) if table["valid"].notna().all() else np.nan,
        "entropy": table["entropy"].mean(),
        "exact_processing": exact.mean() > 0.5 if table["entropy"].notna().all() else np.nan,
    }


def deviance(table: pd.DataFrame) -> DevianceTest:
    """The paper's H2, ratio against difference, on nominal values and valid answers."""
    table = table.assign(weight=pair_weights(table))
    table = table[table["valid"].fillna(True) & table["ratio"].notna()]
    ratio, baseline, correct, weight = (
        table[column].to_numpy(float) for column in ("ratio", "baseline", "correct", "weight")
    )
    return deviance_test(np.log(ratio), baseline * (ratio - 1), correct, weight, clusters(table))


def _fit(table: pd.DataFrame, resamples: int, seed: int) -> WeberFit:
    # Position correction: at each ratio, every baseline and both keys weigh the same.
    side = table.groupby(["ratio", "baseline", "key"])["key"].transform("size")
    weight = (1 / side) / (1 / side).groupby(table["ratio"]).transform("mean")
    return fit_weber_fraction(
        table["ratio"].to_numpy(float),
        table["correct"].to_numpy(),
        weight.to_numpy(),
        clusters(table),
        resamples=resamples,
        rng=np.random.default_rng(seed),
    )


def _fit_row(fit: WeberFit) -> dict[str, float | str]:
    intercept, slope, lapse = [term[0] for term in fit.curve] if fit.curve else [np.nan] * 3
    return {
        "mu": -intercept / slope,
        "sigma": 1 / slope,
        "lapse": lapse,
        **fit.fraction.columns("weber_fraction"),
        "status": fit.fraction.status,
        "note": fit.fraction.reason,
    }


def _by_ratio(table: pd.DataFrame, index: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **index,
            "ratio": ratio,
            "n": len(part),
            **intervals.proportion(part["correct"].to_numpy(), clusters(part)).columns("accuracy"),
        }
        for ratio, part in table.groupby("ratio")
    )
