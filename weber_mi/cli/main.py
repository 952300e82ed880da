"""The commands. Each imports what it needs itself, so that --help answers at once."""

import errno
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from weber_mi.cli import terminal
from weber_mi.cli.priors import priors
from weber_mi.core.errors import InputError, WeberError

app = typer.Typer(
    help="Psychophysics of magnitude in language models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

_DOMAINS = "numerical, temporal, spatial, years, or your own CSV, .xlsx or TOML file."
Out = Annotated[Path, Option(help="The folder for the results.")]
Trust = Annotated[
    bool, Option("--trust-remote-code", help="Run the Python code that comes with the model.")
]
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
    quick: Annotated[
        bool, Option("--quick", help="A sample of the dense design and of the trials.")
    ] = False,
    only: Annotated[
        str | None,
        Option(
            metavar="STAGE,...",
            help="geometry, behaviour, precision, causal, controls; heads only if named.",
        ),
    ] = None,
    domain: Annotated[list[str] | None, Option(help=f"{_DOMAINS} May be repeated.")] = None,
    untrained: Annotated[
        bool, Option("--untrained", help="Measure the model with freshly drawn weights.")
    ] = False,
    counts: Annotated[
        Path | None, Option(help="Corpus counts of 1-1000, for the frequency account.")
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
) -> None:
    """Measure a model, and write its tables, figures and report. Running it again resumes."""
    from weber_mi.runs.pipeline import measure
    from weber_mi.runs.settings import Settings

    settings = Settings(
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


@app.command()
def check(
    domain: Annotated[str, Option(help=_DOMAINS)] = "numerical",
    model: Annotated[
        str | None, Option(help="Whose tokens to show. No weights are loaded.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="The dense design of a quick run.")] = False,
    simulations: Annotated[
        int | None,
        Option(
            min=0, show_default="20; for a file, 0", help="Of each planted code, for the power."
        ),
    ] = None,
    seed: Annotated[int, Option(min=0)] = 42,
    trust_remote_code: Trust = False,
) -> None:
    """Show a domain as it was read: items, tokens and prompts, and what they can tell apart."""
    from weber_mi.runs import check
    from weber_mi.stimuli.domain import DEFAULT_DOMAINS, get_domain

    spec = get_domain(domain)
    tasks, designs = check.tasks(spec, seed), check.designs(spec, quick=quick, seed=seed)
    simulations = 20 * (domain in DEFAULT_DOMAINS) if simulations is None else simulations
    for name, design in designs.items():
        items = check.with_tokens(design, model, trust_remote_code) if model else design.items
        terminal.heading(f"The {name} design: {items['value'].nunique()} magnitudes")
        terminal.design(items, simulations, seed)
    terminal.say(
        f"Scales: {', '.join(spec.tested)}", "Carriers:", *(f"  {c}" for c in spec.carriers)
    )
    terminal.table(tasks)
    if not simulations:
        terminal.say("--simulations 20 shows what these items can tell apart.")


@app.command("import")
def import_(
    out: Out,
    domain: Annotated[
        str | None, Option(help="The magnitudes, in the arrays' order. A file or a built-in name.")
    ] = None,
    activations: Annotated[
        Path | None, Option(help=".npy or .safetensors: (layer,) item, (carrier,) width.")
    ] = None,
    rdms: Annotated[
        Path | None, Option(help="An array of one RDM or one a layer, or a square table.")
    ] = None,
    trials: Annotated[
        Path | None, Option(help="A table of value_a, value_b and choice, or logp_a and logp_b.")
    ] = None,
    name: Annotated[str | None, Option(help="Of the model or the observers.")] = None,
) -> None:
    """Analyse activations, RDMs or trials that were made elsewhere."""
    from weber_mi.runs.imported import imported_run

    terminal.analyse_and_summarise(imported_run(out, domain, activations, rdms, trials, name))


@app.command()
def selftest(
    device: Annotated[str | None, Option(show_default="the GPU, if any")] = None,
) -> None:
    """Check this installation on GPT-2, against published results and a negative control."""
    from weber_mi.runs.selftest import selftest

    checks = selftest(device, terminal.step)
    terminal.table(checks)
    if not checks["passed"].all():
        raise WeberError(
            f"{(~checks['passed']).sum()} of {len(checks)} checks failed, so don't trust this "
            "installation. Reinstall with `pip install -c constraints.txt .`, or try --device cpu."
        )
    terminal.say(f"All {len(checks)} checks passed.")


@app.command()
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    out: Out,
    exploratory: Annotated[
        list[Path] | None, Option(help="A run that is shown but decides no hypothesis.")
    ] = None,
) -> None:
    """Set runs side by side: programme-level verdicts, and the paper's figures and tables."""
    from weber_mi.runs import compare

    with terminal.step("comparing"):
        tables = compare.compare(runs, exploratory or [], out)
    terminal.table(tables["programme"][["hypothesis", "verdict", "evidence"]])
    terminal.report(out)


@app.command()
def sweep(
    file: Annotated[Path, Argument(help="A TOML file that lists models, revisions and seeds.")],
    out: Annotated[Path | None, Option(show_default="runs/FILE", help="For all the runs.")] = None,
) -> None:
    """Run a grid of models here or on Slurm, and compare them. Running it again resumes."""
    import pandas as pd

    from weber_mi.runs import sweep

    out = out or Path("runs") / file.stem
    outcomes = sweep.sweep(sweep.read_sweep(file), out, terminal.step)
    terminal.table(pd.DataFrame(outcomes).drop(columns="note"))
    failed = [f"{each.run}: {each.note}" for each in outcomes if each.status == "failed"]
    if len(failed) < len(outcomes):
        terminal.report(out / "compared")
    if failed:
        summary = (
            f"{len(failed)} of {len(outcomes)} runs failed. Mend them, and repeat the command."
        )
        raise WeberError("\n".join([summary, *failed]))


@app.command()
def reproduce(
    repo: Annotated[
        Path, Argument(metavar="PAPER_REPO", help="A clone of github.com/synthiumjp/weber.")
    ],
    out: Out,
    permutations: Permutations = None,
    resamples: Resamples = None,
) -> None:
    """Reanalyse the paper's published raw data, and check its printed numbers against it."""
    from weber_mi.runs.paper import reproduce

    resampling = _given(permutations=permutations, resamples=resamples)
    claims = reproduce.reproduce(repo, out, terminal.step, **resampling)
    differing = claims[claims["status"] == "differs"]
    terminal.table(differing[["model", "claim", "published", "recomputed"]])
    counts = claims["status"].value_counts().get
    terminal.say(
        f"Of {len(claims)} printed numbers, {counts('agrees', 0)} agree, these {len(differing)} "
        f"differ, and {counts('not_checked', 0)} could not be checked. tables/claims.csv says why."
    )
    terminal.report(out)


@app.command()
def corpus(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[PATH]...", help="Text, JSONL or Parquet files, or folders of them."),
    ] = None,
    out: Annotated[Path, Option(help="The folder for the results.")] = Path("runs/corpus"),
    counts: Annotated[Path | None, Option(help="A table of value and count instead.")] = None,
    dataset: Annotated[str | None, Option(help="A Hugging Face data set instead.")] = None,
    config: Annotated[str | None, Option(help="The data set's configuration.")] = None,
    split: Annotated[str, Option(help="The data set's split.")] = "train",
    documents: Annotated[
        int | None, Option(min=1, help="Read only the data set's first documents.")
    ] = None,
    field: Annotated[str, Option(help="The column or JSON key that holds the text.")] = "text",
) -> None:
    """Count the integers 1-1000 in text, fit their distribution and test Benford's law."""
    from weber_mi.analyses.corpus import corpus as analyse_counts
    from weber_mi.runs import corpus_text
    from weber_mi.runs.corpus import corpus_files, count_streams
    from weber_mi.runs.corpus_counts import read_counts
    from weber_mi.runs.outputs import OutputFolder

    if sum(map(bool, (paths, counts, dataset))) != 1:
        raise InputError("Give exactly one source: files, --counts or --dataset.")
    if not dataset and (config or documents or split != "train"):
        raise InputError("--config, --split and --documents go with --dataset. Drop them.")
    folder = OutputFolder(out, "corpus")
    with terminal.step("counting"):
        if counts:
            found = read_counts(counts)
        elif dataset:
            streams = corpus_text.dataset_streams(dataset, config, split, field, documents)
            found = count_streams(streams)
        else:
            found = count_streams(corpus_text.file_streams(paths or [], field))
    result = analyse_counts(found)
    folder.publish(corpus_files(result, str(counts or dataset or ", ".join(map(str, paths or [])))))
    terminal.say(*result.summary())
    terminal.report(out)


@app.command()
def power(
    out: Annotated[Path | None, Option(help="A folder for tables/power.csv.")] = None,
    simulations: Annotated[int, Option(min=1, help="For each effect size.")] = 5000,
    seed: Annotated[int, Option(min=0)] = 42,
) -> None:
    """Simulate the power of H1, H2, H3 and H7."""
    from weber_mi.analyses import power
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


app.command()(priors)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def _listed(values: Sequence[str]) -> tuple[str, ...]:
    split = ([value] if Path(value).is_file() else value.split(",") for value in values)
    parts = (part.strip() for each in split for part in each)
    return tuple(dict.fromkeys(filter(None, parts)))


def main(arguments: Sequence[str] | None = None, prog_name: str | None = None) -> None:
    """Exits with 0 when done, 2 for bad input and 1 for anything else."""
    try:
        app(arguments, prog_name=prog_name)
    except WeberError as error:
        terminal.error(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        resume = "Free some disk space, and repeat the command: finished work is kept."
        terminal.error(f"{error}. {resume if full else 'Check the path and its permissions.'}")
        sys.exit(1)
