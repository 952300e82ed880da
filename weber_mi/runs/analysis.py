"""From a run's measurements to its tables, and whether the saved tables are still current."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.core.parallel import in_processes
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


def tabulate(
    run: Run, experiments: Sequence[Experiment], finished_parts: Journal | None = None
) -> dict[str, pd.DataFrame]:
    """Make every experiment's tables. `finished_parts` stores them, so a killed run can resume."""
    _require_measurements(run)
    ordered = needs_first(experiments)
    made: dict[Experiment, Tables] = {}
    for wave in _waves(ordered):
        # A user's own code may have been edited since, so its tables are always made afresh.
        ours = [experiment for experiment in wave if is_built_in(experiment.analyse)]
        stored = [experiment for experiment in ours if experiment.name in (finished_parts or ())]
        calls = []
        may_use_a_process = []
        for experiment in wave:
            if experiment not in stored:
                needs = [need for need in experiment.needs if need in made]
                given = visible_tables(experiment, _together(needs, made, run))
                calls.append(partial(experiment.analyse, visible_run(experiment, run), given))
                may_use_a_process.append(experiment in ours)
        results = in_processes(calls, may_use_a_process)
        for experiment in wave:
            # The figures take about as long again.
            progress.advance(len(made), 2 * len(ordered))
            make = partial(_tables_of, experiment, results)
            if finished_parts is not None and experiment in ours:
                made[experiment] = finished_parts.tables(experiment.name, make)
            else:
                made[experiment] = make()
    return _together(ordered, made, run)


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


def _waves(ordered: Sequence[Experiment]) -> list[list[Experiment]]:
    """Groups that can be analysed side by side, since each reads only earlier groups' tables."""
    depths: dict[Experiment, int] = {}
    for experiment in ordered:
        read = [need for need in experiment.needs if need.tables or need.questions]
        depths[experiment] = max((depths[need] + 1 for need in read), default=0)
    return [[e for e in ordered if depths[e] == depth] for depth in sorted(set(depths.values()))]


def _tables_of(experiment: Experiment, results: Iterator[Results]) -> Tables:
    made: dict[str, Any] = dict(next(results))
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
