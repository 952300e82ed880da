"""A table of counts that was made elsewhere."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from weber_mi.core.errors import InputError
from weber_mi.stats.mentions import LARGEST, Counts

_LARGEST_FILE = 64 * 2**20
_VALUE_NAMES = ("value", "number", "integer", "magnitude", "n")
_COUNT_NAMES = ("count", "counts", "frequency", "mentions")
Entry = tuple[str, str, str]
"""Where it is in the file, an integer, and its count."""


def read_counts(path: Path) -> Counts:
    """A CSV with the columns value and count, or JSON that maps integers to counts.

    Integers outside 1 to 1000 are ignored, and those that aren't listed count as zero.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give --counts a CSV or JSON table.")
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is over {_LARGEST_FILE >> 20} MiB. If it is text, drop --counts.")
    text = str(from_bytes(path.read_bytes()).best() or "").lstrip("\ufeff")
    counts, seen = np.zeros(LARGEST, np.int64), set()
    for place, *cells in (_json if text.lstrip().startswith("{") else _csv)(text, path):
        value, count = (_whole(cell, f"{path}, {place}") for cell in cells)
        if value in seen or count < 0:
            fault = "is listed twice" if value in seen else "has a negative count"
            raise InputError(f"{path}, {place}: {value} {fault}. Give each integer one count.")
        seen.add(value)
        if 1 <= value <= LARGEST:
            counts[value - 1] = count
    return counts


def _json(text: str, path: Path) -> Iterator[Entry]:
    try:
        # Pairs rather than a dict, which would hide a repeated key.
        pairs = json.loads(text, object_pairs_hook=list)
        pairs = dict(pairs).get("frequencies", pairs)
        yield from [(f"key {value!r}", value, str(count)) for value, count in pairs]
    except (ValueError, TypeError) as error:
        raise InputError(f'{path} must be JSON such as {{"1": 500, "2": 250}}: {error}') from error


def _csv(text: str, path: Path) -> Iterator[Entry]:
    for delimiter in ",;\t":
        columns, width = None, 0
        for line, row in enumerate(csv.reader(text.splitlines(), delimiter=delimiter), start=1):
            cells = [cell.strip().lower() for cell in row]
            if columns is None:
                named = [
                    [i for i, c in enumerate(cells) if c in names]
                    for names in (_VALUE_NAMES, _COUNT_NAMES)
                ]
                columns, width = [each[0] for each in named] if all(named) else None, len(cells)
            elif any(cells):
                if len(cells) <= max(columns) or any(cells[width:]):
                    raise InputError(
                        f"{path}, line {line}, doesn't have the header's {width} cells. Remove it "
                        "if it is not a count, and write numbers without separators."
                    )
                yield f"line {line}", cells[columns[0]], cells[columns[1]]
        if columns:
            return
    raise InputError(f"{path} has no header with the columns value and count. Add one.")


def _whole(cell: str, place: str) -> int:
    if re.fullmatch(r"-?\d{1,3}\.\d{3}", cell):
        raise InputError(
            f"{place}: {cell!r} could be thousands or a decimal. Write it without a point."
        )
    if re.fullmatch(r"-?[1-9]\d{0,2}([.,' \xa0\u202f\u2019])\d{3}(\1\d{3}){0,4}", cell):
        return int(re.sub(r"[^-\d]", "", cell))
    if match := re.fullmatch(r"([-+]?\d{1,18})([.,]0+)?", cell):
        return int(match[1])
    # R writes 100000 as 1e+05.
    if re.fullmatch(r"\d(\.\d+)?e\+?\d\d?", cell) and float(cell) % 1 == 0 and float(cell) < 1e18:
        return int(float(cell))
    raise InputError(f"{place}: {cell!r} is not a whole number. Give raw counts, and only counts.")
