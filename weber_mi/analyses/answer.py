"""What a verdict consists of."""

from collections.abc import Mapping
from math import nan
from typing import Literal, NamedTuple

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables

QUESTIONS = {
    "learned": "Is there an ordered code, beyond spelling and beyond untrained twins?",
    "compressive": "Does the code beat a linear one?",
    "logarithmic": "Is it the log, rather than another compressive code?",
    "ratio_dependent": "Do choices follow the ratio rather than the difference?",
    "causal": "Does writing another magnitude into the model's states change its answer?",
    "webers_law": "Weber's law: does the difference that a choice needs grow in step with size?",
    "crosses_units": "Is a magnitude placed alike whichever unit it is written in?",
    "crosses_formats": "Do digits and number words share one code?",
}


class Answer(NamedTuple):
    """`measure` names the `effect`, and `layers` are those that the answer is about, if any."""

    answer: Literal["yes", "no", "cannot_tell"]
    evidence: str
    measure: str = ""
    effect: Estimate = Estimate(nan)
    layers: str = ""
    control_effect: float = nan
    """The effect that `compared_with` has, for drawing beside this one."""
    compared_with: str = ""


UNMEASURED = Answer("cannot_tell", "What this needs was not measured.")


class Judgement(NamedTuple):
    """Answers by question, and the tables behind them."""

    answers: Mapping[str, Answer]
    tables: Tables


def answer_table(domain: str, answers: Mapping[str, Answer]) -> pd.DataFrame:
    """The rows that `verdicts.csv` has for these answers."""
    return pd.DataFrame(
        {"domain": domain, "question": question, "answer": each.answer, "measure": each.measure}
        | each.effect.columns("effect")
        | {"evidence": each.evidence, "layers": each.layers}
        | {"control_effect": each.control_effect, "compared_with": each.compared_with}
        for question, each in answers.items()
    )
