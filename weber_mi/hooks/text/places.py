"""The one way to say at which tokens to read, edit or patch, and how two texts' tokens align."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from jaxtyping import Int

from weber_mi.core.errors import InputError, unknown
from weber_mi.hooks.text.encoding import Tokens

Place = str | int
"""One of `PLACES`, a slot's name, or a token's index: 0 is the BOS, and -1 the text's last."""
Layout = tuple[int, ...]
"""Where each part of a text ends: its first token, each span, and what lies around them."""

PLACES = (
    *("a", "a.first", "a.last", "after_a"),
    *("b", "b.first", "b.last", "after_b"),
    *("answer", "deciding", "operand", "last", "all"),
    *("word", "whole"),
)
"""`LanguageModel` explains these. "operand" is another name for "a"."""
OPEN_ENDED = ("last", "all", "whole")
"""An edit at these places runs on into an option's tokens, or into generated ones."""


def require_place(at: Place) -> None:
    if isinstance(at, bool) or not isinstance(at, str | Integral):
        raise InputError(f'`at` must be one place, such as "a.last", or an index. It is {at!r}.')


@dataclass(frozen=True, kw_only=True)
class Text:
    """The tokens that a model reads, with the spans and the answer position among them.

    A probe's magnitude is its operand A. Without an operand or a `word`, that range is empty.
    """

    tokens: Tokens
    operand_a: range
    operand_b: range
    answer: int
    word: range = range(0)
    slots: tuple[tuple[str, range], ...] = ()
    """The named spans of a user's own prompt."""
    shared: Tokens = ()
    """The tokens that both answers begin with, where those have been looked up."""
    first_difference: int | None = None
    """The first token in which it differs from its partner for patching."""

    @property
    def spans(self) -> list[tuple[str, range]]:
        """Its operands, word and slots, by name."""
        ours = [("word", self.word), ("a", self.operand_a), ("b", self.operand_b)]
        return [*self.slots, *((name, span) for name, span in ours if span)]

    @property
    def start(self) -> int:
        """Where the place "all" begins: at operand A, a slot, or a difference from its partner."""
        starts = [span.start for _, span in self.slots]
        if self.operand_a:
            starts.append(self.operand_a.start)
        if self.first_difference is not None:
            starts.append(self.first_difference)
        return min(starts, default=0)

    @property
    def layout(self) -> Layout:
        edges = sorted(edge for _, span in self.spans for edge in (span.start, span.stop))
        return (min([1, *edges]), *edges, len(self.tokens))

    def up_to(self, position: int) -> Tokens:
        """Return the tokens up to and including a position, which may be among the `shared`."""
        return (self.tokens + self.shared)[: position + 1]

    def edited_span(self, at: Place) -> tuple[float, float]:
        """Return the start and the stop of an edit at a place."""
        span = self.positions(at)
        return span.start, math.inf if at in OPEN_ENDED else span.stop

    def is_of_b(self, at: Place) -> bool:
        """Return whether a place begins in operand B or just after it, whatever it is called."""
        start = self.positions(at).start
        b = self.operand_b
        return bool(b) and b.start <= start <= b.stop and start not in self.operand_a

    def positions(self, at: Place) -> range:
        """Return the positions of the tokens that a place names."""
        require_place(at)
        count = len(self.tokens)
        if not isinstance(at, str):
            if not -count <= at < count:
                raise InputError(f"There is no token {at} in a text of {count} tokens.")
            return range(count)[at:][:1]
        deciding = self.answer + len(self.shared)
        match at:
            case "answer":
                return range(self.answer, self.answer + 1)
            case "deciding":
                return range(deciding, deciding + 1)
            case "last":
                return range(self.answer, count + len(self.shared))
            case "all":
                return range(self.start, count)
            case "whole":
                return range(count)
        if at in dict(self.slots):
            return self._span(at, at)
        if at.endswith(".first"):
            return self._span(at.removesuffix(".first"), at)[:1]
        if at.endswith(".last"):
            return self._span(at.removesuffix(".last"), at)[-1:]
        if at.startswith("after_"):
            name = at.removeprefix("after_")
            after = self._span(name, at).stop
            if after == count:
                raise InputError(f"A text ends with the operand, so it has no place {at!r}.")
            return range(after, after + 1)
        return self._span(at, at)

    def _span(self, name: str, at: str) -> range:
        slots = dict(self.slots)
        if name == "operand" and name not in slots:
            name = "a"
        spans = [span for own, span in self.spans if own == name]
        if len(spans) == 1:
            return spans[0]
        if spans:
            raise InputError(
                f"The text has {{{name}}} {len(spans)} times, so {at!r} is no one place. Copy the "
                "column, and give each slot its own name."
            )
        if self.operand_a and at not in PLACES:
            raise unknown("place", at, PLACES)
        if self.operand_a and name == "word":
            raise InputError('Only a likelihood task has a "word". Name the token by its index.')
        if self.operand_a:
            raise InputError(f'These texts have no operand B, so no place {at!r}. Try "a.last".')
        places = [*slots, "answer", "deciding", "last", "all", "whole"]
        raise InputError(
            f"The text has no slot {{{name}}} that a column fills. {unknown('place', at, places)}"
        )


def counterparts(
    own: Layout, other: Layout, *, from_start: bool = False
) -> Int[np.ndarray, " position"]:
    """Align two texts: for each token, return the other's that is as far from its part's end.

    With `from_start` it is as far from the part's start. A shorter part is padded with the token at
    its far end, and an empty one with the token before it. Texts that differ in their number of
    parts are aligned as wholes.
    """
    if len(own) != len(other):
        own = (own[0], own[-1])
        other = (other[0], other[-1])
    positions = np.arange(own[-1])
    part = np.searchsorted(own, positions, side="right")
    first = np.array([0, *other])[part]
    last = np.array(other)[part] - 1
    if from_start:
        aligned = first + (positions - np.array([0, *own])[part])
    else:
        aligned = last - (np.array(own)[part] - 1 - positions)
    return np.minimum(np.maximum(aligned, first), last).clip(0)
