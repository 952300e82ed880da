"""The commands that concern several runs, the paper's data, or no model at all."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weber_mi.cli import terminal
from weber_mi.cli.options import Out, Permutations, Resamples, given
from weber_mi.core.errors import WeberError


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    out: Out,
    exploratory: Annotated[
        list[Path] | None, Option(help="A run to show, but not to count in the paper's hypotheses.")
    ] = None,
    reference: Annotated[
        str | None, Option(help='The run to compare the others with, or "previous".')
    ] = None,
) -> None:
    """Compare runs, with paired tests, a figure of the effects, and the paper's tables."""
    from weber_mi.experiments.catalogue import EXPERIMENTS
    from weber_mi.report import compare

    with terminal.step("comparing"):
        result = compare.compare(runs, exploratory or [], EXPERIMENTS, out, reference)
    terminal.say(*result.summary, *result.cautions)
    if len(judged := result.joint["programme"].query("verdict != 'not_evaluable'")):
        terminal.table(judged[["hypothesis", "verdict", "evidence"]])
    terminal.report(out)


def sweep(
    file: Annotated[Path, Argument(help="A TOML file that lists models, revisions and seeds.")],
    out: Annotated[
        Path | None, Option(show_default="runs/FILE", help="The folder for all the runs.")
    ] = None,
) -> None:
    """Run a grid of models here or on Slurm, and compare them. Running it again resumes."""
    import pandas as pd

    from weber_mi.experiments import sweep
    from weber_mi.experiments.catalogue import EXPERIMENTS
    from weber_mi.priors.sweep import sweep_priors

    out = out or Path("runs") / file.stem
    grid = sweep.read_sweep(file)
    if grid.priors is None:
        outcomes = sweep.sweep(grid, EXPERIMENTS, out, terminal.step)
    else:
        outcomes = sweep_priors(grid, out, terminal.step)
    runs = [outcome for outcome in outcomes if outcome.run != sweep.COMPARED]
    terminal.table(pd.DataFrame(runs).drop(columns="note"))
    failed_runs = sum(outcome.status == "failed" for outcome in runs)
    if failed_runs < len(runs) == len(outcomes):
        terminal.report(out / sweep.COMPARED)
    if faults := [
        f"{outcome.run}: {outcome.note}" for outcome in outcomes if outcome.status == "failed"
    ]:
        summary = (
            f"{failed_runs} of {len(runs)} runs failed. Mend what follows, and repeat the command."
        )
        raise WeberError("\n".join([summary, *faults]))


def reproduce(
    repo: Annotated[
        Path, Argument(metavar="PAPER_REPO", help="A clone of github.com/synthiumjp/weber.")
    ],
    out: Out,
    permutations: Permutations = None,
    resamples: Resamples = None,
) -> None:
    """Reanalyse the raw data of Cacioli's paper, and check the published numbers against them."""
    from weber_mi.experiments.paper.reproduce import command as reproduce

    resampling = given(permutations=permutations, resamples=resamples)
    claims = reproduce.reproduce(repo, out, terminal.step, **resampling)
    differing = claims[claims["status"] == "differs"]
    terminal.table(differing[["model", "claim", "published", "recomputed"]])
    counts = claims["status"].value_counts().get
    terminal.say(
        f"Of {len(claims)} printed numbers, {counts('agrees', 0)} agree, these {len(differing)} "
        f"differ, and {counts('not_checked', 0)} could not be checked. tables/claims.csv says why."
    )
    terminal.report(out)


def power(
    out: Annotated[Path | None, Option(help="A folder for tables/power.csv.")] = None,
    simulations: Annotated[int, Option(min=1, help="Simulations for each effect size.")] = 5000,
    seed: Annotated[int, Option(min=0)] = 42,
) -> None:
    """Simulate the power of the paper's hypotheses H1, H2, H3 and H7."""
    from weber_mi.experiments.paper import power
    from weber_mi.figures.cells import with_interval
    from weber_mi.runs.outputs import OutputFolder, render

    folder = OutputFolder(out, "power") if out else None
    with terminal.step("simulating"):
        table = power.power(simulations=simulations, seed=seed)
    if folder:
        folder.publish(render({"power": table}, []))
    table = table.assign(power=with_interval(table.round(3), "power")).round(3)
    terminal.table(table.drop(columns=["power_low", "power_high"]))
    terminal.say(
        "power: by the criterion of the paper's power analysis. formula: its closed form.",
        "rule power: by the rule that decides the hypothesis, at one layer and domain.",
    )
