"""The forward passes that some jobs take: what they share, their batches, and the inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core import journal, progress
from weber_mi.core.errors import InputError, WeberError
from weber_mi.core.layers import site
from weber_mi.hooks.batch import Batch, Trunk
from weber_mi.hooks.cpu_matmul import quick_products
from weber_mi.hooks.devices import batch_budget, keep_freed_memory, out_of_memory
from weber_mi.hooks.half_precision import Hook, attention_in_fp32
from weber_mi.hooks.kinds import is_stock, kind_of
from weber_mi.hooks.packing import Job, Sharing, next_batch, pack, trunk_length

# Architectures that tests show to honour a tree mask. Others get plain batches.
TREE_ARCHITECTURES = ("gpt2", "llama", "mistral", "qwen2")
_ROW_TOKENS = 80
_SHORTEST_TRUNK = 6
"""A shorter one saves less than its own pass costs."""


class _Captured(Exception):
    """Ends a forward pass early. `stop_at_layer` differs between TransformerLens versions."""


class Passes:
    """`config` is the transformers config, if the model has one. `hooks` are the user's."""

    def __init__(self, model: Any, config: Any, jobs: Sequence[Job], hooks: Sequence[Hook]) -> None:
        self.model, self.config, self.kind = model, config, kind_of(config)
        self.device = next(model.parameters()).device
        # In a decoder, no token depends on the text after it.
        self.jobs = [job._replace(text=()) for job in jobs] if self.kind == "decoder" else jobs
        self.longest = max((len(job.sequence) for job in self.jobs), default=0)
        if self.longest > model.cfg.n_ctx:
            raise InputError(
                f"A prompt has {self.longest} tokens, but the model reads at most "
                f"{model.cfg.n_ctx}. Shorten it."
            )
        self.sharing = self._sharing(hooks)
        shared = trunk_length(self.jobs) if self.sharing == "tree" and len(jobs) > 1 else 0
        self.trunk = shared if shared >= _SHORTEST_TRUNK else 0
        """How many of the first tokens run once, apart from the batches."""

    def each(
        self,
        run: Callable[[Batch], None],
        kept: journal.Entry | None,
        *,
        until: Sequence[str] = (),
        held: int = 1,
    ) -> None:
        """Run each batch that isn't `kept`. Batches are halved once one runs out of memory.

        `run` unembeds, unless it stops once the hook points of `until` are computed. `held` is the
        number of blocks whose activations are in memory at once.
        """
        keep_freed_memory()
        tree, trunk = self.sharing == "tree", self.trunk
        before = self._run_trunk(until) if trunk else None
        rows = pack(self.jobs, self.sharing, min(trunk + _ROW_TOKENS, self.model.cfg.n_ctx))
        rows.sort(key=lambda row: row.shape)
        done, total = 0, sum(len(row.cells) - trunk for row in rows)
        tokens, reads = batch_budget(self.model.cfg, self.device, self.longest + _ROW_TOKENS)
        tokens //= held
        while rows:
            progress.advance(done, total)
            group = next_batch(rows, tree, tokens, tokens if until else reads, trunk)
            size = sum(len(row.cells) - trunk for row in group)
            try:
                batch = Batch(group, before)
                # A user's hook may do anything, such as collect values, so it always runs.
                if kept and self.sharing != "none":
                    kept.once(batch.jobs, partial(run, batch))
                else:
                    run(batch)
            except (RuntimeError, MemoryError) as error:
                if not out_of_memory(error):
                    raise
                if len(group) == 1:
                    raise WeberError(
                        f"{self.device} ran out of memory even for the smallest batch. Free it of "
                        "other programs, or use another --device."
                    ) from error
                tokens = size // 2
            else:
                del rows[-len(group) :]
                done += size
        progress.advance(total, total)

    def forward(
        self, batch: Batch, hooks: Sequence[Hook], skipped: int = 0
    ) -> Float[Tensor, "1 read vocab"]:
        model, dtype = self.model, self.model.cfg.dtype
        if model.training and self.config is not None:
            raise InputError("The model is in training mode, with dropout on. Call model.eval().")
        inputs = batch.tree_inputs(dtype) if self.sharing == "tree" else {}
        if self.kind == "encoder-decoder":
            inputs = batch.decoder_inputs(self.config.decoder_start_token_id)
        options: dict[str, Any] = {name: value.to(self.device) for name, value in inputs.items()}
        if self.config is not None:
            options |= {"use_cache": False, "past_key_values": batch.before}
        guards = attention_in_fp32(model, skipped) if dtype.itemsize < 4 else []
        ids = torch.from_numpy(batch.ids[:, : batch.text_length or None]).to(self.device)
        with _skipping(model, skipped), quick_products(self.device):
            return model.run_with_hooks(ids.contiguous(), fwd_hooks=[*hooks, *guards], **options)

    def visit(self, batch: Batch, names: Sequence[str], use: Callable[[str, Tensor], None]) -> None:
        """Give `use` the value of each of these hook points, and stop after the last."""
        waiting = set(names)

        def reach(tensor: Tensor, hook: Any, *, name: str) -> None:
            use(name, tensor)
            waiting.discard(name)
            if not waiting:
                raise _Captured

        with suppress(_Captured), torch.no_grad():
            self.forward(batch, [(name, partial(reach, name=name)) for name in waiting])
        if waiting:
            raise InputError(f"This model never computes {min(waiting)}. Use another component.")

    def _sharing(self, hooks: Sequence[Hook]) -> Sharing:
        # A user's hook may index positions, so it must see each sequence alone and unpadded.
        if hooks or any(point.fwd_hooks for point in self.model.hook_dict.values()):
            return "none"
        window = getattr(self.config, "sliding_window", None)
        if window and window < self.longest + _ROW_TOKENS:
            return "chain"
        tested = getattr(self.config, "model_type", "") in TREE_ARCHITECTURES
        return "tree" if tested and is_stock(self.model.original_model) else "chain"

    def _run_trunk(self, until: Sequence[str]) -> Trunk:
        """Run what all the jobs begin with, such as a system prompt, once."""
        trunk, n_blocks = Trunk(self.trunk), self.model.cfg.n_layers
        batch = Batch(pack([Job(self.jobs[0].tokens[: trunk.length])], "tree", trunk.length))
        batch.before = trunk
        self.visit(batch, until or [site(n_blocks, n_blocks)], lambda name, tensor: None)
        return trunk


@contextmanager
def _skipping(model: Any, count: int) -> Iterator[None]:
    """Make the first blocks pass their input on. The bridge's `start_at_layer` still runs them."""
    skipped = [model.blocks[i] for i in range(count)]

    def pass_on(block: Any, stream: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return block.hook_out(stream)

    for block in skipped:
        vars(block)["forward"] = partial(pass_on, block)
    try:
        yield
    finally:
        for block in skipped:
            del vars(block)["forward"]
