"""The columns that were found in a table: their texts and numbers, and how they were read."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, takewhile
from typing import Self

import numpy as np

from weber_mi.core.errors import InputError
from weber_mi.core.notes import tell
from weber_mi.files.numbers import parse, readings, symbol, usual_mark

DECIMAL_OPTION = 'Say which with --decimal . or --decimal , (in Python and TOML, decimal=".")'
_MOST_NAMED = 100
MISSING = ("", "none", "null", "undefined", "na", "n/a", "nan", "[]")
"""How PsychoPy, jsPsych, R and pandas write that a cell has nothing."""
INDEX_LEVEL = "level_"
"""With its number, the header of a level of an index that has no name, as in pandas."""


class Stored(str):
    """The text of a workbook's or a DataFrame's cell, with its `number` or why it can't be used."""

    number: float | None
    fault: str

    def __new__(cls, text: str, number: float | None = None, fault: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.number = number
        cell.fault = fault
        return cell


@dataclass
class Table:
    """The columns that a reader asked for, under its own names for them."""

    source: str
    headers: dict[str, str]
    """Each column's name in the table itself."""
    ignored: list[str] = field(default_factory=list)
    delimiter: str = ""
    decimal: str | None = None
    rows: list[int] = field(default_factory=list)
    """Each row's number in the file."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    header: list[str] = field(default_factory=list)
    """The name of every column in the table itself, in order."""
    beside: dict[str, list[str]] = field(default_factory=dict)
    """The unused column to the right of a used one, into which a comma may have split a number."""
    rivals: dict[str, dict[str, str]] = field(default_factory=dict)
    """The other columns that could have a name, each by its key in `columns`, with its header."""
    others: dict[str, str] = field(default_factory=dict)
    """The headers of unused columns whose cells were kept, by their keys in `columns`."""
    skipped: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def place(self, index: int) -> str:
        """The file and the row, for a message. Columns that are read together wrap around."""
        return f"{self.source}, row {self.rows[index % len(self.rows)]}"

    def skip(self, unwanted: Iterable[bool], why: str) -> None:
        """Leave out some rows, and count them."""
        kept = [not each for each in unwanted]
        if left_out := [row for row, keep in zip(self.rows, kept, strict=True) if not keep]:
            counted = f"{len(left_out):,} row{'s' if len(left_out) > 1 else ''}"
            rows = _listed((f"row {row}" for row in left_out), 3)
            self.doubts.append(f"Left out {counted} {why} ({rows}).")
        self.rows = list(compress(self.rows, kept))
        for group in (self.columns, self.beside):
            group.update({name: list(compress(cells, kept)) for name, cells in group.items()})
        if not self.rows:
            raise InputError(
                " ".join([f"{self.source} has no rows to use.", *self.doubts, "Add some."])
            )

    def repeat(self, counts: Sequence[int] | np.ndarray) -> None:
        """Repeat each row as often as its count says."""
        places = np.repeat(np.arange(len(self.rows)), counts).tolist()
        self.rows = [self.rows[place] for place in places]
        for group in (self.columns, self.beside):
            for name, cells in group.items():
                group[name] = [cells[place] for place in places]

    def keep_others(self, header: Sequence[str], used: Collection[int]) -> dict[str, int]:
        """Name the places of the columns that are not `used`, so that their cells are read too."""
        places = {f"\0{at}": at for at in range(len(header)) if at not in used}
        self.others = {name: header[at].strip() or f"Unnamed: {at}" for name, at in places.items()}
        return places

    def unused(self) -> list[tuple[str, list[str]]]:
        """List the header and the cells of each column that `keep_others` kept."""
        return [(header, self.columns[name]) for name, header in self.others.items()]

    def set_aside(self, name: str) -> None:
        """Treat a column that was found as one of the `unused`."""
        self.columns[f"\0{name}"], self.others[f"\0{name}"] = self.columns[name], self.headers[name]
        self.ignore(name)

    def ignore(self, name: str) -> None:
        """Treat a column that was found as one that is not used."""
        del self.columns[name]
        self.ignored += [self.headers.pop(name), *self.rivals.pop(name, {}).values()]

    def settle(self, needed: Iterable[str]) -> None:
        """Of several columns for one name, take the only one that says anything of its own.

        Rows that lack the `needed` columns, such as instructions, don't count. Where the columns
        differ, the name keeps its `rivals`, and using it is an error.
        """
        if not self.rivals:
            return
        counted = [not lacks for lacks in self.lacking(*needed)]
        for name, rivals in list(self.rivals.items()):
            headers = {name: self.headers[name], **rivals}
            distinct = dict[tuple[str, ...], str]()
            for column in headers:
                cells = tuple(compress(self.columns[column], counted))
                if any(cell.lower() not in MISSING for cell in cells):
                    distinct.setdefault(cells, column)
            best, *others = list(distinct.values()) or [name]
            self.columns[name], self.headers[name] = self.columns[best], headers.pop(best)
            self.rivals[name] = {column: headers.pop(column) for column in others}
            self.ignored += headers.values()
            for column in rivals:
                del self.columns[column]

    def lacking(self, *names: str) -> list[bool]:
        """For each row, whether all of those cells are without content."""
        rows = zip(*(self.columns[name] for name in names), strict=True)
        return [all(cell.lower() in MISSING for cell in row) for row in rows]

    def cells(self, name: str) -> list[str]:
        """A column's cells, unless another column could be the one that is meant."""
        for rival in self.rivals.get(name, {}).values():
            raise InputError(
                f"{self.source} has two columns that could be {name!r}: {self.headers[name]!r} and "
                f"{rival!r}. Rename one, or {column_option(name)}."
            )
        return self.columns[name]

    def texts(self, name: str) -> list[str]:
        """A column's cells as they show."""
        for index, cell in enumerate(self.cells(name)):
            if isinstance(cell, Stored) and cell.fault:
                raise InputError(f"{self.place(index)}: the {name} {cell!r} is {cell.fault}.")
        return list(map(str, self.columns[name]))

    def numbers(
        self,
        *names: str,
        whole: bool = False,
        support: Callable[[list[float]], int] | None = None,
        otherwise: str | None = None,
    ) -> list[float]:
        """Those columns as numbers, end to end, under one decimal mark.

        Counts must be `whole`. Where either mark could be meant, the reading that the rest of the
        table gives more `support` wins. Failing that, the file's conventions decide, and
        then the mark that other columns have, which is given as `otherwise`.
        """
        cells = [cell for name in names for cell in self.cells(name)]
        read = {mark: _until_failure(cells, mark) for mark in self.decimal or ".,"}
        complete = {mark: values for mark, values in read.items() if len(values) == len(cells)}
        if not complete:
            index = max(map(len, read.values()))
            raise InputError(f"{self.place(index)}: {_why_not(cells[index])}")
        for name in self.beside.keys() & set(names):
            self._require_unsplit(name)
        self._require_one_unit(cells)
        unclear = [
            i for i, each in enumerate(zip(*complete.values(), strict=True)) if len(set(each)) > 1
        ]
        if not unclear:
            mark = max(complete)
        elif support and support(complete["."]) != support(complete[","]):
            mark = max(complete, key=lambda mark: support(complete[mark]))
            first = unclear[0]
            self.remarks.append(f"By its text, {cells[first]!r} is {complete[mark][first]:.15g}.")
        else:
            mark = self._conventional_mark(cells, unclear, complete, whole, otherwise)
        if mark == ",":
            self.remarks.append("The decimal mark is the comma.")
        for index, value in enumerate(complete[mark]):
            if whole and (value % 1 or abs(value) >= 1e18):
                raise InputError(
                    f"{self.place(index)}: {cells[index]!r} is not a whole number. Give raw counts."
                )
        return complete[mark]

    def tell(self) -> None:
        """Say in one line what was read and what was left out."""
        used = (name if name == own else f"{own!r} as {name}" for name, own in self.headers.items())
        skipped = _listed(f"{count:,} {why}" for why, count in self.skipped.items())
        columns = f", with the columns {_listed(used)}" if self.headers else ""
        facts = [f"Read {self.source}: {len(self.rows):,} rows{columns}."]
        if self.ignored:
            facts.append(f"Ignored the columns {_listed(self.ignored)}.")
        if skipped:
            facts.append(f"Rows passed over: {skipped}.")
        tell(" ".join(dict.fromkeys([*facts, *self.remarks])), *self.doubts)

    def _conventional_mark(
        self,
        cells: Sequence[str],
        unclear: list[int],
        read: dict[str, list[float]],
        whole: bool,
        otherwise: str | None,
    ) -> str:
        """The decimal mark of columns such as 1,000 and 1.125, which could have either."""
        first = cells[unclear[0]]
        beside_bare = len(unclear) < len(cells)
        mark = usual_mark([cells[i] for i in unclear], beside_bare, self.delimiter) or otherwise
        if whole:
            mark = "." if "," in first else "," if beside_bare else None
        if mark is None:
            raise InputError(
                f"{self.place(unclear[0])}: {first!r} could be thousands or a decimal. "
                f"{DECIMAL_OPTION}."
            )
        self.remarks.append(
            f"By the table's conventions, {first!r} is {read[mark][unclear[0]]:.15g}."
        )
        return mark

    def _require_unsplit(self, name: str) -> None:
        """Refuse a number that a comma split, so that its last digits fell in an unused column."""
        pairs = [f"{a},{b}" for a, b in zip(self.columns[name], self.beside[name], strict=True)]
        numeric = [i for i, cell in enumerate(self.beside[name]) if cell[:1].isdigit()]
        split = [i for i in numeric if parse(pairs[i], ".") is not None]
        if split and split == numeric and len(numeric) < len(pairs) and not self.decimal:
            raise InputError(
                f"{self.place(split[0])}: a comma split a number, {pairs[split[0]]}, between two "
                "columns. Drop that comma or, if they are two cells, say so with --decimal ."
            )

    def _require_one_unit(self, cells: Sequence[str]) -> None:
        """Refuse mixed signs. A cell may lack the currency sign, but not the %, which scales it."""
        first: dict[str, str] = {}
        for index, cell in enumerate(cells):
            if cell.strip("0.,") and not isinstance(cell, Stored):
                first.setdefault(symbol(cell), cell)
            if len(first.keys() - {""}) > 1 or first.keys() >= {"", "%"}:
                raise InputError(
                    f"{self.place(index)}: {cell!r} is not in the unit of "
                    f"{next(iter(first.values()))!r}. Give plain numbers, all in one unit."
                )


def column_option(name: str) -> str:
    """How to name a column, for a message."""
    return (
        f"say which column it is with --column {name}=HEADER (in Python, "
        f'columns={{"{name}": "HEADER"}})'
    )


def _until_failure(cells: Sequence[str], mark: str) -> list[float]:
    """The cells as numbers, up to the first that is none under this decimal mark."""
    numbers = (cell.number if isinstance(cell, Stored) else parse(cell, mark) for cell in cells)
    return list(takewhile(lambda number: number is not None, numbers))  # type: ignore[arg-type]


def _why_not(cell: str) -> str:
    """Why a cell is not a number, with the remedy."""
    if isinstance(cell, Stored):
        return f"{cell!r} is {cell.fault}."
    if readings(cell):
        return f"{cell!r} has another decimal mark than the other rows, or than --decimal. Use one."
    what = f"{cell!r} is not a number" if cell else "A number is missing"
    return f"{what}. Give a plain number, or remove the row."


def _listed(texts: Iterable[str], most: int = _MOST_NAMED) -> str:
    """The first few texts, made safe for a terminal, and a count of the rest."""
    shown = [re.sub(r"[\0-\x1f\x7f-\x9f]", " ", text)[:80] for text in texts]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if shown[most:] else "")
