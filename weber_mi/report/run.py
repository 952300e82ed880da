"""A run's files: each experiment's tables, figures, findings and sections in turn."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from weber_mi.core.parallel import in_processes
from weber_mi.core.tables import Tables, by_model
from weber_mi.figures.cells import domain_names, domains_in_words, merge_intervals
from weber_mi.figures.page import Block, pages
from weber_mi.report.conditions import conversation_facts
from weber_mi.report.first_screen import (
    MOST_DOMAINS,
    evidence,
    findings,
    first_screen,
    narrow_grid,
)
from weber_mi.runs.experiment import (
    Experiment,
    Finding,
    Part,
    Section,
    is_built_in,
    needs_first,
    visible_run,
    visible_tables,
)
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import parse_key
from weber_mi.runs.outputs import figure_files, table_files


def report_files(run: Run, experiments: Sequence[Experiment], tables: Tables) -> dict[str, bytes]:
    """Each file's path in the run folder, and its content."""
    title = run.manifest.model.label
    first = first_screen(experiments, tables)
    blocks, files = sections(experiments, tables, by_model({title: tables}), run)
    files |= table_files(tables, typeset=[name for each in experiments for name in each.typeset])
    # Evidence for a verdict that this run doesn't give stands by itself.
    blocks = [
        replace(block, evidence_for=[name for name in block.evidence_for if name in first.verdicts])
        for block in blocks
        # The paper's numbered figures and tables repeat other sections, and stay in their files.
        if not (block.part == "paper" and block.by_model)
    ]
    names = domain_names(run.domains)
    ours: dict[str, list[Finding]] = {}
    for finding in findings(in_parts(experiments, "ours"), tables):
        place = finding.evidence_for if finding.evidence_for in first.verdicts else ""
        ours.setdefault(place, []).append(finding)
    of_the_paper = in_parts(experiments, "paper")
    return files | pages(
        title,
        _facts(run, experiments),
        blocks,
        files,
        warnings=warnings(run, (), tables),
        layout="run",
        findings={place: _by_question(own, names) for place, own in ours.items()},
        cautions=_cautions(run, in_parts(experiments, "ours"), tables),
        paper_findings=_by_question(findings(of_the_paper, tables), names),
        paper_warnings=warnings(run, of_the_paper, tables),
        methods=_methods(run, experiments, tables),
        evidence={name: evidence(cells) for name, cells in first.verdicts.items()},
        narrow_grid=narrow_grid(first),
        is_wide=len(first.grid.columns) > MOST_DOMAINS,
        **first._asdict(),
    )


def in_parts(experiments: Sequence[Experiment], *parts: Part) -> list[Experiment]:
    return [experiment for experiment in experiments if experiment.part in parts]


def _by_question(found: Iterable[Finding], names: Mapping[str, str]) -> dict[str, list[Finding]]:
    """Group findings by their question, with each domain named in words."""
    groups: dict[str, list[Finding]] = {}
    for finding in found:
        subject = names.get(finding.subject, finding.subject)
        groups.setdefault(finding.question, []).append(finding._replace(subject=subject))
    return groups


def sections(
    experiments: Sequence[Experiment], tables: Tables, stacked: Tables, run: Run | None = None
) -> tuple[list[Block], dict[str, bytes]]:
    """The sections that there are tables for, and their figures' files.

    `stacked` are the tables with a column `model`, for the sections that go `by_model`.
    """
    present = []
    for experiment in experiments:
        for section in experiment.sections:
            given = visible_tables(experiment, stacked if section.by_model else tables)
            if section.table in given:
                present.append((section, given, experiment))
    # The views are the slowest, so they start first.
    calls: list[Callable[[], Any]] = []
    are_portable = []
    for section, _, experiment in present:
        if run and section.view:
            calls.append(partial(section.view, visible_run(experiment, run)))
            are_portable.append(is_built_in(section.view))
    view_count = len(calls)
    for section, given, _ in present:
        calls.append(partial(_drawn, section.figure or section.table, section.draw, given))
        are_portable.append(is_built_in(section.draw))
    made = in_processes(calls, are_portable)
    views = iter(made[:view_count])

    blocks: list[Block] = []
    files: dict[str, bytes] = {}
    for (section, given, experiment), drawn in zip(present, made[view_count:], strict=True):
        block = _block(section, given, has_figure=bool(drawn))
        if run and section.view:
            block = replace(block, html=next(views))
        files |= drawn
        if (block.figure or block.table is not None or block.html) and section.is_shown(given):
            blocks.append(replace(block, part=experiment.part))
    return blocks, files


def _drawn(
    name: str, draw: Callable[[Tables], Figure | None] | None, tables: Tables
) -> dict[str, bytes]:
    figure = draw(tables) if draw else None
    return figure_files(name, figure) if figure else {}


