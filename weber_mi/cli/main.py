"""The commands. Each imports what it needs itself, so that --help answers at once."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from weber_mi.cli import terminal
from weber_mi.core.errors import InputError, WeberError

app = typer.Typer(
    help="Psychophysics of magnitude in language models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Permutations = Annotated[
    int | None, Option(min=99, show_default="10000", help="Permutations of each Mantel test.")
]
Resamples = Annotated[
    int | None, Option(min=99, show_default="10000", help="Resamples of each Weber fraction.")
]


@app.command()
def run(
    model: Annotated[
        str,
        Option(
            help="llama, llama-base, mistral, qwen, gpt2, smollm2, a Hugging Face id or a folder."
        ),
    ] = "gpt2",
    out: Annotated[Path | None, Option(show_default="runs/MODEL", help="The run folder.")] = None,
    quick: Annotated[bool, Option("--quick", help="Every probe, but a sample of trials.")] = False,
    only: Annotated[
        str | None,
        Option(metavar="STAGE,...", help="geometry, behaviour, precision, causal, controls."),
    ] = None,
    domain: Annotated[
        list[str] | None, Option(help="numerical, temporal, spatial or years. May be repeated.")
    ] = None,
    seed: Annotated[int, Option(help="42 gives the paper's stimuli.")] = 42,
    device: Annotated[
        str | None, Option(show_default="the GPU, if any", help="cuda, cuda:1, mps or cpu.")
    ] = None,
    dtype: Annotated[
        str | None,
        Option(show_default="float16 on a GPU", help="float16, bfloat16 or float32."),
    ] = None,
    revision: Annotated[str | None, Option(help="A branch, tag or commit of the model.")] = None,
    permutations: Permutations = None,
    resamples: Resamples = None,
) -> None:
    """Measure a model, and write its tables, figures and report. Running it again resumes."""
    from weber_mi.runs.pipeline import measure
    from weber_mi.runs.settings import Settings

    settings = Settings(
        model=model,
        revision=revision,
        device=device,
        dtype=dtype,
        quick=quick,
        seed=seed,
        **_given(stages=_listed([only] if only else []), domains=_listed(domain or [])),
        **_given(permutations=permutations, resamples=resamples),
    )
    terminal.analyse_and_summarise(measure(settings, out, terminal.step))


@app.command()
def analyse(
    folder: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    permutations: Permutations = None,
    resamples: Resamples = None,
) -> None:
    """Redo a run's statistics, figures and report, without the model."""
    from weber_mi.runs.folder import open_run

    saved = open_run(folder)
    changes = _given(permutations=permutations, resamples=resamples)
    saved.manifest.settings = saved.manifest.settings.model_copy(update=changes)
    terminal.analyse_and_summarise(saved)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def _listed(values: Sequence[str]) -> tuple[str, ...]:
    parts = (part.strip() for value in values for part in value.split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


def main(arguments: Sequence[str] | None = None, prog_name: str | None = None) -> None:
    """Exits with 0 when done, 2 for bad input and 1 for anything else."""
    try:
        app(arguments, prog_name=prog_name)
    except WeberError as error:
        terminal.error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        terminal.error(f"{error}. Check the path, its permissions and the free disk space.")
        sys.exit(1)
