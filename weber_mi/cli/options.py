"""What several commands' options share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from weber_mi.core.errors import InputError
from weber_mi.core.limits import MOST_RESAMPLES

DOMAINS = "numerical, temporal, spatial, years, or your own CSV, .xlsx or TOML file."
Out = Annotated[Path, Option(help="The folder for the results.")]
Trust = Annotated[
    bool, Option("--trust-remote-code", help="Run the Python code that comes with the model.")
]
Permutations = Annotated[
    int | None,
    Option(
        min=99, max=MOST_RESAMPLES, show_default="10000", help="Permutations of each Mantel test."
    ),
]
Resamples = Annotated[
    int | None,
    Option(
        min=99, max=MOST_RESAMPLES, show_default="10000", help="Resamples of each Weber fraction."
    ),
]
Encoding = Annotated[
    str | None,
    Option(
        show_default="UTF-8, UTF-16 or Windows-1252", help="The tables' encoding, such as cp1250."
    ),
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help="The tables' decimal mark, a point or a comma.")
]
Column = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=HEADER", help="Map one of our column names to your header. May be repeated."
    ),
]
System = Annotated[
    str | None, Option(metavar="TEXT", help="A system prompt, for each task that has none.")
]
Turn = Annotated[
    list[str] | None,
    Option(metavar="TEXT", help="An earlier turn: first the user's, then the model's, and so on."),
]


def conversation(system: str | None, turn: list[str] | None) -> dict[str, Any]:
    """The settings `system` and `turns`."""
    texts = turn or []
    if len(texts) % 2:
        raise InputError(f"The turn {texts[-1]!r} has no reply. Add one with another --turn.")
    return {"system": system, "turns": tuple(zip(texts[::2], texts[1::2], strict=True))}


def table_options(
    encoding: str | None, decimal: str | None, column: list[str] | None
) -> dict[str, Any]:
    """The arguments of `TableOptions`."""
    return {
        "encoding": encoding,
        "decimal": decimal,
        "columns": assignments("--column", column or []),
    }


def assignments(flag: str, texts: Sequence[str]) -> dict[Any, str]:
    """From texts such as "choice=key_resp.keys"."""
    for text in texts:
        if "=" not in text:
            raise InputError(f"{flag} takes NAME=VALUE, and {text!r} has no =. Add it.")
    return {name.strip(): value.strip() for name, _, value in (x.partition("=") for x in texts)}


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def listed(values: Sequence[str]) -> tuple[str, ...]:
    split = ([value] if Path(value).is_file() else value.split(",") for value in values)
    parts = (part.strip() for each in split for part in each)
    return tuple(dict.fromkeys(filter(None, parts)))
