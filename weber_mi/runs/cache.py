"""Measurements on disk: safetensors for arrays and Parquet for tables. Nothing is pickled."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import ArrowException
from safetensors import SafetensorError
from safetensors.numpy import save_file

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError
from weber_mi.core.estimates import Estimates
from weber_mi.core.saving import read_parts, to_parts
from weber_mi.core.tables import with_index_kept
from weber_mi.core.tabular import Interchanges, Shifts, Steering, Tabular, Trials

UNFINISHED = ".unfinished"
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, ArrowException, SafetensorError)
# The first part of a measurement's name is its kind.
KINDS: dict[str, Any] = {
    "activations": Activations,
    "distances": Distances,
    "trials": Trials,
    "steering": Steering,
    "shifts": Shifts,
    "interchanges": Interchanges,
    "scores": Tabular,
    "patches": Tabular,
    "pilots": Trials,
    "choices": Trials,
    "answers": Trials,
    "readouts": Tabular,
    "estimates": Estimates,
    "doses": Shifts,
}


def file_name(name: str, digest: str) -> str:
    """A domain's name may hold what a file system refuses."""
    suffix = "parquet" if issubclass(KINDS[name.split("/")[0]], Tabular) else "safetensors"
    return f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name.replace('/', '.'))[:100]}.{digest}.{suffix}"


def is_whole(path: Path) -> bool:
    """Whether a file is there, and as it was written."""
    try:
        _contents(path)
    except _UNREADABLE:
        return False
    return True


def _contents(path: Path) -> pd.DataFrame | dict[str, Any]:
    """A table, or arrays and their labels. The first release wrote no checksums."""
    if (kept := _checksum_file(path)).exists() and kept.read_text("ascii") != _checksum(path):
        raise ValueError("The file has changed since it was written.")
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    return read_parts(path)


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.crc32")


def _checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            total = zlib.crc32(chunk, total)
    return f"{total:08x}"


@contextmanager
def checksummed(path: Path) -> Iterator[Path]:
    """As `replacing`, with a checksum beside the file, since damage to numbers doesn't show."""
    with replacing(path) as temporary:
        yield temporary
        with replacing(_checksum_file(path)) as checksum:
            checksum.write_text(_checksum(temporary), "ascii")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name that becomes `path` only once it is fully written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}{UNFINISHED}")
    try:
        # safetensors makes its files private, so they are given back the mode of an ordinary one.
        temporary.touch()
        mode = temporary.stat().st_mode
        yield temporary
        if temporary.stat().st_mode != mode:
            temporary.chmod(mode)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except SafetensorError as error:
        code = re.search(r"os error (\d+)", str(error))
        number = int(code[1]) if code else 0
        # The fourth argument is for Windows, whose codes are not errno's.
        raise OSError(number, str(error), str(path), number) from error
    finally:
        temporary.unlink(missing_ok=True)


def save(measurement: Activations | Distances | Tabular, path: Path) -> None:
    with checksummed(path) as temporary:
        if isinstance(measurement, Tabular):
            measurement.table.to_parquet(temporary, index=False)
            return
        arrays, labels = to_parts(measurement)
        save_file(arrays, temporary, metadata=labels)


def load(kind: str, path: Path) -> Any:
    try:
        contents = _contents(path)
    except PermissionError:
        raise
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is missing or damaged. Repeat the command that made this run: it "
            "measures only that again."
        ) from error
    if isinstance(contents, pd.DataFrame):
        return KINDS[kind](contents)
    return KINDS[kind](**contents)


def as_kind(name: str, result: Any) -> Activations | Distances | Tabular:
    """What a measurement returned, checked against the kind that its name begins with."""
    kind = KINDS[name.split("/")[0]]
    if isinstance(result, pd.DataFrame) and kind is Tabular:
        return Tabular(with_index_kept(result))
    if not isinstance(result, kind):
        wanted = "DataFrame" if kind is Tabular else kind.__name__
        raise InputError(
            f"The measurement {name} returned a {type(result).__name__}. Return a {wanted}, or "
            "give its key another kind."
        )
    return result
