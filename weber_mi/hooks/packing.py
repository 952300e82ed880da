"""Lay token sequences out in rows, so that what they share is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from weber_mi.hooks.encoding import Tokens

Sharing = Literal["tree", "chain", "none"]
"""What may share a row: sequences with any common prefix, under a tree-shaped attention mask;
a sequence and its own prefixes; or only identical sequences."""

NO_EDIT = -1
Cell = tuple[int, int]
"""A token, and the number of the edit that reaches it."""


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
        return max(self.tokens, self.text, key=len)

    def cells(self) -> tuple[Cell, ...]:
        """An edited token differs from the plain one, so it is shared only within its edit."""
        edit, reach = self.edit, range(self.position, len(self.text or self.tokens))
        return tuple((t, edit if i in reach else NO_EDIT) for i, t in enumerate(self.sequence))


@dataclass
class Row:
    """A prefix tree in depth-first order. `paths[column]` lists the columns that it attends to."""

    text_length: int
    """How many of the cells go to an encoder."""
    cells: list[Cell] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)
    reads: dict[int, list[int]] = field(default_factory=dict)
    """The jobs that end at each column."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells), self.text_length

    def prefix(self, column: int) -> Tokens:
        return tuple(self.cells[i][0] for i in self.paths[column])


def pack(jobs: Sequence[Job], sharing: Sharing, width: int) -> list[Row]:
    """Rows that hold every job. A tree stops branching at `width` tokens."""
    rows: list[Row] = []
    previous: tuple[Cell, ...] = ()
    path: list[int] = []
    # In sorted order, each sequence shares the most with the one before it.
    for text_length, cells, index in sorted(
        (len(job.text), job.cells(), i) for i, job in enumerate(jobs)
    ):
        shared = _common_length(previous, cells)
        alike = bool(rows) and rows[-1].text_length == text_length
        fits = alike and (
            cells == previous
            or (sharing == "chain" and shared == len(previous))
            or (sharing == "tree" and len(rows[-1].cells) + len(cells) - shared <= width)
        )
        if not fits:
            rows.append(Row(text_length))
            shared = 0
        row, path = rows[-1], path[:shared]
        for cell in cells[shared:]:
            path = [*path, len(row.cells)]
            row.cells.append(cell)
            row.paths.append(path)
        row.reads.setdefault(path[len(jobs[index].tokens) - 1], []).append(index)
        previous = cells
    return rows


def trunk_length(jobs: Sequence[Job]) -> int:
    """How many tokens all the jobs begin with, before any of them is edited or read."""
    if not jobs:
        return 0
    tokens = [job.tokens for job in jobs]
    untouched = (len(job.tokens) - 1 if job.edit == NO_EDIT else job.position for job in jobs)
    return min(_common_length(min(tokens), max(tokens)), *untouched)


def next_batch(rows: list[Row], pad: bool, tokens: int, reads: int, trunk: int) -> list[Row]:
    """The last of rows that are sorted by shape, as many as both budgets allow and at least one.

    Without `pad`, only equal shapes mix.
    """
    batch, width = [rows[-1]], len(rows[-1].cells)
    reads -= len(rows[-1].reads)
    for row in reversed(rows[-max(1, tokens // (width - trunk)) : -1]):
        reads -= len(row.reads)
        if reads < 0 or not (pad or row.shape == rows[-1].shape):
            break
        batch.append(row)
    return batch


def _common_length(a: Sequence[object], b: Sequence[object]) -> int:
    differing = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differing, min(len(a), len(b)))
