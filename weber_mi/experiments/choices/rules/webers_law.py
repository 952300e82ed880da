"""The verdict `webers_law`: does the threshold grow in proportion to magnitude?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import (
    Answer,
    Question,
    Rule,
    first_that_holds,
    headlines,
    unsettled,
)
from weber_mi.core.tables import Tables
from weber_mi.experiments.choices.accounts import better_shortcut, unbeaten_shortcut
from weber_mi.experiments.choices.psychophysics import (
    Psychophysics,
)
from weber_mi.experiments.choices.rules.measured import Measured, by_template
from weber_mi.figures.cells import cell, listed
from weber_mi.stats.intervals import FEWEST_WORDINGS

TOLERANCE = 0.25
"""How far k may be from 1 under Weber's law."""
BAND = (1 - TOLERANCE, 1 + TOLERANCE)
_RANGE = f"the equivalence range, {BAND[0]}-{BAND[1]}"


def _summary(tables: Tables) -> list[str]:
    """Give the finding on errors or, where those say nothing, the one on confidence."""
    return headlines(tables, "webers_law", "ratio_dependent")


WEBERS_LAW = Question(
    "webers_law",
    "Do the model's errors follow Weber's law?",
    "exponent k of the threshold (Weber's law: 1)",
    BAND,
    summary=_summary,
    label="Weber's law in errors",
    background="The threshold is the smallest difference that the model reliably detects. We fit "
    "it as a power of magnitude with exponent k, using close pairs (a ratio of at most 3). "
    "Weber's law predicts k = 1, and a constant threshold gives k = 0. A yes requires the 95% CI "
    "of k to lie within an equivalence range around 1. The Weber fraction is the threshold "
    "divided by the magnitude.",
)


def judge_errors(measured: Measured) -> Answer:
    """Judge by the core pairs' k, unless the longer numbers have one."""
    fits = [fit for fit in (measured.fit, measured.longer) if fit and "errors" in fit.support]
    text = " ".join(_errors_in_words(fit.support["errors"].iloc[0]) for fit in fits)
    text += measured.scope
    with_exponent = [fit for fit in fits if fit.k_errors.status == "ok"]
    if not with_exponent:
        errors = [fit.support["errors"].iloc[0] for fit in fits]
        return first_that_holds(_rules_without_exponent(measured, errors), text)
    deciding = with_exponent[-1]
    k = deciding.k_errors
    text += (
        f" {'On the latter range, the' if len(fits) > 1 else 'The'} threshold grows with "
        f"magnitude to the power k = {k:z.2f}."
    )
    if deciding.table["within_units"].any():
        text += " This exponent is fitted within each unit."
    rules = _exponent_rules(measured, deciding)
    return first_that_holds(
        rules, text, effect=k, control_effect=0.0, compared_with="a constant threshold"
    )


def _errors_in_words(errors: pd.Series) -> str:
    """Say how many errors a row of `errors` counts, and on what."""
    values = "numerals" if errors.of_numerals else "magnitudes"
    templates = f"{errors.wordings} prompt template{'s' if errors.wordings > 1 else ''}"
    judged = "close pairs" if errors.both_orders else "trials"
    judged += " with equal token counts" if errors.equal_tokens else ""
    judged += ", after averaging over both orders" if errors.both_orders else ""
    return (
        f"For {values} from {cell(errors.smallest)} to {cell(errors.largest)} in {templates}, the "
        f"model errs on {errors.errors:,} of {errors.judgements:,} {judged}."
    )


