"""A table in a CSV, TSV, .xlsx or JSON file or a DataFrame, found by the names of its columns."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from math import isfinite
from numbers import Real
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.files import records, workbook
from weber_mi.files.columns import INDEX_LEVEL, MISSING, Stored, Table
from weber_mi.files.headers import Names, Places, first_absent, headed, key, no_header, tidy
from weber_mi.files.numbers import readings
from weber_mi.files.options import UNSTATED, TableOptions
from weber_mi.files.text import MIB, doubtful_word, encoding_of, lines, read_bytes

MOST_ROWS = 500_000
_HEADER_WITHIN = 50
SPREADSHEET_ERROR = r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|SPILL|DIV/0)!)"
_TOTAL = r"(?i)(grand )?totals?\W*(\(.*\))?"
_ENCODING = 'state it with --encoding cp1250, say (in Python and TOML, encoding="cp1250")'


class _Sheet(NamedTuple):
    """A workbook's sheet, or a text as one delimiter divides it."""

    source: str
    delimiter: str
    rows: Iterator[Sequence[str]]


def read_table(
    path: Path,
    needed: Names,
    optional: Names,
    options: TableOptions = UNSTATED,
    *,
    limit: int = 64 * MIB,
    keep_others: bool = False,
) -> Table:
    """The named columns of a file. With `keep_others`, the rest are there too, by their place."""
    data = read_bytes(path, limit)
    names = {**needed, **optional}
    options = options.for_columns(names)
    if records.is_json(data, path):
        frame = records.frame(records.parsed(data, path, options.encoding), path)
        return frame_table(frame, needed, optional, options, path.name, keep_others)
    sheets, encoding = _sheets(data, path, options, limit)
    tables = []
    possible_headers: list[str] = []
    for sheet in sheets:
        for above, header in enumerate(islice(sheet.rows, _HEADER_WITHIN)):
            if sheet.delimiter != " ":
                possible_headers += header
            if first_absent(header, needed, options) is None:
                tables.append(_table(sheet, header, above, names, options, keep_others))
                break
        # Of a text, the first delimiter that shows the header is the right one.
        if tables and sheet.delimiter:
            break
    if len(tables) > 1:
        raise InputError(f"{path} has such a table on {len(tables)} sheets. Keep one of them.")
    if not tables:
        raise no_header(str(path), possible_headers, needed, options)
    (table,) = tables
    if encoding == "cp1252" and not options.encoding:
        _require_western_letters(table, data, path)
    _skip_units(table, needed)
    table.settle(needed)
    return table


def _require_western_letters(table: Table, data: bytes, path: Path) -> None:
    """Refuse a file that was read as Windows-1252, if its letters may be in another encoding."""
    used_cells = chain.from_iterable(table.columns[name] for name in table.headers)
    if word := doubtful_word(used_cells, data):
        raise InputError(
            f"{path} is in an 8-bit encoding that can't be told for sure: as Windows-1252 it has "
            f'{word[:40]!r}. Save it as UTF-8, which Excel calls "CSV UTF-8", or {_ENCODING}.'
        )


def read_square(path: Path, size: int, options: TableOptions) -> pd.DataFrame | None:
    """Read a square of numbers that fills a file, or give None. One side may have labels."""
    sheets, _ = _sheets(read_bytes(path, 64 * MIB), path, options, 64 * MIB)
    for sheet in sheets:
        if (square := _square(sheet, size, options)) is not None:
            return square
    return None


def _square(sheet: _Sheet, size: int, options: TableOptions) -> pd.DataFrame | None:
    rows = {}
    for number, row in enumerate(islice(sheet.rows, size + _HEADER_WITHIN), 1):
        filled = sum(bool(cell.strip()) for cell in row)
        if filled >= size and not row[0].startswith("# "):
            rows[number] = list(map(tidy, row))
    if len(rows) not in (size, size + 1):
        return None
    top = rows.pop(min(rows)) if len(rows) > size else []
    header = list(filter(None, top))[-size:] or None
    cells = pd.DataFrame(rows.values(), dtype=object).fillna("")
    width = 1 + cells.columns[(cells != "").any()].max()
    if width > size + 1:
        return None
    index = list(cells.pop(0)) if width > size else None
    if header and index:
        # Texts on both sides are left to `read_table`, which finds the columns by name.
        has_corner = top[0] not in ("", header[0])
        if has_corner or not all(map(str.isdigit, index)):
            return None
    columns = {str(at): list(cells[at]) for at in cells.columns[:size]}
    # Another delimiter within a cell shows that these commas are decimal marks.
    if any(re.search(r"[;\t|]|\d \d", cell) for cell in chain(*columns.values())):
        return None
    table = Table(sheet.source, {}, [], sheet.delimiter, options.decimal, list(rows), columns)
    by_column = np.reshape(table.numbers(*columns), (size, size))
    table.tell()
    if header == [f"V{at + 1}" for at in range(size)]:
        header = None  # That is how R heads columns without names.
    return pd.DataFrame(by_column.T, index, header)


