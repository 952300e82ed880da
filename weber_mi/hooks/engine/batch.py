"""Packed rows as the model's inputs, and the way from its tensors back to single tokens."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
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
        held_keys, held_values = (x.expand(len(keys), -1, -1, -1) for x in self.held[block])
        return torch.cat([held_keys, keys], dim=2), torch.cat([held_values, values], dim=2)


class GrowingCache(DynamicCache):
    """The keys and values of a text that is being generated. Each pass extends it."""

    @property
    def length(self) -> int:
        return self.get_seq_length()


class Batch:
    """Rows of packed jobs that run in one forward pass, padded to the same width.

    Each token of a row is a cell. `reads` are the cells at which jobs end, and `endings` says which
    end where. `edited` are the cells that an edit can reach. The first cells of each row, which
    `cache` holds, are attended to but are not among the inputs.
    """

    def __init__(
        self, rows: list[Row], jobs: Sequence[Job], cache: PrefixCache | GrowingCache | None = None
    ) -> None:
        self.all_jobs = jobs
        self.cache = cache
        self.cached = cache.length if cache is not None else 0
        self.text_length = rows[0].text_length

        widths = np.array([row.width for row in rows])
        is_real = np.arange(widths.max()) < widths[:, None]
        ids, edits, positions, owners, ends = _padded(rows, is_real)
        self.ids = ids[:, self.cached :].copy()
        self.edits = edits[:, self.cached :].copy()
        self.positions = positions[:, self.cached :].copy()
        self.owners = owners[:, self.cached :].copy()
        # Cached cells are still keys, so these two have every column.
        self.key_positions = positions
        self.ends = ends

        # The cells get a copy that has only the arrays above. Pointing back at the batch would keep
        # its jobs, and tensors on the device, until the next garbage collection.
        layout = copy.copy(self)
        reads_per_row = np.array([len(row.reads) for row in rows])
        read_rows = np.arange(len(rows)).repeat(reads_per_row)
        read_columns = np.concatenate([row.reads for row in rows]) - self.cached
        self.reads = Cells(layout, read_rows, read_columns)
        self.every = Cells(layout, *is_real[:, self.cached :].nonzero())
        self.edited = Cells(layout, *(self.edits != NO_EDIT).nonzero())

        # Each row numbers its reads from 0, and the batch numbers them on through its rows.
        first_reads = reads_per_row.cumsum() - reads_per_row
        reads = [row.endings.reads + first for row, first in zip(rows, first_reads, strict=True)]
        ending_jobs = np.concatenate([row.endings.jobs for row in rows])
        self.endings = Endings(ending_jobs, np.concatenate(reads))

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
        """Return each cell's position, and the mask that lets it attend to its own sequence alone.

        A row is in depth-first order. So a query sees a key if the key is not after it, and the
        key's branch has not yet ended.
        """
        keys = torch.arange(self.ends.shape[1], dtype=torch.float32, device=device)
        queries = keys[self.cached :, None]
        # FP16's lowest finite number would not outweigh scores that are computed in FP32.
        causal = keys.new_full((len(queries), len(keys)), -np.inf).triu_(self.cached + 1)
        # This is huge where the query comes before the end of the key's branch, and hugely negative
        # elsewhere. A CPU does such arithmetic far faster than it compares and fills.
        branch_ends = to_device(self.ends, device).float()[:, None]
        within_branch = branch_ends * _HUGE - (queries + 0.5) * _HUGE
        mask = within_branch.clamp_(max=causal).to(dtype)
        return {"attention_mask": mask[:, None], "position_ids": to_device(self.positions, device)}


def _padded(
    rows: list[Row], is_real: Bool[np.ndarray, "row column"]
) -> Int[np.ndarray, "field=5 row column"]:
    """Stack the rows' cells, with padding after the real ones."""
    cells = np.zeros((len(rows[0].cells), *is_real.shape), np.int64)
    ids, edits, _, _, ends = cells
    # Padding repeats a first token, so it can't overflow unless a real token does. It attends to
    # itself alone, so that its softmax stays finite.
    ids[:] = rows[0].cells[0, 0]
    edits[:] = NO_EDIT
    ends[:] = np.arange(is_real.shape[1]) + 1
    cells[:, is_real] = np.concatenate([row.cells for row in rows], axis=1)
    return cells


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
        owners = self.batch.owners[self.rows, self.columns]
        jobs, job_of = np.unique(owners, return_inverse=True)
        sequences, sequence_of = numbered(self.batch.all_jobs[j].sequence for j in jobs.tolist())
        # A prefix is a sequence and a position, which are packed into one number to be compared.
        width = self.batch.ends.shape[1]
        packed = sequence_of[job_of] * width + self.positions
        distinct, prefix_of = np.unique(packed, return_inverse=True)
        places = (divmod(number, width) for number in distinct.tolist())
        return [sequences[sequence][: position + 1] for sequence, position in places], prefix_of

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
        result = tensor.clone()
        values = values.to(tensor)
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
        branch_ends = self.batch.ends[self.rows]
        keys = np.arange(branch_ends.shape[1])
        queries = self.columns[:, None] + self.batch.cached
        cell, key = ((keys <= queries) & (queries < branch_ends)).nonzero()
        rows = self.rows[cell]
        return cell, rows, self.columns[cell], key, self.batch.key_positions[rows, key]
