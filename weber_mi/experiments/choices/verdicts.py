"""The verdicts on choices: can the model compare, and do confidence and errors follow the ratio?

Each is an ordered list of rules. The first that holds gives the answer, the end of its evidence,
and its sentence on the report's first screen.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, Question, Rule, first_that_holds, unsettled
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.accounts import MAGNITUDE, better_shortcut, unbeaten_shortcut
from weber_mi.experiments.choices.kinds import ONE_UNIT, SHORTFALL, TWO_UNITS, named
from weber_mi.experiments.choices.psychophysics import (
    GUESSES,
    Psychophysics,
    mean_auc,
    psychophysics,
)
from weber_mi.experiments.shared.sensitivity import LEAST_AUC, gives_neither_answer, sensitivity
from weber_mi.experiments.shared.trials import has_choices_only, scored
from weber_mi.figures.cells import MOST_NAMED, cell, domains_in_words, listed
from weber_mi.stats.intervals import FEWEST_WORDINGS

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
    trials: list[pd.DataFrame]
    """Each template's, scored."""

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of the kinds of pair on which the model clearly fails, the worst first."""
        return named(rows(self.fit.support, "kinds"))

    @property
    def heuristic(self) -> pd.Series | None:
        """The row of a heuristic that decides the answers, if one does."""
        deciding = rows({"failures": self.failures}, "failures", decides=True)
        return deciding.iloc[0] if len(deciding) else None

    @property
    def has_one_place(self) -> bool:
        """Whether the right answer of a pair was always shown in the same position."""
        has_positions = not all(np.all(table.get("order_unknown", False)) for table in self.trials)
        has_pairs = self.trials[0]["value_b"].notna().any()
        return self.area.status != "ok" and has_pairs and has_positions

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

    Any of the `others` that asks for the smaller value is a control. `longer` has the same
    templates on larger numbers. `note` is added to the evidence on whether the model can compare.
    """
    fit = psychophysics([_with_longer(trials, longer) for trials in wordings], frequency=frequency)
    area, influences = mean_auc(wordings, fit.table)
    measured = _Measured(
        fit=fit,
        area=area,
        reversed_area=_reversed_area(wordings, others),
        longer=psychophysics(longer) if longer else None,
        trials=[scored(trials.table) for trials in wordings],
    )
    ability = _judge_ability(measured, note)
    doubts = list(_doubts(measured, ability))
    if any(rule.holds for rule in doubts):
        confidence = errors = first_that_holds(doubts)
    else:
        confidence = _judge_confidence(measured)
        errors = _judge_errors(measured)

    influences = influences.assign(domain=fit.table["domain"].iloc[0])
    answers = {"can_compare": ability, "ratio_dependent": confidence, "webers_law": errors}
    return Judgement(answers, stack([_tables(measured), {"influences": influences}]))


def _with_longer(trials: Trials, longer: Sequence[Trials]) -> Trials:
    """Add a template's trials on longer numbers, which count in the error analysis."""
    table = trials.table
    for other in longer:
        if other.table["task"].iloc[0] == table["task"].iloc[0]:
            later_pairs = other.table["pair"] + table["pair"].max() + 1
            added = other.table.assign(part="longer", pair=later_pairs)
            table = pd.concat([table, added], ignore_index=True).fillna({"part": "band"})
    return Trials(table)


def _tables(measured: _Measured) -> Tables:
    """Gather the tables. If the longer numbers have a k, the thresholds are theirs."""
    tables = measured.fit.tables()
    if measured.longer is None:
        return tables
    longer = measured.longer.support
    added = {"errors": rows(longer, "errors").assign(stimuli="longer")}
    if measured.longer.k_errors.status == "ok":
        for name in ("thresholds", "error_accounts"):
            tables[name] = rows(longer, name)
        added["error_map"] = longer["error_map"]
        added["influences"] = rows(longer, "influences", question="webers_law")
        if "influences" in tables:
            tables["influences"] = tables["influences"].query("question != 'webers_law'")
    return stack([tables, added])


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


