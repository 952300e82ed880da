"""Text files, JSONL, Parquet and Hugging Face data sets, as streams of blocks of text."""

import codecs
import json
import lzma
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from weber_mi.core.errors import InputError
from weber_mi.core.notes import tell

Block = Callable[[], tuple[bytes, int]]
"""Gives a block's text, and how many of its records had none. Any thread may call it."""
Stream = Iterator[Block]

BLOCK_BYTES = 4 * 2**20
LONGEST_LINE = 256 * 2**20
_ROWS = 512
_CODECS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".xz": "xz",
}
_FORMATS = (
    dict.fromkeys((".txt", ".text", ".md"), "text")
    | dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSONL")
    | {".parquet": "Parquet"}
)
_HALF_A_PAIR = re.compile(rb"\\u[dD]")
# Up to the last byte that can't belong to a number or decide whether one counts.
_SAFE_CUT = re.compile(rb".*[^0-9A-Za-z_.,]", re.DOTALL)
_WHOLE_LINES = re.compile(rb".*\n", re.DOTALL)


def file_streams(paths: Sequence[Path], field: str, encoding: str | None = None) -> list[Stream]:
    """A stream for each file. A folder stands for the text, JSONL and Parquet files under it."""
    # A file that two names lead to is read once. Its format is that of the name, not the target.
    files: dict[Path, Path] = {}
    others = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. For a Hugging Face data set, use --dataset.")
        if not path.is_dir():
            files.setdefault(path.resolve(), path)
            continue
        readable = []
        for file in sorted(path.rglob("*")):
            if not file.is_file() or _hidden(file.relative_to(path)):
                continue
            if _format(file):
                readable.append(file)
                files.setdefault(file.resolve(), file)
            else:
                others.append(file.name)
        if not readable:
            raise InputError(f"{path} has no {', '.join(_FORMATS)} files. Name the files.")
    formats = Counter(_format(file) or "text" for file in files.values())
    facts = [f"Files read: {', '.join(f'{n:,} as {name}' for name, n in formats.items())}."]
    if set(formats) != {"text"}:
        facts.append(f"Of records, only the field {field!r} is used.")
    if others:
        facts.append(f"Ignored {len(others):,} with other endings, such as {others[0]!r}.")
    tell(" ".join(facts))
    return [_file(file, field, encoding) for file in files.values()]


def dataset_streams(
    name: str, config: str | None, split: str, field: str, documents: int | None
) -> list[Stream]:
    """A stream for each shard or, for the first `documents` only, a single one."""
    from datasets import load_dataset

    with _explained(f"the data set {name}", "Check its name, --config, --split and the network."):
        data = load_dataset(name, config, split=split, streaming=True)
        count = data.num_shards
        shards = (
            [data.take(documents)] if documents else [data.shard(count, i) for i in range(count)]
        )

    def stream(shard: Any) -> Stream:
        with _explained(f"the data set {name}", "Check the network, and try again."):
            for batch in shard.with_format("arrow").iter(_ROWS):
                yield partial(_joined, _column(batch, field, name))

    tell(f"Read the field {field!r} of {name}, in the split {split!r}.")
    return [stream(shard) for shard in shards]


def _hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _format(path: Path) -> str | None:
    unpacked = Path(path.stem) if path.suffix.lower() in _CODECS else path
    return _FORMATS.get(unpacked.suffix.lower())


def _file(path: Path, field: str, encoding: str | None) -> Stream:
    codec = _CODECS.get(path.suffix.lower())
    kind = _format(path)
    with (
        _explained(str(path), "Check that it is whole, and named for its format."),
        ExitStack() as s,
    ):
        opener: Any = lzma.open if codec == "xz" else partial(pa.input_stream, compression=codec)
        file = s.enter_context(opener(path))
        if kind == "Parquet":
            if codec:
                # Parquet is read from its end.
                packed = file
                file = s.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(packed, file)
            table = pyarrow.parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
            _column(table.schema_arrow.empty_table(), field, str(path))
            for batch in table.iter_batches(_ROWS, columns=[field], use_threads=False):
                yield partial(_joined, batch[field])
        elif kind == "JSONL":
            for block in _blocks(file, _WHOLE_LINES, path, encoding):
                yield partial(_json_text, block, field, path)
        else:
            for block in _blocks(file, _SAFE_CUT, path, encoding):
                yield partial(_plain_text, block)


def _blocks(
    file: IO[bytes], whole: re.Pattern[bytes], path: Path, encoding: str | None
) -> Iterator[bytes]:
    """A file in blocks that end where `whole` allows, in an encoding that extends ASCII."""
    chunk = file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    held = b""
    encoding = encoding or json.detect_encoding(chunk)
    decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
    if not decoder and b"\0" in chunk[:4096]:
        raise InputError(
            f"{path} is not plain text. Unpack it if it is an archive, or save it as UTF-8."
        )
    while chunk:
        held += decoder.decode(chunk).encode() if decoder else chunk
        if match := whole.match(held):
            yield match[0]
            held = held[match.end() :]
        if len(held) > LONGEST_LINE:
            raise InputError(f"{path} has a line of over {LONGEST_LINE >> 20} MiB. Split it.")
        chunk = file.read(BLOCK_BYTES)
    yield held


def _plain_text(block: bytes) -> tuple[bytes, int]:
    return block, 0


def _json_text(block: bytes, field: str, path: Path) -> tuple[bytes, int]:
    if not block or block.isspace():
        return b"", 0
    # The parser takes neither stray bytes nor half of a surrogate pair. No count depends on them.
    valid = block if block.isascii() else block.decode(errors="replace").encode()
    records = pa.py_buffer(_HALF_A_PAIR.sub(rb"\\ue", valid))
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    only = pyarrow.json.ParseOptions(
        pa.schema({field: pa.large_string()}), unexpected_field_behavior="ignore"
    )
    with _explained(str(path), "Give one JSON object on each line, with its text under --field."):
        texts = pyarrow.json.read_json(records, whole, only)[field]
        if texts.null_count == len(texts):
            names = pyarrow.json.read_json(records, whole).column_names
            if field not in names:
                raise _no_text(str(path), field, names)
    return _joined(texts)


def _column(table: pa.Table, field: str, source: str) -> Any:
    kind = table.schema.field(field).type if field in table.column_names else pa.bool_()
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if kind not in (pa.string(), pa.large_string(), pa.string_view()):
        raise _no_text(source, field, table.column_names)
    return table[field]


def _no_text(source: str, field: str, names: list[str]) -> InputError:
    return InputError(
        f"{source} has no text under {field!r}. Name the field with --field; it has {names}."
    )


def _joined(texts: Any) -> tuple[bytes, int]:
    """The documents, a line apart so that two of them never make one number."""
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    every = texts.drop_null().cast(pa.large_string()).view(pa.large_binary())
    together = pa.LargeListArray.from_arrays([0, len(every)], every)
    return pc.binary_join(together, pa.scalar(b"\n", pa.large_binary()))[
        0
    ].as_py(), texts.null_count


@contextmanager
def _explained(source: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, lzma.LZMAError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Can't read {source}: {cause}. {remedy}") from error
