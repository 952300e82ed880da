"""Lay token sequences out in rows, so that what they share is computed once."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from weber_mi.hooks.text.encoding import Tokens

Sharing = Literal["tree", "chain", "none"]
"""What may share a row: sequences with any common prefix, under a tree-shaped attention mask;
a sequence and its own prefixes; or only identical sequences."""

NO_EDIT = -1


class Job(NamedTuple):
    """A sequence that is read at its last token. Edit `edit` reaches it from `position` on.

    `text` is all that an encoder reads. `tokens` are a prefix of it, or else the whole of it and
    then the beginning of an answer, which goes to the decoder.
    """

    tokens: Tokens
    position: int = 0
    edit: int = NO_EDIT
    text: Tokens = ()

    @property
    def sequence(self) -> Tokens:
        return self.text if len(self.text) > len(self.tokens) else self.tokens


class Endings(NamedTuple):
    """Some jobs by their numbers, and the read at which each ends. Equal jobs share one."""

    jobs: Int[np.ndarray, " job"]
    reads: Int[np.ndarray, " job"]


class Row(NamedTuple):
    """A prefix tree of tokens, in depth-first order. Each token takes up one column, a cell."""

    cells: Int[np.ndarray, "field=5 column"]
    """For each cell: its token, the edit that reaches it, its position, a job that it is part of,
    and the column after its last descendant."""
    reads: Int[np.ndarray, " read"]
    """The columns at which jobs end."""
    endings: Endings
    text_length: int
    """How many of the cells go to an encoder."""

    @property
    def width(self) -> int:
        return self.cells.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.width, self.text_length


def pack(
    jobs: Sequence[Job],
    sharing: Sharing,
    width: int,
    members: Sequence[int] | None = None,
    causal: bool = False,
) -> list[Row]:
    """Rows that hold every job, or those of `members`. A tree stops branching at `width` cells.

    For a `causal` model, the jobs' `text` is left out.
    """
    members = range(len(jobs)) if members is None else members
    if not members:
        return []
    tokens, edits, last, text_lengths = _as_arrays([jobs[i] for i in members], causal)

    # An edited token differs from the plain one, so it is shared only within its edit. In sorted
    # order, each sequence shares the most with the one before it.
    keys = (tokens << 32) + edits
    order = np.lexsort([*keys.T[::-1], text_lengths])
    tokens, edits, keys, text_lengths = (x[order] for x in (tokens, edits, keys, text_lengths))
    owners, real = np.asarray(members)[order], tokens >= 0
    common = np.logical_and.accumulate(real[1:] & (keys[1:] == keys[:-1]), axis=1).sum(axis=1)
    shared, lengths = np.concatenate([[0], common]), real.sum(axis=1)
    opens = _row_openers(lengths, shared, text_lengths, sharing, width)
    shared[opens] = 0

    # Cells are numbered through all the rows. A shared token is the cell of an earlier sequence.
    new = real & (np.arange(real.shape[1]) >= shared[:, None])
    sequence, position = new.nonzero()
    cell = np.maximum.accumulate(np.where(new, new.cumsum().reshape(new.shape) - 1, 0), axis=0)
    stops, row_of = np.cumsum(lengths - shared), np.cumsum(opens) - 1
    starts = (stops - lengths)[opens]
    ends = np.zeros(len(sequence), np.int64)
    np.maximum.at(ends, cell[real], stops.repeat(lengths))
    ends -= starts[row_of[sequence]]
    cells = np.stack([tokens[new], edits[new], position, owners[sequence], ends])

    read, read_of = np.unique(cell[np.arange(len(cell)), last[order]], return_inverse=True)
    first_reads = read.searchsorted(starts)
    columns, read_of = read - starts[row_of[sequence[read]]], read_of - first_reads[row_of]
    first_jobs = np.flatnonzero(opens)
    in_rows = zip(_slices(starts), _slices(first_reads), _slices(first_jobs), strict=True)
    return [
        Row(cells[:, own], columns[reads], Endings(owners[ending], read_of[ending]), text_length)
        for (own, reads, ending), text_length in zip(
            in_rows, text_lengths[opens].tolist(), strict=True
        )
    ]


def common_prefix(jobs: Sequence[Job]) -> int:
    """How many tokens all the jobs begin with, before any of them is edited or read."""
    if not jobs:
        return 0
    tokens = [job.tokens for job in jobs]
    first_read = min(map(len, tokens)) - 1
    first_edit = min((job.position for job in jobs if job.edit != NO_EDIT), default=first_read)
    pairs = enumerate(zip(min(tokens), max(tokens), strict=False))
    return min(next((i for i, (a, b) in pairs if a != b), first_read), first_read, first_edit)


def next_batch(rows: list[Row], pad: bool, tokens: int, reads: int, cached: int) -> list[Row]:
    """The last of rows that are sorted by shape, as many as both budgets allow and at least one.

    Without `pad`, only equal shapes mix. The first `cached` cells of a row cost nothing.
    """
    batch = [rows[-1]]
    reads -= len(rows[-1].reads)
    for row in reversed(rows[-max(1, tokens // (rows[-1].width - cached)) : -1]):
        reads -= len(row.reads)
        if reads < 0 or not (pad or row.shape == rows[-1].shape):
            break
        batch.append(row)
    return batch


def numbered(sequences: Iterable[Tokens]) -> tuple[list[Tokens], Int[np.ndarray, " sequence"]]:
    """The distinct sequences, and which of them each one is."""
    numbers: dict[Tokens, int] = {}
    number_of = [numbers.setdefault(sequence, len(numbers)) for sequence in sequences]
    return list(numbers), np.array(number_of, np.int64)


def _slices(starts: Int[np.ndarray, " part"]) -> list[slice]:
    """Parts that follow each other, the last of which goes on to the end."""
    return list(map(slice, starts.tolist(), [*starts[1:].tolist(), None]))


class _Arrays(NamedTuple):
    """Jobs' tokens, padded with -1, the edit that reaches each, and where each job is read."""

    tokens: Int[np.ndarray, "job position"]
    edits: Int[np.ndarray, "job position"]
    last: Int[np.ndarray, " job"]
    text_lengths: Int[np.ndarray, " job"]


