"""The ways of asking a model to compare two magnitudes, as a domain's file gives them."""

import re
from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from weber_mi.files.specs import Spec
from weber_mi.stimuli.designs import MOST_PAIRS, Sentences, Size, with_slots

_DOWNWARDS = re.compile(
    r"\b(less|least|(small|few|short|cheap|low|light|slow|cold|young|earli|clos|near)e(r|st))\b"
)


class PairDesign(Spec):
    """`per_cell` pairs for each baseline and ratio, of which the first `jittered` vary by 15%.

    Without `baselines`, five are spread over the items' range.
    """

    baselines: tuple[Size, ...] = ()
    ratios: tuple[Annotated[float, Field(gt=1, le=1e6)], ...] = Field(min_length=1)
    per_cell: int = Field(30, ge=1)
    jittered: int = MOST_PAIRS
    whole_numbers: bool = False
    seed_offset: int = 0

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        if (len(self.baselines) or 5) * len(self.ratios) * self.per_cell > MOST_PAIRS:
            raise ValueError(f"That makes over {MOST_PAIRS:,} pairs. Lower `per_cell`.")
        return self


class SteeringDesign(Spec):
    """How a task is steered: the anchor, a question to use instead, and whether at all layers."""

    towards: Literal["largest", "smallest"] = "largest"
    question: Annotated[str, AfterValidator(lambda q: with_slots(q, "{a}", "{b}"))] | None = None
    by_layer: bool = False


class Task(Spec):
    """A way of asking. `{a}` and `{b}` in a question are the operands.

    `answer` is what the model should reply with: a letter, the larger operand, or, in a sentence
    that it continues, a later year than `{a}`. `wording` names how drawn values are written: by
    default in the domain's units, if it has any. It may be a function from a value to its text,
    which one operand of each pair then gets. A task that `asks` for the smaller operand checks
    that the model heeds the question.
    """

    questions: Sentences
    answer: Literal["letter", "operand", "later_year"] = "letter"
    asks: Literal["larger", "smaller"] = "larger"
    wording: str | Callable[[float], str] | None = None
    seed_offset: int = 0
    pairs: PairDesign | None = None
    """Replaces the domain's pairs."""
    steering: SteeringDesign | None = None

    @property
    def continuation(self) -> bool:
        return self.answer == "later_year"

    @model_validator(mode="after")
    def _has_slots(self) -> Self:
        if "asks" not in self.model_fields_set and _DOWNWARDS.search(" ".join(self.questions)):
            raise ValueError(
                'A question seems to ask for the smaller value. Say asks = "smaller", or "larger".'
            )
        if self.continuation and self.asks == "smaller":
            raise ValueError("A later_year task can't ask for the smaller. Drop `asks`.")
        for question in self.questions:
            with_slots(question, *("{a}", "{b}")[: 1 if self.continuation else 2])
        return self
