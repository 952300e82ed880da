"""The cells of an .xlsx file, as they show."""

import io
import re
import warnings
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from python_calamine import CalamineWorkbook

from weber_mi.core.errors import InputError
from weber_mi.files.columns import Stored

_FORMAT = re.compile(r'((?:"[^"]*"|[^#0?"])*)(#,##)?0(?:\.(0+))?((?:"[^"]*"|[^#0?",.])*)')
_UNSHOWN = "a date or a specially formatted number. Format the column as Text, and type it again"
_UNCALCULATED = "a formula with no saved result. Open the workbook in a spreadsheet, and save it"


def sheets(data: bytes, path: Path, limit: int) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet. calamine gives the values, but no formats or formulas."""
    from openpyxl import load_workbook

    try:
        if sum(entry.file_size for entry in ZipFile(io.BytesIO(data)).infolist()) > 8 * limit:
            raise ValueError("it unpacks to far more than its limit")
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        with warnings.catch_warnings(action="ignore"):
            return {
                sheet.title: _rows(book.get_sheet_by_name(sheet.title).to_python(False), sheet)
                for sheet in load_workbook(io.BytesIO(data), read_only=True).worksheets
                if sheet.sheet_state == "visible"
            }
    # A damaged workbook fails in whichever of its parsers meets the damage first.
    except Exception as error:
        raise InputError(
            f"{path} can't be read as an .xlsx workbook ({error}). Save it again, or as CSV."
        ) from error


def _rows(values: list[list[Any]], sheet: Any) -> list[list[str]]:
    """Give one sheet's cells as they show, from calamine's `values` and openpyxl's formats."""
    if not values:
        return []
    width = len(values[0])
    rows = [[""] * width for _ in values]
    formulas = []
    # Some programs record a wrong size, at which reading would stop.
    sheet.reset_dimensions()
    for cell in chain.from_iterable(sheet.iter_rows(max_col=width)):
        if cell.value is None:
            continue
        row = cell.row - 1
        column = cell.column - 1
        while len(rows) <= row:
            rows.append([""] * width)
        value = values[row][column] if row < len(values) else ""
        if cell.data_type == "e":
            value = cell.value  # calamine leaves out an error such as #N/A.
        rows[row][column] = _cell(value, cell.number_format)
        if cell.data_type == "f":
            formulas.append((row, column))
    if not any(rows[row][column] for row, column in formulas):
        for row, column in formulas:
            rows[row][column] = Stored("=...", fault=_UNCALCULATED)
    return rows


def _cell(value: Any, code: str) -> str:
    """A cell as it shows. Typing $5 or 5% stores a bare number, and the sign in its format."""
    if isinstance(value, str | bool):
        return str(value)
    if not isinstance(value, int | float):
        return Stored(str(value), fault=_UNSHOWN)
    if code in ("General", "@"):
        return Stored(f"{value:.15g}", value)
    first, *others = code.split(";")
    first = re.sub(r"\[\$([^-\]]*)[^\]]*\]", r'"\1"', first)
    parts = _FORMAT.fullmatch(re.sub(r"[_*].|\[[^\]]*\]|\\", "", first))
    if not parts or (others and value < 0) or (len(others) > 1 and value == 0):
        return Stored(f"{value:.15g}", value, _UNSHOWN)
    before, grouped, decimals, after = parts.groups("")
    percent = "%" in re.sub(r'"[^"]*"', "", before + after)
    size = Decimal(f"{abs(value):.15g}") * (100 if percent else 1)
    with localcontext(rounding=ROUND_HALF_UP):
        digits = format(size, f"{',' if grouped else ''}.{len(decimals)}f")
    return Stored(f"{'-' * (value < 0)}{before}{digits}{after}".replace('"', "").strip(), value)
