"""The one way to say at which tokens to read, edit or patch."""

import math
from dataclasses import dataclass
from numbers import Integral

from weber_mi.core.errors import InputError, unknown
from weber_mi.hooks.text.encoding import Tokens

Place = str | int
"""One of `PLACES`, or a token's index: 0 is the BOS, and -1 the last token of the text."""

PLACES = (
    *("a", "a.first", "a.last", "after_a"),
    *("b", "b.first", "b.last", "after_b"),
    *("answer", "operand", "last", "all"),
    *("word", "whole"),
)
"""`LanguageModel` explains these. "operand" is another name for "a"."""
OPEN_ENDED = ("last", "all", "whole")
"""These places run on into an option's tokens, or into generated ones."""


def require_place(at: Place) -> None:
    if isinstance(at, bool) or not isinstance(at, str | Integral):
        raise InputError(f'`at` must be one place, such as "a.last", or an index. It is {at!r}.')
    if isinstance(at, str) and at not in PLACES:
        raise unknown("place", at, PLACES)


@dataclass(frozen=True, kw_only=True)
class Text:
    """The tokens that a model reads, and where the operands and the answer position are in them.

    A probe's magnitude is its operand A. Without an operand B or a `word`, that range is empty.
    """

    tokens: Tokens
    operand_a: range
    operand_b: range
    answer: int
    word: range = range(0)

    def edited_span(self, at: Place) -> tuple[float, float]:
        """The start and the stop of an edit at a place."""
        span = self.positions(at)
        return span.start, math.inf if at in OPEN_ENDED else span.stop

    def is_of_b(self, at: Place) -> bool:
        """Whether a place begins in operand B or just after it, by whichever name it goes."""
        start, b = self.positions(at).start, self.operand_b
        return bool(b) and b.start <= start <= b.stop and start not in self.operand_a

    def positions(self, at: Place) -> range:
        """The positions of the tokens that a place names."""
        require_place(at)
        count = len(self.tokens)
        if not isinstance(at, str):
            if not -count <= at < count:
                raise InputError(f"There is no token {at} in a text of {count} tokens.")
            return range(count)[at:][:1]
        if at == "answer":
            return range(self.answer, self.answer + 1)
        if at in OPEN_ENDED:
            return range({"last": self.answer, "all": self.operand_a.start, "whole": 0}[at], count)
        if at == "word":
            if not self.word:
                raise InputError(
                    'Only a likelihood task has a "word". Name the token by its index.'
                )
            return self.word
        operand = self.operand_b if at in ("b", "b.first", "b.last", "after_b") else self.operand_a
        if not operand:
            raise InputError(f'These texts have no operand B, so no place {at!r}. Try "a.last".')
        if at.startswith("after_"):
            if operand.stop == count:
                raise InputError(f"A text ends with the operand, so it has no place {at!r}.")
            return range(operand.stop, operand.stop + 1)
        if at.endswith(".first"):
            return operand[:1]
        return operand[-1:] if at.endswith(".last") else operand
