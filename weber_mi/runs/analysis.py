"""From a run's measurements to its tables, figures and report, without the model."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from weber_mi.core import notes, progress
from weber_mi.core.errors import InputError
from weber_mi.core.parallel import in_processes
from weber_mi.core.tables import Tables, stack
from weber_mi.runs.experiment import (
    Experiment,
    checked_tables,
    complete,
    is_built_in,
    needs_first,
    visible_run,
    visible_tables,
)
from weber_mi.runs.folder import KEPT_IN_CACHE, Run, locked, versions
from weber_mi.runs.hashing import digest
from weber_mi.runs.journal import Journal, journal
from weber_mi.runs.outputs import write
from weber_mi.runs.report import report_files


def analyse(run: Run, experiments: Sequence[Experiment]) -> Tables:
    """Analyse every measurement that the run lists, and replace its earlier outputs."""
    experiments, manifest = complete(experiments), run.manifest
    with locked(run.path), journal(run.path, _key(run, experiments)) as finished_parts:
        tables = tabulate(run, experiments, finished_parts)
        files = report_files(run, experiments, tables)
        earlier, manifest.finished = manifest.outputs, False
        manifest.outputs = sorted({*earlier, *files})
        run.save_manifest()
        manifest.outputs, manifest.finished = write(run.path, files, replaces=earlier), True
        run.save_manifest()
    if dropped := [
        Path(name).stem for name in earlier if name.endswith(".csv") and name not in files
    ]:
        notes.tell(
            f"The earlier tables {', '.join(dropped)} were removed: this run lacks them.",
            KEPT_IN_CACHE,
        )
    return tables


def tabulate(
    run: Run, experiments: Sequence[Experiment], finished_parts: Journal | None = None
) -> dict[str, pd.DataFrame]:
    """Every experiment's tables. `finished_parts` stores them, so that a killed run can resume."""
    _require_measurements(run)
    ordered = needs_first(experiments)
    made: dict[Experiment, Tables] = {}
    for wave in _waves(ordered):
        so_far = {name: table for each in made.values() for name, table in each.items()}
        # A user's own code may have been edited since, so its tables are always made afresh.
        stores = {each: finished_parts if is_built_in(each.analyse) else None for each in wave}
        missing = [each for each in wave if each.name not in (stores[each] or ())]
        calls = [
            partial(each.analyse, visible_run(each, run), visible_tables(each, so_far))
            for each in missing
        ]
        results = in_processes(calls, [is_built_in(each.analyse) for each in missing])
        for each, store in stores.items():
            # The figures take about as long again.
            progress.advance(len(made), 2 * len(ordered))
            make = partial(_tables_of, each, results)
            made[each] = make() if store is None else store.tables(each.name, make)
    return {name: table for each in ordered for name, table in made[each].items()}


def _waves(ordered: Sequence[Experiment]) -> list[list[Experiment]]:
    """Groups that can be analysed side by side, since each reads only earlier groups' tables."""
    depths: dict[Experiment, int] = {}
    for each in ordered:
        depths[each] = max((depths[need] + 1 for need in each.needs if need.tables), default=0)
    return [[e for e in ordered if depths[e] == depth] for depth in sorted(set(depths.values()))]


def _tables_of(experiment: Experiment, results: Iterator[Tables]) -> Tables:
    return stack([checked_tables(experiment, next(results))])


def _require_measurements(run: Run) -> None:
    if run.manifest.measurements:
        return
    if reasons := list(run.manifest.failed.values()):
        raise InputError(f"Nothing could be measured. {reasons[0]}")
    raise InputError(
        f"{run.path} has no measurements to analyse. If its run was interrupted, repeat that "
        "command; otherwise choose stages and domains that go together."
    )


def _key(run: Run, experiments: Sequence[Experiment]) -> str:
    """A digest of all that an analysis depends on."""
    files = [run.path / "cache" / name for name in run.manifest.measurements.values()]
    written = [file.stat().st_mtime_ns for file in files if file.exists()]
    given = run.manifest.model_dump_json(exclude={"outputs", "finished"})
    return digest([given, repr(written), repr(versions()), repr(experiments)])
