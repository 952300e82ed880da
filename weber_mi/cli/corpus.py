"""`weber-mi corpus`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weber_mi.cli import terminal
from weber_mi.cli.options import Column, Decimal, Encoding, table_options
from weber_mi.core import notes
from weber_mi.core.errors import InputError


def corpus(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[PATH]...", help="Text, JSONL or Parquet files, or folders of them."),
    ] = None,
    out: Annotated[Path, Option(help="The folder for the results.")] = Path("runs/corpus"),
    counts: Annotated[
        Path | None, Option(help="Read a table of value and count, instead of text.")
    ] = None,
    dataset: Annotated[
        str | None, Option(help="Read a Hugging Face data set, instead of files.")
    ] = None,
    config: Annotated[str | None, Option(help="The data set's configuration.")] = None,
    split: Annotated[str, Option(help="The data set's split.")] = "train",
    documents: Annotated[
        int | None, Option(min=1, help="Read only the data set's first documents.")
    ] = None,
    field: Annotated[str, Option(help="The column or JSON key that holds the text.")] = "text",
    encoding: Encoding = None,
    decimal: Decimal = None,
    column: Column = None,
) -> None:
    """Count the integers 1-1000 in text, fit their distribution and test Benford's law."""
    from weber_mi.corpus import text as corpus_text
    from weber_mi.corpus.counting import corpus_files, count_streams
    from weber_mi.corpus.fits import corpus as analyse_counts
    from weber_mi.files.counts import COLUMNS, read_counts
    from weber_mi.files.options import TableOptions
    from weber_mi.runs.outputs import OutputFolder

    if sum(map(bool, (paths, counts, dataset))) != 1:
        raise InputError("Give exactly one source: files, --counts or --dataset.")
    if not dataset and (config or documents or split != "train"):
        raise InputError("--config, --split and --documents go with --dataset. Drop them.")
    options = TableOptions(**table_options(encoding, decimal, column))
    options.check_columns(COLUMNS)
    folder = OutputFolder(out, "corpus")
    read: list[notes.Note] = []
    with terminal.step("counting"), notes.listening(read.append):
        if counts:
            frequencies = read_counts(counts, options)
        elif dataset:
            streams = corpus_text.dataset_streams(dataset, config, split, field, documents)
            frequencies = count_streams(streams)
        else:
            frequencies = count_streams(
                corpus_text.file_streams(paths or [], field, options.encoding)
            )
    result = analyse_counts(frequencies)
    source = str(counts or dataset or ", ".join(map(str, paths or [])))
    folder.publish(corpus_files(result, {"Source": source, "Read": " ".join(map(str, read))}))
    terminal.say(*result.summary())
    terminal.report(out)
