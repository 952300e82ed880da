"""A table of our own `Trials`, which reads back with its keys and all of its other columns."""

import re
from ast import literal_eval
from contextlib import suppress

import pandas as pd

from weber_mi.experiments.shared.trials import REQUIRED
from weber_mi.files.columns import Table
from weber_mi.files.options import TableOptions
from weber_mi.imports.observers import Source, table_of

_TEXT = re.compile(r"domain|task|model|foil|(text|format)(_[ab])?")
_NUMBERS = ["value_a", "value_b", "logp_a", "logp_b", "baseline", "ratio", "chance", "favours"]


def exported(source: Source, given: Table, options: TableOptions) -> pd.DataFrame | None:
    """The whole table, if it has every column that `lm.choose` gives, with their types."""
    header = [*given.headers.values(), *given.ignored]
    if options.columns or not {*REQUIRED, *_NUMBERS} <= set(header):
        return None
    if isinstance(source, pd.DataFrame):
        table = source.iloc[[row - 1 for row in given.rows]].reset_index(drop=True)
    else:
        table = pd.DataFrame(table_of(source, dict.fromkeys(header, ()), {}, options).columns)
    table = pd.DataFrame({name: _typed(str(name), column) for name, column in table.items()})
    return table if all(map(pd.api.types.is_numeric_dtype, table[_NUMBERS].dtypes)) else None


def _typed(name: str, column: pd.Series) -> pd.Series:
    """A column as it was before it became text."""
    if _TEXT.fullmatch(name):
        return column.map(lambda cell: "" if pd.isna(cell) else str(cell))
    if not pd.api.types.is_string_dtype(column):
        return column
    words = column.str.lower()
    if name in ("valid", "choices_only"):
        return words.map({"true": True, "false": False}).astype("boolean")
    with suppress(ValueError, SyntaxError, TypeError):
        if name.startswith("option_") and name != "option_mass":
            return column.map(lambda text: tuple(literal_eval(text)))
        whole = words.str.fullmatch(r"-?\d{1,15}").all()
        return words.replace("", "nan").map(int if whole else float)
    return column.map(str)
