"""Several runs side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from weber_mi.core.errors import InputError
from weber_mi.core.tables import Tables, by_model, stack
from weber_mi.figures.page import Block, page
from weber_mi.report import trends
from weber_mi.report.run import sections, warnings
from weber_mi.runs.analysis import tabulate
from weber_mi.runs.experiment import (
    Compared,
    Experiment,
    checked_tables,
    complete,
    needs_first,
    visible_run,
    visible_tables,
)
from weber_mi.runs.folder import Run, open_run
from weber_mi.runs.outputs import OutputFolder, table_files

Analysed = Mapping[str, tuple[Run, Tables]]
"""Each model's name, with its run and that run's tables."""


def compare(
    primary: Sequence[Path],
    exploratory: Sequence[Path],
    experiments: Sequence[Experiment],
    out: Path,
) -> tuple[Tables, list[str]]:
    """The joint tables, and the warnings about the comparison itself.

    The runs are analysed afresh and left unchanged. Only primary ones decide a hypothesis.
    """
    folder, paths = OutputFolder(out, "compare"), [*primary, *exploratory]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("The same run is given twice. Give each once.")
    experiments, opened = complete(experiments), [open_run(path) for path in paths]
    runs = dict(zip(_names(opened), opened, strict=True))
    analysed = {name: (run, tabulate(run, experiments)) for name, run in runs.items()}
    tables, files, blocks = side_by_side(analysed, list(runs)[: len(primary)], experiments)
    facts = {name: f"{run.path} ({run.manifest.model.id})" for name, run in runs.items()}
    cautions = _same_weights(runs)
    notes = [
        f"{name}: {text}"
        for name, (run, own) in analysed.items()
        for text in warnings(run, experiments, own)
    ]
    report = page("Models compared", facts, blocks, files, warnings=[*cautions, *notes])
    folder.publish(files | {"report.html": report})
    return tables, cautions


def side_by_side(
    analysed: Analysed, primary: Sequence[str], experiments: Sequence[Experiment]
) -> tuple[Tables, dict[str, bytes], list[Block]]:
    """The joint tables, their files, and the sections of a report."""
    tables = by_model({name: own for name, (_, own) in analysed.items()})
    experiments = [trends.EXPERIMENT, *experiments]
    for each in needs_first(experiments):
        runs = {name: visible_run(each, run) for name, (run, _) in analysed.items()}
        made = each.compare(Compared(runs, visible_tables(each, tables), primary))
        tables |= stack([checked_tables(each, made)])
    blocks, files = sections(experiments, {}, tables)
    files |= table_files(tables, typeset=[name for each in experiments for name in each.typeset])
    return tables, files, blocks


def _same_weights(runs: Mapping[str, Run]) -> list[str]:
    """A warning for checkpoints that hold the same weights, as a failed save or upload leaves."""
    checkpoints: dict[str, dict[tuple[str, str], str]] = {}
    for name, run in runs.items():
        model = run.manifest.model
        # An older run has no digest of its weights, but a folder's revision is one of its files.
        if not (run.settings.untrained or run.manifest.imported_from):
            same = checkpoints.setdefault(model.weights or model.revision, {})
            same.setdefault((model.id, model.revision), name)
    return [
        f"{' and '.join(same.values())} are different checkpoints, but have the same weights. "
        "Check that each was saved and downloaded rightly."
        for same in checkpoints.values()
        if len(same) > 1
    ]


def _names(runs: Sequence[Run]) -> list[str]:
    """The model's name or, where runs share that, as much of the folder's as tells them apart."""
    names = [run.manifest.model.label for run in runs]
    for fuller in (lambda run: run.path.resolve().name, lambda run: str(run.path)):
        counts = Counter(names)
        names = [fuller(run) if counts[n] > 1 else n for n, run in zip(names, runs, strict=True)]
    return names
