"""What the user should hear of, though it is no error: how a file was read, or what was dropped."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class WeberWarning(UserWarning):
    """Something was left out or is less reliable than usual, and that could change a result.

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


_NOT_THE_USERS = ("weber_mi", "pydantic", "contextlib", "functools", "joblib", "pandas", "torch")
"""The package, and those through which it calls itself."""
_listeners: ContextVar[tuple[Callable[[Note], None], ...]] = ContextVar("notes", default=())


def tell(facts: str, *doubts: str) -> None:
    """Pass a note to whoever is `listening`. If it has doubts, it is also a `WeberWarning`."""
    note = Note(facts, doubts)
    for listener in _listeners.get():
        listener(note)
    if doubts:
        warnings.warn(str(note), WeberWarning, stacklevel=_depth_of_user())


def _depth_of_user() -> int:
    """Count the calls from `tell` out to the user's own line, which a warning should point at."""
    frame = inspect.currentframe()
    depth = 0
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
        depth = depth + 1
    return depth


@contextmanager
def silenced() -> Iterator[None]:
    """Pass no note on within the block, for a caller that reports the same in its own way."""
    token = _listeners.set(())
    try:
        with warnings.catch_warnings(action="ignore", category=WeberWarning):
            yield
    finally:
        _listeners.reset(token)


@contextmanager
def listening(listener: Callable[[Note], None]) -> Iterator[None]:
    """Call `listener` with each note that is told within the block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)
