"""A table in a CSV, TSV or .xlsx file or a DataFrame, found by the names of its columns."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain, islice
from math import isfinite
from numbers import Real
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.files import workbook
from weber_mi.files.columns import Stored, Table
from weber_mi.files.options import UNSTATED, TableOptions
from weber_mi.files.text import MIB, encoding_of, lines, read_bytes

MOST_ROWS = 500_000
_HEADER_WITHIN = 50
SPREADSHEET_ERROR = r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|SPILL|DIV/0)!)"
_TOTAL = r"(?i)(grand )?totals?\W*(\(.*\))?"
_ENCODING = 'state it with --encoding cp1250, say (in Python and TOML, encoding="cp1250")'
Names = Mapping[str, Sequence[str]]
"""Each column, with patterns for its other names, the best first. They see no case or spaces."""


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
    data, options = read_bytes(path, limit), options.for_columns({**needed, **optional})
    encoding, found, seen = "", [], list[str]()
    if data.startswith(b"PK\x03\x04"):
        book = workbook.sheets(data, path, limit)
        sheets = [_Sheet(f"{path.name}, sheet {n!r}", "", iter(rows)) for n, rows in book.items()]
    else:
        encoding = options.encoding or encoding_of(data)
        sheets = [_Sheet(path.name, d, _split(data, encoding, d, path)) for d in ",;\t| "]
    for sheet in sheets:
        for above, header in enumerate(islice(sheet.rows, _HEADER_WITHIN)):
            seen += header if sheet.delimiter != " " else []
            if _first_absent(header, needed, options) is None:
                names = {**needed, **optional}
                found.append(_table(sheet, header, above, names, options, keep_others))
                break
        if found and sheet.delimiter:
            break
    if len(found) > 1:
        raise InputError(f"{path} has such a table on {len(found)} sheets. Keep one of them.")
    if not found:
        raise _no_header(str(path), seen, needed, options)
    if encoding == "cp1252" and not options.encoding and not data.isascii():
        example = re.findall(r"\w{0,9} ?[^\0-\x7f]\w{0,9}", data.decode(encoding))[0]
        found[0].doubts.append(
            f"Assumed the encoding Windows-1252, which gives {example!r}. If that is wrong, "
            f"{_ENCODING}."
        )
    return found[0]


def frame_table(
    frame: pd.DataFrame, needed: Names, optional: Names, options: TableOptions = UNSTATED
) -> Table:
    """The named columns of a DataFrame, whose named index counts as columns."""
    frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
    header = list(map(str, frame.columns))
    if _first_absent(header, needed, options) is not None:
        raise _no_header("The table", header, needed, options)
    table, chosen = _headed("the table", header, {**needed, **optional}, options)
    table.rows = list(range(1, len(frame) + 1))
    table.columns = {name: list(map(_frame_cell, frame.iloc[:, at])) for name, at in chosen.items()}
    table.skip(
        (not any(row) for row in zip(*table.columns.values(), strict=True)), "with nothing in them"
    )
    return table


def _frame_cell(value: Any) -> str:
    if isinstance(value, Real) and isfinite(value):
        return Stored(str(value), float(value))
    return "" if pd.isna(value) is True else _tidy(str(value))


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
    table, chosen = _headed(sheet.source, header, names, options)
    table.delimiter = sheet.delimiter
    if above:
        table.skipped["above the header"] = above
    unused = set(range(len(header))) - set(chosen.values())
    if keep_others:
        chosen |= {f"\0{at}": at for at in sorted(unused)}
    table.columns = {name: [] for name in chosen}
    if sheet.delimiter == ",":
        table.beside = {name: [] for name, at in chosen.items() if at + 1 in unused}
    keys, firsts = list(map(_key, header)), []
    longest = max(len(header), mode([len(row) for row in (header, *top) if row]))
    for number, row in enumerate(chain(top, sheet.rows), above + 2):
        first = row[0].strip() if row else ""
        if not any(map(str.strip, row)):
            table.skipped["empty"] += 1
        elif first and _key(first) == keys[0] and list(map(_key, row)) == keys:
            table.skipped["repeating the header"] += 1
        elif first.startswith(("#", "```")) and not any(map(str.strip, row[1:])):
            table.skipped["of comment"] += 1
        else:
            too_long = len(row) > longest or any(map(str.strip, row[len(header) :]))
            if too_long and sheet.delimiter and not first.startswith("#"):
                raise InputError(
                    f"{sheet.source}, row {number}, has more than the header's {len(header)} "
                    f"cells. Quote a cell that holds a {sheet.delimiter!r}, and drop separators."
                )
            firsts.append(first)
            table.rows.append(number)
            for group, shift in ((table.columns, 0), (table.beside, 1)):
                for name, cells in group.items():
                    at = chosen[name] + shift
                    cells.append(_tidy(row[at]) if at < len(row) else "")
        if len(table.rows) > MOST_ROWS:
            raise InputError(f"{sheet.source} has over {MOST_ROWS:,} rows. Give a smaller table.")
    hashed = [x.startswith("#") and not re.fullmatch(SPREADSHEET_ERROR, x) for x in firsts]
    if firsts and chosen.get("text") != 0 and re.fullmatch(_TOTAL, firsts[-1]):
        table.skip((row == table.rows[-1] for row in table.rows), "of totals")
        hashed.pop()
    # If every row begins with #, they are ranks or colours and not comments.
    table.skip([False] * len(hashed) if all(hashed) else hashed, "that began with #, as comments")
    return table


def _has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]], delimiter: str) -> bool:
    """Whether each row begins with a name that has no header, as R's write.table saves it."""
    longer = all(len(row) == len(header) + 1 and row[-1] for row in rows if row)
    names = [row[0] for row in rows if row]
    numbered = all(map(str.isdigit, names)) and len(set(names)) == len(names) and delimiter != ","
    return longer and (numbered or set(names) <= set(header))


