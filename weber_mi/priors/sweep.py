"""A study as the jobs of `weber-mi sweep`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

from weber_mi.core.errors import InputError
from weber_mi.core.progress import Step
from weber_mi.experiments.sweep import Outcome, Sweep, carry_out
from weber_mi.files.specs import explained
from weber_mi.priors.report import conclude
from weber_mi.priors.study import Study, TrainingConfig, is_done, prepare, train_all
from weber_mi.runs.outputs import OutputFolder


def sweep_priors(grid: Sweep, out: Path, step: Step = nullcontext) -> list[Outcome]:
    """Run a job for each prior and task: one model trains in about the time that torch loads."""
    with explained("The sweep's [priors]"):
        configs = Study.model_validate(grid.priors).configs()
    if strays := sorted(grid.model_fields_set - {"priors", "slurm"}):
        raise InputError(f"`{strays[0]}` can't stand beside [priors]. Move it there, or remove it.")
    folder = OutputFolder(out / "compared", "priors")
    groups: dict[str, list[TrainingConfig]] = {}
    for config in configs:
        groups.setdefault(f"{config.prior.name}_{config.task}", []).append(config)
    prepare(out)
    work = {}
    for name, group in groups.items():
        is_finished = all(is_done(config, out) for config in group)
        work[name] = None if is_finished else partial(train_all, group, out.absolute())
    slurm = None if grid.slurm is None else {"gpus_per_node": 0} | grid.slurm
    outcomes = carry_out(work, slurm, out, step)
    done = []
    for outcome in outcomes:
        if outcome.status != "failed":
            done += groups[outcome.run]
    if done:
        with step("comparing"):
            conclude(done, out, folder)
    return outcomes
