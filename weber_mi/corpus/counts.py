"""A table of counts that was made elsewhere."""

import json
from pathlib import Path

import numpy as np

from weber_mi.core.errors import InputError
from weber_mi.corpus.mentions import LARGEST, Counts
from weber_mi.files.numbers import Cell
from weber_mi.files.tables import Table, read_table
from weber_mi.files.text import MIB, decoded, read_bytes

_COLUMNS = {
    "value": ("number", "integer", "magnitude", "n"),
    "count": ("counts", "frequency", "mentions"),
}


def read_counts(path: Path) -> Counts:
    """A table with the columns value and count, or JSON that maps integers to counts.

    Integers outside 1 to 1000 are ignored, and those that aren't listed count as zero.
    """
    data = read_bytes(path, 64 * MIB)
    is_json = path.suffix.lower() == ".json" or data[:200].lstrip(
        b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"
    ).startswith(b"{")
    table = _json(decoded(data, path), path) if is_json else read_table(path, _COLUMNS, {})
    counts, seen = np.zeros(LARGEST, np.int64), set()
    columns = (map(int, table.numbers(name, whole=True)) for name in _COLUMNS)
    for place, value, count in zip(table.places, *columns, strict=True):
        if value in seen or count < 0:
            fault = "is listed twice" if value in seen else "has a negative count"
            raise InputError(f"{place}: {value} {fault}. Give each integer one count.")
        seen.add(value)
        if 1 <= value <= LARGEST:
            counts[value - 1] = count
    return counts


def _json(text: str, path: Path) -> Table:
    try:
        # Pairs rather than a dict, which would hide a repeated key.
        pairs = json.loads(text, object_pairs_hook=list)
        pairs = dict(pairs).get("frequencies", pairs)
        cells = [[Cell(str(x), f"{path}, key {k!r}") for x in (k, count)] for k, count in pairs]
        return Table(dict(zip(_COLUMNS, map(list, zip(*cells, strict=True)), strict=True)), ",")
    except (ValueError, TypeError) as error:
        raise InputError(f'{path} must be JSON such as {{"1": 500, "2": 250}}: {error}') from error
