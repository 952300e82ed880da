"""How long-running library code reports progress without printing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Step = Callable[[str], AbstractContextManager[object]]
"""Wraps each named piece of work, so that the caller can show its progress."""
Listener = Callable[[int, int], None]
_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send `(done, total)` to `listener` while the block runs; None silences the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def advance(done: int, total: int) -> None:
    """Tell the listener, if there is one, how much of the current step is done."""
    if listener := _listener.get():
        listener(done, total)
