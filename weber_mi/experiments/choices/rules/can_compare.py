"""The verdict `can_compare`: can the model tell which of two magnitudes is larger?"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.questions import (
    Answer,
    Judgement,
    Question,
    Rule,
    first_that_holds,
    unsettled,
)
from weber_mi.core.tables import rows
from weber_mi.experiments.choices.kinds import ONE_UNIT, SHORTFALL, TWO_UNITS
from weber_mi.experiments.choices.rules.measured import ONE_PLACE, Measured
from weber_mi.experiments.shared.sensitivity import LEAST_AUC, gives_neither_answer
from weber_mi.experiments.shared.trials import has_choices_only
from weber_mi.figures.cells import comparison_in_words, domains_in_words

CAN_COMPARE = Question(
    "can_compare",
    "Can the model compare two magnitudes?",
    "AUC",
    label="comparison ability",
    background="Each prompt contains two magnitudes, its operands. A model may favour one answer "
    "regardless of their values. We remove this response bias in two ways. For “bias-corrected” "
    "accuracy, we subtract the bias from each prompt's log odds. For accuracy “over both "
    "orders”, we present each pair twice, with the operands swapped, and average the two log "
    "odds. The area under the ROC curve (AUC) does not depend on the bias: 0.5 is chance and 1 "
    "is perfect. A short pilot tries several ways of asking, such as direct questions and "
    "sentences to complete.",
)


def judge_ability(measured: Measured, note: str) -> Answer:
    table = measured.fit.table
    has_area = measured.area.status == "ok"
    is_corrected = has_area and not all(map(has_choices_only, measured.trials))
    accuracy = "bias-corrected accuracy" if is_corrected else "accuracy"
    text = f"In {measured.tasks}, {accuracy} is {table['unbiased_accuracy'].mean():.0%}"
    if has_area:
        text += f", and the AUC is {measured.area:.2f}"
    text = f"{text}.{measured.scope} {note}".strip()
    return first_that_holds(_ability_rules(measured), text, effect=measured.area)


def _ability_rules(measured: Measured) -> Iterator[Rule]:
    fit = measured.fit
    area = measured.area
    things = measured.things
    skill = measured.skill
    unable = f"{skill}: it cannot compare them reliably."
    yield Rule(
        measured.reversed_area.high < 0.5,
        "no",
        "However, the model chooses the larger value whatever the question. When it is asked for "
        f"the smaller, the AUC is {measured.reversed_area:z.2f}.",
        in_words="no: always chooses the larger",
        headline=f"Of two {things}, the model chooses the larger even when it is asked for the "
        f"smaller (AUC {measured.reversed_area:z.2f}).",
    )
    for trials in filter(gives_neither_answer, measured.trials):
        task = comparison_in_words(trials["task"].iloc[0])
        mass = f"{trials['option_mass'].mean():.1%} of the probability"
        yield Rule(
            True,
            "cannot_tell",
            f"However, in {task} the model would give neither answer: the two options receive "
            f"{mass}. Prefill the reply with the task's `reply`, or reword the question.",
            reason="not_applicable",
            in_words="gives neither answer",
            headline=f"When the model is asked to compare {things}, the two options receive "
            f"{mass}: it gives neither answer.",
        )
    yield Rule(measured.has_one_place, "cannot_tell", ONE_PLACE, reason="too_few_data")
    if (heuristic := measured.heuristic) is not None:
        yield Rule(
            True,
            "no",
            f"However, the model judges by {heuristic.factor}. "
            f"{_failures_in_full(measured.failures)}",
            in_words=f"no: judges by {heuristic.factor}",
            headline=f"For {things}, the model is {_share(heuristic)} on {heuristic.kind}: it "
            f"judges by {heuristic.factor}, and not by magnitude.",
        )
    if len(failures := measured.failures):
        elsewhere = failures["elsewhere"].iloc[0]
        yield Rule(
            elsewhere >= LEAST_AUC,
            "cannot_tell",
            f"{_failures_in_full(failures)} On all other pairs, accuracy is {elsewhere:.0%}.",
            reason="in_between",
            in_words=f"partly: fails on {_kinds_of_pair(len(failures))}",
            headline=f"{skill}, but fails on {_worst_failure(failures)}.",
        )
    if area.status != "ok":
        yield Rule(fit.table["can_compare"].all(), "yes", "", headline=f"{skill}.")
        yield Rule(True, "no", "", headline=unable)
    yield Rule(
        area.value < LEAST_AUC and fit.k_errors.status == "ok",
        "cannot_tell",
        f"The AUC is below the criterion of {LEAST_AUC}, but accuracy is higher on pairs that are "
        "further apart.",
        reason="in_between",
        in_words=f"weakly: AUC {area.value:.2f}",
        headline=f"{skill}: it compares them only weakly.",
    )
    yield Rule(
        area.high < LEAST_AUC,
        "no",
        f"The AUC is below the criterion of {LEAST_AUC}.",
        in_words=f"no: AUC {area.value:.2f}",
        headline=unable,
    )
    yield Rule(
        area.value < LEAST_AUC or area.low <= 0.5,
        "cannot_tell",
        f"More pairs would show whether the AUC reaches the criterion of {LEAST_AUC}.",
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
            f"However, the model is {shares}. On those {across.pairs} cross-unit pairs, it is not "
            "shown to be above chance.",
            reason="too_few_data",
            in_words="only within a unit",
            headline=f"On {things}, the model is {shares}.",
        )
    for kind in measured.doubts.head(1).itertuples():
        accuracy = _share(kind)
        yield Rule(
            True,
            "cannot_tell",
            f"However, the model is only {accuracy} on the {kind.pairs} {kind.kind}, such as "
            f"{kind.example}. That shortfall is significant alone, but not after correcting for "
            "the number of kinds. More pairs would settle it.",
            reason="too_few_data",
            in_words="cannot tell: it may fail on one kind of pair",
            headline=f"{skill}, but may fail on {kind.kind}, such as {kind.example} ({accuracy}).",
        )
    kinds = len(rows(fit.support, "kinds"))
    yield Rule(
        True,
        "yes",
        f"The model fails on none of the {kinds} kinds of pair that were tested." if kinds else "",
        in_words=f"yes: AUC {area.value:.2f}",
        headline=f"{skill}: it can compare them.",
    )


def _share(kind: Any) -> str:
    """Word the accuracy on which a row of `kinds` failed."""
    if kind.fails_in == "both orders" and pd.notna(kind.accuracy_both_orders):
        return f"{kind.accuracy_both_orders:.0%} correct"
    if pd.notna(kind.accuracy_both_orders):
        return f"{kind.unbiased_accuracy:.0%} correct in single prompts"
    return f"{kind.unbiased_accuracy:.0%} correct"


def _kinds_of_pair(count: int, adjective: str = "") -> str:
    return f"{count} {adjective}{'kinds' if count > 1 else 'kind'} of pair"


def _worst_failure(failures: pd.DataFrame) -> str:
    """Name the worst kind of pair with its accuracy, and count the others."""
    worst = failures.iloc[0]
    others = len(failures) - 1
    more = f", and on {_kinds_of_pair(others, 'other ')}" if others else ""
    return f"{worst.kind}, such as {worst.example} ({_share(worst)}){more}"


def _failures_in_full(failures: pd.DataFrame) -> str:
    sentences = []
    for kind in failures.itertuples():
        accuracy = f"{kind.unbiased_accuracy:.0%}"
        if pd.notna(kind.accuracy_both_orders):
            accuracy = (
                f"{kind.accuracy_both_orders:.0%} over both orders ({accuracy} bias-corrected)"
            )
        sentences.append(
            f"The model fails on {kind.kind}, such as {kind.example}. On those {kind.pairs:,} "
            f"pairs, accuracy is {accuracy}."
        )
    return " ".join(sentences)


def judge_by_pilot(domain: str, tried: pd.DataFrame) -> Judgement:
    """Judge a task that has no pairs, such as the years, or a model that failed every pilot."""
    things = domains_in_words([domain])
    chosen = tried.dropna(subset="rank").sort_values("rank")

    def ability_rules() -> Iterator[Rule]:
        yield Rule(
            chosen.empty,
            "no",
            f"The model failed every task in the pilot ({len(tried)} in all).",
            headline=f"The model failed every pilot task on {things} ({len(tried)} in all): it "
            "cannot compare them.",
        )
        best = chosen.iloc[0]
        task = comparison_in_words(best.task)
        accuracy = f"{best.unbiased_accuracy:.0%} accuracy"
        yield Rule(
            True,
            "yes",
            f"In {task}, the model has {accuracy} on the {best.pairs} pairs of the pilot.",
            headline=f"In {task}, the model compares {things} with {accuracy} ({best.pairs} "
            "pairs).",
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
