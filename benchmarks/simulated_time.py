"""A simulated clock, on which one core stands in for a GPU's host and eight worker processes.

Work that a run would hand to a worker is done at once, off the clock. Its result becomes available
when that worker would have finished it.
"""

import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Self
from unittest.mock import patch

from weber_mi.core import parallel
from weber_mi.runs import pipeline

WORKERS = 8
WORKER_IMPORTS = 4.0
"""The seconds that a worker process takes to start."""


class Clock:
    """Simulated time: the main thread's own CPU time, and what it waits for."""

    def __init__(self) -> None:
        self.step = "between the steps"
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.last_pass = 0.0
        self._now = 0.0
        self._since = time.thread_time()
        self._paused = False

    @property
    def now(self) -> float:
        if not self._paused:
            cpu = time.thread_time()
            self.add("host", cpu - self._since)
            self._since = cpu
        return self._now

    def add(self, kind: str, seconds: float) -> None:
        self.counts[self.step][kind] += seconds
        self._now += seconds

    def wait_until(self, moment: float) -> None:
        seconds = max(moment - self.now, 0)
        self.counts["waiting for workers"]["host"] += seconds
        self._now += seconds

    def turn_to(self, step: str) -> None:
        _ = self.now
        self.step = step

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the CPU time of work that the main thread would not do."""
        _ = self.now
        was_paused = self._paused
        self._paused = True
        try:
            yield
        finally:
            self._paused = was_paused
            self._since = time.thread_time()


class Task(NamedTuple):
    """A future whose result is known, but is only given once the clock has reached its `end`."""

    clock: Clock
    name: str
    start: float
    end: float
    pickled: bytes

    def done(self) -> bool:
        return self.clock.now >= self.end

    def exception(self) -> None:
        """A task that fails ends the benchmark as it is submitted."""

    def result(self) -> Any:
        self.clock.wait_until(self.end)
        return pickle.loads(self.pickled)


class Workers:
    """An executor of processes, which take time to start, or else of threads."""

    def __init__(self, clock: Clock, count: int, *, processes: bool) -> None:
        self.clock = clock
        self.count = count
        self.processes = processes
        self.free_at: list[float] = []
        self.tasks: list[Task] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clock.wait_until(max(self.free_at, default=0))

    def submit(self, call: Callable[[], Any]) -> Task:
        if self.processes:
            pickle.dumps(call)
        now = self.clock.now
        self.free_at = self.free_at or [now + WORKER_IMPORTS * self.processes] * self.count
        with self.clock.paused():
            before = time.thread_time()
            pickled = pickle.dumps(call())
            seconds = time.thread_time() - before
        start = max(now, min(self.free_at))
        self.free_at[self.free_at.index(min(self.free_at))] = start + seconds
        self.tasks.append(Task(self.clock, _name(call), start, start + seconds, pickled))
        return self.tasks[-1]


def _name(call: Any) -> str:
    """Name a task by its function, and by the figure or the domain that it is for."""
    name = f"{call.func.__module__.removeprefix('weber_mi.')}.{call.func.__name__}"
    first = call.args[0]
    if isinstance(first, str):
        return f"figure {first}"
    domains = getattr(first, "domains", ())
    return f"{name} ({domains[0]})" if len(domains) == 1 else name


@contextmanager
def simulated_workers(clock: Clock) -> Iterator[Workers]:
    """Give a run simulated worker processes, and simulated threads for saving."""
    processes = Workers(clock, WORKERS, processes=True)

    def joblib(count: int, backend: str = "loky", **options: Any) -> Callable[..., Any]:
        def run(calls: Iterable[Any]) -> Any:
            if backend == "threading" or count == 1:
                results = [function(*arguments) for function, arguments, _ in calls]
                return results if backend == "threading" else iter(results)
            return map(Task.result, [processes.submit(function) for function, _, _ in calls])

        return run

    replacements = [
        (parallel, "workers", lambda: WORKERS),
        (parallel, "Parallel", joblib),
        (parallel, "started", processes.submit),
        (parallel, "wait_for_any", lambda tasks: clock.wait_until(min(t.end for t in tasks))),
        (pipeline, "ThreadPoolExecutor", partial(Workers, clock, processes=False)),
    ]
    with ExitStack() as stack:
        for module, name, replacement in replacements:
            # The revision that is compared with may lack a name.
            stack.enter_context(patch.object(module, name, replacement, create=True))
        yield processes