def _rules_without_exponent(measured: Measured, ranges: list[pd.Series]) -> Iterator[Rule]:
    """`ranges` has the core pairs' row of `errors`, and then any longer numbers'."""
    errors = ranges[0]
    if errors.biased_format and not errors.faultless:
        way = "favours" if errors.favours_format else "underrates"
        side = "smaller" if errors.favours_format else "larger"
        share = f"{errors.format_errors:,} of {errors.errors:,} errors"
        bias = f"the model {way} an operand that is {errors.biased_format}"
        yield Rule(
            True,
            "cannot_tell",
            f"No exponent k was fitted, because {bias}. In {share}, such an operand is the {side} "
            "one.",
            reason="rival",
            in_words="cannot tell: a format bias explains the errors",
            headline=f"For {measured.things}, {bias} ({share}): Weber's law cannot be tested.",
        )
    no_exponent = (
        f"No exponent k was fitted, because {errors.note}. More trials, on closer pairs and at "
        "more magnitudes, would settle it."
    )
    yield Rule(pd.isna(errors.largest_fraction), "cannot_tell", no_exponent, reason="too_few_data")
    bound = f"{100 * errors.largest_fraction:.2g}%"
    bounded = (
        f"The data give only an upper limit on the threshold. A relative difference of {bound} is "
        "already enough for the model to be right three times in four."
    )
    if errors.no_threshold:
        yield from _exact_rules(measured, ranges, bound)
    yield Rule(
        True,
        "cannot_tell",
        f"{bounded} {no_exponent}",
        reason="too_few_data",
        in_words=f"cannot tell: k not fitted, threshold below {bound} of the magnitude",
    )


def _exact_rules(measured: Measured, ranges: list[pd.Series], bound: str) -> Iterator[Rule]:
    """Word the verdict on a model whose near pairs show no threshold."""
    widest = [errors for errors in ranges if errors.no_threshold][-1]
    reach = (
        cell(widest.largest) if widest is ranges[0] else f"{len(f'{widest.largest:.0f}')} digits"
    )
    finest = f"{widest.finest_accuracy:.0%} of the closest large pairs"
    if widest.both_orders:
        finest += f" over both orders ({widest.finest_single_accuracy:.0%} in single prompts)"
    says = (
        f"No threshold is measurable up to {reach}: the model is correct on {finest}. The Weber "
        f"fraction at 75% correct is below {bound}."
    )
    headline = (
        f"For {measured.things} up to {reach}, the model is correct on {finest}: it has no "
        "measurable threshold, so Weber's law does not hold."
    )
    if len(failures := measured.failures):
        yield Rule(
            True,
            "no",
            f"{says} However, the model fails on {listed(failures['kind'])}.",
            in_words=f"no threshold up to {reach}, but other pairs fail",
            headline=headline,
        )
    if len(doubts := measured.doubts):
        yield Rule(
            True,
            "no",
            f"{says} However, the model may fail on {doubts['kind'].iloc[0]}.",
            in_words=f"no threshold up to {reach}, but other pairs may fail",
            headline=headline,
        )
    yield Rule(
        not (ranges[0].exact and widest.exact),
        "no",
        says,
        in_words=f"no threshold up to {reach}{', over both orders' if widest.both_orders else ''}",
        headline=headline,
    )
    yield Rule(
        True,
        "no",
        f"The model is exact. {says}",
        in_words=f"exact to {reach}",
        headline=f"For {measured.things} up to {reach}, the model is exact even on the closest "
        f"pairs (Weber fraction below {bound}): Weber's law does not hold.",
    )


def _for_range(measured: Measured, errors: pd.Series) -> str:
    return f"For {measured.things} from {cell(errors.smallest)} to {cell(errors.largest)}"


