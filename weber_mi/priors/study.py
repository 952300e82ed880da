"""`weber-mi priors`: train the models of a study, and measure each as any other model is."""

import gc
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import psutil
from filelock import FileLock
from joblib import Parallel, cpu_count, delayed
from pydantic import Field

from weber_mi.core import progress
from weber_mi.core.errors import InputError, unknown
from weber_mi.experiments.paper import behaviour, precision
from weber_mi.files.counts import read_counts
from weber_mi.files.specs import Spec
from weber_mi.priors import stimuli
from weber_mi.priors.fits import FEWEST_SIGHTINGS, seen
from weber_mi.priors.stimuli import BATCH, PRIORS, PROBED, Prior, Tokenisation, TrainingTask
from weber_mi.runs.cache import is_whole, replacing
from weber_mi.runs.folder import MANIFEST, open_run
from weber_mi.runs.outputs import write
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings

TRAINING_VERSION = 1
"""Raise it when a change to the code changes the models or how they are probed."""
SKILL = "skill.json"
_STAMP = "study.json"
_FULL: dict[str, Any] = {"priors": list(PRIORS), "seeds": 4, "steps": 1000}
_QUICK: dict[str, Any] = {"priors": ["power-0", "power-1", "power-1.5"], "seeds": 2, "steps": 500}
_FEWEST_PROBES = 30
_WORKER_BYTES = 2**30
_MEASURED = (precision.EXPERIMENT, behaviour.EXPERIMENT)
"""The listed probes and the tasks, without twins."""


