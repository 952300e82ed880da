"""From the runs of a study's models to its tables, figures and report."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from weber_mi.core.tables import Tables, stack
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.psychophysics import psychophysics
from weber_mi.figures.page import pages
from weber_mi.priors import figures
from weber_mi.priors import summary as priors_summary
from weber_mi.priors.fits import CodeFit, pooled, threshold
from weber_mi.priors.stimuli import BATCH, NUMBERS
from weber_mi.priors.study import SKILL, TrainingConfig, side_by_side
from weber_mi.priors.tally import tally_choices, tally_code, win_shares
from weber_mi.report.run import sections
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import open_run
from weber_mi.runs.outputs import OutputFolder, table_files


def conclude(
    configs: Sequence[TrainingConfig], out: Path, folder: OutputFolder, workers: int | None = None
) -> tuple[Tables, list[str]]:
    """Analyse the study in `out` and write its outputs. Returns the tables and the warnings."""
    tables = stack(side_by_side(model_tables, configs, out, workers))
    tables["summary"] = priors_summary.summary(tables["priors"])
    tables["predictions"] = priors_summary.predictions(tables)
    warnings = list(priors_summary.cautions(tables))
    first = configs[0]
    if (seeds := tables["priors"]["seed"].nunique()) < 3:
        warnings.append("With fewer than three seeds, the intervals are too wide to decide much.")
    manifest = open_run(out / "runs" / first.name).manifest
    facts = {
        "Models": f"{len(configs)}, each a {manifest.model.architecture}",
        "Training": f"{first.steps:,} steps of {BATCH} examples, on {NUMBERS[0]}-{NUMBERS[-1]}",
        "Intervals": f"Student's t over {seeds} seeds",
        "Software": ", ".join(f"{name} {v}" for name, v in manifest.versions.items()),
    }
    study = Experiment(
        name="priors", tables=[*tables, "number_lines", "thresholds"], sections=figures.SECTIONS
    )
    blocks, files = sections([study], tables, {})
    files |= table_files(tables)
    title = "Does the representation follow the training distribution?"
    folder.publish(files | pages(title, facts, blocks, files, warnings=warnings))
    return tables, warnings


def model_tables(config: TrainingConfig, out: Path) -> Tables:
    """Make one model's rows of the study's tables, and for a comparison those of the tally."""
    skills = json.loads((out / "models" / config.name / SKILL).read_bytes())
    parts: list[Tables] = []
    for step in config.saves:
        run = open_run(out / "runs" / config.at(step))
        skill = skills[str(step)]
        distances = run[f"activations/{config.task}"].distances()
        # The same probes at every step, so that a change is one in the model.
        code = CodeFit(distances, config.prior, config.steps * BATCH)
        layers = code.table(None if step == config.steps else [code.headline])
        layers = layers.assign(skill=skill, learned=skill >= priors_summary.LEARNED)
        parts.append({"formation": layers[layers["headline"]].assign(step=step)})
        if tasks := [run[name] for name in run.names("trials")]:
            thresholds = pd.DataFrame(threshold(task, config.prior) for task in tasks)
            parts.append({"thresholds": thresholds.assign(step=step)})
            trials = pooled(tasks)
            k = psychophysics(trials).k_confidence
            parts.append({"choices": pd.DataFrame([{"step": step, **k.columns("k_confidence")}])})

    parts.append({"priors": layers.assign(probes=len(distances.items))})
    if layers["ordered"][code.headline]:
        parts.append({"number_lines": code.line()})
    if config.task == "compare":
        parts.append({"tally": _tally(config, trials)})
    index = {"model": config.name, "prior": config.prior.name, "alpha": config.prior.alpha}
    index |= {"task": config.task, "tokens": config.tokens, "seed": config.seed}
    return {name: pd.DataFrame({**index, **table}) for name, table in stack(parts).items()}


def _tally(config: TrainingConfig, trials: Trials) -> pd.DataFrame:
    """Apply the same estimators to a tally of wins in as much text as the model was trained on."""
    shares = win_shares(config.examples())
    code = CodeFit(tally_code(shares), config.prior, config.steps * BATCH)
    k = psychophysics(tally_choices(shares, trials)).k_confidence
    return code.table().assign(**k.columns("k_confidence"))
