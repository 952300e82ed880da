"""`weber-mi priors`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from weber_mi.cli import terminal


def priors(
    out: Annotated[
        Path | None,
        Option(show_default="runs/priors", help="The folder for the models and the results."),
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="Three priors, two seeds and half the steps.")
    ] = False,
    prior: Annotated[
        list[str] | None,
        Option(help="power-0, power-0.5 ... power-2, mirrored or two-peaked. May be repeated."),
    ] = None,
    counts: Annotated[
        list[Path] | None, Option(help="A table of corpus counts, as one more prior.")
    ] = None,
    task: Annotated[list[str] | None, Option(help="compare, nearby or identity.")] = None,
    tokens: Annotated[
        list[str] | None, Option(help="One token for each number, or for each digit.")
    ] = None,
    seeds: Annotated[
        int | None, Option(min=1, max=100, show_default="4", help="The number of seeds.")
    ] = None,
    steps: Annotated[
        int | None,
        Option(min=100, max=100_000, show_default="1000", help="Training steps for each model."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            min=1, show_default="one for each core", help="The number of models to train at a time."
        ),
    ] = None,
) -> None:
    """Train small models on chosen distributions of numbers, and measure their number lines."""
    from weber_mi.priors.figures import digest
    from weber_mi.priors.report import conclude
    from weber_mi.priors.study import Study, prepare, train_all
    from weber_mi.runs.outputs import OutputFolder

    chosen = {"priors": prior, "tasks": task, "tokens": tokens, "seeds": seeds, "steps": steps}
    chosen |= {"quick": quick, "counts": list(map(str, counts or ()))}
    configs = Study.model_validate({name: each for name, each in chosen.items() if each}).configs()
    out = out or Path("runs/priors-quick" if quick else "runs/priors")
    folder = OutputFolder(out, "priors")
    prepare(out)
    with terminal.step(f"training and measuring {len(configs)} models"):
        train_all(configs, out, workers)
    with terminal.step("statistics, figures and report"):
        tables, warnings = conclude(configs, out, folder, workers)
    shown = digest(tables["predictions"]).dropna(subset="power")
    shown = shown.assign(model=shown["task"] + ", " + shown["tokens"])
    terminal.table(shown[["model", "measure", "at", "power", "verdict"]])
    terminal.say(
        "power: of the density. Efficient coding says 1, the square root 0.5, no dependence 0.",
        "The report also lists the measures that gave no estimate.",
        *warnings,
    )
    terminal.report(out)
