"""From a run's measurements to its tables, figures and report, without the model."""

from collections import defaultdict

import pandas as pd

from weber_mi.analyses.behaviour import behaviour
from weber_mi.analyses.causal import causal
from weber_mi.analyses.directions import direction_table
from weber_mi.analyses.findings import cautions
from weber_mi.analyses.geometry import geometry
from weber_mi.analyses.hypotheses import Tables, hypotheses
from weber_mi.analyses.precision import precision
from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.figures.plot import paradigm_figures
from weber_mi.figures.report import run_report
from weber_mi.runs.folder import Run
from weber_mi.runs.outputs import render, write


def analyse(run: Run) -> Tables:
    """Analyse every measurement that the run lists, and replace its earlier outputs."""
    if not run.manifest.measurements:
        raise InputError(
            f"{run.path} has no measurements to analyse. If its run was interrupted, repeat that "
            "command; otherwise choose stages and domains that go together."
        )
    tables = tabulate(run)
    files = render(tables, paradigm_figures(tables))
    title = run.manifest.model.label
    files["report.html"] = run_report(title, _facts(run), tables, warnings(run, tables), files)
    run.manifest.outputs = write(run.path, files, replaces=run.manifest.outputs)
    run.save_manifest()
    return tables


def tabulate(run: Run) -> dict[str, pd.DataFrame]:
    parts = defaultdict(list)
    for done, name in enumerate(run.manifest.measurements):
        progress.advance(done, len(run.manifest.measurements) + 2)
        for table, part in _tables_of(run, name).items():
            if len(part):
                parts[table].append(part)
    tables = {name: pd.concat(each, ignore_index=True) for name, each in parts.items()}
    return tables | {"hypotheses": hypotheses(tables)}


def warnings(run: Run, tables: Tables) -> list[str]:
    sampled = run.manifest.settings.quick and (run.names("trials") or run.names("steering"))
    quick = (
        "This is a quick run: it has every probe, but only a sample of the trials. Drop --quick "
        "before you report behaviour or steering."
    )
    return ([quick] if sampled else []) + cautions(tables)


def _tables_of(run: Run, name: str) -> dict[str, pd.DataFrame]:
    settings, kind, data = run.manifest.settings, name.split("/")[0], run[name]
    if kind == "trials":
        return behaviour(data, resamples=settings.resamples, seed=settings.seed).tables()
    if kind == "steering":
        return causal(data).tables()
    shape = geometry(data, permutations=settings.permutations, seed=settings.seed)
    return shape.tables() | precision(data).tables() | {"directions": direction_table(data)}


def _facts(run: Run) -> dict[str, str]:
    model, settings = run.manifest.model, run.manifest.settings
    form = {True: "the model's chat template", False: 'plain text, ending in "Answer:"'}
    facts = {
        "Model": model.id,
        "Revision": model.revision,
        "Arithmetic": f"{model.dtype} on {model.device}",
        "Probes begin with": model.bos,
        "Questions are asked in": None
        if model.chat_template is None
        else form[model.chat_template],
        "Design": "quick" if settings.quick else "full",
        "Seed": str(settings.seed),
        "Resampling": f"{settings.permutations:,} permutations, {settings.resamples:,} resamples",
        "Software": ", ".join(f"{name} {v}" for name, v in run.manifest.versions.items()),
    }
    return {name: value for name, value in facts.items() if value}
