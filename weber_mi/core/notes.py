"""What the user should hear of, though it is no error: how a file was read, or what was dropped."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class WeberWarning(UserWarning):
    """Something was assumed or left out, and that could change a result.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=wm.WeberWarning):
        ...     years = wm.Domain.load("years")
    """


@dataclass(frozen=True)
class Note:
    """A line of plain `facts`, and the `doubts` that could change a result."""

    facts: str
    doubts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join((self.facts, *self.doubts)).strip()


_listeners: ContextVar[tuple[Callable[[Note], None], ...]] = ContextVar("notes", default=())


def tell(facts: str, *doubts: str) -> None:
    """Pass a note to whoever is `listening`. If it has doubts, it is also a `WeberWarning`."""
    note = Note(facts, doubts)
    for listener in _listeners.get():
        listener(note)
    if doubts:
        warnings.warn(str(note), WeberWarning, stacklevel=2)


@contextmanager
def listening(listener: Callable[[Note], None]) -> Iterator[None]:
    """Call `listener` with each note that is told within the block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
