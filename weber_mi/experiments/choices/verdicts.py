"""The verdicts on choices: can the model compare, and do confidence and errors follow the ratio?

Each is an ordered list of rules. The first that holds gives the answer, the end of its evidence,
and its sentence on the report's first screen.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, Question, Rule, first_that_holds, unsettled
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.accounts import MAGNITUDE, better_shortcut, unbeaten_shortcut
from weber_mi.experiments.choices.cues import AMONG_DECIMALS, ONE_UNIT, cue_in_words, deciding_cue
from weber_mi.experiments.choices.fit import FARTHER
from weber_mi.experiments.choices.psychophysics import (
    GUESSES,
    Psychophysics,
    mean_auc,
    psychophysics,
)
from weber_mi.experiments.shared.sensitivity import LEAST_AUC, sensitivity
from weber_mi.experiments.shared.trials import NEARLY_ALL, has_choices_only, scored
from weber_mi.figures.cells import MOST_NAMED, cell, domains_in_words
from weber_mi.stats.intervals import FEWEST_WORDINGS, wilson
from weber_mi.stimuli.cues import NUMERALS

TOLERANCE = 0.25
"""How far k may be from 1 under Weber's law."""
BAND = (1 - TOLERANCE, 1 + TOLERANCE)
_RANGE = f"the equivalence range, {BAND[0]}-{BAND[1]}"
_NOTABLE_R2 = 0.05
"""From this R² on, the evidence says how much the unit or format alone explains."""
_ONE_PLACE = (
    "The right answer is always in one place, so a bias would pass for skill. Ask both orders."
)


class _Measured(NamedTuple):
    """What the rules read."""

    fit: Psychophysics
    area: Estimate
    """The templates' mean AUC."""
    reversed_area: Estimate
    """The AUC when the model is asked for the smaller value instead."""
    longer: Psychophysics | None
    choices_only: bool

    @property
    def things(self) -> str:
        """What is compared, such as "numbers"."""
        return domains_in_words([self.fit.table["domain"].iloc[0]])

    @property
    def scope(self) -> str:
        """A sentence that limits a result to its templates, if they are too few to be a sample."""
        count = len(self.fit.table)
        is_few = 1 < count < FEWEST_WORDINGS
        return f" This is about these {count} prompt templates only." if is_few else ""


def judge_choices(
    wordings: Sequence[Trials],
    others: Sequence[Trials] = (),
    frequency: pd.DataFrame | None = None,
    *,
    longer: Sequence[Trials] = (),
    note: str = "",
) -> Judgement:
    """Answer the three questions from prompt templates of one comparison.

    One of the `others` that asks for the smaller value is a control. `longer` has the same
    templates on larger numbers. `note` is added to the evidence on whether the model can compare.
    """
    fit = psychophysics(wordings, frequency=frequency)
    area, influences = mean_auc(wordings, fit.table)
    measured = _Measured(
        fit=fit,
        area=area,
        reversed_area=_reversed_area(wordings[0], others),
        longer=psychophysics(longer) if longer else None,
        choices_only=all(has_choices_only(scored(trials.table)) for trials in wordings),
    )
    ability = _judge_ability(measured, note)
    doubts = list(_doubts(measured, ability))
    if any(rule.holds for rule in doubts):
        confidence = errors = first_that_holds(doubts)
    else:
        confidence = _judge_confidence(measured)
        errors = _judge_errors(measured)

    tables = [fit.tables(), {"influences": influences.assign(domain=fit.table["domain"].iloc[0])}]
    if measured.longer:
        tables.append({"errors": measured.longer.support["errors"].assign(stimuli="longer")})
    answers = {"can_compare": ability, "ratio_dependent": confidence, "webers_law": errors}
    return Judgement(answers, stack(tables))


def judge_by_pilot(domain: str, tried: pd.DataFrame) -> Judgement:
    """Judge a task that has no pairs, such as the years, or a model that failed every pilot."""
    things = domains_in_words([domain])
    chosen = tried.dropna(subset="rank").sort_values("rank")

    def ability_rules() -> Iterator[Rule]:
        yield Rule(
            chosen.empty,
            "no",
            f"It failed the pilot of {', '.join(tried['task'])}.",
            headline=f"It can't compare {things} in any task that was tried.",
        )
        best = chosen.iloc[0]
        yield Rule(
            True,
            "yes",
            f"The pilot chose {best.task}: {best.unbiased_accuracy:.0%} correct on {best.pairs} "
            "pilot pairs.",
            headline=f"It can compare {things}.",
        )

    not_applicable = partial(Rule, answer="cannot_tell", reason="not_applicable")
    no_exponent = first_that_holds(
        [
            not_applicable(chosen.empty, says="The model failed the pilot of every task."),
            not_applicable(True, says="The task has no ratios."),
        ]
    )
    answers = dict.fromkeys(("ratio_dependent", "webers_law"), no_exponent)
    return Judgement({"can_compare": first_that_holds(ability_rules()), **answers}, {})


