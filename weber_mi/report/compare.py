"""Several runs side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.tables import Tables, by_model, stack
from weber_mi.core.tabular import Result
from weber_mi.figures.cells import listed
from weber_mi.figures.page import Block, pages
from weber_mi.report import trends
from weber_mi.report.differences import (
    SAME,
    Analysed,
    differences,
    effects_of,
    labels_of,
    not_alike,
    unlike_measures,
    what_differs,
)
from weber_mi.report.first_screen import DASH, in_words
from weber_mi.report.models import models_table, pairs_of
from weber_mi.report.run import in_parts, sections, warnings
from weber_mi.runs.analysis import tables_of
from weber_mi.runs.experiment import (
    Compared,
    Experiment,
    Section,
    checked_tables,
    complete,
    needs_first,
    questions_of,
    visible_run,
    visible_tables,
)
from weber_mi.runs.folder import Run, open_run
from weber_mi.runs.outputs import OutputFolder, table_files

_MOST_COLUMNS = 7


@dataclass(frozen=True, eq=False)
class Differences(Result):
    """What `wm.compare` returns.

    Args:
        table: A row for each `model`, the `other` that it is set against, a `domain` and a
            `question`. `difference` is the model's effect less the other's, with a paired interval
            from `difference_low` to `difference_high`. `differs` says whether that leaves out zero,
            and `p` is its p-value. `p_holm` is corrected for the number of rows, and decides what
            the summary says. `stimuli` says what the two share.
        joint: All the runs' tables, each with a column `model`, `models` and `model_effects`.
        summary: A paragraph for each pair of models.
        cautions: Warnings about the comparison itself.

    Example:
        >>> run = wm.run("gpt2", out="runs/first", domains=["years"], only=["precision"])
        >>> models = wm.compare([run]).tables()["models"]
    """

    joint: Tables = field(repr=False)
    summary: list[str] = field(repr=False)
    cautions: list[str] = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"differences": self.table, **self.joint}


def compare(
    primary: Sequence[Path],
    exploratory: Sequence[Path],
    experiments: Sequence[Experiment],
    out: Path | None,
    reference: str | None = None,
    known_cautions: Sequence[str] = (),
) -> Differences:
    """Compare runs, which are left unchanged. Only primary ones decide the paper's hypotheses."""
    folder = OutputFolder(out, "compare") if out else None
    paths = [*primary, *exploratory]
    if not paths:
        raise InputError("There are no runs to compare. Give their folders.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("The same run is given twice. Give each once.")
    experiments = complete(experiments)
    opened = [open_run(path) for path in paths]
    runs = dict(zip(_names(opened), opened, strict=True))
    reference = _name_of(reference, runs)
    pairs = pairs_of(models_table(runs), reference)
    analysed = {name: (run, tables_of(run, experiments)) for name, run in runs.items()}
    tables = side_by_side(analysed, list(runs)[: len(primary)], experiments, reference)
    table = tables.pop("differences")
    labels = labels_of(tables)
    cautions = [*known_cautions, *_same_weights(runs), *not_alike(table, runs, pairs, labels)]
    if "model_effects" in tables:
        cautions += unlike_measures(tables["model_effects"], pairs, labels)
    if table.empty and len(runs) > 1:
        cautions.append(
            "No effect was measured in two runs for the same domain, so no difference is tested."
        )
    result = Differences(table, tables, list(what_differs(table, labels)), cautions)
    if folder:
        blocks, files = joint_sections(result.tables(), experiments)
        facts = {name: f"{run.path} ({run.manifest.model.id})" for name, run in runs.items()}
        ours = _warnings_once(analysed, in_parts(experiments, "opening", "ours"))
        papers = _warnings_once(analysed, in_parts(experiments, "paper"))
        files |= pages(
            "Models compared",
            facts,
            blocks,
            files,
            warnings=[*cautions, *ours],
            summary=result.summary,
            paper_warnings=[*cautions, *papers],
        )
        folder.publish(files)
    return result


def _name_of(reference: str | None, runs: Mapping[str, Run]) -> str | None:
    """Give a run's name in the comparison, where the reference names it by its folder."""
    in_that_folder = [name for name, run in runs.items() if run.path.resolve().name == reference]
    if reference not in runs and len(in_that_folder) == 1:
        return in_that_folder[0]
    return reference


def side_by_side(
    analysed: Analysed,
    primary: Sequence[str],
    experiments: Sequence[Experiment],
    reference: str | None = None,
) -> dict[str, pd.DataFrame]:
    """The runs' tables under a column `model`, and those that only a comparison has."""
    runs = {name: run for name, (run, _) in analysed.items()}
    tables = by_model(
        {
            name: {**own, "model_effects": effects_of(experiments, own)}
            for name, (_, own) in analysed.items()
        }
    )
    tables["models"] = models_table(runs)
    if "verdicts" in tables:
        tables["verdict_grid"] = trends.verdict_grid(tables["verdicts"])
    for experiment in needs_first(experiments):
        visible = {name: visible_run(experiment, run) for name, run in runs.items()}
        made = experiment.compare(Compared(visible, visible_tables(experiment, tables), primary))
        tables |= stack([checked_tables(experiment, made)])
    pairs = pairs_of(tables["models"], reference)
    return tables | {"differences": differences(analysed, pairs, experiments)}


def joint_sections(
    tables: Tables, experiments: Sequence[Experiment]
) -> tuple[list[Block], dict[str, bytes]]:
    """The sections of a comparison's report, and the files of their figures and of the tables."""
    bands = {question.id: question.band for question in questions_of(experiments)}
    labels = labels_of(tables)
    own = (
        Section(
            "Verdicts",
            "Each run's own report gives the evidence.",
            "verdicts",
            partial(_grid, labels=labels),
            by_model=True,
        ),
        Section(
            "Effects by model",
            "A line joins the checkpoints of one model, or the sizes of one model family. Each "
            "error bar is one model's 95% CI. Two bars can overlap even where the paired test "
            "shows a difference.",
            table="model_effects",
            show=None,
            draw=partial(trends.figure, bands=bands),
            figure="trends",
            by_model=True,
        ),
        Section(
            "Paired differences",
            "Each row is one model's effect minus the other's, paired by the stimuli and prompt "
            "templates that they share. The p-values are Holm-corrected for the number of rows, "
            "and the CIs are not corrected.",
            table="differences",
            show=partial(_shown_differences, labels=labels),
            by_model=True,
        ),
    )
    opening = Experiment(
        name="comparison", tables=("models", "model_effects", "differences"), sections=own
    )
    blocks, files = sections([opening, *experiments], {}, tables)
    blocks.sort(key=lambda block: block.part != "opening")
    typeset = [name for experiment in experiments for name in experiment.typeset]
    return blocks, files | table_files(tables, typeset=["differences", *typeset])


def _grid(verdicts: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """The cells of each run's grid: with a column for each model, if there are few."""
    cells = verdicts.assign(cell=in_words(verdicts), question=verdicts["question"].replace(labels))
    rows = ["domain", "question"]
    columns = "model"
    if verdicts["model"].nunique() > _MOST_COLUMNS:
        rows = ["domain", "model"]
        columns = "question"
    grid = cells[cells["cell"] != DASH].pivot_table("cell", rows, columns, "first", sort=False)
    return grid.reset_index().sort_values("domain", kind="stable", key=lambda d: d.factorize()[0])


def _shown_differences(table: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    alike = ["stimuli"] if table["stimuli"].eq(SAME).all() else []
    shown = table.drop(columns=["differs", "p", *alike]).replace({"question": labels}).round(3)
    shown["p_holm"] = ["< 0.001" if p < 0.001 else f"{p:.3f}" for p in table["p_holm"]]
    return shown.rename(columns={"other": "compared with", "p_holm": "p (Holm)"})


def _warnings_once(analysed: Analysed, experiments: Sequence[Experiment]) -> list[str]:
    named: dict[str, list[str]] = {}
    for name, (run, tables) in analysed.items():
        for text in warnings(run, experiments, tables):
            named.setdefault(text, []).append(name)
    return [
        f"{'All runs' if len(names) == len(analysed) > 1 else listed(names)}: {text}"
        for text, names in named.items()
    ]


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
        "Check that each was saved and downloaded correctly."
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
