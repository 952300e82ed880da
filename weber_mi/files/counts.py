"""A table of how often each integer occurs, made elsewhere."""

import json
from pathlib import Path

import numpy as np
from jaxtyping import Int

from weber_mi.core.errors import InputError
from weber_mi.files.columns import Stored, Table
from weber_mi.files.options import UNSTATED, TableOptions
from weber_mi.files.tables import read_table
from weber_mi.files.text import MIB, read_bytes

LARGEST = 1000
Counts = Int[np.ndarray, " value"]
"""How often each integer from 1 to `LARGEST` occurs."""
_BLANK = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"
COLUMNS = {
    "value": ("number|integer|magnitude", "n"),
    "count": ("counts|frequency|freq|mentions", "n"),
}


def read_counts(path: Path, options: TableOptions = UNSTATED) -> Counts:
    """Read a table with the columns value and count, or JSON that maps integers to counts.

    Integers outside 1 to 1000 are left out, and those that aren't listed count as zero.
    """
    data = read_bytes(path, 64 * MIB)
    is_json = path.suffix.lower() == ".json" or data[:200].lstrip(_BLANK).startswith(b"{")
    table = _json(data, path) if is_json else read_table(path, COLUMNS, {}, options)
    values, found = (np.array(table.numbers(name, whole=True), np.int64) for name in COLUMNS)
    seen = set()
    for index, value in enumerate(values):
        if value in seen or found[index] < 0:
            fault = "is listed twice" if value in seen else "has a negative count"
            raise InputError(f"{table.place(index)}: {value} {fault}. Give each integer one count.")
        seen.add(value)
    counts, inside = np.zeros(LARGEST, np.int64), (values >= 1) & (values <= LARGEST)
    counts[values[inside] - 1] = found[inside]
    if not inside.all():
        table.remarks.append(f"{(~inside).sum():,} lie outside 1 to {LARGEST}, and are not used.")
    table.tell()
    return counts


def _json(data: bytes, path: Path) -> Table:
    try:
        # Pairs rather than a dict, which would hide a repeated key.
        pairs = json.loads(data, object_pairs_hook=list, parse_float=lambda x: Stored(x, float(x)))
        keys, counts = zip(*dict(pairs).get("frequencies", pairs), strict=True)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f'{path} must be JSON such as {{"1": 500, "2": 250}}: {error}') from error
    cells = {"value": list(keys), "count": [x if isinstance(x, str) else str(x) for x in counts]}
    rows = list(range(1, len(keys) + 1))
    return Table(path.name, {name: name for name in COLUMNS}, rows=rows, columns=cells)