def _reversed_area(first: Trials, others: Sequence[Trials]) -> Estimate:
    """Return the AUC of a task that asks for the smaller, where the first asks for the larger."""
    # A task with options of its own, such as "rose" and "fell", has no such mirror.
    is_lettered = "option_a" not in first.table or first.table["option_a"].iloc[0][0] == "A"
    mirrors = [trials for trials in others if trials.table["favours"].iloc[0] < 0]
    if not (mirrors and is_lettered and first.table["favours"].iloc[0] > 0):
        return Estimate(np.nan)
    return Estimate.of(sensitivity(scored(mirrors[0].table)), "auc")


# Can it compare?


def _judge_ability(measured: _Measured, note: str) -> Answer:
    table = measured.fit.table
    where = table["task"].iloc[0] if len(table) == 1 else f"{len(table)} prompt templates"
    text = f"In {where}, {table['unbiased_accuracy'].mean():.0%} of its single answers are correct"
    if measured.area.status == "ok":
        text += "" if measured.choices_only else " once its bias towards one option is removed"
        text += f", and the AUC is {measured.area:.2f}"
    text = f"{text}.{measured.scope} {note}".strip()
    return first_that_holds(_ability_rules(measured), text, effect=measured.area)


def _ability_rules(measured: _Measured) -> Iterator[Rule]:
    fit = measured.fit
    area = measured.area
    things = measured.things
    unable = f"It can't compare {things} in any task that was tried."
    yield Rule(
        measured.reversed_area.high < 0.5,
        "no",
        "But it prefers the larger whatever is asked: when asked for the smaller, its AUC is "
        f"{measured.reversed_area:z.2f}.",
        in_words="no: it prefers the larger",
        headline=f"Of two {things} it picks the larger, even when it is asked for the smaller.",
    )
    if area.status != "ok":
        yield Rule("errors" in fit.support, "cannot_tell", _ONE_PLACE, reason="too_few_data")
        yield Rule(fit.table["can_compare"].all(), "yes", "", headline=f"It can compare {things}.")
        yield Rule(True, "no", "", headline=unable)
    cues = rows(fit.support, "cues")
    if (cue := deciding_cue(cues)) is not None:
        yield Rule(
            True,
            "no",
            f"But it goes by {cue.cue}: {cue_in_words(cue)}.",
            in_words=f"no: it goes by {cue.cue}",
            headline=f"For {things} it goes by {cue.cue}, and not by the magnitude: where that "
            f"misleads, it is {cue.misleads:.0%} correct.",
        )
    yield Rule(
        area.value < LEAST_AUC and fit.k_errors.status == "ok",
        "cannot_tell",
        f"That is below {LEAST_AUC}, but it does better on pairs that are further apart.",
        reason="in_between",
        in_words=f"weakly: AUC {area.value:.2f}",
        headline=f"It compares {things} only weakly (AUC {area.value:.2f}).",
    )
    yield Rule(
        area.high < LEAST_AUC,
        "no",
        f"That is below {LEAST_AUC}.",
        in_words=f"no: AUC {area.value:.2f}",
        headline=unable,
    )
    yield Rule(
        area.value < LEAST_AUC or area.low <= 0.5,
        "cannot_tell",
        f"More pairs would show whether it reaches {LEAST_AUC}.",
        reason=unsettled(area, 0.1),
    )
    # CUES
    by_name = {cue.cue: cue for _, cue in cues.iterrows()}
    for name, in_words in {
        ONE_UNIT: "only within a unit",
        NUMERALS: "only where the numerals agree",
    }.items():
        if (cue := by_name.get(name)) is not None:
            yield Rule(
                cue.misleads_low <= 0.5 and cue.misleads < cue.agrees_low,
                "cannot_tell",
                f"But it may go by {cue.cue}: {cue_in_words(cue)}.",
                reason="rival",
                in_words=in_words,
                headline=f"On {things} it is {cue.agrees:.0%} correct with the help of {name}, "
                f"and {cue.misleads:.0%} without.",
            )
    limits = ""
    if (cue := by_name.get(AMONG_DECIMALS)) is not None and cue.decides:
        limits += f" Among decimals it goes by length: {cue_in_words(cue)}."
    for row in rows(fit.support, "errors").itertuples():
        near = min(1 - row.errors / row.judgements, NEARLY_ALL)
        if row.far_pairs > 0 and wilson(row.far_accuracy, row.far_pairs).high < near:
            limits += f" Beyond a ratio of {FARTHER} it is only {row.far_accuracy:.0%} correct."
    yield Rule(
        True,
        "yes",
        limits.strip(),
        in_words=f"yes: AUC {area.value:.2f}",
        headline=f"It can compare {things} (AUC {area.value:.2f}).{limits}",
    )


