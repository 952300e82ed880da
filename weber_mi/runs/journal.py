"""Work in progress on disk, so that a run that is killed loses only its last few seconds."""

import io
import shutil
import time
from collections import UserDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from weber_mi.core.tables import Tables
from weber_mi.runs.cache import checksummed, is_whole

SECONDS_BETWEEN_WRITES = 15.0


class Journal(UserDict[str, np.ndarray]):
    """Arrays by name. New ones are written together, so work that is quick writes nothing."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._written = time.monotonic()
        self._new: dict[str, np.ndarray] = {}
        for part in filter(is_whole, folder.glob("*.safetensors")):
            self.data |= load_file(part)

    def __setitem__(self, name: str, array: np.ndarray) -> None:
        # It is needed only after a restart, so it isn't held once it is written.
        self._new[name] = np.array(array, order="C")
        if time.monotonic() - self._written > SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        if self._new:
            with checksummed(self.folder / f"{uuid4().hex}.safetensors") as temporary:
                save_file(self._new, temporary)
        self._new = {}
        self._written = time.monotonic()

    def keep_tables(self, key: str, tables: Tables) -> None:
        for name, table in tables.items():
            self[f"{key}/{name}"] = np.frombuffer(table.to_parquet(), np.uint8)
        self[key] = np.frombuffer(" ".join(tables).encode(), np.uint8)

    def tables(self, key: str) -> Tables:
        """Read the tables that were kept before the restart."""
        names = self[key].tobytes().decode().split()
        return {n: pd.read_parquet(io.BytesIO(self[f"{key}/{n}"].tobytes())) for n in names}


@contextmanager
def journal(run: Path, key: str) -> Iterator[Journal]:
    """For the work that `key` identifies. It is deleted once the block has ended well."""
    kept = Journal(run / "cache" / f"partial.{key}")
    try:
        yield kept
    except KeyboardInterrupt:
        with suppress(OSError):
            kept.write()
        raise
    discard(run, key)


def discard(run: Path, key: str) -> None:
    """Delete the work in progress that a finished result replaces. `key` may have wildcards."""
    for folder in run.glob(f"cache/partial.{key}"):
        shutil.rmtree(folder, ignore_errors=True)
