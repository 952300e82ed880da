"""The parts of a model, by our names ("head9.1", "mlp8", "resid3") and by TransformerLens's.

No other module spells a hook's name.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from weber_mi.core.errors import InputError

# In the order in which a block computes them. "head" is a head's output, and "neurons" are an
# MLP's units after their activation.
_HOOKS = {
    "resid": "hook_resid_pre",
    "query": "attn.hook_q",
    "key": "attn.hook_k",
    "value": "attn.hook_v",
    "pattern": "attn.hook_pattern",
    "head": "attn.hook_z",
    "neurons": "mlp.hook_post",
    "mlp": "hook_mlp_out",
}
COMPONENTS = tuple(_HOOKS)
PER_HEAD = ("query", "key", "value", "pattern", "head")
"""The components of which a block has one for each head, or for each group of heads."""

# Further hook points within a block, for `in_block`.
BLOCK_OUTPUT = "hook_resid_post"
ATTENTION_OUTPUT = "attn.hook_out"
ROTATED = ("attn.hook_rot_q", "attn.hook_rot_k")
MLP_INPUT, MLP_OUTPUT = "mlp.hook_in", "mlp.hook_out"
"""The input and output of the MLP itself. The node "mlp" comes after any norm that follows it."""
OTHER_WRITERS = ("linear_attn.hook_out", "per_layer_projection.hook_out")
"""What some blocks add to the stream besides their heads and their MLP."""

UNEMBEDDING_INPUT = "unembed.hook_in"
ENCODER = "encoder_"
"""Begins the name of each hook point in an encoder-decoder's encoder."""


class Node(NamedTuple):
    """A part of a model: the stream at a layer, or a head or an MLP of the block that reads it.

    In a grouped-query model, keys and values are numbered by their group. Among "neurons", `head`
    numbers a single neuron.
    """

    component: str
    layer: int
    head: int | None = None

    def __str__(self) -> str:
        if self.head is None:
            return f"{self.component}{self.layer}"
        name = "neuron" if self.component == "neurons" else self.component
        return f"{name}{self.layer}.{self.head}"

    def hook(self, n_blocks: int) -> str:
        """The name of the hook point that holds this node, beside the block's other heads."""
        if self.component == "resid" and self.layer == n_blocks:
            return in_block(n_blocks - 1, BLOCK_OUTPUT)
        return in_block(self.layer, _HOOKS[self.component])

    @property
    def depth(self) -> tuple[int, int]:
        return self.layer, COMPONENTS.index(self.component)


def in_block(block: int, inner: str) -> str:
    """The full name of a hook point within a block."""
    return f"blocks.{block}.{inner}"


def is_pattern(hook: str) -> bool:
    """Whether a hook point holds attention patterns, whose heads come before their positions."""
    return hook.endswith(_HOOKS["pattern"])


def matching(pattern: str, nodes: Sequence[Node]) -> list[Node]:
    """The nodes of that name, in which `*` stands for anything. "9.1" is short for "head9.1"."""
    name = str(pattern).replace(" ", "").lower()
    name = f"head{name}" if name[:1].isdigit() else name
    if matches := [node for node in nodes if fnmatchcase(str(node), name)]:
        return matches
    last = {node.component: node for node in nodes}
    blocks = sorted({node.layer for node in nodes if node.component == "head"})
    hybrid = 0 < len(blocks) < max(node.layer for node in nodes)
    raise InputError(
        f"This model has no component {pattern!r}. Names run up to "
        f"{', '.join(map(str, last.values()))}, and may hold a *."
        + (f" Only the blocks {blocks} have attention." if hybrid else "")
    )
