"""From a run's measurements to its tables, and whether the saved tables are still current."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from weber_mi.core import parallel, progress
from weber_mi.core.errors import InputError
from weber_mi.core.questions import Results
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.runs.answers import checked_answers, gathered
from weber_mi.runs.experiment import (
    Experiment,
    checked_tables,
    is_built_in,
    needs_first,
    questions_of,
    visible_run,
    visible_tables,
)
from weber_mi.runs.folder import Run, versions
from weber_mi.runs.hashing import digest
from weber_mi.runs.journal import Journal
from weber_mi.runs.keys import parse_key


class Analysis:
    """Some experiments' tables, each begun in a worker process as soon as its inputs exist.

    A user's own code may need this process or be edited between runs, so it is always run here, in
    its turn. With one core, so is ours.
    """

    def __init__(self, run: Run, experiments: Sequence[Experiment]) -> None:
        self.run = run
        self.settings = run.settings
        self.ordered = needs_first(experiments)
        self._made: dict[Experiment, Tables] = {}
        self._begun: dict[Experiment, list[Future[Results]]] = {}

    def advance(self, measured: Collection[Experiment]) -> None:
        """Collect what has finished, and begin what the `measured` experiments make possible."""
        if parallel.workers() == 1:
            return
        for experiment in self.ordered:
            if experiment in self._made or not is_built_in(experiment.analyse):
                continue
            if experiment in self._begun:
                parts = self._begun[experiment]
                # An error waits for its experiment's turn, so that it costs no measurement.
                if all(part.done() and not part.exception() for part in parts):
                    self._made[experiment] = self._tables(experiment)
            elif self._has_its_inputs(experiment, measured):
                self._begun[experiment] = list(map(parallel.started, self._calls(experiment)))

    def finish(self, finished_parts: Journal | None) -> dict[str, pd.DataFrame]:
        """Make the remaining tables. `finished_parts` stores ours, so a killed run can resume."""
        to_store = []
        for experiment in self.ordered:
            if finished_parts is None or not is_built_in(experiment.analyse):
                continue
            if experiment.name in finished_parts:
                self._made[experiment] = finished_parts.tables(experiment.name)
            else:
                to_store.append(experiment)
        for done, experiment in enumerate(self.ordered):
            # The figures take about as long again.
            progress.advance(done, 2 * len(self.ordered))
            self._wait_for(experiment)
            if experiment not in self._made:
                self._made[experiment] = self._tables(experiment)
            if finished_parts is not None and experiment in to_store:
                finished_parts.keep_tables(experiment.name, self._made[experiment])
        return _together(self.ordered, self._made, self.run)

    def _wait_for(self, experiment: Experiment) -> None:
        """Wait for an experiment's workers, and meanwhile begin whatever else becomes possible."""
        while True:
            running = [part for parts in self._begun.values() for part in parts if not part.done()]
            self.advance(self.ordered)
            own = [part for part in self._begun.get(experiment, ()) if not part.done()]
            if not own:
                return
            parallel.wait_for_any({*running, *own})

    def _has_its_inputs(self, experiment: Experiment, measured: Collection[Experiment]) -> bool:
        is_measured = all(each in measured for each in (experiment, *experiment.needs))
        return is_measured and all(need in self._made for need in _with_tables(experiment.needs))

    def _calls(self, experiment: Experiment) -> list[Callable[[], Results]]:
        needed = _together(_with_tables(experiment.needs), self._made, self.run)
        tables = visible_tables(experiment, needed)
        run = visible_run(experiment, self.run)
        runs = _by_domain(run) if experiment.by_domain else [run]
        return [partial(experiment.analyse, part, tables) for part in runs]

    def _tables(self, experiment: Experiment) -> Tables:
        if experiment in self._begun:
            results = [part.result() for part in self._begun[experiment]]
        else:
            results = [call() for call in self._calls(experiment)]
        return stack(_checked(experiment, result) for result in results)