def _headed(
    source: str, header: Sequence[str], names: Names, options: TableOptions
) -> tuple[Table, dict[str, int]]:
    """A table without rows yet, and the place of each of its columns."""
    found = _places(header, names, options)
    for name, places in found.items():
        if len(places) > 1:
            raise InputError(
                f"{source} has two columns that could be {name!r}: {header[places[0]]!r} and "
                f"{header[places[1]]!r}. Rename one, or {_column_option(name)}."
            )
        if not places and options.columns.get(name):
            raise _no_header(source, header, {name: ()}, options)
    chosen = {name: places[0] for name, places in found.items() if places}
    ignored = [text for at, text in enumerate(header) if at not in chosen.values() and text.strip()]
    headers = {name: header[at].strip() for name, at in chosen.items()}
    return Table(source, headers, ignored, decimal=options.decimal), chosen


def _places(header: Sequence[str], names: Names, options: TableOptions) -> dict[str, list[int]]:
    """Where the header has each name or, failing that, another. "Value (kg)" counts as "value"."""
    wanted = {name: options.columns.get(name, name) or "" for name in names}
    found: dict[str, list[int]] = {name: [] for name in names}
    # A column that one name has taken, by a closer match, is not offered to another.
    free = dict(enumerate(header))
    for likeness in (_tidy, _key, lambda text: _key(re.sub(r"[(\[\uff08].*|[*:]\s*$", "", text))):
        alike: dict[str, list[int]] = {}
        for at, text in free.items():
            alike.setdefault(likeness(text), []).append(at)
        for name in (name for name in names if wanted[name] and not found[name]):
            found[name] = alike.pop(
                _tidy(wanted[name]) if likeness is _tidy else _key(wanted[name]), []
            )
        free = {at: free[at] for places in alike.values() for at in places}
    for name in (name for name in names if not found[name] and name not in options.columns):
        for pattern in names[name]:
            matching = [at for key in alike if re.fullmatch(pattern, key) for at in alike[key]]
            found[name] = found[name] or matching
    return found


def _first_absent(header: Sequence[str], needed: Names, options: TableOptions) -> str | None:
    return next((name for name, at in _places(header, needed, options).items() if not at), None)


def _no_header(
    source: str, seen: Sequence[str], needed: Names, options: TableOptions
) -> InputError:
    name = _first_absent(seen, needed, options) or next(iter(needed))
    wanted = options.columns.get(name) or name
    others = [text for text in seen if _key(text) not in map(_key, needed)]
    hint = "".join(f" Should {x!r} be {wanted!r}?" for x in get_close_matches(wanted, others, 1))
    listed = ", ".join(options.columns.get(each) or each for each in islice(needed, 8))
    return InputError(
        f"{source} has no header with the columns {listed}.{hint} Add that row, or "
        f"{_column_option(name)}."
    )


def _column_option(name: str) -> str:
    return (
        f"say which column it is with --column {name}=HEADER (in Python, "
        f'columns={{"{name}": "HEADER"}})'
    )


def _tidy(cell: str) -> str:
    return cell if isinstance(cell, Stored) else unicodedata.normalize("NFC", cell).strip()


def _key(name: str) -> str:
    """A header without case, spaces or underscores, for matching it to a name."""
    return re.sub(r"[\s_\u200b]+|^#|(?<=[^\W\d])-", "", _tidy(name).casefold())
