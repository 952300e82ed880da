"""`weber-mi import`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from weber_mi.cli import terminal
from weber_mi.cli.options import Column, Decimal, Encoding, Out, assignments, table_options


def import_(
    out: Out,
    domain: Annotated[str | None, Option(help="The magnitudes. A file or a built-in name.")] = None,
    activations: Annotated[
        Path | None, Option(help=".npy or .safetensors: (layer,) item, (carrier,) width.")
    ] = None,
    rdms: Annotated[
        Path | None, Option(help="An array of one RDM or one per layer, or a square table.")
    ] = None,
    trials: Annotated[
        Path | None, Option(help="A table of value_a, value_b, and choice or logp_a and logp_b.")
    ] = None,
    name: Annotated[str | None, Option(help="A name for the model or the observers.")] = None,
    as_listed: Annotated[
        bool,
        Option("--as-listed", help="The array is in the order of the domain's file."),
    ] = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
    column: Column = None,
    keys: Annotated[
        str | None, Option(metavar="KEY=A,KEY=B", help="Which response means which answer.")
    ] = None,
    standard: Annotated[
        float | None, Option(help="The fixed standard with which each value was compared.")
    ] = None,
    estimates: Annotated[
        Path | None, Option(help="A table of value and estimate, with a row for each reply.")
    ] = None,
    pool: Annotated[
        list[str] | None,
        Option(metavar="HEADER", help="A column of groups to pool over. May be repeated."),
    ] = None,
    holds: Annotated[
        str | None, Option(help="Whether the RDMs hold distances or similarities.")
    ] = None,
) -> None:
    """Analyse activations, RDMs, trials or estimates that were made elsewhere."""
    from weber_mi.files.options import TableOptions
    from weber_mi.imports.folder import Import, imported_run

    given = Import(
        domain=domain,
        activations=activations,
        rdms=rdms,
        trials=trials,
        estimates=estimates,
        as_listed=as_listed,
        options=TableOptions(**table_options(encoding, decimal, column)),
        keys=assignments("--keys", re.split(r"(?<=[^,]),", keys)) if keys else None,
        standard=standard,
        pool=pool or (),
        holds=holds,
    )
    terminal.analyse_and_summarise(imported_run(out, given, name))
