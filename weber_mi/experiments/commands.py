"""`weber-mi run`, `analyse` and `compare` from Python, with experiments of your own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from weber_mi.core.errors import InputError
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.report import outputs
from weber_mi.report.compare import Differences
from weber_mi.report.compare import compare as compare_runs
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run, open_run
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings


def run(
    model: str | Path = "gpt2",
    *,
    out: str | Path | None = None,
    experiments: Sequence[Experiment] = (),
    only: Sequence[str] = (),
    **options: Any,
) -> Run:
    """Measure a model, and write its tables, figures and report. Calling it again resumes.

    Args:
        model: An alias, a Hugging Face id or a folder.
        out: The run folder. By default it is runs/MODEL.
        experiments: Your own, which join the built-in ones.
        only: The stages to measure, such as ["geometry"]. By default, all but "heads".
        **options: The command's other options: `domains`, `quick`, `seed`, `untrained`, `device`,
            `dtype`, `quantise`, `revision`, `counts`, `permutations`, `resamples`,
            `trust_remote_code`, `system`, `turns`, and for tables `encoding`, `decimal` and
            `columns`.

    Returns:
        The finished run.

    Example:
        >>> run = wm.run("gpt2", out="runs/years", domains=["years"], only=["precision"])
        >>> table = run.table("precision")
    """
    every = (*EXPERIMENTS, *experiments)
    stages = only.split(",") if isinstance(only, str) else only
    settings = Settings.of(model=os.fspath(model), stages=stages, **options)
    measured = measure(settings, every, Path(out) if out else None)
    outputs.analyse(measured, every)
    return measured


def analyse(folder: str | Path, *, experiments: Sequence[Experiment] = ()) -> Run:
    """Redo a run's tables, figures and report from its cache, without the model.

    Args:
        folder: A run folder.
        experiments: Your own, which join the built-in ones.

    Returns:
        The run, with its new tables.

    Example:
        >>> run = wm.analyse("runs/years")
    """
    saved = open_run(folder)
    outputs.analyse(saved, (*EXPERIMENTS, *experiments))
    return saved


def compare(
    runs: Sequence[str | Path | Run],
    *,
    out: str | Path | None = None,
    reference: str | None = None,
    experiments: Sequence[Experiment] = (),
) -> Differences:
    """Test whether models differ, on the stimuli that they share. The runs are left unchanged.

    Args:
        runs: Run folders, or what `wm.run` returned.
        out: A folder for the report, the figures and the tables. Without it, nothing is written.
        reference: The name of the run that each other is set against, or "previous". By default,
            up to four runs are compared in all pairs. Of more, checkpoints are set against the one
            before, and other models against the first.
        experiments: Your own, which join the built-in ones.

    Returns:
        `Differences`. Its `table` is differences.csv, and `wm.plot` draws the effects.

    Example:
        >>> options = {"domains": ["years"], "only": ["precision"]}
        >>> runs = [wm.run("gpt2", out=f"runs/{seed}", seed=seed, **options) for seed in (1, 2)]
        >>> table = wm.compare(runs).table
    """
    if isinstance(runs, str):
        raise InputError("Give a list of run folders.")
    paths = [run.path if isinstance(run, Run) else Path(run) for run in runs]
    every = (*EXPERIMENTS, *experiments)
    return compare_runs(paths, [], every, Path(out) if out else None, reference)
