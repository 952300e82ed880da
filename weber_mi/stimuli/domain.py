"""A domain: one continuous variable, with the sentences and questions that measure it."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Literal

from pydantic import BaseModel, ConfigDict

from weber_mi.core.errors import unknown

PAPER_SEED = 42
PAPER_DOMAINS = ("numerical", "temporal", "spatial")
DEFAULT_DOMAINS = (*PAPER_DOMAINS, "years")


class _Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Item(_Spec):
    """A magnitude as it is written, and its value in the domain's base unit."""

    text: str
    value: float
    unit: str = ""


class Unit(_Spec):
    size: float
    one: str
    many: str


class PairDesign(_Spec):
    """`per_cell` pairs for each baseline and ratio, of which the first `jittered` vary by 15%."""

    baselines: tuple[float, ...]
    ratios: tuple[float, ...]
    per_cell: int
    jittered: int
    whole_numbers: bool = False
    seed_offset: int = 0


class DenseDesign(_Spec):
    """`count` magnitudes whose numerals lie from `low` to `high`, for the verdicts.

    Those on the grid are `step` apart, in the first of `units`. A quarter crowd together
    in that unit. The others are drawn evenly on a log scale, in any unit. With `words`, each is
    also spelt out.
    """

    low: int = 1
    high: int = 999
    step: int
    count: int
    units: tuple[str, ...] = ()
    words: bool = True


class SteeringDesign(_Spec):
    """How a task is steered: the anchor, a question to use instead, and whether at all layers."""

    towards: Literal["largest", "smallest"] = "largest"
    question: str | None = None
    by_layer: bool = False


class Task(_Spec):
    """A way of asking. `{a}` and `{b}` in a question are the operands.

    `answer` is what the model should reply with: a letter, the larger operand, or, in a sentence
    that it continues, a later year than `{a}`. `wording` names how the operands are written.
    A task that `asks` for the smaller operand checks that the model heeds the question.
    """

    questions: tuple[str, ...]
    answer: Literal["letter", "operand", "later_year"] = "letter"
    asks: Literal["larger", "smaller"] = "larger"
    wording: str = "digits"
    seed_offset: int = 0
    pairs: PairDesign | None = None
    """Replaces the domain's pairs."""
    steering: SteeringDesign | None = None


class Domain(_Spec):
    """`{x}` in a carrier sentence is the magnitude. The first task is the default one."""

    name: str
    items: tuple[Item, ...]
    carriers: tuple[str, ...]
    units: tuple[Unit, ...] = ()
    equivalents: tuple[tuple[str, str], ...] = ()
    """The same magnitude in the base unit and in another, for the unit control."""
    dense: DenseDesign | None = None
    pairs: PairDesign | None = None
    tasks: dict[str, Task] = {}

    def task(self, name: str | None) -> tuple[str, Task]:
        name = name or next(iter(self.tasks), "")
        if name not in self.tasks:
            raise unknown(f"{self.name} task", name, self.tasks)
        return name, self.tasks[name]


def get_domain(domain: str | Domain) -> Domain:
    """The built-in domain of that name. A `Domain` passes through."""
    return domain if isinstance(domain, Domain) else _built_in(domain)


@cache
def _built_in(name: str) -> Domain:
    folder = files("weber_mi.stimuli") / "domains"
    known = sorted(entry.name.removesuffix(".toml") for entry in folder.iterdir())
    if name not in known:
        raise unknown("domain", name, known)
    return Domain(name=name, **tomllib.loads((folder / f"{name}.toml").read_text("utf-8")))
