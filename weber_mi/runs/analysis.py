"""From a run's measurements to its tables, figures and report, without the model."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import pandas as pd

from weber_mi.analyses import exploratory
from weber_mi.analyses.behaviour import behaviour
from weber_mi.analyses.causal import causal
from weber_mi.analyses.directions import direction_table
from weber_mi.analyses.findings import cautions
from weber_mi.analyses.geometry import geometry
from weber_mi.analyses.hypotheses import hypotheses
from weber_mi.analyses.precision import precision
from weber_mi.analyses.tables import Tables, by_model, stack
from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.figures.explorer import explored
from weber_mi.figures.paper_figures import paper_figures
from weber_mi.figures.paper_tables import paper_tables
from weber_mi.figures.plot import paradigm_figures
from weber_mi.figures.report import run_report
from weber_mi.runs.controls import control_tables
from weber_mi.runs.folder import Run
from weber_mi.runs.outputs import render, write
from weber_mi.runs.verdicts import judged, verdict_tables
from weber_mi.stats.patching import shares


def analyse(run: Run) -> Tables:
    """Analyse every measurement that the run lists, and replace its earlier outputs."""
    require_measurements(run)
    tables = tabulate(run)
    title = run.manifest.model.label
    stacked = by_model({title: tables})
    figures = chain(paradigm_figures(tables), paper_figures(stacked))
    files = render(tables, figures, typeset=paper_tables(stacked))
    data = (judged(run, domain) for domain in run.manifest.settings.domains)
    explorer = [explored(each, tables) for each in data if each]
    files["report.html"] = run_report(
        title, _facts(run), tables, warnings(run, tables), files, explorer
    )
    run.manifest.outputs = write(run.path, files, replaces=run.manifest.outputs)
    run.save_manifest()
    return tables


def require_measurements(run: Run) -> None:
    if not run.manifest.measurements:
        raise InputError(
            f"{run.path} has no measurements to analyse. If its run was interrupted, repeat that "
            "command; otherwise choose stages and domains that go together."
        )


def tabulate(run: Run) -> dict[str, pd.DataFrame]:
    domains = [
        domain for domain in run.manifest.settings.domains if run.has_representations(domain)
    ]
    work: list[Callable[[], Tables]] = [
        *(partial(verdict_tables, run, domain) for domain in run.manifest.settings.domains),
        *(partial(_geometry_tables, run, domain) for domain in domains),
        *(partial(_choice_tables, run, name) for name in run.names("trials")),
        lambda: stack(causal(run[name]).tables() for name in run.names("steering")),
        lambda: {"heads": shares(run["patches/heads"].table)} if "patches/heads" in run else {},
        lambda: control_tables(run) if domains else {},
    ]
    parts = []
    for done, part in enumerate(work):
        # The figures take about as long again.
        progress.advance(done, 2 * len(work))
        parts.append(part())
    tables = stack(parts)
    return tables | {"hypotheses": hypotheses(tables)}


def warnings(run: Run, tables: Tables) -> list[str]:
    settings = run.manifest.settings
    notes = {
        "This model is untrained: its weights were drawn at random.": settings.untrained,
        "This is a quick run: it has all the paper's probes, but half the dense design and a "
        "sample of the trials. Drop --quick before you report its results.": settings.quick,
        "The verdicts rest on the paper's few probes, which confound the accounts, and there are "
        "no untrained twins.": "accounts" in tables
        and not any("/dense" in name for name in run.names("activations")),
    }
    notes |= {why: "/twins/" in name for name, why in run.manifest.failed.items()}
    return run.manifest.notes + [note for note, holds in notes.items() if holds] + cautions(tables)


def _geometry_tables(run: Run, domain: str) -> Tables:
    settings, data = run.manifest.settings, run.representations(domain)
    shape = geometry(data, permutations=settings.permutations, seed=settings.seed)
    distances = data.distances()
    return {
        **shape.tables(),
        **precision(distances).tables(),
        "directions": direction_table(distances),
        "exponents": exploratory.exponents(distances),
        "periodicity": exploratory.periodicity(distances, shape, seed=settings.seed),
    }


def _choice_tables(run: Run, name: str) -> Tables:
    settings, trials = run.manifest.settings, run[name]
    result = behaviour(trials, resamples=settings.resamples, seed=settings.seed)
    return {**result.tables(), **exploratory.of_choices(trials, result)}


def _facts(run: Run) -> dict[str, str]:
    model, settings = run.manifest.model, run.manifest.settings
    form = {True: "the model's chat template", False: 'plain text, ending in "Answer:"'}
    measured_here = {
        "Probes begin with": model.bos,
        "Questions are asked in": form[bool(model.chat_template)],
        "The frequency account uses": "the model's own probabilities"
        + (f", and for numbers {settings.counts}" if settings.counts else ""),
        "Design": "quick" if settings.quick else "full",
    }
    facts = {
        "Model": model.id,
        "Revision": model.revision,
        "Imported from": run.manifest.imported_from,
        "Arithmetic": f"{model.dtype} on {model.device}"
        + (f", with {settings.quantise}-bit weights" if settings.quantise else ""),
        **({} if run.manifest.imported_from else measured_here),
        "Seed": str(settings.seed),
        "Resampling": f"{settings.permutations:,} permutations, {settings.resamples:,} resamples",
        "Software": ", ".join(f"{name} {v}" for name, v in run.manifest.versions.items()),
    }
    return {name: value for name, value in facts.items() if value}