def _reversed_area(wordings: Sequence[Trials], others: Sequence[Trials]) -> Estimate:
    """Return the lowest AUC of the `others` that ask the opposite question: for the smaller."""
    # A task with options of its own, such as "rose" and "fell", has no such mirror.
    has_mirror = False
    for trials in wordings:
        is_lettered = "option_a" not in trials.table or trials.table["option_a"].iloc[0][0] == "A"
        has_mirror |= is_lettered and not asks_for_smaller(trials)
    mirrors = filter(asks_for_smaller, others if has_mirror else ())
    areas = [Estimate.of(sensitivity(scored(mirror.table)), "auc") for mirror in mirrors]
    known = [area for area in areas if area.status == "ok"]
    return min(known, key=lambda area: area.high, default=Estimate(np.nan))


def asks_for_smaller(trials: Trials) -> bool:
    return bool(trials.table["favours"].iloc[0] < 0)


def pooled_and_controls(tasks: Sequence[Trials]) -> tuple[list[Trials], list[Trials]]:
    """Split tasks into those that are pooled, and those that ask for the smaller as a control."""
    for_larger = [trials for trials in tasks if not asks_for_smaller(trials)]
    if not for_larger:
        return list(tasks), []
    return for_larger, [trials for trials in tasks if asks_for_smaller(trials)]


# Can it compare?


def _judge_ability(measured: _Measured, note: str) -> Answer:
    table = measured.fit.table
    where = table["task"].iloc[0] if len(table) == 1 else f"{len(table)} prompt templates"
    text = f"In {where}, {table['unbiased_accuracy'].mean():.0%} of its single answers are correct"
    if measured.area.status == "ok":
        choices_only = all(map(has_choices_only, measured.trials))
        text += "" if choices_only else " once its bias towards one option is removed"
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
    for trials in filter(gives_neither_answer, measured.trials):
        mass = f"{trials['option_mass'].mean():.1%} of its probability"
        yield Rule(
            True,
            "cannot_tell",
            f"But in {trials['task'].iloc[0]} it would give neither answer: the two options hold "
            f"{mass}. Begin its reply for it, with the task's `reply`, or reword the question.",
            reason="not_applicable",
            in_words="it gives neither answer",
            headline=f"Asked to compare {things}, it gives neither answer: they hold {mass}.",
        )
    yield Rule(measured.has_one_place, "cannot_tell", _ONE_PLACE, reason="too_few_data")
    if (heuristic := measured.heuristic) is not None:
        yield Rule(
            True,
            "no",
            f"But it goes by {heuristic.factor}. {_failures_in_full(measured.failures)}",
            in_words=f"no: it goes by {heuristic.factor}",
            headline=f"For {things} it goes by {heuristic.factor}, and not by the magnitude: "
            f"where that misleads, it is {_share(heuristic)}, as in {heuristic.example}.",
        )
    if len(failures := measured.failures):
        elsewhere = failures["elsewhere"].iloc[0]
        yield Rule(
            elsewhere >= LEAST_AUC,
            "cannot_tell",
            f"{_failures_in_full(failures)} On the other pairs it is {elsewhere:.0%} correct.",
            reason="in_between",
            in_words=f"partly: it fails on {_failures_in_short(failures)}",
            headline=f"It compares {things} only in part: it fails on "
            f"{listed(map(_failure, failures.itertuples()))}. On the other pairs it is "
            f"{elsewhere:.0%} correct.",
        )
    if area.status != "ok":
        yield Rule(fit.table["can_compare"].all(), "yes", "", headline=f"It can compare {things}.")
        yield Rule(True, "no", "", headline=unable)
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
    units = rows(fit.support, "kinds", factor="unit")
    if len(units) and {ONE_UNIT, TWO_UNITS} <= set(units["kind"]):
        accuracies = units.set_index("kind")
        within = accuracies.loc[ONE_UNIT, "unbiased_accuracy"]
        across = accuracies.loc[TWO_UNITS]
        shares = (
            f"{within:.0%} correct within a unit and {across.unbiased_accuracy:.0%} across units"
        )
        yield Rule(
            np.fmax(across.accuracy_low, across.accuracy_both_orders_low) <= 0.5
            and across.unbiased_accuracy < within - SHORTFALL,
            "cannot_tell",
            f"But it is {shares}, on {across.pairs} pairs, which is not shown to beat a guess.",
            reason="too_few_data",
            in_words="only within a unit",
            headline=f"On {things} it is {shares}.",
        )
    kinds = len(rows(fit.support, "kinds"))
    yield Rule(
        True,
        "yes",
        f"It fails on none of the {kinds} kinds of pair that were asked." if kinds else "",
        in_words=f"yes: AUC {area.value:.2f}",
        headline=f"It can compare {things} (AUC {area.value:.2f}).",
    )


