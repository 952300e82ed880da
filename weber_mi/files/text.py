"""A file's bytes, and their text."""

import io
from pathlib import Path

import chardet

from weber_mi.core.errors import InputError

MIB = 2**20
ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252",
)  # fmt: skip
"""The encodings that are detected. If any other could be guessed, short files would be misread."""


def read_bytes(path: Path, limit: int) -> bytes:
    """The content of a file of at most `limit` bytes."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is over the limit of {limit // MIB} MiB. Give a smaller file.")
    return path.read_bytes()


def encoding_of(data: bytes) -> str:
    """Which of `ENCODINGS` the bytes are in. If none, "utf-8", which then fails to decode them."""
    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=ENCODINGS,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


def lines(data: bytes, encoding: str) -> io.TextIOWrapper:
    """The text, decoded as it is read."""
    return io.TextIOWrapper(io.BytesIO(data), encoding)
