"""The models of a comparison: their steps, sizes and families, and which is set against which."""

import re
from collections.abc import Mapping
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from weber_mi.core.errors import unknown
from weber_mi.runs.folder import Run

PREVIOUS = "previous"
MOST_IN_ALL_PAIRS = 4
_STEP = r"(?:step|checkpoint)[-_]?(\d+)"
_STAGE = r"(?:stage|phase)[-_]?(\d+)"
_PROGRESS = rf"(?i){_STEP}|{_STAGE}|tokens[-_]?\d+[kmbt]?|ingredient[-_]?\d+"
"""The parts of a checkpoint's name that change as training goes on."""
_SIZE = r"\d+(\.\d+)?[mb]\b|distil|\b(tiny|small|base|medium|large|x+l)\b"


def models_table(runs: Mapping[str, Run]) -> pd.DataFrame:
    """Describe each run: its seed, training stage and step, size, lineage and family.

    The step is read from a revision or a folder such as step1000 or stage2-step300. A lineage is
    the checkpoints of one model, and a family is one architecture under one name, in any size.
    """
    described = []
    for name, run in runs.items():
        model = run.manifest.model
        settings = run.settings
        checkpoint = f"{settings.revision} {model.label}"
        step = re.search(_STEP, checkpoint)
        stage = re.search(_STAGE, checkpoint)
        stem = re.sub(f"{_PROGRESS}|{_SIZE}", "", model.label.lower())
        words = [*(model.architecture or "").split()[:1], *re.findall(r"[^\W_]+", stem)]
        described.append(
            {
                "model": name,
                "id": model.id,
                "revision": model.revision,
                "seed": settings.seed,
                "stage": int(stage[1]) if stage else None,
                "step": int(step[1]) if step else None,
                "parameters": model.parameters,
                "lineage": _lineage(run),
                "family": " ".join(dict.fromkeys(words)),
            }
        )
    return pd.DataFrame(described)


def _lineage(run: Run) -> str:
    """Name a checkpoint's model. A folder such as small/checkpoint-10 goes by its parent."""
    path = Path(run.manifest.model.id)
    name = re.sub(_PROGRESS, "", path.name).strip("-_. ")
    return (name or path.parent.name or "model") + ("-untrained" if run.settings.untrained else "")


def in_training_order(models: pd.DataFrame) -> pd.DataFrame:
    """Sort checkpoints by stage and step. A model's run without a step has finished training."""
    step = models["step"].astype(float)
    stage = models["stage"].astype(float).fillna(0).where(step.notna(), np.inf)
    return models.iloc[np.lexsort((step.fillna(np.inf), stage))]


def pairs_of(models: pd.DataFrame, reference: str | None) -> list[tuple[str, str]]:
    """List each model with the other that it is set against. `models` is from `models_table`."""
    names = list(models["model"])
    if reference not in (*names, PREVIOUS, None):
        raise unknown("reference", str(reference), [*names, PREVIOUS])
    if reference in names:
        return [(model, str(reference)) for model in names if model != reference]
    lineages = _checkpoints(models)
    if reference is None and len(names) <= MOST_IN_ALL_PAIRS and len(lineages) < 2:
        return [(model, other) for other, model in combinations(names, 2)]
    if not lineages and reference == PREVIOUS:
        return [(model, other) for other, model in pairwise(names)]
    pairs = [(model, other) for lineage in lineages for other, model in pairwise(lineage)]
    in_training = {name for lineage in lineages for name in lineage}
    return pairs + [(model, names[0]) for model in names[1:] if model not in in_training]


def _checkpoints(models: pd.DataFrame) -> list[list[str]]:
    """List the runs of each model that has several checkpoints, in training order."""
    lineages = []
    for _, own in models.groupby("lineage", sort=False):
        # Runs are paired within a seed, unless each checkpoint has its own.
        by_seed = own.duplicated(["stage", "step"]).any()
        for _, runs in own.groupby("seed", sort=False) if by_seed else [(0, own)]:
            if runs["step"].nunique(dropna=False) > 1 or runs["stage"].nunique() > 1:
                lineages.append(list(in_training_order(runs)["model"]))
    return lineages
