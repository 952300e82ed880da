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

    def within(self, start: int, stop: int) -> "Endings":
        """Keep the jobs that end at a range of reads, and number those reads from 0."""
        kept = (start <= self.reads) & (self.reads < stop)
        return Endings(self.jobs[kept], self.reads[kept] - start)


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
    laid_out = _as_arrays([jobs[i] for i in members], causal)

    # An edited token differs from the plain one, so it is shared only within its edit. In sorted
    # order, each sequence shares the most with the one before it.
    keys = (laid_out.tokens << 32) + laid_out.edits
    order = np.lexsort([*keys.T[::-1], laid_out.text_lengths])
    tokens, edits, last, text_lengths = (array[order] for array in laid_out)
    keys = keys[order]
    owners = np.asarray(members)[order]
    is_real = tokens >= 0
    lengths = is_real.sum(axis=1)
    as_previous = is_real[1:] & (keys[1:] == keys[:-1])
    shared = np.concatenate([[0], np.logical_and.accumulate(as_previous, axis=1).sum(axis=1)])
    opens_row = _row_openers(lengths, shared, text_lengths, sharing, width)
    shared[opens_row] = 0
    row_of = np.cumsum(opens_row) - 1

    # Cells are numbered through all the rows. A shared token is the cell of an earlier sequence.
    is_new = is_real & (np.arange(is_real.shape[1]) >= shared[:, None])
    sequence_of, position_of = is_new.nonzero()
    new_cells = np.where(is_new, is_new.cumsum().reshape(is_new.shape) - 1, 0)
    cell_of = np.maximum.accumulate(new_cells, axis=0)
    sequence_stops = np.cumsum(lengths - shared)
    row_starts = (sequence_stops - lengths)[opens_row]

    # A cell's branch ends with the last sequence that runs through it.
    branch_ends = np.zeros(len(sequence_of), np.int64)
    np.maximum.at(branch_ends, cell_of[is_real], sequence_stops.repeat(lengths))
    branch_ends -= row_starts[row_of[sequence_of]]
    cells = np.stack([tokens[is_new], edits[is_new], position_of, owners[sequence_of], branch_ends])

    # Jobs that end at the same cell share a read. Each row counts its columns and reads from 0.
    read_cells, read_of = np.unique(cell_of[np.arange(len(last)), last], return_inverse=True)
    first_reads = read_cells.searchsorted(row_starts)
    read_columns = read_cells - row_starts[row_of[sequence_of[read_cells]]]
    read_of = read_of - first_reads[row_of]

    rows = []
    first_jobs = np.flatnonzero(opens_row)
    parts = zip(_slices(row_starts), _slices(first_reads), _slices(first_jobs), strict=True)
    for own_cells, own_reads, own_jobs in parts:
        endings = Endings(owners[own_jobs], read_of[own_jobs])
        text_length = int(text_lengths[own_jobs.start])
        rows.append(Row(cells[:, own_cells], read_columns[own_reads], endings, text_length))
    return rows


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
    opens = []
    used = 0
    previous_length = 0
    previous_text = -1
    sequences = zip(lengths.tolist(), shared.tolist(), text_lengths.tolist(), strict=True)
    for length, common, text in sequences:
        if sharing == "tree":
            has_room = used + length - common <= width
        else:
            has_room = sharing == "chain" and common == previous_length
        is_repeat = common == length == previous_length
        fits = text == previous_text and (is_repeat or has_room)
        opens.append(not fits)
        used = used + length - common if fits else length
        previous_length = length
        previous_text = text
    return np.array(opens)
