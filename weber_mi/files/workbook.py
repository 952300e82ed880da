"""The cells of an .xlsx file, as they show."""

import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from weber_mi.core.errors import InputError
from weber_mi.files.numbers import Cell

UNKNOWN_FORMAT = "\0"
"""Begins the text of a cell whose look we can't reproduce, such as a date."""
_COLUMNS = 2000
_FORMAT = re.compile(r'((?:"[^"]*"|[^#0?"])*)(#,##)?0(?:\.(0+))?((?:"[^"]*"|[^#0?",.])*)')


def sheets(
    data: bytes, path: Path, limit: int, rows: int
) -> Iterator[tuple[str, list[list[Cell]]]]:
    """Each visible sheet's name and its first `rows` rows."""
    from openpyxl import load_workbook

    try:
        if sum(entry.file_size for entry in ZipFile(io.BytesIO(data)).infolist()) > 8 * limit:
            raise ValueError("it unpacks to far more than its limit")
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            found = []
            for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
                # Some programs record a wrong size, at which reading would stop.
                sheet.reset_dimensions()
                cells = [[_cell(c) for c in row[:_COLUMNS]] for row in islice(sheet, rows)]
                found.append((sheet.title, cells))
    # A damaged workbook fails in whichever of its parsers meets the damage first.
    except Exception as error:
        raise InputError(
            f"{path} can't be read as an .xlsx workbook ({error}). Save it again, or as CSV."
        ) from error
    return iter(found)


def _cell(cell: Any) -> Cell:
    value = cell.value
    if value is None or isinstance(value, str | bool):
        return Cell("" if value is None else str(value))
    if not isinstance(value, int | float):
        return Cell(f"{UNKNOWN_FORMAT}{value}")
    return Cell(_shown(value, cell.number_format), number=value)


def _shown(value: float, code: str) -> str:
    """Typing $5 or 5% stores a bare number, and leaves the sign to the cell's format."""
    if code in ("General", "@"):
        return f"{value:.15g}"
    first, *others = code.split(";")
    first = re.sub(r"\[\$([^-\]]*)[^\]]*\]", r'"\1"', first)
    found = _FORMAT.fullmatch(re.sub(r"[_*].|\[[^\]]*\]|\\", "", first))
    if not found or (others and value <= 0):
        return f"{UNKNOWN_FORMAT}{value}"
    before, grouped, decimals, after = found.groups("")
    size = abs(value) * (100 if "%" in re.sub(r'"[^"]*"', "", before + after) else 1)
    digits = format(size, f"{',' if grouped else ''}.{len(decimals)}f")
    return f"{'-' * (value < 0)}{before}{digits}{after}".replace('"', "")
