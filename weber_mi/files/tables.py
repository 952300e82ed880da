"""A table in a CSV, TSV or .xlsx file, found by the names of its columns."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any

from weber_mi.core.errors import InputError
from weber_mi.files import workbook
from weber_mi.files.numbers import Cell, numbers
from weber_mi.files.text import MIB, decoded, read_bytes

MOST_ROWS = 500_000
_HEADER_WITHIN = 50
Names = Mapping[str, Collection[str]]
"""Each column, with the other names that it may have in a header."""
Rows = list[list[Cell]]


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[Cell]]
    """In the file's order."""
    delimiter: str

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def texts(self, name: str) -> list[str]:
        for cell in self.columns[name]:
            if cell.text.startswith(workbook.UNKNOWN_FORMAT):
                raise InputError(
                    f"{cell.place}: the {name} is stored as {cell.text[1:]}, a date or a specially "
                    "formatted number. Format the column as Text, and type it again."
                )
        return [cell.text for cell in self.columns[name]]

    def numbers(self, name: str, *, whole: bool = False) -> list[float]:
        return numbers(self.columns[name], delimiter=self.delimiter, whole=whole)

    @property
    def places(self) -> list[str]:
        return [cell.place for cell in next(iter(self.columns.values()))]


def read_table(path: Path, needed: Names, optional: Names, limit: int = 64 * MIB) -> Table:
    """Titles above the header, empty rows, comments and other columns are passed over."""
    data, found, seen = read_bytes(path, limit), [], list[str]()
    for sheet, delimiter, rows in _candidates(data, path, limit):
        for start, row in enumerate(rows[:_HEADER_WITHIN]):
            header = [_key(cell.text) for cell in row]
            seen += header
            if all(_places(header, name, others) for name, others in needed.items()):
                source = f"{path}, sheet {sheet!r}" if sheet else str(path)
                found.append(_table(source, delimiter, rows, start, {**needed, **optional}))
                break
        if found and delimiter:
            break
    if len(found) > 1:
        raise InputError(f"{path} has such a table on {len(found)} sheets. Keep one of them.")
    if not found:
        absent = [name for name, others in needed.items() if not _places(seen, name, others)]
        near = [(n, m) for n in absent for m in get_close_matches(n, seen, 1)]
        hint = "".join(f" Should {match!r} be {name!r}?" for name, match in near[:1])
        listed = ", ".join(islice(needed, 8))
        raise InputError(f"{path} has no header with the columns {listed}.{hint} Add that row.")
    return found[0]


def frame_table(frame: Any, needed: Names, optional: Names) -> Table:
    """The same from a DataFrame."""
    header = [Cell(str(name)) for name in frame.columns]
    for name, others in needed.items():
        if not _places([_key(cell.text) for cell in header], name, others):
            raise InputError(f"The table has no column {name!r}. Add it.")
    rows = [
        [
            Cell(str(x), number=float(x) if isinstance(x, Real) and isfinite(x) else None)
            for x in row
        ]
        for row in frame.itertuples(index=False)
    ]
    return _table("The table", "", [header, *rows], 0, {**needed, **optional})


def _candidates(data: bytes, path: Path, limit: int) -> Iterator[tuple[str, str, Rows]]:
    """Each sheet of a workbook, or the text as each delimiter divides it."""
    if data.startswith(b"PK\x03\x04"):
        yield from ((n, "", rows) for n, rows in workbook.sheets(data, path, limit, MOST_ROWS + 1))
        return
    text = decoded(data, path)
    for delimiter in (each for each in ",;\t|" if each in text):
        lines = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            yield "", delimiter, [list(map(Cell, row)) for row in islice(lines, MOST_ROWS + 1)]
        except csv.Error as error:
            raise InputError(f"{path}, line {lines.line_num}: {error}. Close its quote.") from error


def _table(source: str, delimiter: str, rows: Rows, start: int, names: Names) -> Table:
    if len(rows) > MOST_ROWS:
        raise InputError(f"{source} has over {MOST_ROWS:,} rows. Give a smaller table.")
    header = [_key(cell.text) for cell in rows[start]]
    chosen = {name: at for name, others in names.items() if (at := _places(header, name, others))}
    for name in (name for name, at in chosen.items() if len(at) > 1):
        raise InputError(f"{source} has two columns that could be {name!r}. Rename one of them.")
    columns: dict[str, list[Cell]] = {name: [] for name in sorted(chosen, key=chosen.__getitem__)}
    usual = Counter(map(len, filter(None, rows[start:]))).most_common(1)[0][0]
    for number, row in enumerate(rows[start + 1 :], start + 2):
        texts = [unicodedata.normalize("NFC", cell.text).strip() for cell in row]
        comment = texts[:1] and texts[0].startswith("# ")
        if comment or not any(texts) or (texts[0] and list(map(_key, texts)) == header):
            continue
        if delimiter and (any(texts[len(header) :]) or len(row) > max(usual, len(header))):
            raise InputError(
                f"{source}, row {number}, has more than the header's {len(header)} cells. Put "
                f"quotes around a cell that holds a {delimiter!r}, and drop thousands separators."
            )
        for name, (i,) in chosen.items():
            text, held = (texts[i], row[i].number) if i < len(row) else ("", None)
            columns[name].append(Cell(text, f"{source}, row {number}", held))
    if not any(columns.values()):
        raise InputError(f"{source} has no rows under its header. Add some.")
    return Table(columns, delimiter)


def _places(header: Sequence[str], name: str, others: Collection[str]) -> list[int]:
    """Where the header has that name or, failing that, another. "Value (kg)" counts as "value"."""
    bare = [re.sub(r"[(\[].*|[*:]$", "", each) for each in header]
    tries = ((header, [_key(name)]), (bare, [_key(name)]), (bare, others))
    matches = ([i for i, each in enumerate(cells) if each in wanted] for cells, wanted in tries)
    return next(filter(None, matches), [])


def _key(name: str) -> str:
    return re.sub(r"[\s_\u200b]+|^#|(?<=[^\W\d])-", "", name.casefold())
