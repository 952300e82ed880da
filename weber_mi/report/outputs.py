"""From a run's measurements to its tables, figures and report, without the model."""

from collections.abc import Sequence
from pathlib import Path

from weber_mi.core import notes
from weber_mi.core.garbage import seldom_collecting
from weber_mi.core.tables import Tables
from weber_mi.report.first_screen import summary
from weber_mi.report.run import report_files
from weber_mi.runs.analysis import analysis_digest, inputs_digest, tabulate
from weber_mi.runs.experiment import Experiment, complete
from weber_mi.runs.folder import KEPT_IN_CACHE, Run, locked
from weber_mi.runs.journal import discard, journal
from weber_mi.runs.outputs import sparing, write


@seldom_collecting()
def analyse(run: Run, experiments: Sequence[Experiment]) -> Tables:
    """Analyse every measurement that the run lists, and replace its earlier outputs."""
    experiments = complete(experiments)
    manifest = run.manifest
    key = f"analysis.{inputs_digest(run, experiments)}"
    with locked(run.path), journal(run.path, key) as finished_parts:
        tables = tabulate(run, experiments, finished_parts)
        tables |= summary(experiments, tables)
        files = sparing(run.path, report_files(run, experiments, tables), manifest.outputs)
        earlier = manifest.outputs
        # The manifest lists the old files and the new before any is written. If the writing is
        # interrupted, the next analysis then knows that they are ours, and may replace them.
        manifest.finished = False
        manifest.outputs = sorted({*earlier, *files})
        run.save_manifest()
        manifest.outputs = write(run.path, files, replaces=earlier)
        manifest.finished = True
        manifest.analysis = analysis_digest(run, experiments)
        run.save_manifest()
        # An interrupted analysis of other inputs is now out of date too.
        discard(run.path, "analysis.*")
    if dropped := [
        Path(name).stem for name in earlier if name.endswith(".csv") and name not in files
    ]:
        notes.tell(
            f"The earlier tables {', '.join(dropped)} were removed: this run lacks them.",
            KEPT_IN_CACHE,
        )
    return tables
