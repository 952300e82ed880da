"""The verdicts on choices: can the model compare, and do confidence and errors follow the ratio?

This fits what they share. Each question's own rules are in `rules/`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, Rule, first_that_holds
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.psychophysics import (
    GUESSES,
    mean_auc,
    psychophysics,
)
from weber_mi.experiments.choices.rules.can_compare import CAN_COMPARE, judge_ability
from weber_mi.experiments.choices.rules.measured import ONE_PLACE, Measured
from weber_mi.experiments.choices.rules.ratio_dependent import RATIO_DEPENDENT, judge_confidence
from weber_mi.experiments.choices.rules.webers_law import WEBERS_LAW, judge_errors
from weber_mi.experiments.shared.sensitivity import LEAST_AUC, gives_neither_answer, sensitivity
from weber_mi.experiments.shared.trials import scored

QUESTIONS = (CAN_COMPARE, RATIO_DEPENDENT, WEBERS_LAW)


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
    measured = Measured(
        fit=fit,
        area=area,
        reversed_area=_reversed_area(wordings, others),
        longer=psychophysics(longer) if longer else None,
        trials=[scored(trials.table) for trials in wordings],
    )
    ability = judge_ability(measured, note)
    doubts = list(_doubts(measured, ability))
    if any(rule.holds for rule in doubts):
        confidence = errors = first_that_holds(doubts)
    else:
        confidence = judge_confidence(measured)
        errors = judge_errors(measured)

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


def _tables(measured: Measured) -> Tables:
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


def _doubts(measured: Measured, ability: Answer) -> Iterator[Rule]:
    """List the conditions under which neither confidence nor errors say anything of magnitude."""
    fit = measured.fit
    area = measured.area
    yield Rule(
        area.high < 0.5 and area.value <= 1 - LEAST_AUC,
        "cannot_tell",
        f"The choices are the reverse of the answer key (AUC {area:z.2f}). Check whether the "
        "question asks for the smaller value.",
        reason="not_applicable",
    )
    if measured.heuristic is not None:
        says = f"No exponent k was fitted, because the model judges by {measured.heuristic.factor}."
        yield Rule(True, "cannot_tell", says, reason="rival", in_words="a heuristic decides")
    yield Rule(
        any(map(gives_neither_answer, measured.trials)),
        "cannot_tell",
        "No exponent k was fitted, because the model would give neither answer.",
        reason="not_applicable",
    )
    yield Rule(
        ability.answer == "no",
        "cannot_tell",
        f"No exponent k was fitted, because the model cannot compare. {ability.evidence}",
        reason="not_applicable",
    )
    has_ratios = "errors" in fit.support
    yield Rule(not has_ratios, "cannot_tell", "The task has no ratios.", reason="not_applicable")
    yield Rule(measured.has_one_place, "cannot_tell", ONE_PLACE, reason="too_few_data")
    yield Rule(
        fit.k_errors == GUESSES,
        "cannot_tell",
        f"On these trials, {GUESSES.reason}. More trials would settle it.",
        reason="too_few_data",
    )