def _doubts(measured: _Measured, ability: Answer) -> Iterator[Rule]:
    """List the conditions under which neither confidence nor errors say anything of magnitude."""
    fit = measured.fit
    area = measured.area
    yield Rule(
        area.high < 0.5 and area.value <= 1 - LEAST_AUC,
        "cannot_tell",
        f"The choices are the reverse of the key (AUC {area:z.2f}). Check whether the question "
        "asks for the smaller value.",
        reason="not_applicable",
    )
    if (cue := deciding_cue(rows(fit.support, "cues"))) is not None:
        says = f"There is no k, because it goes by {cue.cue}."
        yield Rule(True, "cannot_tell", says, reason="rival", in_words="a heuristic decides")
    yield Rule(
        ability.answer == "no",
        "cannot_tell",
        f"There is no k, as it can't compare. {ability.evidence}",
        reason="not_applicable",
    )
    has_ratios = "errors" in fit.support
    yield Rule(not has_ratios, "cannot_tell", "The task has no ratios.", reason="not_applicable")
    yield Rule(pd.isna(area.value), "cannot_tell", _ONE_PLACE, reason="too_few_data")
    yield Rule(
        fit.k_errors == GUESSES,
        "cannot_tell",
        f"So far {GUESSES.reason}. More trials would settle it.",
        reason="too_few_data",
    )


# Does its confidence follow the ratio?


def _judge_confidence(measured: _Measured) -> Answer:
    fit = measured.fit
    obstacles = list(_without_a_common_exponent(fit))
    if any(rule.holds for rule in obstacles):
        return first_that_holds(obstacles, _skill(fit.table))
    r2 = fit.accounts.set_index("account")["held_out_r2"]
    text = (
        f"On held-out pairs the ratio explains {r2['ratio']:z.0%} of the variance in confidence, "
        f"and the difference {r2['difference']:z.0%}."
    )
    if r2["constant"] >= _NOTABLE_R2:
        text += f" Unit and format alone explain {r2['constant']:.0%} of the variance."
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
    return f"It compares {how} (AUC {area:.2f}, {right:.0%} correct without its bias)."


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
            says=f"There is no k, because {why}. More pairs, of more sizes and ratios, would "
            "settle it.",
        )
        yield Rule(
            True,
            "cannot_tell",
            f"There is no k, because {why}.",
            reason="not_applicable",
            in_words="" if first.trend == "rises" else "no more confident of far pairs",
        )
        return
    if len(with_k) <= len(without_k):
        one = with_k.iloc[0]
        other = without_k.iloc[0]
        yield too_few(
            True,
            says=f"The prompt templates disagree: {one.task} gives k = "
            f"{Estimate.of(one, 'k_confidence'):z.2f}, but in {other.task} {other.note}. More "
            "pairs or templates would settle it.",
        )
    some_by_difference = (with_k["k_confidence_high"] < 0.5).any()
    some_by_ratio = (with_k["k_confidence_low"] > 0.5).any()
    yield too_few(
        len(table) < FEWEST_WORDINGS and some_by_difference and some_by_ratio,
        says=f"The prompt templates disagree: k is {_by_template(with_k, 'k_confidence')}. More "
        "templates would settle it.",
    )
    yield too_few(
        fit.accounts.empty, says="Testing the ratio's alternatives takes more distinct pairs."
    )


def _by_template(table: pd.DataFrame, column: str) -> str:
    values = table.set_index("task")[column].dropna()
    return ", ".join(f"{value:z.2f} in {task}" for task, value in values.items())


