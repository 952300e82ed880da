"""The one way to run the model. Capture, scoring, steering and patching are all lists of jobs."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from weber_mi.core import journal, progress
from weber_mi.core.errors import InputError
from weber_mi.core.nodes import Node, matching
from weber_mi.hooks.engine.batch import Batch, Cells
from weber_mi.hooks.engine.devices import to_device
from weber_mi.hooks.engine.half_precision import Hook
from weber_mi.hooks.engine.hook_points import HookChecks
from weber_mi.hooks.engine.interventions import Edit, Intervention, Recording
from weber_mi.hooks.engine.packing import Endings, Job
from weber_mi.hooks.engine.passes import Passes
from weber_mi.hooks.engine.reference import Reference
from weber_mi.hooks.engine.runner import Runner, never_computed
from weber_mi.hooks.engine.speedups import SpeedupChecks
from weber_mi.hooks.errors import NotFinite, not_finite

__all__ = ["Edit", "Executor", "Intervention", "Recording"]

_NEURON = re.compile(r"neurons?(?P<layer>\d+|\*)\.(?P<index>\d+|\*)")
_RECORDING_BYTES = 2**30
"""The unedited streams of as many layers are recorded at once as take up this much."""


class Executor:
    """Runs jobs on a TransformerBridge or a HookedTransformer.

    It uses only the speed-ups and the hook points that have passed their checks on this model.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.runner = Runner(model)
        self.config: Any = self.runner.config
        """The transformers config behind a bridge. A HookedTransformer has none."""
        self.kind = self.runner.kind
        self.n_blocks = int(self.runner.n_blocks)
        self.overflow: NotFinite | None = None
        """Why nothing can be measured, if the model's checks were not finite."""

    @property
    def device(self) -> torch.device:
        return self.runner.device

    @property
    def dtype(self) -> torch.dtype:
        return self.runner.dtype

    def try_speedups(self) -> None:
        """Run the checks of the speed-ups now, rather than within the first measurement."""
        if not self.overflow:
            _ = self.speedups

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.runner)

    @cached_property
    def speedups(self) -> SpeedupChecks:
        if overflow := self.overflow or self.reference.overflow:
            raise overflow
        return SpeedupChecks(self.runner, self.reference)

    @cached_property
    def hook_points(self) -> HookChecks:
        return HookChecks(self.runner, self.reference, self.speedups.passed.fused)

    def site(self, layer: int) -> str:
        """The hook of a layer. An encoder-decoder's layers are those of its encoder."""
        return self.runner.site(layer)

    def nodes(self, name: str, among: Sequence[Node] | None = None) -> list[Node]:
        """Return the nodes of a name such as "head9.1", "mlp*", "neurons8" or "neuron8.120"."""
        every = self.hook_points.nodes
        single = _NEURON.fullmatch(str(name).replace(" ", "").lower())
        if not single:
            return matching(name, every if among is None else among)
        # There are too many neurons to list them with the other nodes.
        neurons = []
        for mlp in matching(f"neurons{single['layer']}", every):
            width = self.hook_points.units(self.hook_points.name(mlp))
            if single["index"] != "*" and int(single["index"]) >= width:
                raise InputError(f"There is no {name!r}: that MLP has neurons 0 to {width - 1}.")
            indices = range(width) if single["index"] == "*" else [int(single["index"])]
            neurons += [mlp._replace(head=index) for index in indices]
        return neurons

    @property
    def has_fp64_gpu(self) -> bool:
        """Whether the model is on a GPU that can compute statistics. MPS has no FP64."""
        return self.device.type == "cuda"

    def compute(self, function: Callable[[Any], Any], array: np.ndarray) -> np.ndarray:
        """Apply a function of arrays or tensors in FP64, on the model's GPU if that can."""
        if not self.has_fp64_gpu:
            return function(array.astype(np.float64))
        return function(to_device(array, self.device).double()).cpu().numpy()

    def states(
        self, jobs: Sequence[Job], layers: Sequence[int], *, may_stay: bool = False
    ) -> Float[Tensor, "layer job width"]:
        """Read the residual stream at each job's last token, in the model's dtype.

        It is copied to the CPU, unless it `may_stay` on the model's device and that has room.
        """
        shape = (len(layers), len(jobs), self.model.cfg.d_model)
        sites = [self.site(layer) for layer in layers]
        kept = None
        if may_stay and self.runner.has_room(math.prod(shape) * self.dtype.itemsize):
            states = torch.empty(shape, dtype=self.dtype, device=self.device)
        else:
            states = torch.empty(shape, dtype=self.dtype)
            # As bytes, since NumPy has no BF16.
            kept = journal.entry((hash(tuple(jobs)), sites), states.view(torch.uint8).numpy())
        self._read(jobs, sites, dict(zip(sites, states, strict=True)), kept)
        return states

    def read(
        self, jobs: Sequence[Job], names: Sequence[str]
    ) -> dict[str, Float[Tensor, "job *shape"]]:
        """Any hook points at each job's last token, without the jobs' edits, on the CPU."""
        return self._read(jobs, list(dict.fromkeys(names)), {})

    def read_nodes(
        self, jobs: Sequence[Job], nodes: Sequence[Node]
    ) -> dict[Node, Float[Tensor, "job width"]]:
        """Nodes at each job's last token, on the CPU. A pattern is as wide as the longest job."""
        names = [self.hook_points.name(node) for node in nodes]
        values = self.read(jobs, names)
        return {
            node: values[name] if node.head is None else values[name][:, node.head]
            for node, name in zip(nodes, names, strict=True)
        }

    def record(self, jobs: Sequence[Job], names: Sequence[str]) -> Recording:
        """Those hook points at every token of the jobs, without their edits, on the CPU."""
        every_token = _at_every_token(jobs, 0)
        with progress.listening(None):
            return Recording.of(every_token, self.read(every_token, names))

    def next_tokens(
        self,
        jobs: Sequence[Job],
        use: Callable[[Endings, Float[Tensor, "read vocab"]], None],
        hooks: Sequence[Hook] = (),
        intervention: Intervention | None = None,
        *,
        gradients: bool = False,
        kept: journal.Entry | None = None,
    ) -> None:
        """Give `use`, batch by batch, the read at which each job ends, and its log-probabilities.

        `hooks` are the user's. `kept` stores each batch's results, so that a killed run can resume.
        """
        parts, groups = (intervention or Intervention(0, {})).split(jobs)
        self.hook_points.require_editable({name: None for part in parts for name in part.edits})
        passes = Passes(self.speedups, jobs, hooks, groups)
        may_skip = not passes.hooked and passes.longest <= self.speedups.fixed_rotation
        skipped = [
            part.layer if may_skip and self.speedups.can_skip(part.layer) else 0 for part in parts
        ]
        unrecorded = {
            layer for part, layer in zip(parts, skipped, strict=True) if layer and not part.clean
        }
        recording = self._recorder(passes, sorted(unrecorded))
        # A user's hook must see each pass once, and a gradient needs the whole graph.
        in_chunks = self.kind == "decoder" and not (gradients or passes.hooked)

        def run(batch: Batch, group: int) -> None:
            part = parts[group]
            layer = skipped[group]
            edits = part.edits if len(batch.edited.rows) else {}
            every = self.runner.reading(batch, passes.speedups, list(edits))
            if layer:
                every.append(_restoring(self.site(layer), part.clean or recording(layer), batch))
            waiting = set(edits)
            for name, edit in edits.items():
                every.append(editing(name, edit, batch.edited, passes.longest, waiting))
            with torch.set_grad_enabled(gradients):
                if in_chunks:
                    chunks = passes.logits_in_chunks(batch, every, layer)
                else:
                    chunks = iter([(batch.endings, passes.forward(batch, every, layer)[0])])
                for endings, logits in chunks:
                    if waiting:
                        raise never_computed(min(waiting))
                    use(endings, normalised(logits.float(), endings))

        def normalised(logits: Tensor, endings: Endings) -> Float[Tensor, "read vocab"]:
            # A CPU takes longer to find fresh memory for this table than to compute it.
            reuse = logits.is_cpu and not (gradients or passes.hooked)
            logp = torch.log_softmax(logits, dim=-1, out=logits if reuse else None)
            # A NaN or an infinite logit spoils its whole row, so one column shows it.
            if logp[:, 0].isnan().any():
                # If the plain stream is at fault, this raises the error that names the layer.
                self.states([jobs[i] for i in endings.jobs], range(self.n_blocks + 1))
                raise not_finite("A logit", self.dtype)
            return logp

        reads = passes.budget.reads if in_chunks else passes.budget.logits
        passes.each(run, kept, reads, held=self.n_blocks if gradients else 1)

    def _recorder(self, passes: Passes, layers: list[int]) -> Callable[[int], Recording]:
        """From one of `layers` to a recording of the jobs there and at its neighbours."""
        tokens = sum(map(len, {job.tokens for job in passes.jobs})) if layers else 0
        bytes_per_layer = tokens * self.model.cfg.d_model * self.dtype.itemsize
        count = max(1, _RECORDING_BYTES // max(bytes_per_layer, 1))

        @lru_cache(maxsize=1)
        def record(chunk: int) -> Recording:
            own = layers[chunk * count : (chunk + 1) * count]
            every_token = _at_every_token(passes.jobs, passes.cached)
            with progress.listening(None), journal.keeping(None):
                streams = self.states(every_token, own, may_stay=True)
            return Recording.of(every_token, dict(zip(map(self.site, own), streams, strict=True)))

        return lambda layer: record(layers.index(layer) // count)

    def _read(
        self,
        jobs: Sequence[Job],
        names: Sequence[str],
        results: dict[str, Tensor],
        kept: journal.Entry | None = None,
    ) -> dict[str, Tensor]:
        """Fill `results` with each hook point at each job's last token. It stops after the last."""
        self.hook_points.require_readable(names)
        if not names:
            return results
        passes = Passes(self.speedups, jobs)
        layers = {self.site(layer): layer for layer in range(self.n_blocks + 1)}

        def run(batch: Batch, group: int) -> None:
            # The values stay on the device until the pass is over, so that it never waits.
            taken: dict[str, Tensor] = {}

            def keep(name: str, tensor: Tensor) -> None:
                taken[name] = batch.reads.take(name, tensor, passes.longest)

            self.runner.visit(names, keep, partial(passes.forward, batch))
            finite = torch.stack([x.isfinite().all().to(self.device) for x in taken.values()])
            for name, is_finite in zip(taken, finite.tolist(), strict=True):
                if not is_finite:
                    what = (
                        f"The residual stream at layer {layers[name]}" if name in layers else name
                    )
                    raise not_finite(what, self.dtype)
            owners, reads = map(torch.from_numpy, batch.endings)
            for name, values in taken.items():
                if name not in results:
                    results[name] = torch.empty(len(jobs), *values.shape[1:], dtype=values.dtype)
                result = results[name]
                own = values[to_device(reads, values.device)].to(result)
                result[to_device(owners, result.device)] = own

        passes.each(run, kept, passes.budget.values // len(names), until=names)
        return results


def _at_every_token(jobs: Sequence[Job], start: int) -> list[Job]:
    """Make an unedited job for each distinct token of the jobs, from position `start` on."""
    sequences = sorted({job.tokens for job in jobs}, key=len)
    texts = {text[: i + 1]: text for text in sequences for i in range(start, len(text))}
    return [Job(prefix, text=texts[prefix]) for prefix in sorted(texts)]


def _restoring(name: str, clean: Recording, batch: Batch) -> Hook:
    """The hook that gives every token of a batch its recorded stream, after skipped blocks."""
    prefixes, prefix_of = batch.every.distinct_prefixes
    places = clean.find(prefixes)[prefix_of]
    return name, lambda t, hook: batch.every.put(name, t, clean.take(name, places, t.device))


def editing(name: str, edit: Edit, cells: Cells, keys: int, waiting: set[str]) -> Hook:
    """The hook that applies an edit in FP32, and strikes its name off `waiting`."""

    def apply(tensor: Tensor, hook: Any) -> Tensor:
        waiting.discard(name)
        return cells.put(name, tensor, edit(cells.take(name, tensor, keys).float(), cells))

    return name, apply
