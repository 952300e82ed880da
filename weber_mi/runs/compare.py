"""Several runs side by side: programme-level verdicts, E1, and the paper's figures and tables."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, permutations
from pathlib import Path

import pandas as pd

from weber_mi.analyses import tuning
from weber_mi.analyses.hypotheses import programme
from weber_mi.analyses.tables import Tables, by_model, stack
from weber_mi.core.errors import InputError
from weber_mi.figures import trends
from weber_mi.figures.cells import spoken, with_interval
from weber_mi.figures.paper_figures import paper_figures
from weber_mi.figures.paper_tables import paper_tables
from weber_mi.figures.report import Section, page, paper_sections
from weber_mi.runs.analysis import require_measurements, tabulate, warnings
from weber_mi.runs.folder import Run, open_run
from weber_mi.runs.outputs import OutputFolder, render

Analysed = Mapping[str, tuple[Run, Tables]]
"""Each model's name, with its run and that run's tables."""


def compare(primary: Sequence[Path], exploratory: Sequence[Path], out: Path) -> Tables:
    """The runs are analysed afresh and left unchanged. Only primary ones decide a hypothesis."""
    folder, paths = OutputFolder(out, "compare"), [*primary, *exploratory]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("The same run is given twice. Give each once.")
    runs = [open_run(path) for path in paths]
    for run in runs:
        require_measurements(run)
    names = _names(runs)
    analysed = {name: (run, tabulate(run)) for name, run in zip(names, runs, strict=True)}
    tables, files, sections = side_by_side(analysed, names[: len(primary)])
    facts = {name: f"{run.path} ({run.manifest.model.id})" for name, (run, _) in analysed.items()}
    notes = [f"{name}: {text}" for name, each in analysed.items() for text in warnings(*each)]
    files["report.html"] = page("Models compared", facts, sections, files, warnings=notes)
    folder.publish(files)
    return tables


def side_by_side(
    analysed: Analysed, primary: Sequence[str]
) -> tuple[Tables, dict[str, bytes], list[Section]]:
    """The joint tables, their files, and the sections of a report."""
    tables = by_model({name: each for name, (_, each) in analysed.items()})
    tables["programme"] = programme(tables["hypotheses"], primary)
    tables |= stack([{"tuning": _tuning(analysed)}])
    tables["models"] = pd.DataFrame(
        {"model": name, **_facts(run)} for name, (run, _) in analysed.items()
    )
    typeset, axis = paper_tables(tables), trends.axis_of(tables["models"])
    trend = [(trends.NAME, trends.figure(tables, axis))] if axis else []
    files = render(tables, chain(trend, paper_figures(tables)), typeset=typeset)
    text = f"A hypothesis is supported only if it is in each of: {', '.join(primary)}."
    sections = [Section("The paper's hypotheses", text, table=tables["programme"])]
    if axis:
        title = f"Results against {'training step' if axis == 'step' else 'model size'}"
        sections.insert(0, Section(title, "Each mark is one run and domain.", trends.NAME))
    if "verdicts" in tables:
        sections.insert(
            0,
            Section(
                "Verdicts", "Each run's own report gives the evidence.", table=_verdicts(tables)
            ),
        )
    if "tuning" in tables:
        shown = tables["tuning"].assign(difference=with_interval(tables["tuning"], "difference"))
        text = "Models of one architecture and size, without and with a chat template."
        shown = shown.drop(columns=["difference_low", "difference_high"])
        shown.columns = shown.columns.str.replace("_", " ")
        sections.append(Section("Base against instruct (E1)", text, table=shown))
    return tables, files, sections + paper_sections(typeset, files)


def _facts(run: Run) -> dict[str, object]:
    """The training step is read from a revision or a folder such as step1000 or checkpoint-1000."""
    model, settings = run.manifest.model, run.manifest.settings
    found = re.search(r"(?:step|checkpoint)[-_]?(\d+)", f"{settings.revision} {model.label}")
    step = int(found[1]) if found else None
    return {
        "id": model.id,
        "revision": model.revision,
        "seed": settings.seed,
        "step": step,
        "parameters": model.parameters,
    }


def _verdicts(tables: Tables) -> pd.DataFrame:
    table = spoken(tables["verdicts"])
    wide = table.pivot_table("answer", ["model", "domain"], "question", "first", sort=False)
    return wide.reset_index()


def _names(runs: Sequence[Run]) -> list[str]:
    """The model's name or, where runs share that, as much of the folder's as tells them apart."""
    names = [run.manifest.model.label for run in runs]
    for fuller in (lambda run: run.path.resolve().name, lambda run: str(run.path)):
        counts = Counter(names)
        names = [fuller(run) if counts[n] > 1 else n for n, run in zip(names, runs, strict=True)]
    return names


def _tuning(analysed: Analysed) -> pd.DataFrame:
    found = []
    for (base_name, (base, before)), (name, (tuned, after)) in permutations(analysed.items(), 2):
        a, b = base.manifest.model, tuned.manifest.model
        if a.architecture != b.architecture or a.chat_template or not b.chat_template:
            continue
        rows = tuning.peak_geometry(before, after)
        task = "trials/numerical/cross_format"
        if task in base and task in tuned:
            plain = f"{task}_plain" if f"{task}_plain" in tuned else task
            rows.append(tuning.paired_accuracy(base[task], tuned[plain]))
        found += [{"base_model": base_name, "instruct_model": name, **row} for row in rows]
    return pd.DataFrame(found)
