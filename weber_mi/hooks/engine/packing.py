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


class Row(NamedTuple):
    """A prefix tree of tokens, in depth-first order. Each token takes up one column, a cell."""

    cells: Int[np.ndarray, "field=5 column"]
    """For each cell: its token, the edit that reaches it, its position, a job that it is part of,
    and the column after its last descendant."""
    reads: dict[int, list[int]]
    """The jobs that end at each column."""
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
    chosen = [jobs[i] for i in members]
    last = np.array([len(job.tokens) for job in chosen]) - 1
    text_lengths = 0 * last if causal else np.array([len(job.text) for job in chosen])
    sequences = [job.tokens if causal else job.sequence for job in chosen]
    tokens, edits = _as_arrays(chosen, sequences, np.where(text_lengths, text_lengths, last + 1))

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

    parts = zip(np.split(cells, starts[1:], axis=1), text_lengths[opens].tolist(), strict=True)
    rows = [Row(part, {}, text_length) for part, text_length in parts]
    columns = cell[np.arange(len(cell)), last[order]] - starts[row_of]
    for row, column, job in zip(row_of.tolist(), columns.tolist(), owners.tolist(), strict=True):
        rows[row].reads.setdefault(column, []).append(job)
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


def jobs_and_reads(
    groups: Sequence[Sequence[int]],
) -> tuple[Int[np.ndarray, " job"], Int[np.ndarray, " job"]]:
    """From the jobs that end at each read of a batch: every job, and the read that answers it."""
    jobs = np.fromiter(chain.from_iterable(groups), np.int64)
    return jobs, np.arange(len(groups)).repeat(list(map(len, groups)))


def _as_arrays(
    jobs: Sequence[Job], sequences: Sequence[Tokens], stops: Int[np.ndarray, " job"]
) -> tuple[Int[np.ndarray, "job position"], Int[np.ndarray, "job position"]]:
    """The jobs' tokens, padded with -1, and the edit that reaches each before `stops`."""
    sequences, sequence_of = numbered(sequences)
    lengths = np.array(list(map(len, sequences)))
    positions = np.arange(lengths.max())
    tokens = np.full((len(sequences), len(positions)), -1, np.int64)
    tokens[positions < lengths[:, None]] = np.fromiter(chain.from_iterable(sequences), np.int64)
    first = np.array([job.position for job in jobs], np.int64)[:, None]
    edit = np.array([job.edit for job in jobs], np.int64)[:, None]
    reached = (first <= positions) & (positions < stops[:, None])
    return tokens[sequence_of], np.where(reached, edit, NO_EDIT)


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
