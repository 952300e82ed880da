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
    """A job for each prior and task, since one model trains in about the time that torch loads."""
    with explained("The sweep's [priors]"):
        configs = Study.model_validate(grid.priors).configs()
    if strays := sorted(grid.model_fields_set - {"priors", "slurm"}):
        raise InputError(f"`{strays[0]}` can't stand beside [priors]. Move it there, or remove it.")
    folder = OutputFolder(out / "compared", "priors")
    groups: dict[str, list[TrainingConfig]] = {}
    for config in configs:
        groups.setdefault(f"{config.prior.name}_{config.task}", []).append(config)
    prepare(out)
    work = {
        name: None
        if all(is_done(p, out) for p in each)
        else partial(train_all, each, out.absolute())
        for name, each in groups.items()
    }
    slurm = None if grid.slurm is None else {"gpus_per_node": 0} | grid.slurm
    outcomes = carry_out(work, slurm, out, step)
    if done := [p for each in outcomes if each.status != "failed" for p in groups[each.run]]:
        with step("comparing"):
            conclude(done, out, folder)
    return outcomes
