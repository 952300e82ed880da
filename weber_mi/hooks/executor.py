"""The one way to run the model. Capture, scoring and steering are all lists of jobs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.core import progress
from weber_mi.core.errors import InputError, WeberError
from weber_mi.core.layers import site
from weber_mi.hooks.half_precision import Hook, attention_in_fp32, logits_in_fp32
from weber_mi.hooks.packing import NO_EDIT, Job, Row, Sharing, batches, pack

# Architectures that tests show to honour a tree mask. Others get plain batches.
TREE_ARCHITECTURES = ("gpt2", "llama", "mistral", "qwen2")
_ROW_TOKENS = 192
_BATCH_READS = 256
NOT_FINITE_REMEDY = "Try --dtype bfloat16 or --dtype float32, and check any hooks of your own."


@dataclass(frozen=True)
class Intervention:
    """Edits to the residual stream at one layer.

    `apply(states, edits)` returns the new states of the tokens that carry those edit numbers.
    """

    layer: int
    apply: Callable[[Float[Tensor, "cell width"], Int[Tensor, " cell"]], Tensor]


class _Captured(Exception):
    """Ends a forward pass early. `stop_at_layer` differs between TransformerLens versions."""


class _Batch:
    """Rows as the model's inputs, with the places that are read and edited."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.shape = (len(rows), max(len(row.cells) for row in rows))
        # Padding repeats a first token, so it can't overflow unless a real token does.
        ids, edits = np.full(self.shape, rows[0].cells[0][0]), np.full(self.shape, NO_EDIT)
        for r, row in enumerate(rows):
            ids[r, : len(row.cells)], edits[r, : len(row.cells)] = zip(*row.cells, strict=True)
        self.ids, self.edits = torch.from_numpy(ids), torch.from_numpy(edits)
        self.read = (
            [r for r, row in enumerate(rows) for _ in row.reads],
            [column for row in rows for column in row.reads],
        )
        self.jobs = [jobs for row in rows for jobs in row.reads.values()]

    def tree_inputs(self, dtype: torch.dtype) -> dict[str, Tensor]:
        # A padding cell attends to itself, so that its softmax stays finite.
        visible = np.tile(np.eye(self.shape[1], dtype=bool), (self.shape[0], 1, 1))
        for r, row in enumerate(self.rows):
            for column, path in enumerate(row.paths):
                visible[r, column, path] = True
        mask = torch.zeros(visible.shape, dtype=dtype)
        mask[torch.from_numpy(~visible)] = torch.finfo(dtype).min
        positions = torch.from_numpy(visible.sum(axis=-1) - 1)
        return {"attention_mask": mask[:, None], "position_ids": positions}


