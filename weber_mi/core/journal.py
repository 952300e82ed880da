"""How a measurement that was cut off resumes: each batch's results go to the caller's store."""

import hashlib
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count

import numpy as np
from jaxtyping import Int, Shaped

Store = MutableMapping[str, np.ndarray]
Columns = Callable[[Int[np.ndarray, " job"]], Int[np.ndarray, " column"]]
"""From the numbers of a batch's jobs to the results that it fills."""
_open: ContextVar[tuple[Store, Iterator[int]] | None] = ContextVar("journal", default=None)


@contextmanager
def keeping(store: Store | None) -> Iterator[None]:
    """Put each batch's results in `store`, and run no batch whose results are there already.

    A store serves one measurement of one model: its keys cover the order of the calls and their
    tokens, but not the weights or a steering vector. None keeps nothing within the block.
    """
    token = _open.set(None if store is None else (store, count()))
    try:
        yield
    finally:
        _open.reset(token)


@dataclass(frozen=True)
class Entry:
    """One call's part of the journal. A batch is one array, so it is there whole or not at all."""

    store: Store
    call: str
    results: Shaped[np.ndarray, "kind column *rest"]
    columns: Columns

    def once(self, jobs: Int[np.ndarray, " job"], run: Callable[[], None]) -> None:
        """Fill the columns of `results` that belong to one batch of jobs.

        If an interrupted run stored the batch, it is copied from the store. Otherwise `run`
        computes it, writing into `results`, and it is stored.
        """
        key = f"{self.call}-{_digest(jobs.tobytes())}"
        columns = self.columns(jobs)
        if key in self.store:
            self.results[:, columns] = self.store[key]
        else:
            run()
            self.store[key] = self.results.take(columns, axis=1)


def entry(
    about: object, results: Shaped[np.ndarray, "kind column *rest"], columns: Columns = np.asarray
) -> Entry | None:
    """The next call's entry, if a journal is kept. `about`, by its repr, is what the call asks.

    For many tokens give their `hash`, which is quicker and, for integers, the same in any process.
    By default each job fills the column of its own number.
    """
    if (journal := _open.get()) is None:
        return None
    store, calls = journal
    return Entry(store, f"{next(calls)}-{_digest(repr(about).encode())}", results, columns)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