def _share(kind: Any) -> str:
    """Word the accuracy on which a row of `kinds` failed."""
    if kind.fails_in == "both orders" and pd.notna(kind.accuracy_both_orders):
        return f"{kind.accuracy_both_orders:.0%} correct"
    if pd.notna(kind.accuracy_both_orders):
        return f"{kind.unbiased_accuracy:.0%} correct in single prompts"
    return f"{kind.unbiased_accuracy:.0%} correct"


def _failure(kind: Any) -> str:
    return f"{kind.kind} ({_share(kind)}, as in {kind.example})"


def _failures_in_short(failures: pd.DataFrame) -> str:
    others = len(failures) - 1
    more = f", and on {others} other kind{'s' if others > 1 else ''}" if others else ""
    return failures["kind"].iloc[0] + more


def _failures_in_full(failures: pd.DataFrame) -> str:
    sentences = []
    for kind in failures.itertuples():
        shares = f"{kind.unbiased_accuracy:.0%} of its single answers are correct"
        if pd.notna(kind.accuracy_both_orders):
            shares = (
                f"{kind.accuracy_both_orders:.0%} are correct over both orders, and "
                f"{kind.unbiased_accuracy:.0%} of single prompts without the bias"
            )
        sentences.append(
            f"It fails on {kind.kind}, such as {kind.example}: of {kind.pairs:,}, {shares}."
        )
    return " ".join(sentences)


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
    if measured.heuristic is not None:
        says = f"There is no k, because it goes by {measured.heuristic.factor}."
        yield Rule(True, "cannot_tell", says, reason="rival", in_words="a heuristic decides")
    yield Rule(
        any(map(gives_neither_answer, measured.trials)),
        "cannot_tell",
        "There is no k, because the model would give neither answer.",
        reason="not_applicable",
    )
    yield Rule(
        ability.answer == "no",
        "cannot_tell",
        f"There is no k, as it can't compare. {ability.evidence}",
        reason="not_applicable",
    )
    has_ratios = "errors" in fit.support
    yield Rule(not has_ratios, "cannot_tell", "The task has no ratios.", reason="not_applicable")
    yield Rule(measured.has_one_place, "cannot_tell", _ONE_PLACE, reason="too_few_data")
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
        f" {'There the' if len(fits) > 1 else 'The'} threshold grows as size to the power k = "
        f"{k:z.2f}, where Weber's law is 1 and a fixed difference 0."
    )
    if deciding.table["within_units"].any():
        text += " That is within a unit."
    rules = _exponent_rules(measured, deciding)
    return first_that_holds(
        rules, text, effect=k, control_effect=0.0, compared_with="a fixed difference"
    )


