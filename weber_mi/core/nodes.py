"""The parts of a model that can be patched, and their names: "head9.1", "mlp8", "resid3"."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from weber_mi.core.errors import InputError
from weber_mi.core.layers import site

# In the order in which a block computes them. "head" is a head's output.
_HOOKS = {
    "resid": "",
    "query": "attn.hook_q",
    "key": "attn.hook_k",
    "value": "attn.hook_v",
    "pattern": "attn.hook_pattern",
    "head": "attn.hook_z",
    "mlp": "hook_mlp_out",
}


class Node(NamedTuple):
    """A head or an MLP is in block `layer`, which reads the stream of the same number.

    In a grouped-query model, keys and values are numbered by their group.
    """

    component: str
    layer: int
    head: int | None = None

    def __str__(self) -> str:
        return f"{self.component}{self.layer}" + ("" if self.head is None else f".{self.head}")

    def hook(self, n_blocks: int) -> str:
        inner = _HOOKS[self.component]
        return f"blocks.{self.layer}.{inner}" if inner else site(self.layer, n_blocks)

    @property
    def depth(self) -> tuple[int, int]:
        return self.layer, list(_HOOKS).index(self.component)


def all_nodes(n_blocks: int, n_heads: int, n_groups: int) -> list[Node]:
    counts = {"resid": 0, "mlp": 0, "key": n_groups, "value": n_groups}
    return [
        Node(component, layer, head)
        for component in _HOOKS
        for layer in range(n_blocks + (component == "resid"))
        for head in range(counts.get(component, n_heads)) or [None]
    ]


def matching(pattern: str, nodes: Sequence[Node]) -> list[Node]:
    """The nodes of that name, in which `*` stands for anything. "9.1" is short for "head9.1"."""
    name = str(pattern).replace(" ", "").lower()
    name = f"head{name}" if name[:1].isdigit() else name
    if found := [node for node in nodes if fnmatchcase(str(node), name)]:
        return found
    last = {node.component: node for node in nodes}
    raise InputError(
        f"This model has no component {pattern!r}. Names run up to "
        f"{', '.join(map(str, last.values()))}, and may hold a *."
    )
