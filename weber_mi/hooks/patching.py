"""Run one prompt with some of its activations taken from another, aligned token by token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from weber_mi.core import journal
from weber_mi.core.layers import site
from weber_mi.core.nodes import Node
from weber_mi.hooks.batch import Cells
from weber_mi.hooks.encoding import Tokens
from weber_mi.hooks.executor import Edit, Executor, Intervention
from weber_mi.hooks.scoring import Question, Reads, score

Logits = Float[np.ndarray, "pair patch"]
Receiver = Node | str | None
"""Where a patch may act: everywhere (None), only on the "logits", or only through one node."""


@dataclass(frozen=True)
class Pair:
    """`base` is run, with activations from `source`. They differ only at `operand`."""

    base: Question
    source: Question
    operand: range


@dataclass(frozen=True)
class Patch:
    """Nodes that are patched together, `at` "last", "operand", "all" or one position.

    "last" is the prompt's last token, and any tokens of an option that follow it. A position counts
    from the operand's first token.
    """

    nodes: tuple[Node, ...]
    at: str | int

    def __str__(self) -> str:
        return "+".join(map(str, self.nodes))

    def positions(self, pair: Pair) -> tuple[float, float]:
        """Nothing before the operand differs between the prompts, so "all" starts there."""
        first, last = pair.operand.start, len(pair.base.prompt) - 1
        if isinstance(self.at, int):
            return first + self.at, first + self.at + 1
        spans = {"last": (last, np.inf), "operand": (first, pair.operand.stop)}
        return spans.get(self.at, (first, np.inf))


class Patcher:
    """Records a few pairs once, and then runs any number of patches on them."""

    def __init__(
        self, executor: Executor, pairs: Sequence[Pair], patches: Sequence[Patch], to: Receiver
    ) -> None:
        self.executor, self.pairs, self.to = executor, pairs, to
        self.n_blocks = blocks = executor.n_blocks
        nodes = {node for patch in patches for node in patch.nodes}
        layers = {node.layer for node in nodes} | ({to.layer} if isinstance(to, Node) else set())
        writers = [Node(kind, i) for i in range(min(layers), blocks) for kind in ("head", "mlp")]
        self.frozen = {node.hook(blocks): node.layer for node in writers} if to else {}
        self.source = executor.record(
            [job for pair in pairs for job in pair.source.jobs()], [n.hook(blocks) for n in nodes]
        )
        self.base = executor.record(
            [job for pair in pairs for job in pair.base.jobs()],
            [*self.frozen, *(site(layer, blocks) for layer in layers)],
        )

    def exact(self, patches: Sequence[Patch]) -> Logits:
        """Option A's log odds under each patch.

        A path takes two passes. In the first, every head and MLP but the patched ones is held at
        its own value, so that the patch reaches the receiver through the residual stream alone. The
        second gives the receiver what it then computed, and lets the rest run freely.
        """
        layer = min(node.layer for patch in patches for node in patch.nodes)
        pair, patch = np.divmod(np.arange(len(self.pairs) * len(patches)), len(patches))
        spans = np.array([each.positions(p) for p in self.pairs for each in patches])
        questions = [self.pairs[i].base.edited(int(spans[e, 0]), e) for e, i in enumerate(pair)]
        mirrored = self._mirror(pair)
        received: dict[tuple[int, Tokens], Tensor] = {}
        chosen = self._chosen(patches)
        receiver = self.to.hook(self.n_blocks) if isinstance(self.to, Node) else None

        def first(name: str, values: Tensor, cells: Cells) -> Tensor:
            if name == receiver:
                keys = zip(cells.edits, cells.prefixes, strict=True)
                received.update(zip(keys, values.cpu().clone(), strict=True))
            if name in self.frozen:
                values = self.base.at(name, cells.prefixes).to(values)
            if name not in chosen:
                return values
            inside = cells.positions < spans[cells.edits, 1]
            mask = chosen[name][patch[cells.edits]] & inside[:, None]
            return _where(mask, self.source.at(name, mirrored(cells)), values)

        def run(layer: int, edits: dict[str, Edit]) -> Logits:
            found = score(self.executor, questions, (), Intervention(layer, edits, self.base))
            return found.logit.reshape(len(self.pairs), len(patches))

        names = {*chosen, *(name for name, at in self.frozen.items() if at >= layer), receiver}
        edits: dict[str, Edit] = {name: partial(first, name) for name in names if name}
        if not (isinstance(self.to, Node) and receiver):
            return run(layer, edits)
        # This pass is run for what the receiver computes, which no journal holds.
        with journal.keeping(None):
            run(layer, edits)
        head = self.to.head

        def second(values: Tensor, cells: Cells) -> Tensor:
            keys = zip(cells.edits, cells.prefixes, strict=True)
            mask = np.ones((1, 1), bool) if head is None else np.eye(values.shape[1])[[head]] > 0
            return _where(mask, torch.stack([received[key] for key in keys]), values)

        return run(self.to.layer, {receiver: second})

    @torch.inference_mode(False)
    def attributed(self, patches: Sequence[Patch]) -> Logits:
        """The same to first order, from one backward pass. All are patched at the same tokens."""
        spans = np.array([patches[0].positions(pair) for pair in self.pairs])
        questions = [pair.base.edited(int(spans[i, 0]), i) for i, pair in enumerate(self.pairs)]
        before = score(self.executor, [pair.base for pair in self.pairs])
        asked, mirrored = Reads(questions), self._mirror(np.arange(len(questions)))
        weights = np.concatenate(
            [q.options.sensitivity(steps) for q, steps in zip(questions, before.steps, strict=True)]
        )
        chosen = self._chosen(patches)
        # How far each node is moved to its source. Only these get a gradient: no weight does.
        shares = {
            name: torch.zeros(len(questions), mask.shape[1], requires_grad=True)
            for name, mask in chosen.items()
        }

        def blend(name: str, values: Tensor, cells: Cells) -> Tensor:
            inside = torch.from_numpy(cells.positions < spans[cells.edits, 1])
            share = (shares[name][cells.edits] * inside[:, None]).to(values)
            gap = self.source.at(name, mirrored(cells)).to(values) - values.detach()
            return values + (share[..., None] if values.ndim == 3 else share) * gap

        def accumulate(groups: list[list[int]], table: Float[Tensor, "read vocab"]) -> None:
            steps, reads = asked.within(groups)
            total = table[reads, asked.tokens[steps]] @ torch.from_numpy(weights[steps]).to(table)
            total.backward(inputs=list(shares.values()))

        edits = Intervention(0, {name: partial(blend, name) for name in shares})
        self.executor.next_tokens(asked.jobs, accumulate, (), edits, gradients=True)
        slopes = (np.asarray(shares[name].grad) @ mask.T for name, mask in chosen.items())
        return before.logit[:, None] + sum(slopes)

    def _chosen(self, patches: Sequence[Patch]) -> dict[str, Bool[np.ndarray, "patch head"]]:
        chosen: dict[str, Bool[np.ndarray, "patch head"]] = {}
        for i, patch in enumerate(patches):
            for node in patch.nodes:
                name = node.hook(self.n_blocks)
                heads = 1 if node.head is None else self.source.values[name].shape[1]
                if name not in chosen:
                    chosen[name] = np.zeros((len(patches), heads), bool)
                chosen[name][i, node.head or 0] = True
        return chosen

    def _mirror(self, pair_of_edit: np.ndarray) -> Callable[[Cells], list[Tokens]]:
        """From tokens of base prompts to the same places in their sources."""

        @lru_cache(maxsize=1)
        def mirrored(cells: Cells) -> list[Tokens]:
            sources = (self.pairs[i].source.prompt for i in pair_of_edit[cells.edits])
            return [s[: len(p)] + p[len(s) :] for s, p in zip(sources, cells.prefixes, strict=True)]

        return mirrored


def _where(mask: Bool[np.ndarray, "cell head"], new: Tensor, old: Tensor) -> Tensor:
    chosen = torch.from_numpy(mask).to(old.device)
    return torch.where(chosen[..., None] if old.ndim == 3 else chosen, new.to(old), old)
