"""Run one prompt with some of its activations taken from another, aligned token by token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from weber_mi.core import journal
from weber_mi.core.layers import site
from weber_mi.core.nodes import Node
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.devices import to_device
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.interventions import Edit, Intervention
from weber_mi.hooks.engine.packing import Endings
from weber_mi.hooks.text.asking import Sentence
from weber_mi.hooks.text.encoding import Tokens
from weber_mi.hooks.text.places import Place
from weber_mi.hooks.text.scoring import Reads, score

Logits = Float[np.ndarray, "pair patch"]
Receiver = Node | str | None
"""Where a patch may act: everywhere (None), only on the "logits", or only through one node."""


@dataclass(frozen=True)
class Pair:
    """Two sentences that line up token by token. `base` is run with activations of `source`."""

    base: Sentence
    source: Sentence

    @cached_property
    def start(self) -> int:
        """Operand A's first token or, if that is earlier, the first in which the two differ."""
        differs = np.not_equal(self.base.tokens, self.source.tokens)
        return min(self.base.operand_a.start, int(differs.argmax()))


@dataclass(frozen=True)
class Patch:
    """Nodes that are patched together at a place. `from_start` counts from a pair's `start`."""

    nodes: tuple[Node, ...]
    at: Place
    from_start: bool = False

    def positions(self, pair: Pair) -> tuple[float, float]:
        """A start and a stop."""
        if self.from_start:
            return pair.start + int(self.at), pair.start + int(self.at) + 1
        return (pair.start, np.inf) if self.at == "all" else pair.base.edited_span(self.at)


