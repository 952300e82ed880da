"""A run's files: each experiment's tables, figures, findings and sections in turn."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure

from weber_mi.core.parallel import in_processes
from weber_mi.core.tables import Tables, by_model
from weber_mi.figures.cells import merge_intervals
from weber_mi.figures.page import Block, page
from weber_mi.runs.experiment import (
    Experiment,
    Finding,
    Section,
    is_built_in,
    visible_run,
    visible_tables,
)
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import parse_key
from weber_mi.runs.outputs import figure_files, table_files


def report_files(run: Run, experiments: Sequence[Experiment], tables: Tables) -> dict[str, bytes]:
    """Each file's path in the run folder, and its content."""
    title = run.manifest.model.label
    blocks, files = sections(experiments, tables, by_model({title: tables}))
    files |= table_files(tables, typeset=[name for each in experiments for name in each.typeset])
    answers: dict[str, list[Finding]] = {}
    for finding in findings(experiments, tables):
        answers.setdefault(finding.question, []).append(finding)
    said = warnings(run, experiments, tables)
    report = page(title, _facts(run, experiments), blocks, files, answers=answers, warnings=said)
    return files | {"report.html": report}


def sections(
    experiments: Sequence[Experiment], tables: Tables, stacked: Tables
) -> tuple[list[Block], dict[str, bytes]]:
    """The sections that there are tables for, and their figures' files.

    `stacked` are the tables with a column `model`, for the sections that go `by_model`.
    """
    present = []
    for experiment in experiments:
        for section in experiment.sections:
            given = visible_tables(experiment, stacked if section.by_model else tables)
            if section.table in given:
                present.append((section, given))
    drawings = in_processes(
        [partial(_drawn, each.figure or each.table, each.draw, given) for each, given in present],
        [is_built_in(each.draw) for each, _ in present],
    )
    blocks: list[Block] = []
    files: dict[str, bytes] = {}
    for (section, given), drawn in zip(present, drawings, strict=True):
        block = _block(section, given, has_figure=bool(drawn))
        if block.figure or block.table is not None or block.html:
            blocks.append(block)
            files |= drawn
    return blocks, files


def _drawn(
    name: str, draw: Callable[[Tables], Figure | None] | None, tables: Tables
) -> dict[str, bytes]:
    figure = draw(tables) if draw else None
    return figure_files(name, figure) if figure else {}


def _block(section: Section, tables: Tables, *, has_figure: bool) -> Block:
    shown = merge_intervals(section.show(tables[section.table])) if section.show else None
    return Block(
        section.title,
        section.text,
        figure=(section.figure or section.table) if has_figure else None,
        table=shown if shown is not None and len(shown) else None,
        html=section.html(tables) if section.html else "",
    )


def findings(experiments: Sequence[Experiment], tables: Tables) -> Iterator[Finding]:
    for experiment in experiments:
        if any(name in tables for name in experiment.tables):
            yield from experiment.findings(visible_tables(experiment, tables))


def warnings(run: Run, experiments: Sequence[Experiment], tables: Tables) -> list[str]:
    found = [
        *run.manifest.notes,
        *(str(x) for x in run.settings.read if x.doubts),
        *_about_the_run(run),
    ]
    for each in experiments:
        found += each.cautions(visible_run(each, run), visible_tables(each, tables))
    return list(dict.fromkeys(found))


def _about_the_run(run: Run) -> Iterator[str]:
    if run.settings.untrained:
        yield "This model is untrained: its weights were drawn at random."
    if run.settings.quick:
        yield (
            "This is a quick run, on a sample of the stimuli. Drop --quick before you report its "
            "results."
        )
    left_out: dict[str, set[str]] = {}
    for name, why in run.manifest.failed.items():
        key = parse_key(name)
        left_out.setdefault(why, set()).add(f"{key.kind} of {key.domain}")
    for why, names in left_out.items():
        yield f"{why} Left out: {', '.join(sorted(names))}."


def _facts(run: Run, experiments: Sequence[Experiment]) -> dict[str, str]:
    model, settings = run.manifest.model, run.settings
    facts = {"Model": model.id, "Revision": model.revision}
    if run.manifest.imported_from:
        facts["Imported from"] = run.manifest.imported_from
    if settings.read:
        facts["Files"] = " ".join(map(str, settings.read))
    if model.dtype:
        bits = f", with {settings.quantise}-bit weights" if settings.quantise else ""
        facts["Arithmetic"] = f"{model.dtype} on {model.device}{bits}"
    if not run.manifest.imported_from:
        for experiment in experiments:
            facts |= experiment.facts(visible_run(experiment, run))
        facts["Design"] = "quick" if settings.quick else "full"
    return facts | {
        "Seed": str(settings.seed),
        "Resampling": f"{settings.permutations:,} permutations, {settings.resamples:,} resamples",
        "Software": ", ".join(f"{name} {v}" for name, v in run.manifest.versions.items()),
    }