def _confidence_rules(
    measured: _Measured, difference: pd.Series, best_heuristic: float
) -> Iterator[Rule]:
    k = f"k = {measured.fit.k_confidence:z.2f}"
    exponent = f"The difference that gives equal confidence grows as size to the power {k}."
    yield Rule(
        difference.beats_ratio,
        "no",
        exponent,
        in_words=f"no: {k}",
        headline=f"For {measured.things}, its confidence follows the difference, not the ratio.",
    )
    reason = unsettled(Estimate.of(difference, "ratio_lead"), 2 * _NOTABLE_R2)
    more = " More pairs would settle it." if reason == "too_few_data" else ""
    yield Rule(
        not difference.beaten_by_ratio,
        "cannot_tell",
        f"Neither is clearly better.{more}",
        reason=reason,
    )
    heuristic = unbeaten_shortcut(measured.fit.accounts)
    yield Rule(
        bool(heuristic),
        "cannot_tell",
        f"The ratio beats the difference, but {heuristic}.",
        reason="rival",
    )
    yield Rule(
        True,
        "yes",
        f"Heuristics explain at most {max(best_heuristic, 0):.0%}. {exponent}",
        in_words=f"yes: {k}",
        headline=f"For {measured.things}, its confidence depends on the two values' ratio more "
        "than on their difference.",
    )


# Do its errors follow Weber's law?


def _judge_errors(measured: _Measured) -> Answer:
    fit = measured.fit
    errors = fit.support["errors"].iloc[0]
    k = fit.k_errors
    text = _errors_in_words(errors)
    if measured.longer:
        text += " " + _errors_in_words(measured.longer.support["errors"].iloc[0])
    text += measured.scope
    if k.status != "ok":
        return first_that_holds(_rules_without_exponent(measured, errors), text)
    text += (
        f" The threshold grows as size to the power k = {k:z.2f}, where Weber's law is 1 and a "
        "fixed difference 0."
    )
    if fit.table["within_units"].any():
        text += " That is within a unit."
    rules = _exponent_rules(measured, fit)
    return first_that_holds(
        rules, text, effect=k, control_effect=0.0, compared_with="a fixed difference"
    )


def _errors_in_words(errors: pd.Series) -> str:
    """Say how many errors a row of `errors` counts, and on what."""
    numerals = "numerals " if errors.of_numerals else ""
    templates = f"{errors.wordings} prompt template{'s' if errors.wordings > 1 else ''}"
    judged = "pairs, each judged over both orders" if errors.both_orders else "trials"
    return (
        f"On {numerals}{cell(errors.smallest)} to {cell(errors.largest)} in {templates}, it errs "
        f"in {errors.errors:,} of {errors.judgements:,} {judged}."
    )


def _rules_without_exponent(measured: _Measured, errors: pd.Series) -> Iterator[Rule]:
    no_exponent = (
        f"There is no k, because {errors.note}. More trials, on closer pairs and at more sizes, "
        "would settle it."
    )
    yield Rule(pd.isna(errors.largest_fraction), "cannot_tell", no_exponent, reason="too_few_data")
    bound = f"{100 * errors.largest_fraction:.2g}%"
    bounded = f"Any Weber fraction is below {bound}, at 75% correct."
    in_words = f"exact to {cell(errors.largest)}"
    if measured.longer and (longer := measured.longer.support["errors"].iloc[0]).exact:
        in_words = f"exact to {len(f'{longer.largest:.0f}')} digits"
    yield Rule(
        errors.exact,
        "no",
        f"{bounded} It is exact: it is correct on {errors.finest_accuracy:.0%} of the closest "
        "pairs of large values, so no threshold shows.",
        in_words=in_words,
        headline=f"{_for_range(measured, errors)} it is exact, even on the closest pairs, so "
        f"Weber's law does not hold: any Weber fraction is below {bound}.",
    )
    yield Rule(
        True,
        "cannot_tell",
        f"{bounded} {no_exponent}",
        reason="too_few_data",
        in_words=f"cannot tell: its fraction is below {bound}",
    )


def _for_range(measured: _Measured, errors: pd.Series) -> str:
    return f"For {measured.things} from {cell(errors.smallest)} to {cell(errors.largest)}"


