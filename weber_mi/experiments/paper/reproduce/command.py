"""`weber-mi reproduce`: the paper's raw data through the same analyses as a fresh run."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.progress import Step
from weber_mi.core.tables import Tables
from weber_mi.corpus import figure as corpus_figure
from weber_mi.corpus.fits import corpus
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.experiments.paper import ORIGIN
from weber_mi.experiments.paper.power import power
from weber_mi.experiments.paper.precision import h3_layers
from weber_mi.experiments.paper.reproduce import importer
from weber_mi.experiments.paper.reproduce.claims import check_claims
from weber_mi.experiments.paper.statistics.precision import gradient
from weber_mi.figures.page import Block, pages
from weber_mi.files.counts import read_counts
from weber_mi.hooks.loading.sources import ALIASES
from weber_mi.report.compare import joint_sections, side_by_side
from weber_mi.report.outputs import analyse
from weber_mi.runs.experiment import complete
from weber_mi.runs.folder import Manifest, ModelRecord, Run, earlier_run, versions
from weber_mi.runs.outputs import OutputFolder, render
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.domain import PAPER_DOMAINS
from weber_mi.stimuli.probes import probes

PRIMARY = ("llama_instruct", "mistral_instruct")
_COUNTS = "results/appendix_e/corpus_magnitude_distribution.json"


def reproduce(repo: Path, out: Path, step: Step = nullcontext, **resampling: int) -> pd.DataFrame:
    """Write a run folder for each model, their comparison, and the claims table it returns."""
    folder = OutputFolder(out, "reproduce")
    with step("reading the paper's data"):
        published = {model: importer.measurements(repo, model) for model in importer.MODELS}
        counts = read_counts(repo / _COUNTS) if (repo / _COUNTS).exists() else None
        qwen_h3 = _qwen_h3(repo)
    runs = {
        model: _empty_run(model, out / model.folder, data, resampling)
        for model, data in published.items()
        if data
    }
    if not runs:
        raise InputError(f"{repo} holds none of the paper's results. Give a clone of {ORIGIN}.")

    analysed = {}
    for model, run in runs.items():
        with step(model.folder):
            run.fill(published[model])
            analysed[model.folder] = (run, analyse(run, EXPERIMENTS))
    with step("comparison and claims"):
        experiments = complete(EXPERIMENTS)
        sections, files = joint_sections(side_by_side(analysed, PRIMARY, experiments), experiments)
        sources = {name: {**tables} for name, (_, tables) in analysed.items()}
        sources.setdefault("qwen25_7b", {}).update(qwen_h3)
        sources["power"] = {"power": power(simulations=1000)}
        if counts is not None:
            result = corpus(counts)
            sources["corpus"] = tables = result.tables()
            files |= render(tables, [(corpus_figure.NAME, corpus_figure.figure(tables))])
            caption = " ".join(result.summary())
            sections.append(
                Block("The paper's Figure 6", caption, corpus_figure.NAME, part="paper")
            )
        claims = check_claims(sources)
        files |= render({"claims": claims}, [])
        facts = {"Data": f"Jon-Paul Cacioli's raw results, {ORIGIN}. No model was run."}
        facts |= {name: f"its own report is {name}/report.html" for name in analysed}
        sections = [*_claim_sections(claims, ["differs"]), *sections]
        sections += _claim_sections(claims, ["agrees", "not_checked"])
        notes = list(dict.fromkeys(note for run in runs.values() for note in run.manifest.notes))
        files |= pages(
            "The paper's results, recomputed", facts, sections, files, paper_warnings=notes
        )
        folder.publish(files)
    return claims


def _empty_run(
    model: importer.PaperModel, path: Path, data: dict[str, Any], resampling: dict[str, int]
) -> Run:
    name, commit = ALIASES[model.alias]
    # Not the bare commit, so that a fresh run of that model can't be mixed into this folder.
    revision = f"published-{commit or model.alias}"
    earlier = earlier_run(path, name, revision)
    steered = any(name.startswith("steering/") for name in data)
    manifest = Manifest(
        settings=Settings(model=model.alias, domains=PAPER_DOMAINS).model_copy(update=resampling),
        model=ModelRecord(
            id=name,
            revision=revision,
            label=model.folder,
            dtype="float16",
            device="the author's GPU",
            chat_template=model.chat,
            architecture=model.architecture,
        ),
        versions=versions(),
        imported_from=ORIGIN,
        notes=[*model.notes, *([importer.MISPLACED] if steered else [])],
        outputs=earlier.manifest.outputs if earlier else [],
    )
    return Run(path, manifest)


def _qwen_h3(repo: Path) -> Tables:
    """Of Qwen's geometry, only the distances between neighbours were published."""
    path = repo / importer.QWEN_FOLDER / "paradigm_c_results.json"
    if not path.exists():
        return {}
    values = probes("numerical").items["value"].to_numpy()
    with importer.explained(path):
        layers = [np.array(layer["raw_precision"]) for layer in importer.read_json(path)["layers"]]
        table = pd.DataFrame(gradient((values[:-1] + values[1:]) / 2, y) for y in layers)
    return {"h3": h3_layers(table.assign(domain="numerical", measure="raw")).reset_index()}


def _claim_sections(claims: pd.DataFrame, statuses: list[str]) -> list[Block]:
    headings = {"differs": "that differ", "agrees": "that agree", "not_checked": "not checked"}
    sections = []
    for status in statuses:
        table = claims[claims["status"] == status].drop(columns="status")
        table["recomputed"] = table["recomputed"].map(_four_digits, na_action="ignore")
        text = f"{len(table)} of the {len(claims)} numbers that we checked in the paper."
        sections.append(Block(f"Numbers {headings[status]}", text, table=table))
    return sections


def _four_digits(value: float) -> str:
    return f"{value:.4g}" if value < 1e4 else f"{value:.0f}"