def _exponent_rules(measured: Measured, fit: Psychophysics) -> Iterator[Rule]:
    """A yes needs a k near 1 that holds across the range, and a ratio that beats the heuristics."""
    k = fit.k_errors
    errors = fit.support["errors"].iloc[0]
    accounts = fit.support["error_accounts"]
    words = f"k = {k:z.2f}" if k.high - k.low < 0.5 else f"k = {k:z.1f}"
    way = "steeper" if k.value > 1 else "shallower"
    pace = "faster" if k.value > 1 else "more slowly"
    small, large, bend = (Estimate.of(errors, name) for name in ("k_small", "k_large", "bend"))
    bends = not bend.low <= 0 <= bend.high
    halves = (
        f"The exponent is {small:z.1f} for magnitudes below {cell(round(errors.middle))}, and "
        f"{large:z.1f} above."
    )

    def headline(ruling: str) -> str:
        return (
            f"{_for_range(measured, errors)}, the discrimination threshold grows with magnitude "
            f"to the power k = {k:z.2f}: {ruling}."
        )

    undecided = headline("Weber's law (k = 1) is neither shown nor ruled out")
    heuristic = better_shortcut(accounts)
    yield Rule(
        bool(heuristic),
        "no" if _is_outside(k) else "cannot_tell",
        f"However, {heuristic} predicts the errors better than a threshold with any exponent.",
        reason="rival",
        in_words="a heuristic explains the errors",
        headline=f"{_for_range(measured, errors)}, {heuristic} explains the model's errors better "
        "than magnitude and difference do.",
    )
    yield Rule(
        _templates_disagree(fit.table),
        "cannot_tell",
        f"The prompt templates disagree: k is {by_template(fit.table, 'k_errors')}. More "
        "templates would settle it.",
        reason="too_few_data",
        headline=undecided,
    )
    yield Rule(
        _is_outside(k),
        "no",
        f"The 95% CI lies outside {_RANGE}. {halves if bends else ''}",
        in_words=f"{way}: {words}",
        headline=headline(f"it grows {pace} than Weber's law (k = 1) predicts"),
    )
    yield Rule(
        bends and (_is_outside(small) or _is_outside(large)),
        "no",
        halves,
        in_words=f"uneven: k goes from {small.value:z.1f} to {large.value:z.1f}",
        headline=headline("k varies across the range, so Weber's law (k = 1) does not hold"),
    )
    is_within = BAND[0] <= k.low <= k.high <= BAND[1]
    reason = unsettled(k, 2 * TOLERANCE)
    more = "templates or pairs" if errors.wordings >= FEWEST_WORDINGS else "trials"
    remedy = f" More {more} would settle it." if reason == "too_few_data" else ""
    yield Rule(
        not is_within and not k.low <= 1 <= k.high,
        "cannot_tell",
        f"The 95% CI excludes 1 but overlaps {_RANGE}.{remedy}",
        reason=reason,
        in_words=f"{way}: {words}",
        headline=headline(
            f"it grows {pace} than Weber's law (k = 1) predicts, though perhaps only slightly"
        ),
    )
    yield Rule(
        not is_within,
        "cannot_tell",
        f"The 95% CI includes 1 but extends beyond {_RANGE}.{remedy}",
        reason=reason,
        in_words=f"{'in between' if reason == 'in_between' else 'cannot tell'}: {words}",
        headline=undecided,
    )
    yield Rule(
        bends and not all(BAND[0] <= half.value <= BAND[1] for half in (small, large)),
        "cannot_tell",
        f"However, the exponent may vary across the range. {halves} More pairs would settle it.",
        reason="too_few_data",
        in_words=f"cannot tell: {words}",
        headline=undecided,
    )
    heuristic = unbeaten_shortcut(accounts)
    yield Rule(
        bool(heuristic), "cannot_tell", f"However, {heuristic}.", reason="rival", headline=undecided
    )
    if len(failures := measured.failures):
        yield Rule(
            True,
            "cannot_tell",
            "Weber's law holds on the close pairs, but the model fails on "
            f"{listed(failures['kind'])}.",
            reason="in_between",
            in_words=f"on close pairs only: {words}",
            headline=headline("Weber's law (k = 1) holds, but on close pairs only"),
        )
    if len(doubts := measured.doubts):
        yield Rule(
            True,
            "cannot_tell",
            "Weber's law holds on the close pairs, but the model may fail on "
            f"{doubts['kind'].iloc[0]}. More pairs would settle it.",
            reason="too_few_data",
            in_words=f"on close pairs at least: {words}",
            headline=headline("Weber's law (k = 1) holds, but perhaps on close pairs only"),
        )
    yield Rule(
        True,
        "yes",
        "The law holds for both small and large magnitudes, and the ratio predicts the errors "
        "better than every heuristic.",
        in_words=f"yes: {words}",
        headline=headline("the errors follow Weber's law (k = 1)"),
    )


def _is_outside(k: Estimate) -> bool:
    return k.high < BAND[0] or k.low > BAND[1]


def _templates_disagree(table: pd.DataFrame) -> bool:
    """Whether the templates clearly differ, and are too few for the interval to count that."""
    ks = table.dropna(subset="k_errors")
    are_apart = ks["k_errors_low"].max() > ks["k_errors_high"].min()
    return len(table) < FEWEST_WORDINGS and are_apart and np.ptp(ks["k_errors"]) > TOLERANCE
