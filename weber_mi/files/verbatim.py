"""A table whose cells are read exactly as they stand, since a prompt's spaces are tokens."""

import csv
from pathlib import Path

import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.files import records, workbook
from weber_mi.files.columns import Stored
from weber_mi.files.headers import key
from weber_mi.files.text import MIB, encoding_of, lines, read_bytes

_LIMIT = 64 * MIB


def read_verbatim(path: Path, column: str, encoding: str | None) -> pd.DataFrame:
    """Read a CSV, TSV, .xlsx or JSON file whose first row is a header with `column`.

    No cell is trimmed, and only empty rows are passed over. The index is the row's number, and
    `attrs["delimiter"]` is what parts the cells of a text file.
    """
    data = read_bytes(path, _LIMIT)
    if records.is_json(data, path):
        table = records.frame(records.parsed(data, path, encoding), path)
        return table.set_axis(range(1, len(table) + 1))
    delimiter = ","
    if data.startswith(b"PK\x03\x04"):
        rows = _sheet_with(column, data, path)
    else:
        rows, delimiter = _delimited(column, data, path, encoding or encoding_of(data))
    header = [name.strip() for name in rows[0]]
    while not header[-1]:
        header.pop()
    cells = {}
    for number, row in enumerate(rows[1:], 2):
        if any(map(str.strip, row[len(header) :])):
            raise InputError(
                f"{path}, row {number}, has more than the header's {len(header)} cells. Put a "
                "text that holds a comma or a separator in quotes."
            )
        for cell in row:
            if isinstance(cell, Stored) and cell.fault:
                raise InputError(f"{path}, row {number}: {cell!r} is {cell.fault}.")
        if any(row):
            cells[number] = [*row, *[""] * len(header)][: len(header)]
    table = pd.DataFrame(list(cells.values()), list(cells), header, dtype=object)
    table.attrs["delimiter"] = delimiter
    return table


def _has(column: str, rows: list[list[str]]) -> bool:
    return bool(rows) and key(column) in map(key, rows[0])


def _sheet_with(column: str, data: bytes, path: Path) -> list[list[str]]:
    sheets = [rows for rows in workbook.sheets(data, path, _LIMIT).values() if _has(column, rows)]
    if len(sheets) != 1:
        raise InputError(
            f"{len(sheets)} sheets of {path} have the column {column!r} in their first row. "
            "Exactly one must."
        )
    return sheets[0]


def _delimited(column: str, data: bytes, path: Path, encoding: str) -> tuple[list[list[str]], str]:
    try:
        text = list(lines(data, encoding))
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not text in {encoding}. Save it as UTF-8, or give its `encoding`."
        ) from error
    header = text[0].lstrip("\ufeff") if text else ""
    for delimiter in "\t,;|" if path.suffix.lower() == ".tsv" else ",\t;|":
        reader = csv.reader([header, *text[1:]], delimiter=delimiter, strict=True)
        try:
            if _has(column, list(csv.reader([header], delimiter=delimiter))):
                return list(reader), delimiter
        except csv.Error as error:
            raise InputError(
                f"{path}, line {reader.line_num}: {error}. Put the cell in quotes and double those "
                "within it, or save the table as JSON lines."
            ) from error
    raise InputError(f"The first row of {path} must be a header with the column {column!r}.")
