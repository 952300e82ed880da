"""A small file's bytes and text."""

import json
import re
from pathlib import Path

from weber_mi.core.errors import InputError

MIB = 2**20
# Text in another legacy encoding, read as Windows-1252, has whole words of accented letters.
_NOT_WESTERN = re.compile(
    r"(?<![A-Za-z\xc0-\xff])[\xc0-\xff]{2,}(?![A-Za-z\xc0-\xff])|Ã[\x80-\xbf]"
)


def read_bytes(path: Path, limit: int) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is over the limit of {limit // MIB} MiB. Give a smaller file.")
    return path.read_bytes()


def decoded(data: bytes, path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252. A statistical guess would misread a short file's "£"."""
    for encoding in (json.detect_encoding(data), "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text and not (encoding == "cp1252" and _NOT_WESTERN.search(text)):
            return re.sub(r"\r+\n?", "\n", text.replace("\ufeff", ""))
    raise InputError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, which Excel "
        'calls "CSV UTF-8", or a table as .xlsx.'
    )
