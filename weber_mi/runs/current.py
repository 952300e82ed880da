"""Whether a run's tables are current, so that they can be read and not made again."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from weber_mi.core.tables import Tables
from weber_mi.runs.analysis import tabulate
from weber_mi.runs.experiment import Experiment, is_built_in
from weber_mi.runs.folder import Run, versions
from weber_mi.runs.hashing import digest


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
