"""The one way to run the model. Capture, scoring, steering and patching are all lists of jobs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core import journal, progress
from weber_mi.core.errors import InputError, WeberError
from weber_mi.core.layers import site
from weber_mi.hooks.batch import Batch, Cells, Trunk
from weber_mi.hooks.cpu_matmul import quick_products
from weber_mi.hooks.devices import batch_budget, out_of_memory
from weber_mi.hooks.encoding import Tokens
from weber_mi.hooks.half_precision import Hook, attention_in_fp32, logits_in_fp32
from weber_mi.hooks.packing import Job, Sharing, next_batch, pack, trunk_length

# Architectures that tests show to honour a tree mask. Others get plain batches.
TREE_ARCHITECTURES = ("gpt2", "llama", "mistral", "qwen2")
_ROW_TOKENS = 80
_SHORTEST_TRUNK = 6
"""A shorter one saves less than its own pass costs."""
_NOT_FINITE_REMEDY = "Try --dtype bfloat16 or --dtype float32, and check any hooks of your own."

Edit = Callable[[Float[Tensor, "cell *shape"], Cells], Float[Tensor, "cell *shape"]]
"""Gives the new values of a hook point at the tokens that jobs' edits reach."""


@dataclass(frozen=True)
class Recording:
    """Hook points' values at every token of some sequences. A token is known by its prefix."""

    values: Mapping[str, Float[Tensor, "prefix *shape"]]
    index: Mapping[Tokens, int]

    def at(self, name: str, prefixes: Sequence[Tokens]) -> Float[Tensor, "cell *shape"]:
        return self.values[name][[self.index[prefix] for prefix in prefixes]]


@dataclass(frozen=True)
class Intervention:
    """Edits by hook name, none of which comes before `layer`.

    The blocks below that layer are not run again for each edit: its unedited stream is taken from
    `clean`, or else recorded once.
    """

    layer: int
    edits: Mapping[str, Edit]
    clean: Recording | None = None