def _block(section: Section, tables: Tables, *, has_figure: bool) -> Block:
    shown = merge_intervals(section.show(tables[section.table])) if section.show else None
    if shown is not None and "domain" in shown:
        shown = shown.replace({"domain": domain_names(map(str, shown["domain"]))})
    return Block(
        section.title,
        section.text(tables) if callable(section.text) else section.text,
        figure=(section.figure or section.table) if has_figure else None,
        table=shown if shown is not None and len(shown) else None,
        html=section.html(tables) if section.html else "",
        evidence_for=section.evidence_for,
        by_model=section.by_model,
    )


def warnings(run: Run, experiments: Sequence[Experiment], tables: Tables) -> list[str]:
    return [*run.manifest.notes, *_about_the_run(run), *_cautions(run, experiments, tables)]


def _cautions(run: Run, experiments: Sequence[Experiment], tables: Tables) -> list[str]:
    cautions: list[str] = []
    for experiment in experiments:
        cautions += experiment.cautions(
            visible_run(experiment, run), visible_tables(experiment, tables)
        )
    return list(dict.fromkeys(cautions))


def _methods(run: Run, experiments: Sequence[Experiment], tables: Tables) -> list[str]:
    """Paragraphs for a paper: the model and the software, and then each experiment's."""
    model = run.manifest.model
    settings = run.settings
    versions = run.manifest.versions
    tool = f"weber_mi {versions.get('weber-mi', '')}".strip()
    if run.manifest.imported_from:
        sentences = [f"We analysed measurements of {model.label} with {tool}"]
    else:
        weights = (
            "with randomly initialised weights"
            if settings.untrained
            else "revision " + model.revision[:12]
        )
        bits = f" with {settings.quantise}-bit weights" if settings.quantise else ""
        sentences = [
            f"We ran {model.id} ({weights}) in {model.dtype}{bits} on {model.device}, through "
            f"TransformerLens {versions.get('transformer-lens', '')} and {tool}"
        ]
    design = "quick" if settings.quick else "full"
    sentences[0] += (
        "." if run.manifest.imported_from else f" ({design} design, seed {settings.seed})."
    )
    if settings.system and not run.manifest.imported_from:
        sentences.append(f"Tasks were asked after the system prompt “{settings.system}”.")
    if settings.turns and not run.manifest.imported_from:
        sentences.append(f"Each question followed earlier turns ({len(settings.turns)} in all).")
    paragraphs = [" ".join([*sentences, "All intervals are 95% confidence intervals."])]
    for experiment in needs_first(experiments):
        if any(name in tables for name in experiment.tables):
            own = experiment.methods(
                visible_run(experiment, run), visible_tables(experiment, tables)
            )
            paragraphs.append(" ".join(own))
    return list(filter(None, paragraphs))


def design_warnings(run: Run) -> Iterator[str]:
    """What qualifies every result of the run, so that no summary may go without it."""
    if run.settings.untrained:
        yield "This model is untrained: its weights are randomly initialised."
    if run.settings.quick:
        yield (
            "This is a quick run, on a sample of the stimuli. Drop --quick before you report its "
            "results."
        )


def _about_the_run(run: Run) -> Iterator[str]:
    yield from design_warnings(run)
    left_out: dict[str, set[str]] = {}
    for name, why in run.manifest.failed.items():
        key = parse_key(name)
        left_out.setdefault(why, set()).add(f"{key.kind} of {domains_in_words([key.domain])}")
    for why, names in left_out.items():
        yield f"{why} Left out: {', '.join(sorted(names))}."


def _facts(run: Run, experiments: Sequence[Experiment]) -> dict[str, str]:
    model = run.manifest.model
    settings = run.settings
    facts = {"Model": model.id, "Revision": model.revision}
    if run.manifest.imported_from:
        facts["Imported from"] = run.manifest.imported_from
    if settings.read:
        facts["Files"] = " ".join(map(str, settings.read))
    if model.dtype:
        bits = f", with {settings.quantise}-bit weights" if settings.quantise else ""
        facts["Precision and device"] = f"{model.dtype} on {model.device}{bits}"
    if not run.manifest.imported_from:
        for experiment in experiments:
            facts |= experiment.facts(visible_run(experiment, run))
        facts |= conversation_facts(run)
        facts["Design"] = "quick" if settings.quick else "full"
    return facts | {
        "Seed": str(settings.seed),
        "Resampling": f"{settings.permutations:,} permutations, {settings.resamples:,} resamples",
        "Software": ", ".join(f"{name} {v}" for name, v in run.manifest.versions.items()),
    }