class TrainingConfig(NamedTuple):
    """One model of a study. Its name holds all that it depends on, so studies can share it."""

    prior: Prior
    task: TrainingTask
    tokens: Tokenisation
    seed: int
    steps: int

    @property
    def name(self) -> str:
        """Its name in the tables."""
        return f"{self.prior.name}_{self.task}_{self.tokens}_{self.steps}steps_seed{self.seed}"

    @property
    def saves(self) -> list[int]:
        """The steps at which it is saved and measured."""
        return [self.steps * percent // 100 for percent in (0, 3, 10, 30, 100)]

    def examples(self, held_out: int = 0) -> stimuli.Examples:
        """Draw its training text, with that many more examples."""
        rng = np.random.default_rng(self.seed)
        count = self.steps * BATCH + held_out
        return stimuli.examples(self.prior, self.task, count, rng)

    def at(self, step: int) -> str:
        """Name its folder in models/ and in runs/."""
        return self.name if step == self.steps else f"{self.name}/checkpoint-{step}"


class Study(Spec):
    """A model for each prior, task, tokenisation and seed. What is unset follows `quick`."""

    quick: bool = False
    priors: list[str] | None = None
    counts: list[str] = Field([])
    """Tables of corpus counts, each of which is one more prior."""
    tasks: list[str] = Field(list(get_args(TrainingTask)), min_length=1)
    tokens: list[str] = Field(list(get_args(Tokenisation)), min_length=1)
    seeds: int | None = Field(None, ge=1, le=100)
    steps: int | None = Field(None, ge=100, le=100_000)

    def configs(self) -> list[TrainingConfig]:
        """List the study's models. A prior that training would show too thinly is refused."""
        given = (_QUICK if self.quick else _FULL) | self.model_dump(exclude_none=True)
        choices = {
            "priors": PRIORS,
            "tasks": get_args(TrainingTask),
            "tokens": get_args(Tokenisation),
        }
        for kind, known in choices.items():
            for name in set(given[kind]) - set(known):
                raise unknown(f"choice of {kind}", name, known)
        counted = (stimuli.from_counts(file, read_counts(Path(file))) for file in self.counts)
        priors = {name: PRIORS[name] for name in given["priors"]}
        priors |= {prior.name: prior for prior in counted}
        if not priors:
            raise InputError("There is no prior to train on. Name one, or give counts.")
        for prior in priors.values():
            if (count := seen(PROBED, prior, given["steps"] * BATCH).sum()) < _FEWEST_PROBES:
                raise InputError(
                    f"Under {prior.name}, training would show only {count} of the probed numbers "
                    f"{FEWEST_SIGHTINGS} times, and a fit needs {_FEWEST_PROBES}. Give more steps."
                )
        tasks = dict.fromkeys(given["tasks"])
        tokens = dict.fromkeys(given["tokens"])
        grid = product(priors.values(), tasks, tokens, range(given["seeds"]), [given["steps"]])
        return [TrainingConfig(*cell) for cell in grid]


def prepare(out: Path) -> None:
    """Claim the folder, and write the domains as files, for measuring a model further."""
    stamp = json.dumps({"training_version": TRAINING_VERSION}).encode()
    if (out / _STAMP).is_file() and (out / _STAMP).read_bytes() != stamp:
        raise InputError(
            f"{out / _STAMP} is not from this version of the study. Choose another --out."
        )
    if not (out / _STAMP).is_file():
        for name in (_STAMP, "models", "runs", "domains"):
            if (out / name).exists():
                raise InputError(
                    f"{out} already has its own {name}, which this command would write to. "
                    "Nothing was changed. Choose another --out."
                )
        write(out, {_STAMP: stamp})
    for task in get_args(TrainingTask):
        if not (file := out / "domains" / f"{task}.toml").exists():
            with replacing(file) as temporary:
                stimuli.domain(task).save(temporary)


def is_done(config: TrainingConfig, out: Path) -> bool:
    """Whether a model is trained, and all its checkpoints are measured."""
    for step in config.saves:
        folder = out / "runs" / config.at(step)
        files = open_run(folder).manifest.measurements if (folder / MANIFEST).exists() else {}
        if not (files and all(is_whole(folder / "cache" / file) for file in files.values())):
            return False
    return (out / "models" / config.name / SKILL).exists()


def train_all(configs: Sequence[TrainingConfig], out: Path, workers: int | None = None) -> None:
    """Train and measure those that are not done. A kill loses only the models in training."""
    unfinished = [config for config in configs if not is_done(config, out)]
    side_by_side(_train_and_measure, unfinished, out, workers)


def side_by_side(
    work: Callable[[TrainingConfig, Path], Any],
    configs: Sequence[TrainingConfig],
    out: Path,
    workers: int | None,
) -> list[Any]:
    """Do the work on each model, in a process for each core: they are too small to share out."""
    room = psutil.virtual_memory().available // _WORKER_BYTES
    count = max(1, min(workers or min(cpu_count(), room), len(configs)))
    pool = Parallel(count, return_as="generator", batch_size=1)
    results = []
    for result in pool(delayed(work)(config, out.absolute()) for config in configs):
        results.append(result)
        progress.advance(len(results), len(configs))
    return results


def _train_and_measure(config: TrainingConfig, out: Path) -> None:
    from weber_mi.priors.training import HELD_OUT, train

    folder = out / "models" / config.name
    draft = out / "models" / f".{config.name}"
    # A worker can outlive a command that was killed, and meet the one that resumes it.
    with FileLock(out / "models" / ".locks" / config.name), _worker():
        if not (folder / SKILL).exists():
            for unfinished in (draft, folder):
                shutil.rmtree(unfinished, ignore_errors=True)
            text = config.examples(HELD_OUT)
            skill = train(text, config.tokens, config.seed, config.saves, draft)
            for file in (last := draft / f"checkpoint-{config.steps}").iterdir():
                file.rename(draft / file.name)
            last.rmdir()
            (draft / SKILL).write_text(json.dumps(skill), "utf-8")
            draft.rename(folder)
        # A model that ends at ceiling may still have thresholds at the checkpoint before.
        asked = config.saves[-2:]
        for step in config.saves:
            settings = Settings.of(
                model=str(out / "models" / config.at(step)),
                device="cpu",
                domains=(stimuli.domain(config.task),),
                stages=("precision", "behaviour") if step in asked else ("precision",),
            )
            measure(settings, _MEASURED, out / "runs" / config.at(step)).save_manifest()


@contextmanager
def _worker() -> Iterator[None]:
    """Silence the progress bars of every checkpoint, and make garbage collections cheap.

    Each loading of a model collects, and a walk through all of torch takes longer than the model.
    """
    from transformers.utils import logging

    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    gc.freeze()
    try:
        with progress.listening(None):
            yield
    finally:
        gc.collect()
        gc.unfreeze()
        if bars:
            logging.enable_progress_bar()