class _Captured(Exception):
    """Ends a forward pass early. `stop_at_layer` differs between TransformerLens versions."""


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
        states = torch.empty(len(layers), len(jobs), self.model.cfg.d_model, dtype=self.dtype)
        sites = [site(layer, self.n_blocks) for layer in layers]
        # As bytes, since NumPy has no BF16.
        kept = journal.entry((jobs, sites), states.view(torch.uint8).numpy(), np.concatenate)
        self._read(jobs, sites, dict(zip(sites, states, strict=True)), kept)
        return states

    def record(self, jobs: Sequence[Job], names: Sequence[str]) -> Recording:
        """Those hook points at every token of the jobs, without their edits."""
        sequences = {job.tokens for job in jobs}
        prefixes = sorted({tokens[: i + 1] for tokens in sequences for i in range(len(tokens))})
        with progress.listening(None):
            values = self._read([Job(prefix) for prefix in prefixes], names, {})
        return Recording(values, {prefix: i for i, prefix in enumerate(prefixes)})

    def next_tokens(
        self,
        jobs: Sequence[Job],
        use: Callable[[list[list[int]], Float[Tensor, "read vocab"]], None],
        hooks: Sequence[Hook] = (),
        intervention: Intervention | None = None,
        *,
        gradients: bool = False,
        kept: journal.Entry | None = None,
    ) -> None:
        """Give `use`, batch by batch, the jobs that end at each read and its log-probabilities.

        `kept` holds what `use` makes of them.
        """
        sharing, keys = self._sharing(jobs, hooks), _longest(jobs)
        edits = intervention.edits if intervention else {}
        skipped = intervention.layer if intervention and sharing == "tree" else 0
        if intervention and skipped:
            entry = site(skipped, self.n_blocks)
            clean = intervention.clean or self.record(jobs, [entry])

        def run(batch: Batch) -> None:
            every: list[Hook] = list(hooks)
            if sharing == "tree" and skipped < self.n_blocks:
                every += _only_at(batch.reads, f"blocks.{self.n_blocks - 1}.mlp")
            if skipped:
                restore = partial(_replace, entry, batch.every, keys)
                every.append((entry, restore(lambda _, cells: clean.at(entry, cells.prefixes))))
            if len(batch.edited.rows):
                every += [(n, _replace(n, batch.edited, keys, edit)) for n, edit in edits.items()]
            every.append(("unembed.hook_in", lambda t, hook: batch.reads.take("", t, keys)[None]))
            if self.dtype.itemsize < 4:
                every += logits_in_fp32(self.model)
            with torch.set_grad_enabled(gradients):
                logp = self._forward(batch, sharing, every, skipped)[0].float().log_softmax(dim=-1)
                # A NaN or an infinite logit spoils its whole row, the row's maximum included.
                if not logp.amax(dim=-1).isfinite().all():
                    # If the plain stream is at fault, this raises the error that names the layer.
                    self.states([jobs[group[0]] for group in batch.jobs], range(self.n_blocks + 1))
                    raise WeberError(
                        f"The logits are not finite in {self.dtype}. {_NOT_FINITE_REMEDY}"
                    )
                use(batch.jobs, logp)

        held = self.n_blocks if gradients else 1
        self._each_batch(jobs, sharing, run, kept, unembeds=True, held=held)

    def _read(
        self,
        jobs: Sequence[Job],
        names: Sequence[str],
        found: dict[str, Tensor],
        kept: journal.Entry | None = None,
    ) -> dict[str, Tensor]:
        """Fill `found` with each hook point at each job's last token. It stops after the last."""
        sharing, keys = self._sharing(jobs, ()), _longest(jobs)
        layers = {site(layer, self.n_blocks): layer for layer in range(self.n_blocks + 1)}

        def run(batch: Batch) -> None:
            reads = [i for i, group in enumerate(batch.jobs) for _ in group]
            owners, waiting = [job for group in batch.jobs for job in group], set(names)

            def keep(tensor: Tensor, hook: Any, *, name: str) -> None:
                values = batch.reads.take(name, tensor, keys)
                if not values.isfinite().all():
                    what = f"The stream at layer {layers[name]}" if name in layers else name
                    raise WeberError(f"{what} is not finite in {self.dtype}. {_NOT_FINITE_REMEDY}")
                if name not in found:
                    found[name] = torch.empty(len(jobs), *values.shape[1:], dtype=values.dtype)
                found[name][owners] = values[reads].to(found[name])
                waiting.discard(name)
                if not waiting:
                    raise _Captured

            with suppress(_Captured), torch.no_grad():
                self._forward(batch, sharing, [(n, partial(keep, name=n)) for n in waiting])
            if waiting:
                raise InputError(
                    f"This model never computes {min(waiting)}. Use another component."
                )

        self._each_batch(jobs, sharing, run, kept, unembeds=False, held=1)
        return found

    def _sharing(self, jobs: Sequence[Job], hooks: Sequence[Hook]) -> Sharing:
        longest = _longest(jobs)
        if longest > self.model.cfg.n_ctx:
            raise InputError(
                f"A prompt has {longest} tokens, but the model reads at most "
                f"{self.model.cfg.n_ctx}. Shorten it."
            )
        # A user's hook may index positions, so it must see each sequence alone and unpadded.
        if hooks or any(point.fwd_hooks for point in self.model.hook_dict.values()):
            return "none"
        window = getattr(self.config, "sliding_window", None)
        if window and window < longest + _ROW_TOKENS:
            return "chain"
        return "tree" if getattr(self.config, "model_type", "") in TREE_ARCHITECTURES else "chain"

    def _each_batch(
        self,
        jobs: Sequence[Job],
        sharing: Sharing,
        run: Callable[[Batch], None],
        kept: journal.Entry | None,
        *,
        unembeds: bool,
        held: int,
    ) -> None:
        """A batch that runs out of memory is halved, and so are those after it.

        `held` is the number of blocks whose activations are in memory at once.
        """
        before = self._trunk(jobs) if sharing == "tree" else None
        trunk = 0 if before is None else before.length
        rows = pack(jobs, sharing, min(trunk + _ROW_TOKENS, self.model.cfg.n_ctx))
        rows.sort(key=lambda row: len(row.cells))
        done, total = 0, sum(len(row.cells) - trunk for row in rows)
        tokens, reads = batch_budget(self.model.cfg, self.device, _longest(jobs) + _ROW_TOKENS)
        tokens //= held
        while rows:
            progress.advance(done, total)
            group = next_batch(
                rows, sharing == "tree", tokens, reads if unembeds else tokens, trunk
            )
            size = sum(len(row.cells) - trunk for row in group)
            try:
                batch = Batch(group, before)
                # A user's hook may do anything, such as collect values, so it always runs.
                if kept and sharing != "none":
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

    def _trunk(self, jobs: Sequence[Job]) -> Trunk | None:
        """Run what all the jobs begin with, such as a system prompt, once."""
        trunk = Trunk(trunk_length(jobs))
        if trunk.length < _SHORTEST_TRUNK or len(jobs) < 2:
            return None

        def stop(tensor: Tensor, hook: Any) -> None:
            raise _Captured

        batch = Batch(pack([Job(jobs[0].tokens[: trunk.length])], "tree", trunk.length))
        batch.before = trunk
        with suppress(_Captured), torch.no_grad():
            self._forward(batch, "tree", [(site(self.n_blocks, self.n_blocks), stop)])
        return trunk

    def _forward(
        self, batch: Batch, sharing: Sharing, hooks: Sequence[Hook], skipped: int = 0
    ) -> Float[Tensor, "1 read vocab"]:
        if self.model.training and self.config is not None:
            raise InputError("The model is in training mode, with dropout on. Call model.eval().")
        inputs = batch.tree_inputs(self.dtype) if sharing == "tree" else {}
        options: dict[str, Any] = {name: value.to(self.device) for name, value in inputs.items()}
        if self.config is not None:
            options |= {"use_cache": False, "past_key_values": batch.before}
        guards = attention_in_fp32(self.model, skipped) if self.dtype.itemsize < 4 else []
        ids = torch.from_numpy(batch.ids).to(self.device)
        with _skipping(self.model.blocks, skipped), quick_products(self.device):
            return self.model.run_with_hooks(ids, fwd_hooks=[*hooks, *guards], **options)


def _longest(jobs: Sequence[Job]) -> int:
    return max((len(job.tokens) for job in jobs), default=0)


def _replace(name: str, cells: Cells, keys: int, edit: Edit) -> Callable[..., Tensor]:
    return lambda t, hook: cells.put(name, t, edit(cells.take(name, t, keys).float(), cells))


def _only_at(cells: Cells, part: str) -> list[Hook]:
    """Run a part at these cells alone. Nothing reads the last MLP's output at the others."""

    def scatter(output: Tensor, hook: Any) -> Tensor:
        return cells.put("", output.new_zeros(*cells.batch.ids.shape, output.shape[-1]), output[0])

    return [
        (f"{part}.hook_in", lambda t, hook: cells.take("", t, 0)[None]),
        (f"{part}.hook_out", scatter),
    ]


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
