"""From a run's measurements to its tables, figures and report, without the model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from weber_mi.core import notes, progress
from weber_mi.core.errors import InputError
from weber_mi.core.tables import Tables, stack
from weber_mi.runs.experiment import (
    Experiment,
    checked_tables,
    complete,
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
    tables: dict[str, pd.DataFrame] = {}
    ordered = needs_first(experiments)
    for done, experiment in enumerate(ordered):
        # The figures take about as long again.
        progress.advance(done, 2 * len(ordered))
        make = partial(_tables_of, experiment, run, tables)
        # A user's own code may have been edited since, so its tables are always made afresh.
        ours = getattr(experiment.analyse, "__module__", "").startswith("weber_mi.")
        if finished_parts is not None and ours:
            tables |= finished_parts.tables(experiment.name, make)
        else:
            tables |= make()
    return tables


def _tables_of(experiment: Experiment, run: Run, tables: Tables) -> Tables:
    made = experiment.analyse(visible_run(experiment, run), visible_tables(experiment, tables))
    return stack([checked_tables(experiment, made)])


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