def _as_arrays(jobs: Sequence[Job], causal: bool) -> _Arrays:
    read, first, edit, texts = zip(*jobs, strict=True)
    sequences, sequence_of = numbered(read if causal else [job.sequence for job in jobs])
    lengths = _lengths(sequences)
    positions = np.arange(lengths.max())
    tokens = np.full((len(sequences), len(positions)), -1, np.int64)
    tokens[positions < lengths[:, None]] = np.fromiter(chain.from_iterable(sequences), np.int64)
    last = (lengths[sequence_of] if causal else _lengths(read)) - 1
    text_lengths = 0 * last if causal else _lengths(texts)
    stops = np.where(text_lengths, text_lengths, last + 1)
    reached = (np.array(first)[:, None] <= positions) & (positions < stops[:, None])
    edits = np.where(reached, np.array(edit, np.int64)[:, None], NO_EDIT)
    return _Arrays(tokens[sequence_of], edits, last, text_lengths)


def _lengths(sequences: Sequence[Tokens]) -> Int[np.ndarray, " sequence"]:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def _row_openers(
    lengths: Int[np.ndarray, " job"],
    shared: Int[np.ndarray, " job"],
    text_lengths: Int[np.ndarray, " job"],
    sharing: Sharing,
    width: int,
) -> Bool[np.ndarray, " job"]:
    """Which of the sorted sequences begin a row. Each has `shared` cells of the one before it."""
    opens, used, previous_length, previous_text = [], 0, 0, -1
    for length, common, text in zip(
        lengths.tolist(), shared.tolist(), text_lengths.tolist(), strict=True
    ):
        fits = text == previous_text and (
            common == length == previous_length
            or (sharing == "chain" and common == previous_length)
            or (sharing == "tree" and used + length - common <= width)
        )
        opens.append(not fits)
        used = used + length - common if fits else length
        previous_length, previous_text = length, text
    return np.array(opens)
