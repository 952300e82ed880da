"""The verdict `ratio_dependent`: does confidence follow the ratio, and not the difference?"""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import (
    Answer,
    Question,
    Rule,
    first_that_holds,
    grid_only,
    unsettled,
)
from weber_mi.experiments.choices.accounts import MAGNITUDE, unbeaten_shortcut
from weber_mi.experiments.choices.psychophysics import (
    Psychophysics,
)
from weber_mi.experiments.choices.rules.measured import Measured, by_template
from weber_mi.figures.cells import comparison_in_words
from weber_mi.stats.intervals import FEWEST_WORDINGS

_NOTABLE_R2 = 0.05
"""From this R² on, the evidence says how much the unit or format alone explains."""

RATIO_DEPENDENT = Question(
    "ratio_dependent",
    "Does confidence follow the ratio rather than the difference?",
    "held-out R² of the ratio minus that of the difference",
    summary=grid_only,
    label="ratio dependence of confidence",
    background="Confidence is the log odds of the correct answer. We predict it from the ratio of "
    "the two magnitudes, from their difference, and from heuristics such as comparing first "
    "digits.",
)


def judge_confidence(measured: Measured) -> Answer:
    fit = measured.fit
    obstacles = list(_without_a_common_exponent(fit))
    if any(rule.holds for rule in obstacles):
        return first_that_holds(obstacles, _skill(fit.table))
    r2 = fit.accounts.set_index("account")["held_out_r2"]
    text = (
        f"On held-out pairs, the ratio predicts confidence with R² = {r2['ratio']:z.2f}, and the "
        f"difference with R² = {r2['difference']:z.2f}."
    )
    if r2["constant"] >= _NOTABLE_R2:
        text += (
            " A baseline that knows only the operands' units and notation has R² = "
            f"{r2['constant']:.2f}."
        )
    difference = fit.accounts.set_index("account").loc["difference"]
    best_heuristic = r2.drop(list(MAGNITUDE)).max()
    return first_that_holds(
        _confidence_rules(measured, difference, best_heuristic),
        text + measured.scope,
        effect=Estimate.of(difference, "ratio_lead"),
        control_effect=best_heuristic - r2["difference"],
        compared_with="the best heuristic",
    )


def _skill(table: pd.DataFrame) -> str:
    if not table["can_compare"].all() or table["auc"].isna().any():
        return ""
    area = table["auc"].mean()
    how = "nearly perfectly" if area >= 0.99 else "better than chance"
    right = table["unbiased_accuracy"].mean()
    return f"The model compares {how} (AUC {area:.2f}, bias-corrected accuracy {right:.0%})."


def _without_a_common_exponent(fit: Psychophysics) -> Iterator[Rule]:
    """List the conditions under which the templates' confidence can't be pooled."""
    table = fit.table
    with_k = table[table["trend"] == "rises"].dropna(subset="k_confidence")
    without_k = table.drop(with_k.index).sort_values(["trend", "task"])
    too_few = partial(Rule, answer="cannot_tell", reason="too_few_data")
    if with_k.empty:
        first = without_k.iloc[0]
        why = first.note or "the pairs are too few to test the ratio against its alternatives"
        yield too_few(
            (table["trend"] == "unclear").any() or not table["note"].any(),
            says=f"No exponent k was fitted, because {why}. More pairs, of more magnitudes and "
            "ratios, would settle it.",
        )
        yield Rule(
            True,
            "cannot_tell",
            f"No exponent k was fitted, because {why}.",
            reason="not_applicable",
            in_words="" if first.trend == "rises" else "confidence does not rise with distance",
        )
        return
    if len(with_k) <= len(without_k):
        one = with_k.iloc[0]
        other = without_k.iloc[0]
        yield too_few(
            True,
            says=f"The prompt templates disagree: {comparison_in_words(one.task)} gives k = "
            f"{Estimate.of(one, 'k_confidence'):z.2f}, but in {comparison_in_words(other.task)}, "
            f"{other.note}. More pairs or templates would settle it.",
        )
    some_by_difference = (with_k["k_confidence_high"] < 0.5).any()
    some_by_ratio = (with_k["k_confidence_low"] > 0.5).any()
    yield too_few(
        len(table) < FEWEST_WORDINGS and some_by_difference and some_by_ratio,
        says=f"The prompt templates disagree: k is {by_template(with_k, 'k_confidence')}. More "
        "templates would settle it.",
    )
    yield too_few(
        fit.accounts.empty,
        says="More distinct pairs are needed to test the ratio against its alternatives.",
    )


def _confidence_rules(
    measured: Measured, difference: pd.Series, best_heuristic: float
) -> Iterator[Rule]:
    k = f"k = {measured.fit.k_confidence:z.2f}"
    r2_of_ratio = measured.fit.accounts.set_index("account").loc["ratio", "held_out_r2"]
    fits = (
        f"R² is {r2_of_ratio:z.2f} for the ratio, {difference.held_out_r2:z.2f} for the difference"
    )
    scope = (
        f"For {measured.things}, the difference needed for a given confidence grows with "
        f"magnitude to the power {k}"
    )
    exponent = (
        f"The difference needed for a given confidence grows with magnitude to the power {k}."
    )
    yield Rule(
        difference.beats_ratio,
        "no",
        exponent,
        in_words=f"no: {fits}",
        headline=f"{scope}: confidence follows the difference, and not the ratio.",
    )
    reason = unsettled(Estimate.of(difference, "ratio_lead"), 2 * _NOTABLE_R2)
    more = " More pairs would settle it." if reason == "too_few_data" else ""
    yield Rule(
        not difference.beaten_by_ratio,
        "cannot_tell",
        f"The R² of the ratio and that of the difference do not differ significantly.{more}",
        reason=reason,
    )
    heuristic = unbeaten_shortcut(measured.fit.accounts)
    yield Rule(
        bool(heuristic),
        "cannot_tell",
        f"The ratio predicts better than the difference, but {heuristic}.",
        reason="rival",
    )
    yield Rule(
        True,
        "yes",
        f"The heuristics, alone or combined, reach at most R² = {max(best_heuristic, 0):.2f}. "
        f"{exponent}",
        in_words=f"yes: {fits}",
        headline=f"{scope}: confidence follows the ratio more than the difference.",
    )
