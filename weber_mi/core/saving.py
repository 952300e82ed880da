"""Arrays with their labels in one safetensors file. Nothing is pickled, so loading runs no code."""

import json
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from weber_mi.core.errors import InputError

_KIND = "weber_mi"
"""The label that names the class of what a user has saved."""


def to_parts(data: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """A dataclass's arrays, and its other fields as JSON."""
    arrays = {}
    labels = {}
    for field in fields(data):
        value = getattr(data, field.name)
        if isinstance(value, np.ndarray):
            # safetensors writes a view's buffer as it lies, which scrambles a transpose.
            arrays[field.name] = np.ascontiguousarray(value)
        else:
            plain = value.to_dict("list") if isinstance(value, pd.DataFrame) else value
            labels[field.name] = json.dumps(plain, default=_plain)
    return arrays, labels


def read_parts(path: Path) -> dict[str, Any]:
    """The fields that `to_parts` made, from their file."""
    with safe_open(path, "numpy") as file:
        labels = {name: json.loads(text) for name, text in (file.metadata() or {}).items()}
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return arrays | {n: _table(v) if isinstance(v, dict) else v for n, v in labels.items()}


def saved_kind(source: object) -> str | None:
    """The name of the class whose `save` wrote a file. It is None for any other file or thing."""
    if isinstance(source, str | Path):
        unreadable = suppress(OSError, SafetensorError, KeyError, ValueError)
        with unreadable, safe_open(Path(source).expanduser(), "numpy") as file:
            return json.loads((file.metadata() or {})[_KIND])
    return None


def _plain(value: Any) -> Any:
    return None if value is pd.NA else value.tolist()


def _table(columns: dict[str, list[Any]]) -> pd.DataFrame:
    """A table from JSON, which has turned the tuples in its cells into lists."""
    return pd.DataFrame({n: list(map(_tuples, cells)) for n, cells in columns.items()})


def _tuples(cell: Any) -> Any:
    return tuple(map(_tuples, cell)) if isinstance(cell, list) else cell


class Saveable:
    """Gives a dataclass of arrays and labels `save` and `load`."""

    def save(self, path: str | Path) -> None:
        """Write it to one safetensors file, without pickle.

        Args:
            path: The file, which is replaced if it exists.

        Example:
            >>> lm.capture(wm.probes("years")).save("years.safetensors")
        """
        arrays, labels = to_parts(self)
        labels[_KIND] = json.dumps(type(self).__name__)
        Path(path).expanduser().write_bytes(save(arrays, labels))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote.

        Args:
            path: The file.

        Returns:
            What was saved.

        Example:
            >>> wm.fit_direction(lm.capture(wm.probes("years")), layer=1).save("mine.safetensors")
            >>> direction = wm.Direction.load("mine.safetensors")
        """
        try:
            parts = read_parts(Path(path).expanduser())
        except (FileNotFoundError, SafetensorError, ValueError) as error:
            raise InputError(
                f"{path} is missing or damaged ({error}). Give a file that `save` wrote."
            ) from error
        kinds = {each.__name__: each for each in (cls, *cls.__subclasses__())}
        if (kind := parts.pop(_KIND, None)) not in kinds:
            remedy = f"Use wm.{kind}.load." if kind else "Give a file that `save` wrote."
            raise InputError(f"{path} holds no {cls.__name__}. {remedy}")
        return kinds[kind](**parts)
