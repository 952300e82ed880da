"""`weber-mi sweep`: a grid of runs through submitit, here or as a Slurm array."""

import os
import re
import shutil
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from charset_normalizer import from_bytes
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from weber_mi.core.errors import InputError, WeberError, unknown
from weber_mi.core.progress import Step
from weber_mi.runs.analysis import analyse
from weber_mi.runs.compare import compare
from weber_mi.runs.folder import MANIFEST, open_run
from weber_mi.runs.outputs import OutputFolder
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import DEFAULT_STAGES, Settings
from weber_mi.stimuli.domain import DEFAULT_DOMAINS, PAPER_SEED

MOST_RUNS = 1000
_SLURM = {"gpus_per_node": 1, "cpus_per_task": 4, "time": 240}
_LOCAL_MINUTES = 60 * 24 * 30


class Sweep(BaseModel):
    """One run for each model, revision and seed. Each has all the domains, to load a model once."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    models: list[str] = Field(min_length=1)
    revisions: list[str] = []
    seeds: list[int] = Field([PAPER_SEED], min_length=1)
    domains: list[str] = Field(list(DEFAULT_DOMAINS), min_length=1)
    only: list[str] = Field(list(DEFAULT_STAGES), min_length=1)
    quick: bool = False
    device: str | None = None
    dtype: str | None = None
    quantise: Literal[4, 8] | None = None
    slurm: dict[str, Any] | None = None
    """Options of submitit's SlurmExecutor. Without this table, the jobs run here, one by one."""

    def runs(self) -> dict[str, Settings]:
        """Each run's folder name and settings."""
        models = list(dict.fromkeys(self.models))
        short = Counter(Path(model).name for model in models)
        shared = self.model_dump(include={"quick", "device", "dtype", "quantise", "domains"})
        grid = product(models, dict.fromkeys(self.revisions or [""]), dict.fromkeys(self.seeds))
        found: dict[str, Settings] = {}
        for model, revision, seed in grid:
            parts = (
                Path(model).name if short[Path(model).name] == 1 else model,
                revision,
                f"seed{seed}",
            )
            name = re.sub(r"[^\w.-]+", "-", "_".join(filter(None, parts))).strip("-.")
            if name in found or len(found) >= MOST_RUNS:
                raise InputError(
                    f"A sweep holds at most {MOST_RUNS} runs, with different names. "
                    f"Split it at {name}."
                )
            found[name] = Settings(
                model=model, revision=revision or None, seed=seed, stages=tuple(self.only), **shared
            )
            found[name].check()
        return found


class Outcome(NamedTuple):
    run: str
    status: Literal["done", "already_done", "failed"]
    note: str = ""


def read_sweep(path: Path) -> Sweep:
    if not path.is_file() or path.stat().st_size > 2**20:
        raise InputError(f"{path} is not a sweep file. Give a TOML file of under 1 MiB.")
    try:
        content = tomllib.loads(str(from_bytes(path.read_bytes()).best() or "").lstrip("\ufeff"))
        for key in content.keys() - Sweep.model_fields.keys():
            raise unknown(f"key in {path}:", key, Sweep.model_fields)
        return Sweep.model_validate(content)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f'{path}, `{fault["loc"][0]}`: {fault["msg"]}. Write, say, models = ["gpt2"].'
        ) from error


def sweep(grid: Sweep, out: Path, step: Step = nullcontext) -> list[Outcome]:
    """Run what is missing, and compare every run that is done in `out`/compared."""
    runs = grid.runs()
    OutputFolder(out / "compared", "compare")
    missing = {name: each for name, each in runs.items() if not _is_done(out / name, each)}
    outcomes = {name: Outcome(name, "already_done") for name in runs}
    for name, job in _submitted(grid, missing, out.absolute()) if missing else ():
        with step(name):
            outcomes[name] = _outcome(name, job, local=grid.slurm is None)
    if done := [out / name for name, each in outcomes.items() if each.status != "failed"]:
        with step("comparing"):
            compare(done, [], out / "compared")
    return list(outcomes.values())


def _is_done(folder: Path, settings: Settings) -> bool:
    try:
        manifest = open_run(folder).manifest if (folder / MANIFEST).exists() else None
    except InputError:
        return False
    if not (manifest and manifest.outputs and manifest.settings == settings):
        return False
    files = [*manifest.outputs, *(f"cache/{name}" for name in manifest.measurements.values())]
    return all((folder / file).exists() for file in files)


def _submitted(grid: Sweep, runs: dict[str, Settings], out: Path) -> Iterator[tuple[str, Any]]:
    """Slurm gets all the jobs at once. A local job starts only when the one before it has ended."""
    try:
        import submitit
    except ImportError as error:
        raise InputError(
            'A sweep needs submitit. In the checkout: pip install ".[sweep]"'
        ) from error
    if grid.slurm is None:
        local = submitit.LocalExecutor(out / "logs")
        local.update_parameters(timeout_min=_LOCAL_MINUTES)
        visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
        for name, settings in runs.items():
            yield name, local.submit(_job, settings, out / name, visible)
        return
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch here. Remove [slurm] to run the jobs on this machine.")
    try:
        slurm = submitit.SlurmExecutor(out / "logs")
        options = {name: value for name, value in (_SLURM | grid.slurm).items() if value != 0}
        slurm.update_parameters(**{"job_name": "weber-mi"} | options)
        jobs = slurm.map_array(_job, runs.values(), [out / n for n in runs], [{}] * len(runs))
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Slurm did not take the jobs. Check the [slurm] table. {error}"
        ) from error
    yield from zip(runs, jobs, strict=True)


def _job(settings: Settings, out: Path, environment: dict[str, str | None]) -> str | None:
    """Returns why it failed. submitit hides the GPUs from a local job, so they are put back."""
    for name, value in environment.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    try:
        analyse(measure(settings, out))
    except WeberError as error:
        return str(error)
    return None


def _outcome(name: str, job: Any, *, local: bool) -> Outcome:
    try:
        fault = job.result()
    except RuntimeError:
        fault = f"The job ended without a result. See {job.paths.stderr}."
    except KeyboardInterrupt:
        if local:
            job.cancel()
        raise
    return Outcome(name, "failed", fault) if fault else Outcome(name, "done")
