"""`weber-mi sweep`: a grid of runs through submitit, here or as a Slurm array."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from weber_mi.core.errors import InputError, WeberError, unknown
from weber_mi.core.progress import Step
from weber_mi.files.specs import Spec, explained, read_toml
from weber_mi.hooks.loading.sources import ALIASES, resolve
from weber_mi.report.compare import compare
from weber_mi.report.models import PREVIOUS
from weber_mi.report.outputs import analyse
from weber_mi.runs.cache import is_whole
from weber_mi.runs.experiment import Experiment, complete
from weber_mi.runs.folder import open_run
from weber_mi.runs.outputs import OutputFolder
from weber_mi.runs.pipeline import measure, with_stages
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.conversation import EarlierTurns, Message
from weber_mi.stimuli.domain import DEFAULT_DOMAINS, PAPER_SEED

MOST_RUNS = 1000
COMPARED = "compared"
_AS_FOR_RUN = {"quick", "device", "dtype", "quantise", "domains", "system", "turns"}
_SLURM = {"gpus_per_node": 1, "cpus_per_task": 4, "time": 240}
_LOCAL_MINUTES = 60 * 24 * 30
Work = Callable[[], object]


class Sweep(Spec):
    """One run for each model, revision and seed. Each has all the domains, to load a model once."""

    models: list[str] = Field([])
    revisions: list[str] = Field([])
    seeds: list[int] = Field([PAPER_SEED], min_length=1)
    domains: list[str] = Field(list(DEFAULT_DOMAINS), min_length=1)
    only: list[str] = Field([], min_length=1)
    quick: bool = False
    device: str | None = None
    dtype: str | None = None
    quantise: Literal[4, 8] | None = None
    system: Message | None = None
    turns: EarlierTurns = ()
    reference: str | None = None
    """The run that each other is set against, or "previous"."""
    priors: dict[str, Any] | None = None
    """A study of `weber-mi priors`, which brings its own models."""
    slurm: dict[str, Any] | None = None
    """Options of submitit's SlurmExecutor. Without this table, the jobs run here, one by one."""

    def runs(self, experiments: Sequence[Experiment]) -> dict[str, Settings]:
        """Each run's folder name and settings."""
        if not (models := list(dict.fromkeys(self.models))):
            raise InputError('The sweep has no models. Write, say, models = ["gpt2"].')
        revisions = dict.fromkeys(self.revisions or [""])
        seeds = dict.fromkeys(self.seeds)
        if (count := len(models) * len(revisions) * len(seeds)) > MOST_RUNS:
            raise InputError(
                f"A sweep holds at most {MOST_RUNS} runs, and this has {count:,}. Split it."
            )
        shared = self.model_dump(include=_AS_FOR_RUN)
        template = with_stages(Settings.of(stages=self.only, **shared), complete(experiments))
        for seed in {min(seeds), max(seeds)}:
            template.model_copy(update={"seed": seed}).check()
        short = Counter(Path(model).name for model in models)
        runs: dict[str, Settings] = {}
        for model, revision, seed in product(models, revisions, seeds):
            label = Path(model).name if short[Path(model).name] == 1 else model
            name = "_".join(filter(None, (label, revision, f"seed{seed}")))
            name = re.sub(r"[^\w.-]+", "-", name).strip("-.")
            if name in runs:
                raise InputError(f"Two of the sweep's runs would be named {name}. Rename one.")
            own = {"model": model, "revision": revision or None, "seed": seed}
            runs[name] = template.model_copy(update=own)
        return runs

    def reference_among(self, runs: Mapping[str, Settings]) -> str | None:
        """Find the folder of the `reference`, which names a run or a model that has only one."""
        if self.reference in (None, PREVIOUS, *runs):
            return self.reference
        matching = []
        for name, settings in runs.items():
            label = Path(ALIASES.get(settings.model, (settings.model,))[0]).name
            if self.reference in (settings.model, label):
                matching.append(name)
        if not matching:
            raise unknown("reference", str(self.reference), [*runs, PREVIOUS])
        if len(matching) > 1:
            raise InputError(
                f"The reference {self.reference!r} has {len(matching)} runs. Name one, such "
                f"as {matching[0]!r}."
            )
        return matching[0]


class Outcome(NamedTuple):
    run: str
    status: Literal["done", "already_done", "failed"]
    note: str = ""