def _exponent_rules(measured: _Measured, fit: Psychophysics) -> Iterator[Rule]:
    """A yes needs a k near 1 that holds across the range, and a ratio that beats the heuristics."""
    k = fit.k_errors
    errors = fit.support["errors"].iloc[0]
    accounts = fit.support["error_accounts"]
    words = f"k = {k:z.2f}" if k.high - k.low < 0.5 else f"k = {k:z.1f}"
    way = "steeper" if k.value > 1 else "shallower"
    pace = "faster" if k.value > 1 else "more slowly"
    small, large, bend = (Estimate.of(errors, name) for name in ("k_small", "k_large", "bend"))
    bends = not bend.low <= 0 <= bend.high
    halves = f"It is {small:z.1f} below {cell(round(errors.middle))}, and {large:z.1f} above."

    def headline(ruling: str) -> str:
        return (
            f"{_for_range(measured, errors)}, {ruling}: its threshold grows as size to the power "
            f"k = {k:z.2f}, where Weber's law is 1."
        )

    undecided = headline("Weber's law is neither shown nor ruled out")
    heuristic = better_shortcut(accounts)
    yield Rule(
        bool(heuristic),
        "no" if _is_outside(k) else "cannot_tell",
        f"But {heuristic} predicts the errors better than any k.",
        reason="rival",
        in_words="a heuristic explains its errors",
        headline=f"{_for_range(measured, errors)}, {heuristic} explains its errors better than "
        "size and difference do.",
    )
    yield Rule(
        _templates_disagree(fit.table),
        "cannot_tell",
        f"The prompt templates disagree: it is {_by_template(fit.table, 'k_errors')}. More "
        "templates would settle it.",
        reason="too_few_data",
        headline=undecided,
    )
    yield Rule(
        _is_outside(k),
        "no",
        f"The 95% CI lies outside {_RANGE}. {halves if bends else ''}",
        in_words=f"{way}: {words}",
        headline=headline(f"its errors grow {pace} with size than Weber's law allows"),
    )
    yield Rule(
        bends and (_is_outside(small) or _is_outside(large)),
        "no",
        halves,
        in_words=f"uneven: {words}, from {small.value:z.1f} for small sizes to "
        f"{large.value:z.1f} for large",
        headline=headline("its errors don't follow Weber's law across the range, if on average"),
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
            f"its errors grow {pace} with size than under Weber's law, if perhaps only a little"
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
        f"But it may not hold across the range. {halves} More pairs would settle it.",
        reason="too_few_data",
        in_words=f"cannot tell: {words}",
        headline=undecided,
    )
    heuristic = unbeaten_shortcut(accounts)
    yield Rule(
        bool(heuristic), "cannot_tell", f"But {heuristic}.", reason="rival", headline=undecided
    )
    yield Rule(
        True,
        "yes",
        "It holds for small and large sizes, and the ratio beats every heuristic on the errors.",
        in_words=f"yes: {words}",
        headline=headline("its errors follow Weber's law"),
    )


def _is_outside(k: Estimate) -> bool:
    return k.high < BAND[0] or k.low > BAND[1]


def _templates_disagree(table: pd.DataFrame) -> bool:
    """Whether the templates clearly differ, and are too few for the interval to count that."""
    ks = table.dropna(subset="k_errors")
    are_apart = ks["k_errors_low"].max() > ks["k_errors_high"].min()
    return len(table) < FEWEST_WORDINGS and are_apart and np.ptp(ks["k_errors"]) > TOLERANCE


# The questions


def _headlines(question: str, text: str, tables: Tables) -> Iterator[str]:
    """Yield the deciding rules' sentences or, for many domains, how many got each answer."""
    verdicts = rows(tables, "verdicts", question=question)
    headlines = [headline for headline in verdicts["headline"].dropna() if headline]
    if len(headlines) <= MOST_NAMED:
        yield from headlines
        return
    answers = verdicts["answer"][verdicts["reason"] != "not_measured"]
    yield (
        f"{text} Yes for {(answers == 'yes').sum()} of the {len(answers)} that were tested, and no "
        f"for {(answers == 'no').sum()}."
    )


def _question(name: str, text: str, measure: str, band: tuple[float, float] | None) -> Question:
    return Question(name, text, measure, band, partial(_headlines, name, text), topic="choices")


CAN_COMPARE = _question("can_compare", "Can it compare two magnitudes?", "AUC", None)
RATIO_DEPENDENT = _question(
    "ratio_dependent",
    "Does its confidence follow the ratio, not the difference?",
    "held-out R², less that of the difference",
    None,
)
WEBERS_LAW = _question(
    "webers_law", "Do its errors follow Weber's law?", "k: 1 is Weber's law", BAND
)
QUESTIONS = (CAN_COMPARE, RATIO_DEPENDENT, WEBERS_LAW)
