"""Packed rows as the model's inputs, and the way from its tensors back to single tokens."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from weber_mi.hooks.encoding import Tokens
from weber_mi.hooks.packing import NO_EDIT, Row


class Batch:
    """`reads` are the tokens at which `jobs` end, and `edited` those that an edit can reach."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        shape = (len(rows), max(len(row.cells) for row in rows))
        # Padding repeats a first token, so it can't overflow unless a real token does.
        self.ids, self.edits = np.full(shape, rows[0].cells[0][0]), np.full(shape, NO_EDIT)
        self.positions, real = np.zeros(shape, np.int64), np.zeros(shape, bool)
        for r, row in enumerate(rows):
            used = (r, slice(len(row.cells)))
            self.ids[used], self.edits[used] = zip(*row.cells, strict=True)
            self.positions[used], real[used] = [len(path) - 1 for path in row.paths], True
        ends = [(r, column) for r, row in enumerate(rows) for column in row.reads]
        self.reads = Cells(self, *np.array(ends).T)
        self.jobs = [jobs for row in rows for jobs in row.reads.values()]
        self.every = Cells(self, *real.nonzero())
        self.edited = Cells(self, *(self.edits != NO_EDIT).nonzero())

    @cached_property
    def visible(self) -> Bool[np.ndarray, "row query key"]:
        # A padding cell attends to itself, so that its softmax stays finite.
        visible = np.tile(np.eye(self.ids.shape[1], dtype=bool), (len(self.rows), 1, 1))
        for r, row in enumerate(self.rows):
            for column, path in enumerate(row.paths):
                visible[r, column, path] = True
        return visible

    def tree_inputs(self, dtype: torch.dtype) -> dict[str, Tensor]:
        mask = torch.zeros(self.visible.shape, dtype=dtype)
        mask.masked_fill_(torch.from_numpy(~self.visible), torch.finfo(dtype).min)
        return {"attention_mask": mask[:, None], "position_ids": torch.from_numpy(self.positions)}


@dataclass(frozen=True, eq=False)
class Cells:
    """Some tokens of a batch. Their values look as if each sequence had been run alone.

    So an attention pattern comes as (cell, head, position of the key), padded with zeros to `keys`.
    """

    batch: Batch
    rows: Int[np.ndarray, " cell"]
    columns: Int[np.ndarray, " cell"]

    @property
    def edits(self) -> Int[np.ndarray, " cell"]:
        return self.batch.edits[self.rows, self.columns]

    @property
    def positions(self) -> Int[np.ndarray, " cell"]:
        return self.batch.positions[self.rows, self.columns]

    @cached_property
    def prefixes(self) -> list[Tokens]:
        """Each cell's sequence, up to and including it."""
        return [self.batch.rows[r].prefix(c) for r, c in zip(self.rows, self.columns, strict=True)]

    def take(self, name: str, tensor: Tensor, keys: int) -> Float[Tensor, "cell *shape"]:
        if not name.endswith("hook_pattern"):
            return tensor[self.rows, self.columns]
        cell, column, position = self._seen
        values = tensor.new_zeros(len(self.rows), tensor.shape[1], keys)
        values[cell, :, position] = tensor[self.rows[cell], :, self.columns[cell], column]
        return values

    def put(self, name: str, tensor: Tensor, values: Float[Tensor, "cell *shape"]) -> Tensor:
        """A copy of the tensor, with these cells' values replaced."""
        result, values = tensor.clone(), values.to(tensor)
        if name.endswith("hook_pattern"):
            cell, column, position = self._seen
            result[self.rows[cell], :, self.columns[cell], column] = values[cell, :, position]
        else:
            result[self.rows, self.columns] = values
        return result

    @cached_property
    def _seen(self) -> tuple[Int[np.ndarray, " key"], ...]:
        """For each key that a cell attends to: that cell, and the key's column and position."""
        cell, column = self.batch.visible[self.rows, self.columns].nonzero()
        return cell, column, self.batch.positions[self.rows[cell], column]