def tabulate(
    run: Run, experiments: Sequence[Experiment], finished_parts: Journal | None = None
) -> dict[str, pd.DataFrame]:
    """Make every experiment's tables, going on with any that were begun while the run measured."""
    _require_measurements(run)
    analysis = Analysis(run, experiments)
    begun = run.analysis_under_way
    run.analysis_under_way = None
    if begun and begun.ordered == analysis.ordered and begun.settings == run.settings:
        analysis = begun
    with parallel.stopping_workers_on_error():
        return analysis.finish(finished_parts)


def _with_tables(experiments: Sequence[Experiment]) -> list[Experiment]:
    return [experiment for experiment in experiments if experiment.tables or experiment.questions]


def _by_domain(run: Run) -> list[Run]:
    """Split a measured run into one for each domain. An import's domains may be groups' members."""
    if run.manifest.imported_from or len(run.settings.domains) < 2:
        return [run]
    runs = []
    for name, domain in zip(run.settings.specs, run.settings.domains, strict=True):
        files = run.manifest.measurements.items()
        own = {
            "settings": run.settings.model_copy(update={"domains": (domain,)}),
            "measurements": {key: file for key, file in files if parse_key(key).domain == name},
        }
        runs.append(Run(run.path, run.manifest.model_copy(update=own)))
    return runs


def _together(
    experiments: Sequence[Experiment], made: Mapping[Experiment, Tables], run: Run
) -> dict[str, pd.DataFrame]:
    """Join some experiments' tables. Their influences and their verdicts each become one table."""
    parts = [made[experiment] for experiment in experiments]
    tables: dict[str, pd.DataFrame] = {}
    for part in parts:
        tables.update(part)
    tables.update(stack({"influences": rows(part, "influences")} for part in parts))
    tables.update(gathered(parts, questions_of(experiments), run.domains))
    return tables


def _checked(experiment: Experiment, results: Results) -> Tables:
    made: dict[str, Any] = dict(results)
    answers = checked_answers(experiment, made.pop("verdicts", ()))
    return stack([checked_tables(experiment, made), {"verdicts": answers}])


def _require_measurements(run: Run) -> None:
    if run.manifest.measurements:
        return
    if reasons := list(run.manifest.failed.values()):
        raise InputError(f"Nothing could be measured. {reasons[0]}")
    raise InputError(
        f"{run.path} has no measurements to analyse. If its run was interrupted, repeat that "
        "command; otherwise choose stages and domains that go together."
    )


def inputs_digest(run: Run, experiments: Sequence[Experiment]) -> str:
    """Of all that an analysis depends on."""
    files = [run.path / "cache" / name for name in run.manifest.measurements.values()]
    written = [file.stat().st_mtime_ns for file in files if file.exists()]
    given = run.manifest.model_dump_json(exclude={"outputs", "finished", "analysis"})
    return digest([given, repr(written), repr(versions()), repr(experiments), _source_digest()])


def analysis_digest(run: Run, experiments: Sequence[Experiment]) -> str:
    """Of those, and of the tables as they now lie in the folder."""
    files = [run.path / name for name in run.manifest.outputs if name.endswith(".csv")]
    contents = [file.read_text("utf-8", "replace") for file in files if file.exists()]
    return digest([inputs_digest(run, experiments), *contents])


def tables_of(run: Run, experiments: Sequence[Experiment]) -> Tables:
    """The run's own tables if they are current or, as in the atlas, all that it has."""
    manifest = run.manifest
    names = [Path(name).stem for name in manifest.outputs if name.endswith(".csv")]
    # A user's own code may have been edited since.
    ours = all(is_built_in(experiment.analyse) for experiment in experiments)
    current = ours and manifest.analysis == analysis_digest(run, experiments)
    if manifest.finished and names and (current or not manifest.measurements):
        return {name: run.table(name) for name in names if name != "summary"}
    return tabulate(run, experiments)


@cache
def _source_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(file.read_text("utf-8") for file in files)
