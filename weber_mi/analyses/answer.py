"""What a verdict consists of."""

from collections.abc import Mapping
from math import nan
from typing import Literal, NamedTuple

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables

QUESTIONS = {
    "learned": "Has it learned an ordered code for magnitude?",
    "compressive": "Does the code squeeze large magnitudes together?",
    "logarithmic": "Is its scale the logarithm?",
    "ratio_dependent": "Do choices follow the ratio, not the difference?",
    "causal": "Do its answers use the code?",
    "webers_law": "Do choices obey Weber's law?",
    "crosses_units": "Does the code carry across units?",
    "crosses_formats": "Do digits and number words share a code?",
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
