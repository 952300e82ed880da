"""A file's bytes, and their text."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import chardet

from weber_mi.core.errors import InputError

MIB = 2**20
ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252",
)  # fmt: skip
"""The encodings that are detected. If any other could be guessed, short files would be misread."""
_SIGNS = re.compile(r"[°£€¥µ²¼½¾§±\xd7\xa0\u2013\u2014\u2018\u2019“”…]|(?<=m)³")
"""What stands beside numbers in Windows-1252. It tells chardet nothing about the language."""
_LEGACY = (
    *(f"cp{page}" for page in (*range(1250, 1259), 850, 866, 874, 932, 949)),
    "koi8-r", "mac-roman", "gb18030", "big5",
)  # fmt: skip
"""The encodings in which spreadsheets save text, in one country or another."""
_ALSO_TURKISH = re.compile("[ðþÐÞ]")
"""Icelandic letters whose bytes are common Turkish ones. chardet can't tell the two apart."""
_NEARLY = 0.85
"""Of two readings whose confidences are within this ratio, the Western European one is taken."""


def read_bytes(path: Path, limit: int) -> bytes:
    """The content of a file of at most `limit` bytes."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is over the limit of {limit // MIB} MiB. Give a smaller file.")
    return path.read_bytes()


def encoding_of(data: bytes) -> str:
    """Which of `ENCODINGS` the bytes are in. If none, "utf-8", which then fails to decode them."""
    detected = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=ENCODINGS,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    return detected["encoding"] or "utf-8"


def doubtful_word(texts: Iterable[str], data: bytes) -> str:
    """Find a word, in `texts` read as Windows-1252, that chardet would decode in another way."""
    word = next((text for text in texts if not _SIGNS.sub("", text).isascii()), "")
    if not word:
        return ""
    letters = _SIGNS.sub("", data.decode("cp1252"))
    stripped = letters.encode("cp1252")
    guesses = chardet.detect_all(
        stripped, max_bytes=len(stripped) + 1, ignore_threshold=True, include_encodings=_LEGACY
    )
    western = rival = 0.0
    for guess in guesses:
        if stripped.decode(guess["encoding"] or "utf-8", "replace") == letters:
            western = max(western, guess["confidence"])
        else:
            rival = max(rival, guess["confidence"])
    return word if western < _NEARLY * rival or _ALSO_TURKISH.search(letters) else ""


def lines(data: bytes, encoding: str) -> io.TextIOWrapper:
    """The text, decoded as it is read."""
    return io.TextIOWrapper(io.BytesIO(data), encoding)
