"""What several commands' options share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

DOMAINS = "numerical, temporal, spatial, years, or your own CSV, .xlsx or TOML file."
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


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def listed(values: Sequence[str]) -> tuple[str, ...]:
    split = ([value] if Path(value).is_file() else value.split(",") for value in values)
    parts = (part.strip() for each in split for part in each)
    return tuple(dict.fromkeys(filter(None, parts)))
