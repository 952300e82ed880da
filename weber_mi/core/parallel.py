"""Independent pieces of work on several cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config

T = TypeVar("T")
_MOST_WORKERS = 8


def cores() -> int:
    """The cores that may be used in all. OMP_NUM_THREADS limits them."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cpu_count(), int(limit))) if limit.isdigit() else cpu_count()


def workers() -> int:
    """How many pieces may run at once."""
    return min(cores(), _MOST_WORKERS)


def in_threads(function: Callable[..., T], items: Iterable[object]) -> list[T]:
    """Call `function` on each item, in threads. That pays only for code that frees the GIL."""
    return Parallel(workers(), backend="threading")(map(delayed(function), items))


def in_processes(calls: Sequence[Callable[[], T]], portable: Sequence[bool]) -> Iterator[T]:
    """The result of each call in turn. Those that aren't `portable` are made in this process."""
    sent = [delayed(call)() for call, may_go in zip(calls, portable, strict=True) if may_go]
    with parallel_config("loky", inner_max_num_threads=max(1, cores() // workers())):
        # Without `max_nbytes=None`, large arrays would arrive read-only.
        pool = Parallel(workers() if len(sent) > 1 else 1, return_as="generator", max_nbytes=None)
        results = pool(sent)
    for call, may_go in zip(calls, portable, strict=True):
        yield next(results) if may_go else call()
    # joblib warns of a generator that is dropped before its end.
    next(results, None)
