"""Run sentences with some of their activations replaced. Patching and ablation both run here."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from weber_mi.core import journal
from weber_mi.core.layers import site
from weber_mi.core.nodes import Node
from weber_mi.hooks.edits.sources import Source
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.devices import to_device
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.interventions import Edit, Intervention, Recording
from weber_mi.hooks.engine.packing import Endings, Job
from weber_mi.hooks.text.asking import Sentence
from weber_mi.hooks.text.encoding import Tokens
from weber_mi.hooks.text.places import Place
from weber_mi.hooks.text.scoring import Query, score

Receiver = Node | str | None
"""Where a patch may act: everywhere (None), only on the "logits", or only through one node."""
Total = Callable[[Endings, Float[Tensor, "read vocab"]], Float[Tensor, ""]]
"""From a batch's log-probabilities to its part of a metric, summed over the sentences."""
Objective = Callable[[Sequence[Query]], tuple[Sequence[Job], Total]]
"""From one question for each sentence to the jobs that a metric reads, and their `Total`."""


@dataclass(frozen=True)
class Patch:
    """Nodes that are patched together at a place. `from_start` counts from the place "all"."""

    nodes: tuple[Node, ...]
    at: Place
    from_start: bool = False

    @property
    def layer(self) -> int:
        """The lowest layer that it edits."""
        return min(node.layer for node in self.nodes)


class _Edits(NamedTuple):
    """Some patches as the executor's numbered edits. Sentences that are edited alike share one."""

    questions: list[Query]
    """For one sentence after another, its question under each patch."""
    sentence: Int[np.ndarray, " edit"]
    patch: Int[np.ndarray, " edit"]
    stop: Float[np.ndarray, " edit"]


def hooks_of(executor: Executor, patches: Sequence[Patch]) -> list[str]:
    """List the hook points that some patches edit, and refuse any that this model can't."""
    nodes = sorted({node for patch in patches for node in patch.nodes}, key=lambda n: n.depth)
    names = list(dict.fromkeys(node.hook(executor.n_blocks) for node in nodes))
    executor.hook_points.require_editable(names)
    return names