def read_sweep(path: Path) -> Sweep:
    with explained(path):
        grid = Sweep.model_validate(read_toml(path))
    # A domain's file is looked for beside the sweep's first.
    beside = [str(path.parent / d) if (path.parent / d).is_file() else d for d in grid.domains]
    return grid if beside == grid.domains else grid.model_copy(update={"domains": beside})


def sweep(
    grid: Sweep, experiments: Sequence[Experiment], out: Path, step: Step = nullcontext
) -> list[Outcome]:
    """Run what is missing, and compare every run that is done in `out`/compared."""
    runs = grid.runs(experiments)
    reference = grid.reference_among(runs)
    OutputFolder(out / COMPARED, "compare")
    work: dict[str, Work | None] = dict.fromkeys(runs)
    for name, settings in runs.items():
        if not _is_done(out / name, settings):
            work[name] = partial(_run, settings, experiments, out.absolute() / name)
    outcomes = carry_out(work, grid.slurm, out, step)
    failed = {each.run: each.note for each in outcomes if each.status == "failed"}
    done = [out / name for name in runs if name not in failed]
    if reference in failed:
        return [
            *outcomes,
            Outcome(COMPARED, "failed", "The reference failed, so nothing was compared."),
        ]
    if done:
        missing = [f"The run {name} failed, and is left out: {why}" for name, why in failed.items()]
        try:
            with step("comparing"):
                compare(done, [], experiments, out / COMPARED, reference, missing)
        except WeberError as error:
            return [*outcomes, Outcome(COMPARED, "failed", str(error))]
    return outcomes


def carry_out(
    work: Mapping[str, Work | None], slurm: dict[str, Any] | None, out: Path, step: Step
) -> list[Outcome]:
    """None stands for work that is already done."""
    missing = {name: each for name, each in work.items() if each}
    outcomes = {name: Outcome(name, "already_done") for name in work}
    for name, job in _submitted(missing, slurm, out.absolute()) if missing else ():
        with step(name):
            outcomes[name] = _outcome(name, job, local=slurm is None)
    return list(outcomes.values())


def _run(settings: Settings, experiments: Sequence[Experiment], out: Path) -> None:
    analyse(measure(settings, experiments, out), experiments)


def _is_done(folder: Path, settings: Settings) -> bool:
    try:
        manifest = open_run(folder).manifest
        # A folder of weights may have changed under the same name. A hub's branch stays as it was.
        held = manifest.model.revision
        same = not Path(settings.model).is_dir() or resolve(settings.model).revision == held
    except InputError:
        return False
    if not (same and manifest.outputs and manifest.finished and manifest.settings == settings):
        return False
    whole = all(is_whole(folder / "cache" / name) for name in manifest.measurements.values())
    return whole and all((folder / name).exists() for name in manifest.outputs)


def _submitted(
    work: dict[str, Work], slurm: dict[str, Any] | None, out: Path
) -> Iterator[tuple[str, Any]]:
    """Slurm gets all the jobs at once. A local job starts only when the one before it has ended."""
    if os.name != "posix":
        raise InputError("submitit needs Linux or macOS. Use `run` for each model, then `compare`.")
    try:
        import submitit
    except ImportError as error:
        raise InputError(
            'A sweep needs submitit. In the checkout: pip install ".[sweep]"'
        ) from error
    if slurm is None:
        local = submitit.LocalExecutor(out / "logs")
        local.update_parameters(timeout_min=_LOCAL_MINUTES)
        visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
        for name, each in work.items():
            yield name, local.submit(_job, each, visible)
        return
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch here. Remove [slurm] to run the jobs on this machine.")
    try:
        cluster = submitit.SlurmExecutor(out / "logs")
        # A count of zero leaves the option out. False is a setting, though it equals zero.
        given = (_SLURM | slurm).items()
        options = {name: value for name, value in given if value is False or value != 0}
        cluster.update_parameters(**{"job_name": "weber-mi"} | options)
        jobs = cluster.map_array(_job, work.values(), [{}] * len(work))
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Slurm did not take the jobs. Check the [slurm] table. {error}"
        ) from error
    yield from zip(work, jobs, strict=True)


def _job(work: Work, environment: dict[str, str | None]) -> str | None:
    """Returns why it failed. submitit hides the GPUs from a local job, so they are put back."""
    for name, value in environment.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    try:
        work()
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
