"""Text files, JSONL, Parquet and Hugging Face data sets, as streams of blocks of text."""

import codecs
import json
import lzma
import re
import shutil
import tempfile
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

Block = Callable[[], bytes]
"""Gives a block's text. A stream is read by one thread at a time, but any can parse its blocks."""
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
_JSON = (".jsonl", ".ndjson", ".json")
_IN_FOLDERS = (".txt", ".text", ".md", ".parquet", *_JSON)
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Up to the last byte that can't belong to a number or decide whether one counts.
_SAFE_CUT = re.compile(rb".*[^0-9A-Za-z_.,]", re.DOTALL)
_WHOLE_LINES = re.compile(rb".*\n", re.DOTALL)


def file_streams(paths: Sequence[Path], field: str) -> list[Stream]:
    """A stream for each file. A folder stands for the text, JSONL and Parquet files under it."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. For a Hugging Face data set, use --dataset.")
        inside = (p for p in sorted(path.rglob("*")) if p.is_file() and _kind(p) in _IN_FOLDERS)
        found = [p for p in inside if not _hidden(p.relative_to(path))] if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} has no {', '.join(_IN_FOLDERS)} files. Name the files.")
        files += found
    return [_file(path, field) for path in dict.fromkeys(path.resolve() for path in files)]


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

    return [stream(shard) for shard in shards]


def _hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _kind(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in _CODECS else path).suffix.lower()


def _file(path: Path, field: str) -> Stream:
    codec, kind = _CODECS.get(path.suffix.lower()), _kind(path)
    with (
        _explained(str(path), "Check that it is whole, and named for its format."),
        ExitStack() as s,
    ):
        opener: Any = lzma.open if codec == "xz" else partial(pa.input_stream, compression=codec)
        file = s.enter_context(opener(path))
        if kind == ".parquet":
            if codec:
                # Parquet is read from its end.
                packed, file = file, s.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(packed, file)
            table = pyarrow.parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
            _column(table.schema_arrow.empty_table(), field, str(path))
            for batch in table.iter_batches(_ROWS, columns=[field], use_threads=False):
                yield partial(_joined, batch[field])
        elif kind in _JSON:
            for block in _blocks(file, _WHOLE_LINES, path):
                yield partial(_json_text, block, field, path)
        else:
            for block in _blocks(file, _SAFE_CUT, path):
                yield partial(bytes, block)


def _blocks(file: IO[bytes], whole: re.Pattern[bytes], path: Path) -> Iterator[bytes]:
    chunk, held = file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8), b""
    wide = next((name for mark, name in _BOMS.items() if chunk.startswith(mark)), None)
    decoder = codecs.getincrementaldecoder(wide)() if wide else None
    if not wide and b"\0" in chunk[:4096]:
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


def _json_text(block: bytes, field: str, path: Path) -> bytes:
    schema = pa.schema({field: pa.large_string()})
    try:
        texts = pyarrow.json.read_json(
            pa.py_buffer(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )[field]
        if not texts.null_count:
            return _joined(texts)
    except pa.ArrowInvalid:
        pass
    # Python's parser is slower, but takes a broken surrogate, and can say which line is at fault.
    lines = (line.decode(errors="replace") for line in block.splitlines() if line.strip())
    return "\n".join(_record_text(line, field, path) for line in lines).encode(errors="replace")


def _record_text(line: str, field: str, path: Path) -> str:
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{path} must have one JSON object on each line, but has {line[:60]!r}.")
    if not isinstance(record.get(field, 0), str | None):
        raise _no_text(str(path), field, list(record))
    return record[field] or ""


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


def _joined(texts: Any) -> bytes:
    """The documents, a line apart so that two of them never make one number."""
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    every = texts.drop_null().cast(pa.large_string()).view(pa.large_binary())
    together = pa.LargeListArray.from_arrays([0, len(every)], every)
    return pc.binary_join(together, pa.scalar(b"\n", pa.large_binary()))[0].as_py()


@contextmanager
def _explained(source: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, lzma.LZMAError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Can't read {source}: {cause}. {remedy}") from error
