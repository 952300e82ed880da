"""The commands that concern one run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weber_mi.cli import terminal
from weber_mi.cli.options import DOMAINS, Out, Permutations, Resamples, Trust, given, listed
from weber_mi.core.errors import WeberError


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
    domain: Annotated[list[str] | None, Option(help=f"{DOMAINS} May be repeated.")] = None,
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
        **given(stages=listed([only] if only else []), domains=listed(domain or [])),
        **given(permutations=permutations, resamples=resamples),
    )
    terminal.analyse_and_summarise(measure(settings, out, terminal.step))


def analyse(
    folder: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    permutations: Permutations = None,
    resamples: Resamples = None,
) -> None:
    """Redo a run's statistics, figures and report, without the model."""
    from weber_mi.runs.folder import open_run

    saved = open_run(folder)
    changes = given(permutations=permutations, resamples=resamples)
    saved.manifest.settings = saved.manifest.settings.model_copy(update=changes)
    terminal.analyse_and_summarise(saved)


def check(
    domain: Annotated[str, Option(help=DOMAINS)] = "numerical",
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
    if "log" in spec.tested and domain not in DEFAULT_DOMAINS:
        terminal.say('Logs and ratios need a true zero. Without one, set scales = ["linear"].')
    if not simulations:
        terminal.say("--simulations 20 shows what these items can tell apart.")


def import_(
    out: Out,
    domain: Annotated[str | None, Option(help="The magnitudes. A file or a built-in name.")] = None,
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
    as_listed: Annotated[
        bool,
        Option("--as-listed", help="The array follows the domain's file, which is not sorted."),
    ] = False,
) -> None:
    """Analyse activations, RDMs or trials that were made elsewhere."""
    from weber_mi.runs.imported import imported_run

    terminal.analyse_and_summarise(
        imported_run(out, domain, activations, rdms, trials, name, as_listed)
    )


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
