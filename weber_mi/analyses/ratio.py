"""Do choices follow the ratio of two magnitudes, or their difference?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.analyses.answer import Answer, Judgement
from weber_mi.analyses.trials import clusters, one_option, scored
from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, stack
from weber_mi.core.tabular import Trials
from weber_mi.stats import intervals
from weber_mi.stats.choices import ChoiceFit, auc, fit_choices
from weber_mi.stats.intervals import Clusters
from weber_mi.stats.mantel import spearman

FEWEST_PAIRS = 30
"""For a format's Weber fraction, and for a test of the whole task."""
_ALIKE = 0.95
"""Above this `overlap`, Spearman's rho of ratio with difference, only a curve's shape is tested."""
_NEGLIGIBLE = 1e-3
"""Fits to choices that are nearly all right differ by this many nats a trial for no reason."""


def judge_choices(trials: Sequence[Trials]) -> Judgement:
    """The answer about choices, from a domain's tasks."""
    tables = stack(map(ratio_tables, trials))
    if "ratio" in tables:
        return Judgement({"ratio_dependent": ratio_answer(tables["ratio"])}, tables)
    no_ratios = Answer("cannot_tell", "This domain's task has no ratios.")
    return Judgement({"ratio_dependent": no_ratios}, tables)


def ratio_tables(trials: Trials) -> Tables:
    """`ratio` has a row for the task and `formats` one for each format. Both need ratios.

    Each format has its own slope, lapse, bias for the first option and bias for the operand that
    is rewritten. `lead` is the ratio model's log-likelihood over the difference model's, per
    trial: its interval is Vuong's test, clustered by pair. `graded` is the better model's lead over
    one whose errors don't depend on how far apart the operands are.
    """
    table = scored(trials.table).dropna(subset=["value_b", "ratio"])
    if table.empty:
        return {}
    same = table.columns.intersection(["prompt", "text_a", "text_b", "cluster"])
    table = table.drop_duplicates(same).reset_index(drop=True)
    index = table[["domain", "task"]].iloc[0].to_dict()
    lead, formats = np.zeros((2, len(table))), []
    for name, part in table.groupby("format"):
        a, b, favours = (
            part[column].to_numpy(float) for column in ("value_a", "value_b", "favours")
        )
        side = 1.0 * (part["format_a"] != "digits") - (part["format_b"] != "digits")
        by_ratio, by_difference, by_sign = (
            fit_choices(favours * x, side.to_numpy(), part["says_a"].to_numpy())
            for x in (np.log(a / b), a - b, np.sign(a - b))
        )
        for i, rival in enumerate((by_difference, by_sign)):
            lead[i, part.index] = by_ratio.log_likelihoods - rival.log_likelihoods
        formats.append({**index, "format": name, **_format_row(part, by_ratio)})
    pairs, a_all, b_all = clusters(table), table["value_a"], table["value_b"]
    row = {
        **index,
        "asks": "larger" if table["favours"].iloc[0] > 0 else "smaller",
        "pairs": pairs.max() + 1,
        "overlap": spearman(*(abs(x.to_numpy()) for x in (np.log(a_all / b_all), a_all - b_all))),
        "one_option": one_option(table["says_a"], table["key"]),
        **_skill(table, pairs),
        **intervals.mean(lead[0], pairs).columns("lead"),
        **intervals.mean(lead[1] - lead[0] * (lead[0].mean() < 0), pairs).columns("graded"),
    }
    return {"ratio": pd.DataFrame([row]), "formats": pd.DataFrame(formats)}


def ratio_answer(ratio: pd.DataFrame) -> Answer:
    """From a domain's rows of `ratio`. Its first task decides, and one for "smaller" checks it."""
    task, mirror = ratio.iloc[0], ratio[1:].query("asks == 'smaller'")
    lead, area = Estimate.of(task, "lead"), f"AUC {Estimate.of(task, 'auc'):z.2f}"
    for _, other in mirror[:1].iterrows():
        area += f", and {Estimate.of(other, 'auc'):z.2f} when asked for the smaller"
    if task["one_option"]:
        return Answer("cannot_tell", f"The model nearly always gives one answer ({area}).")
    if not task["accuracy_low"] > 0.5:
        return Answer("cannot_tell", f"The choices can't be told from guesses ({area}).")
    if task["pairs"] < FEWEST_PAIRS:
        return Answer("cannot_tell", f"There are fewer than {FEWEST_PAIRS} pairs ({area}).")
    if not task["overlap"] < _ALIKE:
        why = "Ratio and difference rank these pairs alike, so it takes more baselines"
        return Answer("cannot_tell", f"{why} ({area}).")
    if not task["graded_low"] > _NEGLIGIBLE:
        return Answer(
            "cannot_tell", f"Errors are not shown to be likelier on close pairs ({area})."
        )
    found = f"The ratio's lead over the difference is {lead:z.3f} nats a trial ({area})"
    answer = Answer("cannot_tell", f"{found}.", "log-likelihood lead per trial", lead)
    if (mirror["auc_high"] < 0.5).any():
        return answer._replace(evidence=f"{found}, but it prefers the larger whatever is asked.")
    if lead.low > 0 or lead.high < 0:
        return answer._replace(answer="yes" if lead.low > 0 else "no")
    return answer


def _skill(table: pd.DataFrame, pairs: Clusters) -> dict[str, float]:
    accuracy = intervals.proportion(table["correct"].to_numpy(), pairs)
    area = auc(table["logit"].to_numpy(), (table["key"] == "A").to_numpy(), pairs)
    return accuracy.columns("accuracy") | area.columns("auc")


def _format_row(part: pd.DataFrame, fit: ChoiceFit) -> dict[str, Any]:
    pairs = clusters(part)
    skill = _skill(part, pairs)
    fraction = _weber_fraction(part, pairs, fit, above_chance=skill["accuracy_low"] > 0.5)
    return {
        "pairs": pairs.max() + 1,
        **skill,
        **{name: getattr(fit, name) for name in ("slope", "bias", "side_bias", "lapse")},
        **fraction.columns("weber_fraction"),
        "status": fraction.status,
        "note": fraction.reason,
    }


def _weber_fraction(
    part: pd.DataFrame, pairs: Clusters, fit: ChoiceFit, *, above_chance: bool
) -> Estimate:
    tested = np.abs(np.log(part["value_a"] / part["value_b"]))
    if pairs.max() + 1 < FEWEST_PAIRS:
        return Estimate.refused(f"there are fewer than {FEWEST_PAIRS} pairs")
    if one_option(part["says_a"], part["key"]) or not above_chance:
        return Estimate.refused("the choices are not above chance")
    threshold = fit.threshold(pairs)
    if threshold.status != "ok":
        return threshold
    if not tested.min() <= threshold.value <= tested.max():
        side = "below" if threshold.value < tested.min() else "above"
        return Estimate.refused(f"the threshold is {side} the tested ratios")
    if threshold.low < tested.min() and threshold.high > tested.max():
        return Estimate.refused("its interval spans every tested ratio")
    return Estimate(*np.expm1([threshold.value, threshold.low, min(threshold.high, 50)]).tolist())
