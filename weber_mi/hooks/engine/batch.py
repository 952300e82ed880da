"""Packed rows as the model's inputs, and the way from its tensors back to single tokens."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import DynamicCache

from weber_mi.core.nodes import is_pattern
from weber_mi.hooks.engine.devices import to_device
from weber_mi.hooks.engine.packing import NO_EDIT, Endings, Job, Row, numbered
from weber_mi.hooks.text.encoding import Tokens

_HUGE = 2.0**100
"""It outweighs any attention score, and its product with a column's number is exact in FP32."""


class PrefixCache(DynamicCache):
    """The keys and values of the tokens that every row begins with, such as a system prompt.

    The first pass fills it. Later passes attend to it but, unlike generation, don't extend it.
    """

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.held: dict[int, tuple[Tensor, Tensor]] = {}

    def update(self, keys: Tensor, values: Tensor, block: int, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        if block not in self.held:
            self.held[block] = keys, values
            return keys, values
        both = zip(self.held[block], (keys, values), strict=True)
        return [torch.cat([old.expand(len(new), -1, -1, -1), new], dim=2) for old, new in both]


class Batch:
    """Rows of packed jobs that run in one forward pass, padded to the same width.

    `reads` are the cells at which jobs end, and `endings` says which end where. `edited` are the
    cells that an edit can reach. The cells that `cache` holds are attended to, but are not among
    the inputs.
    """

    def __init__(
        self, rows: list[Row], jobs: Sequence[Job], cache: PrefixCache | None = None
    ) -> None:
        self.all_jobs, self.cache, self.text_length = jobs, cache, rows[0].text_length
        self.cached = cached = cache.length if cache is not None else 0
        widths = np.array([row.width for row in rows])
        columns = np.arange(widths.max())
        real = columns < widths[:, None]
        # Padding repeats a first token, so it can't overflow unless a real token does. It attends
        # to itself alone, so that its softmax stays finite.
        padding = np.array([rows[0].cells[0, 0], NO_EDIT, 0, 0, 0])
        cells = np.tile(padding[:, None, None], (1, *real.shape))
        cells[-1] = columns + 1
        cells[:, real] = np.concatenate([row.cells for row in rows], axis=1)
        self.key_positions, self.ends = cells[2], cells[4]
        self.ids, self.edits, self.positions, self.owners = cells[:4, :, cached:].copy()
        counts = np.array([len(row.reads) for row in rows])
        read_rows = np.arange(len(rows)).repeat(counts)
        read_columns = np.concatenate([row.reads for row in rows]) - cached
        # The cells get a copy that has only the arrays above. Pointing back at the batch would keep
        # its jobs, and tensors on the device, until the next garbage collection.
        layout = copy.copy(self)
        self.reads = Cells(layout, read_rows, read_columns)
        ending, reads = zip(*(row.endings for row in rows), strict=True)
        earlier = (counts.cumsum() - counts).repeat(list(map(len, ending)))
        self.endings = Endings(np.concatenate(ending), np.concatenate(reads) + earlier)
        self.every = Cells(layout, *real[:, cached:].nonzero())
        self.edited = Cells(layout, *(self.edits != NO_EDIT).nonzero())

    @cached_property
    def answers(self) -> "Cells":
        """The reads among the logits. An encoder-decoder's begin where its text ends."""
        reads = self.reads
        return Cells(reads.batch, reads.rows, reads.columns - max(self.text_length - 1, 0))

    def input_ids(self, device: torch.device) -> Int[Tensor, "row column"]:
        return to_device(self.ids[:, : self.text_length or None], device)

    def decoder_inputs(self, start: int, device: torch.device) -> dict[str, Tensor]:
        """The token that starts every answer, and then what follows the text."""
        ids = np.insert(self.ids[:, self.text_length :], 0, start, axis=1)
        return {"decoder_input_ids": to_device(ids, device)}

    def tree_inputs(self, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
        """Each cell's position, and the mask that lets it attend to its own sequence alone."""
        keys = torch.arange(self.ends.shape[1], dtype=torch.float32, device=device)
        queries = keys[self.cached :, None]
        # FP16's lowest finite number would not outweigh scores that are computed in FP32.
        causal = keys.new_full((len(queries), len(keys)), -np.inf).triu_(self.cached + 1)
        # This is huge where the query comes before the end of the key's branch, and hugely negative
        # elsewhere. A CPU does such arithmetic far faster than it compares and fills.
        room = to_device(self.ends, device).float()[:, None] * _HUGE - (queries + 0.5) * _HUGE
        mask = room.clamp_(max=causal).to(dtype)
        return {"attention_mask": mask[:, None], "position_ids": to_device(self.positions, device)}


@dataclass(frozen=True, eq=False)
class Cells:
    """Some tokens of a batch. Their values look as if each sequence had been run alone.

    So an attention pattern comes as (cell, head, position of the key), padded with zeros to `keys`.
    """

    batch: Batch
    rows: Int[np.ndarray, " cell"]
    columns: Int[np.ndarray, " cell"]
    _indices: dict[tuple[bool, torch.device], Tensor] = field(default_factory=dict, kw_only=True)

    @cached_property
    def edits(self) -> Int[np.ndarray, " cell"]:
        return self.batch.edits[self.rows, self.columns]

    @cached_property
    def positions(self) -> Int[np.ndarray, " cell"]:
        return self.batch.positions[self.rows, self.columns]

    @cached_property
    def prefixes(self) -> list[Tokens]:
        """Each cell's sequence, up to and including it."""
        distinct, prefix_of = self.distinct_prefixes
        return [distinct[prefix] for prefix in prefix_of.tolist()]

    @cached_property
    def distinct_prefixes(self) -> tuple[list[Tokens], Int[np.ndarray, " cell"]]:
        """The same without the repeats of each edited sequence, and which one each cell has."""
        owners, owner_of = np.unique(
            self.batch.owners[self.rows, self.columns], return_inverse=True
        )
        sequences, sequence_of = numbered(
            self.batch.all_jobs[job].sequence for job in owners.tolist()
        )
        width = self.batch.ends.shape[1]
        places = sequence_of[owner_of] * width + self.positions
        places, prefix_of = np.unique(places, return_inverse=True)
        return [sequences[i // width][: i % width + 1] for i in places.tolist()], prefix_of

    def take(self, name: str, tensor: Tensor, keys: int = 0) -> Float[Tensor, "cell *shape"]:
        """These cells' values, from the tensor at the hook point of that name."""
        if not is_pattern(name):
            row, column = self._index(False, tensor.device)
            return tensor[row, column]
        cell, row, column, key, position = self._index(True, tensor.device)
        values = tensor.new_zeros(len(self.rows), tensor.shape[1], keys)
        values[cell, :, position] = tensor[row, :, column, key]
        return values

    def put(self, name: str, tensor: Tensor, values: Float[Tensor, "cell *shape"]) -> Tensor:
        """A copy of the tensor, with these cells' values replaced."""
        result, values = tensor.clone(), values.to(tensor)
        if is_pattern(name):
            cell, row, column, key, position = self._index(True, tensor.device)
            result[row, :, column, key] = values[cell, :, position]
        else:
            row, column = self._index(False, tensor.device)
            result[row, column] = values
        return result

    def _index(self, pattern: bool, device: torch.device) -> Int[Tensor, "axis entry"]:
        """Indices on the device, sent once. Indexing by an array would wait for a GPU each time."""
        if (pattern, device) not in self._indices:
            index = self._attended() if pattern else (self.rows, self.columns)
            self._indices[pattern, device] = to_device(np.stack(index), device)
        return self._indices[pattern, device]

    def _attended(self) -> tuple[Int[np.ndarray, " entry"], ...]:
        """Each key that a cell attends to: the cell, its row and column, and the key's place."""
        ends, queries = self.batch.ends[self.rows], self.columns[:, None] + self.batch.cached
        cell, key = ((np.arange(ends.shape[1]) <= queries) & (queries < ends)).nonzero()
        rows = self.rows[cell]
        return cell, rows, self.columns[cell], key, self.batch.key_positions[rows, key]
