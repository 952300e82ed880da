"""The order of a run's measurements, and the host's work that goes on beside them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import NamedTuple

from weber_mi.core import parallel
from weber_mi.core.errors import InputError
from weber_mi.runs.analysis import Analysis
from weber_mi.runs.experiment import Experiment, is_built_in, needs_first, visible_run
from weber_mi.runs.folder import Run
from weber_mi.runs.hashing import described
from weber_mi.runs.measurement import Measurement


class Planned(NamedTuple):
    """A measurement, with the description of its function and arguments that names its file."""

    measurement: Measurement
    description: list[str]


def plan(measure: Callable[[Run], Iterable[Measurement]], run: Run) -> list[Planned]:
    planned = []
    for measurement in measure(run):
        description = described((measurement.function, measurement.arguments))
        planned.append(Planned(measurement, list(description)))
    return planned


def start_workers(device: str, experiments: Sequence[Experiment]) -> None:
    """Have each worker import the experiments now, while the model loads."""
    if _works_ahead(device):
        ours = [each.analyse for each in experiments if is_built_in(each.analyse)]
        for _ in range(parallel.workers()):
            # Unpickling a function imports its module.
            parallel.started(partial(len, ours))


def _works_ahead(device: str | None) -> bool:
    return device != "cpu" and parallel.workers() > 1


def _depth(experiment: Experiment) -> int:
    return max((_depth(need) + 1 for need in experiment.needs), default=0)


class Agenda:
    """Every measurement of a run. An experiment plans once its needs have been measured and saved.

    Those of randomly initialised baselines and then of other dtypes come last, so that each set of
    weights is loaded once. `saver` writes results while the next are measured. If the model is not
    on the CPU, worker processes also plan and analyse ahead, since Python's threads would stall it.
    """

    def __init__(self, run: Run, experiments: Sequence[Experiment], saver: Executor) -> None:
        self.run = run
        # So that others are measured between an experiment's needs and it, while it is planned.
        self.ordered = sorted(needs_first(experiments), key=_depth)
        self._saver = saver
        self._saves: dict[Experiment, list[Future[None]]] = defaultdict(list)
        self._plans: dict[Experiment, Future[list[Planned]]] = {}
        self._unplanned = list(self.ordered)
        self._passed: list[Experiment] = []
        """The experiments whose measurements have all been taken or postponed."""
        self._postponed: list[tuple[Experiment, Planned]] = []
        self._analysis = None
        if _works_ahead(run.manifest.model.device):
            self._analysis = run.analysis_under_way = Analysis(run, experiments)

    def __iter__(self) -> Iterator[tuple[Experiment, Planned]]:
        owners: dict[str, str] = {}
        for experiment in self.ordered:
            for planned in self._plan_of(experiment):
                if (name := str(planned.measurement.key)) in owners:
                    raise InputError(
                        f"The experiments {owners[name]!r} and {experiment.name!r} both measure "
                        f"{name}. Add a detail to one's key."
                    )
                owners[name] = experiment.name
                if any(self._weights(planned)):
                    self._postponed.append((experiment, planned))
                else:
                    self._look_ahead()
                    yield experiment, planned
            self._passed.append(experiment)
        self._postponed.sort(key=lambda entry: self._weights(entry[1]))
        while self._postponed:
            # These are small, and an analysis can then run while the next weights are loaded.
            self._wait_for_saves(self.ordered)
            self._look_ahead()
            yield self._postponed.pop(0)
        self._wait_for_saves(self.ordered)

    def save(self, experiment: Experiment, write: Callable[[], None]) -> None:
        """Write a result of an experiment while the run goes on."""
        self._saves[experiment].append(self._saver.submit(write))

    def _weights(self, planned: Planned) -> tuple[str, bool, int]:
        """Say how a measurement's weights differ from the run's own, in the order of loading."""
        measurement = planned.measurement
        is_own_dtype = measurement.dtype == self.run.manifest.model.dtype
        dtype = "" if is_own_dtype else measurement.dtype or ""
        return dtype, measurement.twin is not None, measurement.twin or 0

    def _plan_of(self, experiment: Experiment) -> list[Planned]:
        if experiment in self._plans:
            return self._plans.pop(experiment).result()
        self._unplanned.remove(experiment)
        self._wait_for_saves(experiment.needs)
        return plan(experiment.measure, visible_run(experiment, self.run))

    def _wait_for_saves(self, experiments: Iterable[Experiment]) -> None:
        for experiment in experiments:
            for save in self._saves.pop(experiment, ()):
                save.result()

    def _look_ahead(self) -> None:
        """Raise the error of any save that failed, and start the work whose inputs now exist."""
        written = [
            name for name, saves in self._saves.items() if all(save.done() for save in saves)
        ]
        self._wait_for_saves(written)
        if self._analysis is None:
            return
        saved = {experiment for experiment in self._passed if experiment not in self._saves}
        for experiment in list(self._unplanned):
            if is_built_in(experiment.measure) and saved.issuperset(experiment.needs):
                self._unplanned.remove(experiment)
                run = visible_run(experiment, self.run)
                self._plans[experiment] = parallel.started(partial(plan, experiment.measure, run))
        self._analysis.advance(saved - {experiment for experiment, _ in self._postponed})