class Patcher:
    """Gives a few sentences the activations of a `source`, under any number of patches."""

    def __init__(
        self,
        executor: Executor,
        sentences: Sequence[Sentence],
        source: Source,
        patches: Sequence[Patch],
        to: Receiver = None,
    ) -> None:
        self.executor = executor
        self.n_blocks = executor.n_blocks
        self.sentences = sentences
        self.source = source
        self.to = to
        self.frozen: dict[str, int] = {}
        """On a path, the hook points that are held at their own values, with their blocks."""
        self.unpatched: Recording | None = None
        if to:
            layers = {patch.layer for patch in patches}
            if isinstance(to, Node):
                executor.hook_points.require_editable([to.hook(self.n_blocks)])
                layers.add(to.layer)
            self.frozen = executor.hook_points.writers(min(layers))
            jobs = [job for sentence in sentences for job in sentence.question.jobs()]
            streams = [site(layer, self.n_blocks) for layer in layers]
            self.unpatched = executor.record(jobs, [*self.frozen, *streams])

    def patched(self, patches: Sequence[Patch]) -> tuple[list[Query], Intervention]:
        """Return each sentence's question under each patch, and the intervention to ask them with.

        A path takes two passes. In the first, every head and MLP but the patched ones is held at
        its own value, so that the patch reaches the receiver through the residual stream alone. The
        second gives the receiver what it then computed, and lets the rest run freely.
        """
        edits = self._numbered(patches)
        if not isinstance(self.to, Node):
            return edits.questions, self._sending(patches, edits, {})
        receiver = self.to.hook(self.n_blocks)
        unit = self.to.head
        received: dict[tuple[int, Tokens], Tensor] = {}

        def listen(values: Tensor, cells: Cells) -> Tensor:
            keys = zip(cells.edits, cells.prefixes, strict=True)
            received.update(zip(keys, values.cpu().clone(), strict=True))
            return values

        def deliver(values: Tensor, cells: Cells) -> Tensor:
            keys = zip(cells.edits, cells.prefixes, strict=True)
            mask = np.array([True]) if unit is None else np.arange(values.shape[1]) == unit
            return _where(mask[None], torch.stack([received[key] for key in keys]), values)

        # This pass is run for what the receiver computes, which no journal holds.
        with journal.keeping(None):
            sending = self._sending(patches, edits, {receiver: listen})
            score(self.executor, edits.questions, (), sending)
        return edits.questions, Intervention(self.to.layer, {receiver: deliver}, self.unpatched)

    @torch.inference_mode(False)
    def attributed(
        self, patches: Sequence[Patch], objective: Objective
    ) -> Float[np.ndarray, "sentence patch"]:
        """Estimate each patch's change of a metric to first order, from one backward pass.

        All the patches must be at the same place.
        """
        edits = self._numbered(patches[:1])
        device = self.executor.device
        masks = {}
        shares = {}
        for name in hooks_of(self.executor, patches):
            masks[name] = _unit_masks(self.executor, patches, name)
            units = masks[name].shape[1]
            # How far each node is moved to its source. Only these get a gradient: no weight does.
            shares[name] = torch.zeros(len(edits.stop), units, device=device, requires_grad=True)

        def blend(name: str, values: Tensor, cells: Cells) -> Tensor:
            inside = to_device(cells.positions < edits.stop[cells.edits], device)
            share = (shares[name][to_device(cells.edits, device)] * inside[:, None]).to(values)
            gap = self.source.take(name, cells, edits.sentence, values) - values.detach()
            return values + (share[..., None] if values.ndim == 3 else share) * gap

        jobs, total = objective(edits.questions)
        slopes = {name: np.zeros(share.shape) for name, share in shares.items()}

        def accumulate(endings: Endings, table: Float[Tensor, "read vocab"]) -> None:
            gradients = torch.autograd.grad(
                total(endings, table), list(shares.values()), materialize_grads=True
            )
            # Nothing is added until the pass is over: one that runs out of memory is run again.
            on_cpu = [gradient.cpu().numpy() for gradient in gradients]
            for name, gradient in zip(shares, on_cpu, strict=True):
                slopes[name] += gradient

        blending = Intervention(0, {name: partial(blend, name) for name in shares})
        self.executor.next_tokens(jobs, accumulate, (), blending, gradients=True)
        return np.sum([slopes[name] @ masks[name].T for name in masks], axis=0)

    def _numbered(self, patches: Sequence[Patch]) -> _Edits:
        places = list(dict.fromkeys((patch.at, patch.from_start) for patch in patches))
        place_of = [places.index((patch.at, patch.from_start)) for patch in patches]
        first_edits: dict[Hashable, int] = {}
        sentence_of: list[int] = []
        stops: list[float] = []
        questions = []
        for number, sentence in enumerate(self.sentences):
            spans = tuple(_edited_span(sentence, *place) for place in places)
            first = first_edits.setdefault((self.source.key(number), spans), len(stops))
            if first == len(stops):
                sentence_of += [number] * len(patches)
                stops += [spans[place][1] for place in place_of]
            for edit, place in enumerate(place_of, first):
                questions.append(sentence.question.edited(int(spans[place][0]), edit))
        patch_of = np.arange(len(stops)) % len(patches)
        return _Edits(questions, np.array(sentence_of), patch_of, np.array(stops))

    def _sending(
        self, patches: Sequence[Patch], edits: _Edits, listeners: dict[str, Edit]
    ) -> Intervention:
        """Build the intervention that writes the patches and, on a path, holds the rest still."""
        unpatched = self.unpatched
        masks = cache(partial(_unit_masks, self.executor, patches))

        @lru_cache(maxsize=1)
        def own_places(cells: Cells) -> Int[np.ndarray, " cell"]:
            assert unpatched
            return unpatched.find(cells.prefixes)

        def write(name: str, is_patched: bool, values: Tensor, cells: Cells) -> Tensor:
            if name in listeners:
                listeners[name](values, cells)
            if unpatched and name in self.frozen:
                values = unpatched.take(name, own_places(cells), values.device).to(values)
            if not is_patched:
                return values
            inside = cells.positions < edits.stop[cells.edits]
            mask = masks(name)[edits.patch[cells.edits]] & inside[:, None]
            return _where(mask, self.source.take(name, cells, edits.sentence, values), values)

        # Patches that begin at the same layer run together, with only the hooks that they need.
        layers = [patch.layer for patch in patches]
        patched: dict[int, set[str]] = {layer: set() for layer in layers}
        for layer, patch in zip(layers, patches, strict=True):
            patched[layer].update(node.hook(self.n_blocks) for node in patch.nodes)
        parts = {}
        for layer, names in patched.items():
            held = [name for name, block in self.frozen.items() if block >= layer]
            needed = [*sorted(names), *held, *listeners]
            hooks: dict[str, Edit] = {name: partial(write, name, name in names) for name in needed}
            parts[layer] = Intervention(layer, hooks, unpatched)
        return Intervention.joined([parts[layers[patch]] for patch in edits.patch])


def _edited_span(sentence: Sentence, at: Place, from_start: bool) -> tuple[float, float]:
    if from_start:
        return sentence.start + int(at), sentence.start + int(at) + 1
    return sentence.edited_span(at)


def _unit_masks(
    executor: Executor, patches: Sequence[Patch], name: str
) -> Bool[np.ndarray, "patch unit"]:
    """Mark the heads or neurons of one hook point that each patch has.

    A hook point that is patched whole, such as an MLP's output, counts as one unit.
    """
    chosen = []
    for number, patch in enumerate(patches):
        chosen += [(number, n.head) for n in patch.nodes if n.hook(executor.n_blocks) == name]
    units = 1 if chosen[0][1] is None else executor.hook_points.units(name)
    masks = np.zeros((len(patches), units), bool)
    for number, unit in chosen:
        masks[number, unit or 0] = True
    return masks


def _where(mask: Bool[np.ndarray, "cell unit"], new: Tensor, old: Tensor) -> Tensor:
    """Take the new values of the units that the mask has, and the old ones of the others."""
    chosen = to_device(mask, old.device)
    return torch.where(chosen[..., None] if old.ndim == 3 else chosen, new.to(old), old)
