"""A table as JSON: an object on each line, or one list of objects."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.files.columns import Stored
from weber_mi.files.text import lines

_OPENING = re.compile(rb'\{\s*"|\[\s*[\[{]')
_GAP = re.compile(r"(?:[\s\ufeff]|(?://|```).*)*+")
"""What may stand between two values: spaces, a comment or a code fence."""
_UNSEEN = b"\xef\xbb\xbf\xff\xfe\0"
"""A byte-order mark, and the zeros of UTF-16."""


def is_json(data: bytes, path: Path) -> bool:
    """Whether a file is JSON, by its name or by how it begins."""
    named = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    return named or bool(_OPENING.match(data[:200].translate(None, _UNSEEN).lstrip()))


def parsed(data: bytes, path: Path, encoding: str | None) -> list[Any]:
    """The JSON values that follow one another in a file. A number keeps its spelling."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number, parse_int=_number)
    values: list[Any] = []
    try:
        text = lines(data, encoding or json.detect_encoding(data)).read()
        at = 0
        while (at := _GAP.match(text, at).end()) < len(text) or not values:  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8, as JSON must be. Save it as that, or state its --encoding."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct that.") from error
    return values


def frame(values: list[Any], path: Path) -> pd.DataFrame:
    """A row for each object. The keys within an object's objects become headers such as "a.b"."""
    rows = [row for value in values for row in (value if isinstance(value, list) else [value])]
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InputError(
                f'{path}, row {number}, is no object. Write each row as {{"column": 12, ...}}.'
            )
    return pd.DataFrame(map(_flat, rows), dtype=object)


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, value in record.items():
        nested = isinstance(value, dict)
        cells |= _flat(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return cells


def _number(text: str) -> Stored:
    number = float(text)
    return Stored(text, number) if abs(number) < float("inf") else Stored(text, fault="too large")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. Python's own would hide a repeated key."""
    if len(content := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name!r} is listed twice")
    return content
