"""A table of our own `Trials` or `Estimates`, which reads back with all of its columns."""

import re
from ast import literal_eval
from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.notes import tell
from weber_mi.core.tables import with_index_kept
from weber_mi.files.columns import Table
from weber_mi.files.options import TableOptions
from weber_mi.imports.observers import Source, table_of

_TEXT = re.compile(r"domain|observer|group|key|task|model|foil|crossed|reply|(text|format)(_[ab])?")


def exported(
    source: Source,
    given: Table,
    options: TableOptions,
    labels: Sequence[str],
    numbers: Sequence[str],
) -> pd.DataFrame | None:
    """The whole table, if it has our own columns: those `labels`, and numbers in the `numbers`."""
    if options.columns or not {*labels, *numbers} <= set(given.header):
        return None
    if isinstance(source, pd.DataFrame):
        table = with_index_kept(source).iloc[[row - 1 for row in given.rows]].reset_index(drop=True)
    else:
        whole = table_of(source, dict.fromkeys(given.header, ()), {}, options)
        table = pd.DataFrame({name: whole.columns[name] for name in whole.headers})
    # A spreadsheet in another locale may have saved it again.
    mark = options.decimal or ("," if given.delimiter == ";" else ".")
    table = pd.DataFrame({name: _typed(str(name), column, mark) for name, column in table.items()})
    if not all(map(pd.api.types.is_numeric_dtype, table[list(numbers)].dtypes)):
        raise InputError(
            f"{given.source} has weber_mi's own columns, but {', '.join(numbers)} are not all "
            "plain numbers. Export it again, or state its --decimal."
        )
    tell(f"Read {given.source}: {len(table):,} rows, with every column as weber_mi gave it.")
    return table


def _typed(name: str, column: pd.Series, mark: str) -> pd.Series:
    """A column as it was before it became text."""
    if _TEXT.fullmatch(name):
        return column.map(lambda cell: "" if pd.isna(cell) else str(cell))
    if not pd.api.types.is_string_dtype(column):
        return column
    words = column.str.lower()
    if name in ("valid", "choices_only", "sampled", "control", "standard", "order_unknown"):
        return words.map({"true": True, "false": False}).astype("boolean")
    with suppress(ValueError, SyntaxError, TypeError):
        if name in ("option_a", "option_b", "turns"):
            return column.map(lambda text: tuple(literal_eval(text)))
        whole = words.str.fullmatch(r"-?\d{1,15}").all()
        return words.replace("", "nan").str.replace(mark, ".").map(int if whole else float)
    return column.map(str)
