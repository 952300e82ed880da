"""`weber-mi check`."""

from typing import TYPE_CHECKING, Annotated

from rich.columns import Columns
from rich.text import Text
from typer import Option

from weber_mi.cli import terminal
from weber_mi.cli.options import (
    DOMAINS,
    Column,
    Decimal,
    Encoding,
    System,
    Trust,
    Turn,
    conversation,
    table_options,
)

if TYPE_CHECKING:
    import pandas as pd


def check(
    domain: Annotated[str, Option(help=DOMAINS)] = "numerical",
    model: Annotated[
        str | None, Option(help="Show this model's tokens and prompts. No weights are loaded.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Check the design of a quick run.")] = False,
    simulations: Annotated[
        int | None,
        Option(
            min=0,
            show_default="20; for a file, 0",
            help="Simulations of each scale, to estimate power.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0)] = 42,
    trust_remote_code: Trust = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
    column: Column = None,
    system: System = None,
    turn: Turn = None,
) -> None:
    """Show a domain's magnitudes, tokens and prompts, and the statistical power of its design."""
    from weber_mi.experiments import check
    from weber_mi.runs.settings import Settings
    from weber_mi.stimuli.domain import DEFAULT_DOMAINS, Domain

    spec = Domain.load(domain, **table_options(encoding, decimal, column))
    spec = Settings.of(**conversation(system, turn)).told(spec)
    tasks = check.tasks(spec, seed)
    designs = check.designs(spec, quick=quick, seed=seed)
    simulations = 20 * (domain in DEFAULT_DOMAINS) if simulations is None else simulations
    encoder = check.encoder_of(model, trust_remote_code) if model else None
    for name, design in designs.items():
        items = check.with_tokens(design, encoder) if encoder else design.items
        terminal.heading(f"The {name} design: {items['value'].nunique()} magnitudes")
        _design(items, simulations, seed)
    terminal.say(
        f"Scales: {', '.join(spec.tested)}", "Carriers:", *(f"  {c}" for c in spec.carriers)
    )
    terminal.table(tasks)
    terminal.say(
        f"What {model or 'a model without a chat template'} reads, exactly:",
        *(f"  {name}: {text!r}" for name, text in check.inputs(spec, seed, encoder)),
    )
    if "log" in spec.tested and domain not in DEFAULT_DOMAINS:
        terminal.say('Logs and ratios need a true zero. Without one, set scales = ["linear"].')
    if not simulations:
        terminal.say("--simulations 20 estimates the statistical power of these items.")


def _design(items: "pd.DataFrame", simulations: int, seed: int) -> None:
    """Show the items and, with simulations, how they confound the hypotheses, and the power."""
    in_words = items["format"] == "words" if "format" in items else items["text"] == ""
    _items(items[~in_words])
    if in_words.any():
        terminal.say("Each is shown in words too, such as:")
        _items(items[in_words].iloc[:: max(1, in_words.sum() // 4)])
    if not simulations:
        return
    from weber_mi.experiments.scale.design import confounds, design_power

    terminal.say("Spearman's rho between hypotheses. If it is near 1, they are confounded.")
    terminal.table(confounds(items[~in_words]).round(2).rename_axis("hypothesis").reset_index())
    with terminal.step("simulating"):
        power = design_power(items, simulations, seed)
    terminal.say(f"How often the answer is yes, in {simulations} simulations of each hypothesis.")
    terminal.table(power.map("{:.0%}".format).reset_index())


def _items(frame: "pd.DataFrame") -> None:
    """Each text with its value, where that differs, and the token that is read, if it is known."""
    entries = []
    for item in frame.to_dict("records"):
        value = "" if item["text"] == f"{item['value']:.15g}" else f" = {item['value']:.15g}"
        read = f", read at {item['read']}" if "read" in item else ""
        entries.append(Text(f"{item['text']}{value}{read}"))
    terminal.out.print(Columns(entries, padding=(0, 3), column_first=True), "")
    if units := [unit for unit in frame["unit"].unique() if unit]:
        terminal.say(f"Units: {', '.join(units)}")
