"""Packed rows as the model's inputs, and the way from its tensors back to single tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from transformers import DynamicCache

from weber_mi.hooks.encoding import Tokens
from weber_mi.hooks.packing import NO_EDIT, Row


class Trunk(DynamicCache):
    """The keys and values of the tokens that every row begins with.

    The first pass fills it. Later passes attend to it but, unlike generation, don't extend it.
    """

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.held: dict[int, tuple[Tensor, Tensor]] = {}

    def update(self, keys: Tensor, values: Tensor, block: int, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        if block not in self.held:
            return self.held.setdefault(block, (keys, values))
        both = zip(self.held[block], (keys, values), strict=True)
        return [torch.cat([old.expand(len(new), -1, -1, -1), new], dim=2) for old, new in both]


class Batch:
    """`reads` are the tokens at which `jobs` end, and `edited` those that an edit can reach.

    The tokens that are held `before` are attended to, but are not among the inputs.
    """

    def __init__(self, rows: list[Row], before: Trunk | None = None) -> None:
        self.rows, self.before, self.text_length = rows, before, rows[0].text_length
        self.trunk = trunk = before.length if before is not None else 0
        shape = (len(rows), max(len(row.cells) for row in rows))
        # Padding repeats a first token, so it can't overflow unless a real token does.
        ids, edits = np.full(shape, rows[0].cells[0][0]), np.full(shape, NO_EDIT)
        self.key_positions, real = np.zeros(shape, np.int64), np.zeros(shape, bool)
        for r, row in enumerate(rows):
            used = (r, slice(len(row.cells)))
            ids[used], edits[used] = zip(*row.cells, strict=True)
            self.key_positions[used], real[used] = [len(path) - 1 for path in row.paths], True
        self.ids, self.edits, self.positions, real = (
            np.ascontiguousarray(x[:, trunk:]) for x in (ids, edits, self.key_positions, real)
        )
        ends = [(r, column - trunk) for r, row in enumerate(rows) for column in row.reads]
        self.reads = Cells(self, *np.array(ends).T)
        self.jobs = [jobs for row in rows for jobs in row.reads.values()]
        self.every = Cells(self, *real.nonzero())
        self.edited = Cells(self, *(self.edits != NO_EDIT).nonzero())

    @property
    def answers(self) -> "Cells":
        """The reads among the logits. An encoder-decoder's begin where its text ends."""
        return Cells(self, self.reads.rows, self.reads.columns - max(self.text_length - 1, 0))

    def decoder_inputs(self, start: int) -> dict[str, Tensor]:
        """The token that starts every answer, and then what follows the text."""
        ids = np.insert(self.ids[:, self.text_length :], 0, start, axis=1)
        return {"decoder_input_ids": torch.from_numpy(ids)}

    @cached_property
    def visible(self) -> Bool[np.ndarray, "row query key"]:
        # A padding cell attends to itself, so that its softmax stays finite.
        visible = np.tile(np.eye(self.key_positions.shape[1], dtype=bool), (len(self.rows), 1, 1))
        for r, row in enumerate(self.rows):
            for column, path in enumerate(row.paths):
                visible[r, column, path] = True
        return visible[:, self.trunk :]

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
        places = zip(self.rows, self.columns + self.batch.trunk, strict=True)
        return [self.batch.rows[row].prefix(column) for row, column in places]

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
        return cell, column, self.batch.key_positions[self.rows[cell], column]
