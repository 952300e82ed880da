"""A table of how often each integer occurs, made elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Int

from weber_mi.core.errors import InputError
from weber_mi.files import records
from weber_mi.files.columns import Table
from weber_mi.files.options import UNSTATED, TableOptions
from weber_mi.files.tables import frame_table, read_table
from weber_mi.files.text import MIB, read_bytes

LARGEST = 1000
Counts = Int[np.ndarray, " value"]
"""How often each integer from 1 to `LARGEST` occurs."""
COLUMNS = {
    "value": ("number|integer|magnitude", "n"),
    "count": ("counts|frequency|freq|mentions", "n"),
}


def read_counts(path: Path, options: TableOptions = UNSTATED) -> Counts:
    """Read a table with the columns value and count, or JSON that pairs integers with counts.

    Integers outside 1 to 1000 are left out, and those that aren't listed count as zero.
    """
    data = read_bytes(path, 64 * MIB)
    pairs = _pairs(data, path, options) if records.is_json(data, path) else None
    table = pairs or read_table(path, COLUMNS, {}, options)
    values, frequencies = (np.array(table.numbers(name, whole=True), np.int64) for name in COLUMNS)
    seen = set()
    for index, value in enumerate(values):
        if value in seen or frequencies[index] < 0:
            fault = "is listed twice" if value in seen else "has a negative count"
            raise InputError(f"{table.place(index)}: {value} {fault}. Give each integer one count.")
        seen.add(value)
    counts = np.zeros(LARGEST, np.int64)
    inside = (values >= 1) & (values <= LARGEST)
    counts[values[inside] - 1] = frequencies[inside]
    if not inside.all():
        table.remarks.append(f"{(~inside).sum():,} lie outside 1 to {LARGEST}, and are not used.")
    table.tell()
    return counts


def _pairs(data: bytes, path: Path, options: TableOptions) -> Table | None:
    """JSON that maps integers to counts, or lists them in pairs. Any other is a table's records."""
    (content, *more) = records.parsed(data, path, options.encoding)
    if isinstance(content, dict):
        content = content.get("frequencies", content)
    if isinstance(content, dict) and not more and all(isinstance(x, str) for x in content.values()):
        content = list(map(list, content.items()))
    if not (isinstance(content, list) and all(isinstance(pair, list) for pair in content)):
        return None
    if more or {len(pair) for pair in content} != {2}:
        raise InputError(f'{path} must be JSON such as {{"1": 500, "2": 250}} or [[1, 500]].')
    return frame_table(pd.DataFrame(content, columns=list(COLUMNS)), COLUMNS, {}, source=path.name)