def frame_table(
    frame: pd.DataFrame,
    needed: Names,
    optional: Names,
    options: TableOptions = UNSTATED,
    source: str = "the table",
    keep_others: bool = False,
) -> Table:
    """Take the named columns of a DataFrame, whose index counts as columns if it holds labels."""
    only_numbers_rows = frame.index.nlevels == 1 and frame.index.dtype.kind in "iu"
    if not only_numbers_rows:
        names = [name or f"{INDEX_LEVEL}{at}" for at, name in enumerate(frame.index.names)]
        innermost = frame.index.get_level_values(-1)
        if innermost.name is None and innermost.dtype.kind in "iu":
            names[-1] = None
        frame = frame.rename_axis(index=names)
    frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
    header = list(map(str, frame.columns))
    if first_absent(header, needed, options) is not None:
        raise no_header(source, header, needed, options)
    table, chosen = headed(source, header, {**needed, **optional}, options)
    used = list(chosen)
    if keep_others:
        chosen |= table.keep_others(header, chosen.values())
    table.rows = list(range(1, len(frame) + 1))
    table.columns = {name: list(map(_frame_cell, frame.iloc[:, at])) for name, at in chosen.items()}
    rows = zip(*(table.columns[name] for name in used), strict=True)
    table.skip([not any(row) for row in rows], "with nothing in them")
    table.settle(needed)
    return table


def _frame_cell(value: Any) -> str:
    if isinstance(value, Real) and isfinite(value):
        return Stored(str(value), float(value))
    return "" if pd.isna(value) is True else tidy(value if isinstance(value, str) else str(value))


def _sheets(data: bytes, path: Path, options: TableOptions, limit: int) -> tuple[list[_Sheet], str]:
    """Each sheet of a workbook, or else the text as each delimiter divides it, and its encoding."""
    if data.startswith(b"PK\x03\x04"):
        book = workbook.sheets(data, path, limit)
        return [_Sheet(f"{path.name}, sheet {n!r}", "", iter(rows)) for n, rows in book.items()], ""
    encoding = options.encoding or encoding_of(data)
    return [_Sheet(path.name, d, _split(data, encoding, d, path)) for d in ",;\t| "], encoding


def _split(data: bytes, encoding: str, delimiter: str, path: Path) -> Iterator[list[str]]:
    """The rows of a text, divided at one delimiter."""
    text = (line.lstrip("\ufeff") for line in lines(data, encoding))
    rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from rows
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num}: {error}. Close its quote.") from error
    except UnicodeError as error:
        raise InputError(
            f'{path} is not text in {encoding}. Save it as UTF-8, which Excel calls "CSV UTF-8", '
            f"or as .xlsx. If you know its encoding, {_ENCODING}."
        ) from error


def _table(
    sheet: _Sheet,
    header: Sequence[str],
    above: int,
    names: Names,
    options: TableOptions,
    keep_others: bool,
) -> Table:
    """The rows below a header, without those that are empty, comments or totals."""
    top = list(islice(sheet.rows, _HEADER_WITHIN))
    if sheet.delimiter and _has_row_names(header, top, sheet.delimiter):
        header = ["", *header]
    table, chosen = headed(sheet.source, header, names, options)
    table.delimiter = sheet.delimiter
    if above:
        table.skipped["above the header"] = above
    if more := _qualtrics_rows(top):
        table.skipped["of Qualtrics' header"] = more
        top = top[more:]
        above = above + more
    unused = set(range(len(header))) - set(chosen.values())
    if sheet.delimiter == ",":
        table.beside = {name: [] for name, at in chosen.items() if at + 1 in unused}
    used = dict(chosen)
    if keep_others:
        chosen |= table.keep_others(header, used.values())
    table.columns = {name: [] for name in chosen}
    longest = max(len(header), mode([len(row) for row in (header, *top) if row]))
    first_cells = []
    for number, row in enumerate(chain(top, sheet.rows), above + 2):
        if sheet.delimiter and _swallows_rows(row, sheet.delimiter, used, len(header)):
            raise InputError(
                f"{sheet.source}, row {number}: a quote opens a cell that runs on over the next "
                'rows. Remove that ", or save the table as .xlsx or as JSON lines.'
            )
        if why := _why_no_data(row, header):
            table.skipped[why] += 1
            continue
        too_long = len(row) > longest or any(map(str.strip, row[len(header) :]))
        if too_long and sheet.delimiter and not row[0].strip().startswith("#"):
            raise InputError(
                f"{sheet.source}, row {number}, has more than the header's {len(header)} "
                f"cells. Quote a cell that holds a {sheet.delimiter!r}, and drop separators."
            )
        if len(table.rows) == MOST_ROWS:
            raise InputError(f"{sheet.source} has over {MOST_ROWS:,} rows. Give a smaller table.")
        first_cells.append(row[0].strip())
        table.rows.append(number)
        for name, cells in table.columns.items():
            cells.append(_cell_at(row, chosen[name]))
        for name, cells in table.beside.items():
            cells.append(_cell_at(row, chosen[name] + 1))
    if not table.rows:
        raise InputError(f"{sheet.source} has a header, but no rows. Add some.")
    _skip_totals_and_comments(table, first_cells, used)
    return table


