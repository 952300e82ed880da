"""What a verdict consists of."""

from math import nan
from typing import Literal, NamedTuple

from weber_mi.core.estimate import Estimate

QUESTIONS = {
    "learned": "Is there an ordered code, beyond spelling and beyond untrained twins?",
    "compressive": "Does the code beat a linear one?",
    "logarithmic": "Is it the log, rather than another compressive code?",
    "ratio_dependent": "Do choices follow the ratio rather than the difference?",
    "causal": "Does steering move the answer as pushed, both ways, beyond control directions?",
}


class Answer(NamedTuple):
    """`measure` names the `effect`, and `evidence` is one sentence."""

    answer: Literal["yes", "no", "cannot_tell"]
    evidence: str
    measure: str = ""
    effect: Estimate = Estimate(nan)


def shown(estimate: Estimate, style: str = "z.2f") -> str:
    value, low, high = (format(x, style) for x in (estimate.value, estimate.low, estimate.high))
    return value if low.startswith("nan") else f"{value} [{low}, {high}]"
