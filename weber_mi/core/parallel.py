"""Independent pieces of work on several cores."""

import os
import signal
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed
from joblib.externals.loky import ProcessPoolExecutor

from weber_mi.core.errors import WeberError

T = TypeVar("T")
_MOST_WORKERS = 8
_IDLE_SECONDS = 300
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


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


def started(call: Callable[[], T]) -> Future[T]:
    """Begin a call in a worker process. The workers stay for later calls, until they idle."""
    return _pool(workers()).submit(_call_in, Path.cwd(), call)


def _call_in(directory: Path, call: Callable[[], T]) -> T:
    """Give relative paths the caller's meaning, which may have changed since the worker started."""
    os.chdir(directory)
    return call()


def wait_for_any(futures: Collection[Future[Any]]) -> None:
    wait(futures, return_when=FIRST_COMPLETED)


@contextmanager
def stopping_workers_on_error() -> Iterator[None]:
    """Kill the workers if the block fails or is interrupted, so that no exit waits for them."""
    try:
        yield
    except BaseException as error:
        if _pool.cache_info().currsize:
            _pool(workers()).shutdown(kill_workers=True)
            _pool.cache_clear()
        if isinstance(error, BrokenExecutor):
            raise WeberError(
                "A worker process was killed, most likely for lack of memory. Repeat the command: "
                "finished work is kept. To do without workers, set OMP_NUM_THREADS=1."
            ) from error
        raise


def in_processes(calls: Sequence[Callable[[], T]], portable: Sequence[bool]) -> list[T]:
    """Make each call, several at once. Those that aren't `portable` are made in this process."""
    if workers() == 1 or sum(portable) < 2:
        return [call() for call in calls]
    with stopping_workers_on_error():
        sent = {number: started(call) for number, call in enumerate(calls) if portable[number]}
        return [sent[n].result() if n in sent else call() for n, call in enumerate(calls)]


@lru_cache(maxsize=1)
def _pool(count: int) -> Any:
    """Start workers that share the cores, and that leave Ctrl-C to this process."""
    threads = str(max(1, cores() // count))
    return ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
        env=dict.fromkeys(_THREAD_LIMITS, threads),
    )