def _cell_at(row: Sequence[str], place: int) -> str:
    return tidy(row[place]) if place < len(row) else ""


def _why_no_data(row: Sequence[str], header: Sequence[str]) -> str:
    """Say what a row is, if it is empty, a repeat of the header or a comment in one cell."""
    if not any(map(str.strip, row)):
        return "empty"
    first = row[0].strip()
    if first and key(first) == key(header[0]) and list(map(key, row)) == list(map(key, header)):
        return "repeating the header"
    if first.startswith(("#", "```")) and not any(map(str.strip, row[1:])):
        return "of comment"
    return ""


def _skip_totals_and_comments(table: Table, firsts: list[str], used: Places) -> None:
    """Leave out a last row of totals, and the rows whose `firsts` cells begin with #."""
    if used.get("text") != 0 and re.fullmatch(_TOTAL, firsts[-1]):
        table.skip([row == table.rows[-1] for row in table.rows], "of totals")
        firsts = firsts[:-1]
    hashed = [x.startswith("#") and not re.fullmatch(SPREADSHEET_ERROR, x) for x in firsts]
    # If every row begins with #, they are ranks or colours and not comments.
    if not all(hashed):
        _refuse_hashed_label(table, firsts, hashed, used)
        table.skip(hashed, "that began with #, as comments")


def _refuse_hashed_label(
    table: Table, firsts: Sequence[str], hashed: Sequence[bool], used: Places
) -> None:
    """Refuse a row such as "#2 pencil,6", which could be a comment or data."""
    for index in compress(range(len(hashed)), hashed):
        rest = firsts[index][1:]
        # A number after the # is a row that was commented out, unless the column holds texts.
        is_label = re.match(r"[^\s#]", rest) and (used.get("text") == 0 or not readings(rest))
        has_number = any(readings(table.columns[name][index]) for name in used if used[name])
        if is_label and has_number:
            raise InputError(
                f"{table.place(index)}: {firsts[index][:40]!r} could be a comment or data. For a "
                "comment, put a space after the #. For data, put another column first."
            )


def _skip_units(table: Table, needed: Names) -> None:
    """Leave out a row of units below the header. It has no digit, and names no item."""
    first = {name: table.columns[name][0] for name in needed}
    names_item = re.match(r"\w", first.get("text", ""))
    is_units = not (names_item or re.search(r"[\d#]", "".join(first.values())))
    if is_units and not all(cell.lower() in MISSING for cell in first.values()):
        table.skip((row == table.rows[0] for row in table.rows), "of units")


def _qualtrics_rows(top: Sequence[Sequence[str]]) -> int:
    """How many more rows a header has: Qualtrics adds the questions, and then their ids."""
    for count, row in enumerate(top[:2], 1):
        if any(cell.startswith('{"ImportId"') for cell in row):
            return count
    return 0


def _swallows_rows(row: Sequence[str], delimiter: str, chosen: Places, width: int) -> bool:
    """Say whether a quoted cell's later lines are rows: they have numbers where the row has them.

    A ditto mark does this, and so does a reply that was cut off in a quotation.
    """
    text = delimiter.join(row)
    if "\n" not in text:
        return False
    first, *later = [line.split(delimiter) for line in text.split("\n")]
    numeric = [at for at in chosen.values() if at < len(first) and readings(first[at])]
    if not numeric:
        return False
    like_rows = []
    for cells in later:
        fits_the_table = max(chosen.values()) < len(cells) <= width
        if fits_the_table and all(readings(cells[at]) for at in numeric):
            like_rows.append(cells)
    # Prose may have one such line by chance, but hardly one that reaches the quoted cell's column.
    quoted_column = next(at for at, cell in enumerate(row) if "\n" in cell)
    if any(len(cells) > quoted_column for cells in like_rows):
        return True
    return 0 < len(like_rows) == sum(map(any, later))


def _has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]], delimiter: str) -> bool:
    """Whether each row begins with a name that has no header, as R's write.table saves it."""
    longer = all(len(row) == len(header) + 1 and row[-1] for row in rows if row)
    names = [row[0] for row in rows if row]
    numbered = all(map(str.isdigit, names)) and len(set(names)) == len(names) and delimiter != ","
    return longer and (numbered or set(names) <= set(header))
