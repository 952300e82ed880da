"""A question about a model, and an answer to it. Each answer is a row of verdicts.csv."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from math import nan
from typing import Any, Literal, NamedTuple

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows, stack

Reason = Literal["not_applicable", "not_measured", "too_few_data", "in_between", "rival"]


@dataclass(frozen=True)
class Question:
    """Something that an experiment answers for each domain, with yes, no or cannot_tell.

    Args:
        id: Its name in `verdicts.csv`.
        text: The question in words.
        measure: What its effect is. Figures put this on their axes.
        band: The effects that are close enough for a yes, which figures shade.
        summary: From the experiment's tables, and `verdicts`, to its finding on the first screen.
            By default that is its answer's headline or, without one, the question and the answer.
        topic: Questions with the same topic share one finding there. By default, each has its own.
        label: A few words that name it in a comparison of models. By default they are the `id`.
        background: What a reader must know to follow its evidence, such as the terms that it uses.

    Example:
        >>> question = wm.Question("likes_tens", "Does it favour tens?", "lead in log-probability")
    """

    id: str
    text: str
    measure: str = "effect"
    band: tuple[float, float] | None = None
    summary: Callable[[Tables], Iterable[str]] | None = None
    topic: str = ""
    label: str = ""
    background: str = ""


class Answer(NamedTuple):
    """One domain's answer to a `Question`. An experiment's `analyse` lists them under "verdicts".

    Args:
        answer: "yes", "no" or "cannot_tell".
        evidence: A sentence or two that name the rule which decided.
        effect: The estimate that the answer rests on.
        question: The question's `id`.
        domain: What the answer is about.
        reason: Why one cannot tell: "not_applicable", "not_measured", "too_few_data", "in_between"
            (the estimate is precise, and lies between yes and no) or "rival" (something else
            explains it as well). A yes or a no needs none.
        in_words: The estimate in a few words, for the report's grid.
        measure: What the effect is, if it is not the question's `measure`.
        layers: Those that the answer is about, such as "6-11".
        control_effect: The effect that `compared_with` has, which is drawn beside this one.
        compared_with: A control or a rival.
        headline: One sentence for the report's first screen: the scope, the estimate, the verdict.

    Example:
        >>> lead = wm.Estimate(1.2, 0.9, 1.5)
        >>> answer = wm.Answer("yes", "Tens lead by 1.2.", lead, "likes_tens", "numerical")
    """

    answer: Literal["yes", "no", "cannot_tell"]
    evidence: str
    effect: Estimate = Estimate(nan)
    question: str = ""
    domain: str = ""
    reason: Reason | None = None
    in_words: str = ""
    measure: str = ""
    layers: str = ""
    control_effect: float = nan
    compared_with: str = ""
    headline: str = ""


@dataclass(frozen=True)
class Rule:
    """One step of a verdict: a condition, and the answer and sentences that follow if it holds.

    `says` ends the answer's evidence. The other fields are those of `Answer`.
    """

    holds: bool
    answer: Literal["yes", "no", "cannot_tell"]
    says: str
    _: KW_ONLY
    reason: Reason | None = None
    in_words: str = ""
    headline: str = ""


def first_that_holds(rules: Iterable[Rule], measured: str = "", **details: Any) -> Answer:
    """Give the answer of the first rule that holds. The last rule must always hold.

    Args:
        rules: In order. From a generator, a rule may assume that the earlier ones did not hold.
        measured: The estimate and its scope, with which the evidence begins.
        details: Fields of `Answer` that no rule decides, such as `effect` and `layers`.
    """
    for rule in rules:
        if rule.holds:
            return Answer(
                rule.answer,
                f"{measured} {rule.says}".strip(),
                reason=rule.reason,
                in_words=rule.in_words,
                headline=rule.headline,
                **details,
            )
    raise AssertionError("A verdict's last rule must always hold.")


Results = Mapping[str, pd.DataFrame | Sequence[Answer]]
"""An experiment's tables by name and, under "verdicts", its answers."""


class Judgement(NamedTuple):
    """One domain's answers by their questions' ids, and the tables behind them."""

    answers: Mapping[str, Answer]
    tables: Tables


def cannot_tell(reason: Reason, evidence: str, effect: Estimate | None = None) -> Answer:
    return Answer("cannot_tell", evidence, effect or Estimate(nan), reason=reason)


UNMEASURED = cannot_tell("not_measured", "The measurements for this question were not taken.")


def unsettled(effect: Estimate, width: float) -> Reason:
    """Why an effect is neither a yes nor a no. It is precise if its interval is within `width`."""
    return "in_between" if effect.high - effect.low < width else "too_few_data"


def about(domain: str, answers: Mapping[str, Answer]) -> list[Answer]:
    """Answers by question, each marked with that question and with the domain."""
    return [answer._replace(question=name, domain=domain) for name, answer in answers.items()]


def influences(domain: str, question: str, effect: Estimate, units: Iterable[str]) -> Tables:
    """Rows of the table `influences`, from which two models' effects get a paired interval.

    `units` labels the stimuli of the effect's `influence`, in the same words for every model.
    """
    parts = pd.Series(effect.influence, list(units) if effect.influence else [], float).dropna()
    columns = {"unit": parts.index, "influence": parts.to_numpy()}
    return {"influences": pd.DataFrame({"domain": domain, "question": question, **columns})}


def answer_table(answers: Iterable[Answer], questions: Iterable[Question]) -> pd.DataFrame:
    """The rows that `verdicts.csv` has for these answers."""
    measures = {question.id: question.measure for question in questions}
    table = []
    for answer in answers:
        measure = answer.measure
        if not measure and pd.notna(answer.effect.value):
            measure = measures[answer.question]
        table.append(
            {
                "domain": answer.domain,
                "question": answer.question,
                "answer": answer.answer,
                "reason": answer.reason if answer.answer == "cannot_tell" else "",
                "in_words": answer.in_words,
                "measure": measure,
                **answer.effect.columns("effect"),
                "layers": answer.layers,
                "control_effect": answer.control_effect,
                "compared_with": answer.compared_with,
                "evidence": answer.evidence,
                "headline": answer.headline,
            }
        )
    return pd.DataFrame(table)


def results(judged: Mapping[str, Judgement]) -> Results:
    """Gather each domain's judgement into what `analyse` returns."""
    answers = []
    for domain, judgement in judged.items():
        answers += about(domain, judgement.answers)
    return {"verdicts": answers, **stack(judgement.tables for judgement in judged.values())}


def headlines(tables: Tables, *questions: str) -> list[str]:
    """Give each domain's headline for the first of these questions that has one there."""
    by_domain: dict[str, str] = {}
    for question in questions:
        for row in rows(tables, "verdicts", question=question).itertuples():
            if isinstance(row.headline, str) and row.headline:
                by_domain.setdefault(str(row.domain), row.headline)
    return list(by_domain.values())


def grid_only(tables: Tables) -> Iterable[str]:
    """The `summary` of a question whose cells in the grid say enough."""
    return ()