class Patcher:
    """Records a few pairs once, and then runs any number of patches on them."""

    def __init__(
        self, executor: Executor, pairs: Sequence[Pair], patches: Sequence[Patch], to: Receiver
    ) -> None:
        self.executor, self.pairs, self.to = executor, pairs, to
        self.n_blocks = blocks = executor.n_blocks
        nodes = {node for patch in patches for node in patch.nodes}
        layers = {node.layer for node in nodes} | ({to.layer} if isinstance(to, Node) else set())
        receivers = [to] if isinstance(to, Node) else []
        executor.hook_points.require_editable(n.hook(blocks) for n in (*sorted(nodes), *receivers))
        self.frozen = executor.hook_points.writers(min(layers)) if to else {}
        self.source = executor.record(
            [job for pair in pairs for job in pair.source.question.jobs()],
            [n.hook(blocks) for n in nodes],
        )
        self.base = executor.record(
            [job for pair in pairs for job in pair.base.question.jobs()],
            [*self.frozen, *(site(layer, blocks) for layer in layers)],
        )

    def exact(self, patches: Sequence[Patch]) -> Logits:
        """Each base sentence's logit under each patch.

        A path takes two passes. In the first, every head and MLP but the patched ones is held at
        its own value, so that the patch reaches the receiver through the residual stream alone. The
        second gives the receiver what it then computed, and lets the rest run freely.
        """
        pair, patch = np.divmod(np.arange(len(self.pairs) * len(patches)), len(patches))
        spans = np.array([each.positions(p) for p in self.pairs for each in patches])
        questions = [
            self.pairs[i].base.question.edited(int(spans[e, 0]), e) for e, i in enumerate(pair)
        ]
        in_source = self._in_source(pair)
        in_base = lru_cache(maxsize=1)(lambda cells: self.base.find(cells.prefixes))
        received: dict[tuple[int, Tokens], Tensor] = {}
        chosen = self._chosen(patches)
        receiver = self.to.hook(self.n_blocks) if isinstance(self.to, Node) else None

        def first(name: str, values: Tensor, cells: Cells) -> Tensor:
            if name == receiver:
                keys = zip(cells.edits, cells.prefixes, strict=True)
                received.update(zip(keys, values.cpu().clone(), strict=True))
            if name in self.frozen:
                values = self.base.take(name, in_base(cells), values.device).to(values)
            if name not in chosen:
                return values
            inside = cells.positions < spans[cells.edits, 1]
            mask = chosen[name][patch[cells.edits]] & inside[:, None]
            return where(mask, self.source.take(name, in_source(cells), values.device), values)

        def run(intervention: Intervention) -> Logits:
            found = score(self.executor, questions, (), intervention)
            return found.logit.reshape(len(self.pairs), len(patches))

        # Patches that begin at the same layer run together, with only the hooks that they need.
        starts = [min(node.layer for node in each.nodes) for each in patches]
        names: dict[int, set[str]] = {layer: set() for layer in starts}
        for layer, each in zip(starts, patches, strict=True):
            names[layer].update(node.hook(self.n_blocks) for node in each.nodes)
        parts = {}
        for layer, patched in names.items():
            held = [name for name, block in self.frozen.items() if block >= layer]
            needed = [*sorted(patched), *held, *([receiver] if receiver else [])]
            edits: dict[str, Edit] = {name: partial(first, name) for name in needed}
            parts[layer] = Intervention(layer, edits, self.base)
        sending = Intervention.joined([parts[starts[i]] for i in patch])
        if not (isinstance(self.to, Node) and receiver):
            return run(sending)
        # This pass is run for what the receiver computes, which no journal holds.
        with journal.keeping(None):
            run(sending)
        head = self.to.head

        def second(values: Tensor, cells: Cells) -> Tensor:
            keys = zip(cells.edits, cells.prefixes, strict=True)
            mask = np.ones((1, 1), bool) if head is None else np.eye(values.shape[1])[[head]] > 0
            return where(mask, torch.stack([received[key] for key in keys]), values)

        return run(Intervention(self.to.layer, {receiver: second}, self.base))

    @torch.inference_mode(False)
    def attributed(self, patches: Sequence[Patch]) -> Logits:
        """The same to first order, from one backward pass. All are patched at the same tokens."""
        spans = np.array([patches[0].positions(pair) for pair in self.pairs])
        questions = [
            pair.base.question.edited(int(spans[i, 0]), i) for i, pair in enumerate(self.pairs)
        ]
        before = score(self.executor, [pair.base.question for pair in self.pairs])
        asked, in_source = Reads(questions), self._in_source(np.arange(len(questions)))
        both = zip(questions, np.split(before.steps, asked.firsts[1:]), strict=True)
        weights = np.concatenate([question.options.sensitivity(steps) for question, steps in both])
        chosen = self._chosen(patches)
        # How far each node is moved to its source. Only these get a gradient: no weight does.
        device = self.executor.device
        shares = {
            name: torch.zeros(len(questions), mask.shape[1], device=device, requires_grad=True)
            for name, mask in chosen.items()
        }

        def blend(name: str, values: Tensor, cells: Cells) -> Tensor:
            inside = to_device(cells.positions < spans[cells.edits, 1], device)
            share = (shares[name][to_device(cells.edits, device)] * inside[:, None]).to(values)
            gap = self.source.take(name, in_source(cells), values.device) - values.detach()
            return values + (share[..., None] if values.ndim == 3 else share) * gap

        slopes = {name: np.zeros(share.shape) for name, share in shares.items()}

        def accumulate(endings: Endings, table: Float[Tensor, "read vocab"]) -> None:
            steps, reads = asked.within(endings)
            total = table[reads, asked.tokens[steps]] @ torch.from_numpy(weights[steps]).to(table)
            # Nothing is added until the pass is over: one that runs out of memory is run again.
            gradients = torch.autograd.grad(total, list(shares.values()), materialize_grads=True)
            for name, gradient in zip(shares, [g.cpu().numpy() for g in gradients], strict=True):
                slopes[name] += gradient

        edits = Intervention(0, {name: partial(blend, name) for name in shares})
        self.executor.next_tokens(asked.jobs, accumulate, (), edits, gradients=True)
        return before.logit[:, None] + sum(slopes[name] @ mask.T for name, mask in chosen.items())

    def _chosen(self, patches: Sequence[Patch]) -> dict[str, Bool[np.ndarray, "patch head"]]:
        sets = [patch.nodes for patch in patches]
        hooks = {node.hook(self.n_blocks): node for nodes in sets for node in nodes}
        heads = {
            name: 1 if node.head is None else self.source.values[name].shape[1]
            for name, node in hooks.items()
        }
        return {name: head_masks(sets, name, heads[name], self.n_blocks) for name in hooks}

    def _in_source(self, pair_of_edit: np.ndarray) -> Callable[[Cells], Int[np.ndarray, " cell"]]:
        """From tokens of base prompts to the same places in the recording of their sources."""

        @lru_cache(maxsize=1)
        def find(cells: Cells) -> Int[np.ndarray, " cell"]:
            sources = (self.pairs[i].source.tokens for i in pair_of_edit[cells.edits].tolist())
            both = zip(sources, cells.prefixes, strict=True)
            return self.source.find([source[: len(p)] + p[len(source) :] for source, p in both])

        return find


def head_masks(
    sets: Sequence[tuple[Node, ...]], name: str, heads: int, n_blocks: int
) -> Bool[np.ndarray, "set head"]:
    """Which heads of one hook point each set has. A hook point without heads counts as one."""
    masks = np.zeros((len(sets), heads), bool)
    for mask, nodes in zip(masks, sets, strict=True):
        mask[[node.head or 0 for node in nodes if node.hook(n_blocks) == name]] = True
    return masks


def where(mask: Bool[np.ndarray, "cell head"], new: Tensor, old: Tensor) -> Tensor:
    """The new values of the heads that the mask has, and the old ones of the others."""
    chosen = to_device(mask, old.device)
    return torch.where(chosen[..., None] if old.ndim == 3 else chosen, new.to(old), old)
