"""The parts of a domain, as its file gives them."""

import unicodedata
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from weber_mi.core.errors import InputError
from weber_mi.files.numbers import as_text
from weber_mi.files.specs import Spec

FEWEST_ITEMS, MOST_ITEMS = 5, 1000
MOST_SENTENCES, MOST_PAIRS = 50, 20_000
LONGEST_TEXT, LONGEST_SENTENCE = 200, 2000
EXTREME = 1e60
"""No value is larger than this, or smaller than its inverse: its powers would overflow."""


def plain(text: str, longest: int = LONGEST_TEXT, allowed: str = "") -> str:
    """The text itself, unless it is too long or holds a control character."""
    if len(text) > longest:
        raise InputError(f"{text[:30]!r}... has over {longest} characters. Shorten it.")
    if any(unicodedata.category(c) in ("Cc", "Cs") and c not in allowed for c in text):
        raise InputError(f"{text!r} holds a line break or a control character. Remove it.")
    return text


def with_slots(text: str, *slots: str) -> str:
    """A template itself, unless it lacks one of the `slots` or has one twice."""
    for slot in slots:
        if (count := plain(text, LONGEST_SENTENCE, "\n").count(slot)) != 1:
            raise ValueError(
                f"{text!r} has {count or 'no'} {slot}. Put exactly one where the magnitude goes."
            )
    return text


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Text = Annotated[str, AfterValidator(plain)]
Sentences = Annotated[
    tuple[str, ...], BeforeValidator(_listed), Field(min_length=1, max_length=MOST_SENTENCES)
]
Size = Annotated[float, Field(gt=1 / EXTREME, lt=EXTREME)]


class Item(Spec):
    """A magnitude as it is written, its value in the domain's base unit, and its covariates."""

    text: Text = Field(coerce_numbers_to_str=True)
    value: float
    unit: Text = ""
    covariates: dict[str, float | Text] = Field({})

    @field_validator("text", mode="before")
    @classmethod
    def _written_out(cls, text: Any) -> Any:
        """Write a computed 0.30000000000000004 as 0.3. A whole 1000.0 keeps its own spelling."""
        return as_text(text) if isinstance(text, float) and not text.is_integer() else text

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.text.strip() or "{a}" in self.text or "{b}" in self.text:
            raise ValueError(f"The text {self.text!r} is empty or holds a slot. Write it out.")
        if self.value and not 1 / EXTREME < abs(self.value) < EXTREME:
            raise ValueError(f"{self.value:g} is beyond 1e60 or 1e-60. Use another base unit.")
        return self


class Unit(Spec):
    """A unit of some `size` in the base unit, with its singular `one` and its plural `many`.

    Those follow the numeral after a space, unless they place it themselves: "${n}", "{n}%".
    """

    size: Size = 1
    many: Text
    one: Text = ""
    decimals: int = Field(default=2, ge=0, le=9)

    def written(self, numeral: str) -> str:
        name = self.one if numeral == "1" and self.one else self.many
        return name.replace("{n}", numeral) if "{n}" in name else f"{numeral} {name}".strip()

    @property
    def name(self) -> str:
        return (self.one or self.many).replace("{n}", "").strip()


class DenseDesign(Spec):
    """The design on which the verdicts are measured: `count` numerals from `low` to `high`.

    They come in three parts. One is a grid, `step` apart in the first of `units`, on which a linear
    and a log scale differ most. A quarter lie close together in that unit, to show fine structure.
    The others are drawn evenly on a log scale, in any unit. With `words`, each is also spelt out in
    English.
    """

    low: int = Field(1, ge=1)
    high: int = Field(999, lt=10**6)
    step: int = Field(ge=1)
    count: int = Field(ge=20, le=MOST_ITEMS)
    units: tuple[str, ...] = ()
    words: bool = True

    @model_validator(mode="after")
    def _fits(self) -> Self:
        span = self.high - self.low
        if span < 20 or not 1 <= span // self.step <= self.count:
            raise ValueError(
                "`high` must exceed `low` by 20 or more, and `step` must divide that range into "
                "between 1 and `count` steps."
            )
        return self