class Executor:
    """Runs jobs on a TransformerBridge or a HookedTransformer."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.config: Any = getattr(getattr(model, "original_model", None), "config", None)
        """The transformers config behind a bridge. A HookedTransformer has none."""
        self.n_blocks: int = model.cfg.n_layers

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return self.model.cfg.dtype

    def states(
        self, jobs: Sequence[Job], layers: Sequence[int]
    ) -> Float[Tensor, "layer job width"]:
        """The residual stream at each job's last token, on the CPU in the model's dtype."""
        sites = [site(layer, self.n_blocks) for layer in layers]
        states = torch.empty(len(layers), len(jobs), self.model.cfg.d_model, dtype=self.dtype)

        def keep(stream: Tensor, hook: Any, *, index: int, batch: _Batch) -> None:
            if not stream.isfinite().all():
                raise WeberError(
                    f"The residual stream is not finite at layer {layers[index]} in {self.dtype}. "
                    + NOT_FINITE_REMEDY
                )
            read = [i for i, group in enumerate(batch.jobs) for _ in group]
            owners = [job for group in batch.jobs for job in group]
            states[index, owners] = stream[batch.read][read].to("cpu", states.dtype)
            if layers[index] == max(layers):
                raise _Captured

        sharing = self._sharing(jobs, ())
        for batch in self._batches(jobs, sharing):
            hooks = [(name, partial(keep, index=i, batch=batch)) for i, name in enumerate(sites)]
            with suppress(_Captured):
                self._forward(batch, sharing, hooks)
        return states

    def next_tokens(
        self,
        jobs: Sequence[Job],
        hooks: Sequence[Hook] = (),
        intervention: Intervention | None = None,
    ) -> Iterator[tuple[list[list[int]], Float[Tensor, "read vocab"]]]:
        """Batch by batch: the jobs that end at each read, and its next-token log-probabilities."""
        sharing = self._sharing(jobs, hooks)
        skipped = 0
        if intervention and intervention.layer and sharing == "tree":
            skipped, restore = intervention.layer, self._clean_stream(jobs, intervention.layer)
        for batch in self._batches(jobs, sharing):
            every: list[Hook] = list(hooks)
            if intervention:
                name = site(intervention.layer, self.n_blocks)
                if skipped:
                    every.append((name, partial(restore, batch=batch)))
                every.append((name, partial(_edit, batch=batch, intervention=intervention)))
            every.append(("unembed.hook_in", partial(_reads_only, batch=batch)))
            if self.dtype.itemsize < 4:
                every += logits_in_fp32(self.model)
            logits = self._forward(batch, sharing, every, skipped)[0]
            if not logits.isfinite().all():
                # If the plain stream is at fault, this raises the error that names the layer.
                self.states([jobs[group[0]] for group in batch.jobs], range(self.n_blocks + 1))
                raise WeberError(f"The logits are not finite in {self.dtype}. {NOT_FINITE_REMEDY}")
            yield batch.jobs, logits.float().log_softmax(dim=-1)

    def _clean_stream(self, jobs: Sequence[Job], layer: int) -> Callable[..., Tensor]:
        """A hook that supplies `layer` from one unedited pass: no edit changes the blocks below."""
        sequences = {job.tokens for job in jobs}
        prefixes = sorted({tokens[: i + 1] for tokens in sequences for i in range(len(tokens))})
        with progress.listening(None):
            clean = self.states([Job(prefix) for prefix in prefixes], [layer])[0]
        where = {prefix: i for i, prefix in enumerate(prefixes)}

        def restore(stream: Tensor, hook: Any, *, batch: _Batch) -> Tensor:
            index = np.zeros(batch.shape, np.int64)
            for r, row in enumerate(batch.rows):
                index[r, : len(row.cells)] = [where[row.prefix(c)] for c in range(len(row.cells))]
            return clean[torch.from_numpy(index)].to(stream)

        return restore

    def _sharing(self, jobs: Sequence[Job], hooks: Sequence[Hook]) -> Sharing:
        longest = max((len(job.tokens) for job in jobs), default=0)
        if longest > self.model.cfg.n_ctx:
            raise InputError(
                f"A prompt has {longest} tokens, but the model reads at most "
                f"{self.model.cfg.n_ctx}. Shorten it."
            )
        # A user's hook may index positions, so it must see each sequence alone and unpadded.
        if hooks or any(point.fwd_hooks for point in self.model.hook_dict.values()):
            return "none"
        window = getattr(self.config, "sliding_window", None)
        if window and window < max(longest, _ROW_TOKENS):
            return "chain"
        return "tree" if getattr(self.config, "model_type", "") in TREE_ARCHITECTURES else "chain"

    def _batches(self, jobs: Sequence[Job], sharing: Sharing) -> Iterator[_Batch]:
        rows = pack(jobs, sharing, min(_ROW_TOKENS, self.model.cfg.n_ctx))
        budget = 768 if self.device.type == "cpu" else 2048
        done, total = 0, sum(len(row.cells) for row in rows)
        for group in batches(rows, pad=sharing == "tree", tokens=budget, reads=_BATCH_READS):
            progress.advance(done, total)
            yield _Batch(group)
            done += sum(len(row.cells) for row in group)
        progress.advance(total, total)

    def _forward(
        self, batch: _Batch, sharing: Sharing, hooks: Sequence[Hook], skipped: int = 0
    ) -> Float[Tensor, "1 read vocab"]:
        if self.model.training and self.config is not None:
            raise InputError("The model is in training mode, with dropout on. Call model.eval().")
        inputs = batch.tree_inputs(self.dtype) if sharing == "tree" else {}
        options: dict[str, Any] = {name: value.to(self.device) for name, value in inputs.items()}
        if self.config is not None:
            options["use_cache"] = False
        guards = attention_in_fp32(self.model, skipped) if self.dtype.itemsize < 4 else []
        try:
            with torch.no_grad(), _skipping(self.model.blocks, skipped):
                ids = batch.ids.to(self.device)
                return self.model.run_with_hooks(ids, fwd_hooks=[*hooks, *guards], **options)
        except torch.OutOfMemoryError as error:
            raise WeberError(
                f"{self.device} ran out of memory while running the model. Free it of other "
                "programs, or use --device cpu."
            ) from error


def _reads_only(
    stream: Float[Tensor, "row pos width"], hook: Any, *, batch: _Batch
) -> Float[Tensor, "1 read width"]:
    return stream[batch.read][None]


def _edit(
    stream: Float[Tensor, "row pos width"], hook: Any, *, batch: _Batch, intervention: Intervention
) -> Float[Tensor, "row pos width"]:
    edited = batch.edits != NO_EDIT
    at, result = edited.to(stream.device), stream.clone()
    result[at] = intervention.apply(stream[at].float(), batch.edits[edited]).to(stream.dtype)
    return result


@contextmanager
def _skipping(blocks: Any, count: int) -> Iterator[None]:
    """Make the first blocks pass their input on. The bridge's `start_at_layer` still runs them."""
    skipped = [blocks[i] for i in range(count)]

    def pass_on(block: Any, stream: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return block.hook_out(stream)

    for block in skipped:
        vars(block)["forward"] = partial(pass_on, block)
    try:
        yield
    finally:
        for block in skipped:
            del vars(block)["forward"]
