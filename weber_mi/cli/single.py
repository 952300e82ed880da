"""The commands that concern one run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weber_mi.cli import terminal
from weber_mi.cli.options import (
    DOMAINS,
    Column,
    Decimal,
    Encoding,
    Permutations,
    Resamples,
    System,
    Trust,
    Turn,
    conversation,
    given,
    listed,
    table_options,
)
from weber_mi.core.errors import WeberError
from weber_mi.core.garbage import seldom_collecting


def run(
    model: Annotated[
        str,
        Option(
            help="llama, llama-base, mistral, qwen, gpt2, smollm2, a Hugging Face id or a folder."
        ),
    ] = "gpt2",
    out: Annotated[Path | None, Option(show_default="runs/MODEL", help="The run folder.")] = None,
    quick: Annotated[
        bool, Option("--quick", help="A sample of the dense design and of the trials.")
    ] = False,
    only: Annotated[
        str | None,
        Option(
            metavar="STAGE,...",
            help="geometry, behaviour (or only its thresholds), estimation, precision, causal, "
            "controls; heads only if named.",
        ),
    ] = None,
    domain: Annotated[list[str] | None, Option(help=f"{DOMAINS} May be repeated.")] = None,
    untrained: Annotated[
        bool, Option("--untrained", help="Measure the model with freshly drawn weights.")
    ] = False,
    counts: Annotated[
        Path | None, Option(help="Corpus counts of 1-1000, for the frequency hypothesis.")
    ] = None,
    seed: Annotated[int, Option(help="42 gives the paper's stimuli.")] = 42,
    device: Annotated[
        str | None,
        Option(
            show_default="the GPU, if any", help="cuda, cuda:1, mps, cpu, or auto for all GPUs."
        ),
    ] = None,
    dtype: Annotated[
        str | None,
        Option(show_default="float16 on a GPU", help="float16, bfloat16 or float32."),
    ] = None,
    quantise: Annotated[int | None, Option(metavar="BITS", help="4 or 8, by bitsandbytes.")] = None,
    revision: Annotated[str | None, Option(help="A branch, tag or commit of the model.")] = None,
    trust_remote_code: Trust = False,
    permutations: Permutations = None,
    resamples: Resamples = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    column: Column = None,
    system: System = None,
    turn: Turn = None,
) -> None:
    """Measure a model, and write its tables, figures and report. Running it again resumes."""
    from weber_mi.experiments.catalogue import EXPERIMENTS
    from weber_mi.runs.pipeline import measure
    from weber_mi.runs.settings import Settings

    settings = Settings.of(
        model=model,
        revision=revision,
        device=device,
        dtype=dtype,
        quantise=quantise,
        trust_remote_code=trust_remote_code,
        quick=quick,
        untrained=untrained,
        counts=str(counts) if counts else None,
        seed=seed,
        **conversation(system, turn),
        **table_options(encoding, decimal, column),
        **given(stages=listed([only] if only else []), domains=listed(domain or [])),
        **given(permutations=permutations, resamples=resamples),
    )
    terminal.analyse_and_summarise(measure(settings, EXPERIMENTS, out, terminal.step))


def analyse(
    folder: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    permutations: Permutations = None,
    resamples: Resamples = None,
) -> None:
    """Redo a run's statistics, figures and report, without the model."""
    # It begins with a collection, which costs little before the imports.
    with seldom_collecting():
        from weber_mi.runs.folder import open_run

        saved = open_run(folder)
        changes = given(permutations=permutations, resamples=resamples)
        saved.manifest.settings = saved.manifest.settings.model_copy(update=changes)
        terminal.analyse_and_summarise(saved)


def selftest(
    device: Annotated[str | None, Option(show_default="the GPU, if any")] = None,
) -> None:
    """Check this installation on GPT-2, against published results and a negative control."""
    from weber_mi.experiments.selftest import selftest

    checks = selftest(device, terminal.step)
    terminal.table(checks)
    if not checks["passed"].all():
        raise WeberError(
            f"{(~checks['passed']).sum()} of {len(checks)} checks failed, so don't trust this "
            "installation. Try --device cpu, or install weber_mi afresh in a new environment."
        )
    terminal.say(f"All {len(checks)} checks passed.")