def _errors_in_words(errors: pd.Series) -> str:
    """Say how many errors a row of `errors` counts, and on what."""
    numerals = "numerals " if errors.of_numerals else ""
    templates = f"{errors.wordings} prompt template{'s' if errors.wordings > 1 else ''}"
    judged = "near pairs" if errors.both_orders else "trials"
    judged += " with equal token counts" if errors.equal_tokens else ""
    judged += ", each judged over both orders" if errors.both_orders else ""
    return (
        f"On {numerals}{cell(errors.smallest)} to {cell(errors.largest)} in {templates}, it errs "
        f"in {errors.errors:,} of {errors.judgements:,} {judged}."
    )


def _rules_without_exponent(measured: _Measured, ranges: list[pd.Series]) -> Iterator[Rule]:
    """`ranges` has the core pairs' row of `errors`, and then any longer numbers'."""
    errors = ranges[0]
    if errors.biased_format and not errors.faultless:
        way = "favours" if errors.favours_format else "underrates"
        side = "smaller" if errors.favours_format else "larger"
        bias = (
            f"it {way} an operand that is {errors.biased_format}: {errors.format_errors:,} of its "
            f"{errors.errors:,} errors have one as the {side} operand"
        )
        yield Rule(
            True,
            "cannot_tell",
            f"There is no k, because {bias}.",
            reason="rival",
            in_words=f"no k: it {way} an operand that is {errors.biased_format}",
            headline=f"For {measured.things} there is no k, because {bias}.",
        )
    no_exponent = (
        f"There is no k, because {errors.note}. More trials, on closer pairs and at more sizes, "
        "would settle it."
    )
    yield Rule(pd.isna(errors.largest_fraction), "cannot_tell", no_exponent, reason="too_few_data")
    bound = f"{100 * errors.largest_fraction:.2g}%"
    bounded = f"Any Weber fraction is below {bound}, at 75% correct."
    if errors.no_threshold:
        yield from _exact_rules(measured, ranges, bound)
    yield Rule(
        True,
        "cannot_tell",
        f"{bounded} {no_exponent}",
        reason="too_few_data",
        in_words=f"cannot tell: its fraction is below {bound}",
    )


def _exact_rules(measured: _Measured, ranges: list[pd.Series], bound: str) -> Iterator[Rule]:
    """Word the verdict on a model whose near pairs show no threshold."""
    widest = [errors for errors in ranges if errors.no_threshold][-1]
    reach = (
        cell(widest.largest) if widest is ranges[0] else f"{len(f'{widest.largest:.0f}')} digits"
    )
    finest = f"{widest.finest_accuracy:.0%} of the closest pairs of large values"
    if widest.both_orders:
        finest += f" over both orders, and on {widest.finest_single_accuracy:.0%} in single prompts"
    says = (
        f"No threshold shows up to {reach}: it is correct on {finest}. Any Weber fraction is below "
        f"{bound}, at 75% correct."
    )
    headline = (
        f"For {measured.things} up to {reach} it shows no threshold, so Weber's law does not hold: "
        f"it is correct on {finest}."
    )
    if len(failures := measured.failures):
        yield Rule(
            True,
            "no",
            f"{says} But it fails on {listed(failures['kind'])}.",
            in_words=f"no threshold up to {reach}, but it fails on other pairs",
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
        f"It is exact. {says}",
        in_words=f"exact to {reach}",
        headline=f"For {measured.things} up to {reach} it is exact, even on the closest pairs, so "
        f"Weber's law does not hold: any Weber fraction is below {bound}.",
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
        headline=headline(
            "its errors follow Weber's law on average at most, and not across the range"
        ),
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
            f"its errors grow {pace} with size than under Weber's law, though the CI overlaps "
            f"{_RANGE}"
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
    if len(failures := measured.failures):
        yield Rule(
            True,
            "cannot_tell",
            f"That is Weber's law on the near pairs, but it fails on {listed(failures['kind'])}.",
            reason="in_between",
            in_words=f"on near pairs only: {words}",
            headline=headline("its errors follow Weber's law on the near pairs only"),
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
