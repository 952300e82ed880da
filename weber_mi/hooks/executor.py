"""The one way to run the model. Capture, scoring, steering and patching are all lists of jobs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core import journal, progress
from weber_mi.core.errors import WeberError
from weber_mi.core.layers import site
from weber_mi.hooks.batch import Batch, Cells
from weber_mi.hooks.encoding import Tokens
from weber_mi.hooks.half_precision import Hook, logits_in_fp32
from weber_mi.hooks.kinds import kind_of
from weber_mi.hooks.packing import Job
from weber_mi.hooks.passes import Passes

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


class Executor:
    """Runs jobs on a TransformerBridge or a HookedTransformer."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.config: Any = getattr(getattr(model, "original_model", None), "config", None)
        """The transformers config behind a bridge. A HookedTransformer has none."""
        self.kind = kind_of(self.config)
        self.n_blocks: int = model.cfg.n_layers

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return self.model.cfg.dtype

    def site(self, layer: int) -> str:
        """The hook of a layer. An encoder-decoder's layers are those of its encoder."""
        return ("encoder_" if self.kind == "encoder-decoder" else "") + site(layer, self.n_blocks)

    def states(
        self, jobs: Sequence[Job], layers: Sequence[int]
    ) -> Float[Tensor, "layer job width"]:
        """The residual stream at each job's last token, on the CPU in the model's dtype."""
        states = torch.empty(len(layers), len(jobs), self.model.cfg.d_model, dtype=self.dtype)
        sites = [self.site(layer) for layer in layers]
        # As bytes, since NumPy has no BF16.
        kept = journal.entry((jobs, sites), states.view(torch.uint8).numpy(), np.concatenate)
        self._read(jobs, sites, dict(zip(sites, states, strict=True)), kept)
        return states

    def record(self, jobs: Sequence[Job], names: Sequence[str], start: int = 0) -> Recording:
        """Those hook points at every token of the jobs from `start` on, without their edits."""
        sequences = {job.tokens for job in jobs}
        prefixes = sorted({each[: i + 1] for each in sequences for i in range(start, len(each))})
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
        passes = Passes(self.model, self.config, jobs, hooks)
        tree, keys = passes.sharing == "tree", passes.longest
        edits = intervention.edits if intervention else {}
        skipped = intervention.layer if intervention and tree else 0
        if intervention and skipped:
            entry = self.site(skipped)
            clean = intervention.clean or self.record(jobs, [entry], passes.trunk)

        def run(batch: Batch) -> None:
            every: list[Hook] = list(hooks)
            if tree and skipped < self.n_blocks:
                every += _only_at(batch.reads, f"blocks.{self.n_blocks - 1}.mlp")
            if skipped:
                restore = partial(_replace, entry, batch.every, keys)
                every.append((entry, restore(lambda _, cells: clean.at(entry, cells.prefixes))))
            if len(batch.edited.rows):
                every += [(n, _replace(n, batch.edited, keys, edit)) for n, edit in edits.items()]
            every.append(("unembed.hook_in", lambda t, hook: batch.answers.take("", t, keys)[None]))
            if self.dtype.itemsize < 4:
                every += logits_in_fp32(self.model)
            with torch.set_grad_enabled(gradients):
                logp = passes.forward(batch, every, skipped)[0].float().log_softmax(dim=-1)
                # A NaN or an infinite logit spoils its whole row, the row's maximum included.
                if not logp.amax(dim=-1).isfinite().all():
                    # If the plain stream is at fault, this raises the error that names the layer.
                    self.states([jobs[group[0]] for group in batch.jobs], range(self.n_blocks + 1))
                    raise WeberError(
                        f"The logits are not finite in {self.dtype}. {_NOT_FINITE_REMEDY}"
                    )
                use(batch.jobs, logp)

        passes.each(run, kept, held=self.n_blocks if gradients else 1)

    def _read(
        self,
        jobs: Sequence[Job],
        names: Sequence[str],
        found: dict[str, Tensor],
        kept: journal.Entry | None = None,
    ) -> dict[str, Tensor]:
        """Fill `found` with each hook point at each job's last token. It stops after the last."""
        passes = Passes(self.model, self.config, jobs, ())
        layers = {self.site(layer): layer for layer in range(self.n_blocks + 1)}

        def run(batch: Batch) -> None:
            reads = [i for i, group in enumerate(batch.jobs) for _ in group]
            owners = [job for group in batch.jobs for job in group]

            def keep(name: str, tensor: Tensor) -> None:
                values = batch.reads.take(name, tensor, passes.longest)
                if not values.isfinite().all():
                    what = f"The stream at layer {layers[name]}" if name in layers else name
                    raise WeberError(f"{what} is not finite in {self.dtype}. {_NOT_FINITE_REMEDY}")
                if name not in found:
                    found[name] = torch.empty(len(jobs), *values.shape[1:], dtype=values.dtype)
                found[name][owners] = values[reads].to(found[name])

            passes.visit(batch, names, keep)

        passes.each(run, kept, until=names)
        return found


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
