"""From a run's measurements to its tables, figures and report, without the model."""

import hashlib
from collections.abc import Callable, Iterator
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
from weber_mi.analyses.tables import Tables, by_model, rows, stack
from weber_mi.core import progress
from weber_mi.core.errors import InputError
from weber_mi.figures.explorer import explored
from weber_mi.figures.paper_figures import paper_figures
from weber_mi.figures.paper_tables import paper_tables
from weber_mi.figures.plot import paradigm_figures
from weber_mi.figures.report import run_report
from weber_mi.runs.controls import control_tables
from weber_mi.runs.folder import Run, locked, versions
from weber_mi.runs.journal import Journal, journal
from weber_mi.runs.outputs import render, write
from weber_mi.runs.verdicts import judged, verdict_tables
from weber_mi.stats.patching import shares
from weber_mi.stimuli.domain import DEFAULT_DOMAINS


def analyse(run: Run) -> Tables:
    """Analyse every measurement that the run lists, and replace its earlier outputs."""
    require_measurements(run)
    manifest = run.manifest
    with locked(run.path), journal(run.path, _key(run)) as kept:
        tables = tabulate(run, kept)
        files = _outputs(run, tables)
        earlier, manifest.finished = manifest.outputs, False
        manifest.outputs = sorted({*earlier, *files})
        run.save_manifest()
        manifest.outputs, manifest.finished = write(run.path, files, replaces=earlier), True
        run.save_manifest()
    return tables


def _key(run: Run) -> str:
    given = run.manifest.model_dump_json(exclude={"outputs", "finished"})
    files = [run.path / "cache" / name for name in run.manifest.measurements.values()]
    written = [file.stat().st_mtime_ns for file in files if file.exists()]
    return hashlib.sha256(f"{given}{written}{versions()}".encode()).hexdigest()[:12]


def _outputs(run: Run, tables: Tables) -> dict[str, bytes]:
    title = run.manifest.model.label
    stacked = by_model({title: tables})
    figures = chain(paradigm_figures(tables), paper_figures(stacked))
    files = render(tables, figures, typeset=paper_tables(stacked))
    data = (judged(run, name) for name in dict.fromkeys(rows(tables, "accounts").get("domain", ())))
    explorer = [explored(each, tables) for each in data if each]
    report = run_report(title, _facts(run), tables, warnings(run, tables), files, explorer)
    return files | {"report.html": report}


def require_measurements(run: Run) -> None:
    if not run.manifest.measurements:
        for why in run.manifest.failed.values():
            raise InputError(f"Nothing could be measured. {why}")
        raise InputError(
            f"{run.path} has no measurements to analyse. If its run was interrupted, repeat that "
            "command; otherwise choose stages and domains that go together."
        )


def tabulate(run: Run, kept: Journal | None = None) -> dict[str, pd.DataFrame]:
    domains = [domain for domain in run.manifest.settings.specs if run.has_representations(domain)]
    every = dict.fromkeys(
        [*run.manifest.settings.specs, *(n.split("/")[1] for n in run.names("trials"))]
    )
    work: list[Callable[[], Tables]] = [
        *(partial(verdict_tables, run, domain) for domain in every),
        *(partial(_geometry_tables, run, domain) for domain in domains),
        *(partial(_choice_tables, run, name) for name in run.names("trials")),
        lambda: stack(causal(run[name]).tables() for name in run.names("steering")),
        lambda: {"heads": shares(run["patches/heads"].table)} if "patches/heads" in run else {},
        lambda: control_tables(run) if set(domains) & set(DEFAULT_DOMAINS) else {},
    ]
    parts = []
    for done, part in enumerate(work):
        # The figures take about as long again.
        progress.advance(done, 2 * len(work))
        parts.append(part() if kept is None else kept.tables(str(done), part))
    tables = stack(parts)
    return tables | {"hypotheses": hypotheses(tables)}


def warnings(run: Run, tables: Tables) -> list[str]:
    return [*run.manifest.notes, *_about_the_run(run, tables), *cautions(tables)]


def _about_the_run(run: Run, tables: Tables) -> Iterator[str]:
    settings = run.manifest.settings
    if settings.untrained:
        yield "This model is untrained: its weights were drawn at random."
    if settings.quick:
        yield (
            "This is a quick run: it has all the listed probes, but half of a dense design and a "
            "sample of the trials. Drop --quick before you report its results."
        )
    for name, domain in settings.specs.items():
        if len(rows(tables, "accounts", domain=name)) and f"activations/{name}/dense" not in run:
            yield (
                f"The verdicts on {name} rest on its {len(domain.items)} listed magnitudes, which "
                "may confound the accounts. `weber-mi check --simulations 20` shows how far."
            )
    left_out: dict[str, set[str]] = {}
    for name, why in run.manifest.failed.items():
        left_out.setdefault(why, set()).add(" of ".join(name.split("/")[:2]))
    yield from (f"{why} Left out: {', '.join(sorted(names))}." for why, names in left_out.items())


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
        "Layers": model.kind != "decoder" and "those of the encoder, which reads whole sentences",
        "Probes begin with": model.bos,
        "Questions are asked in": bool(run.names("trials")) and form[bool(model.chat_template)],
        "The frequency account uses": bool(run.names("scores"))
        and "the model's own probabilities"
        + (f", and for numbers {settings.counts}" if settings.counts else ""),
        "Design": "quick" if settings.quick else "full",
    }
    facts = {
        "Model": model.id,
        "Revision": model.revision,
        "Imported from": run.manifest.imported_from,
        "Arithmetic": model.dtype
        and f"{model.dtype} on {model.device}"
        + (f", with {settings.quantise}-bit weights" if settings.quantise else ""),
        **({} if run.manifest.imported_from else measured_here),
        "Seed": str(settings.seed),
        "Resampling": f"{settings.permutations:,} permutations, {settings.resamples:,} resamples",
        "Software": ", ".join(f"{name} {v}" for name, v in run.manifest.versions.items()),
    }
    return {name: str(value) for name, value in facts.items() if value}
