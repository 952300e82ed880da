"""Independent pieces of work on several cores, where there are enough to repay starting them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config

T = TypeVar("T")
_CORES_EACH = 2
"""The cores that a worker gets for its matrix products. With under four, no worker is started."""
_MOST_WORKERS = 8


def workers() -> int:
    """How many pieces may run at once. OMP_NUM_THREADS limits the cores that are used in all."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(cpu_count(), int(limit)) if limit.isdigit() else cpu_count()
    return max(1, min(cores // _CORES_EACH, _MOST_WORKERS))


def in_threads(function: Callable[..., T], items: Iterable[object]) -> list[T]:
    """Call `function` on each item, in threads. That pays only for code that frees the GIL."""
    return Parallel(workers(), backend="threading")(map(delayed(function), items))


def in_processes(calls: Sequence[Callable[[], T]], portable: Sequence[bool]) -> Iterator[T]:
    """The result of each call in turn. Those that aren't `portable` are made in this process."""
    sent = [delayed(call)() for call, may_go in zip(calls, portable, strict=True) if may_go]
    with parallel_config("loky", inner_max_num_threads=_CORES_EACH):
        # Without `max_nbytes=None`, large arrays would arrive read-only.
        pool = Parallel(workers() if len(sent) > 1 else 1, return_as="generator", max_nbytes=None)
        results = pool(sent)
    for call, may_go in zip(calls, portable, strict=True):
        yield next(results) if may_go else call()
    # joblib warns of a generator that is dropped before its end.
    next(results, None)
