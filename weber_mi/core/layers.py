"""The one layer index.

Layer k is the residual stream after k blocks. Layer 0 is the embedding, and the last layer is
taken before the final norm.
"""

from weber_mi.core.errors import InputError
from weber_mi.core.nodes import Node


def site(layer: int, n_blocks: int) -> str:
    """The TransformerLens hook at which `layer` is both read and edited."""
    if not 0 <= layer <= n_blocks:
        raise InputError(
            f"There is no layer {layer}: this model has layers 0 (the embedding) to {n_blocks}."
        )
    return Node("resid", layer).hook(n_blocks)


def primary_layers(n_blocks: int) -> range:
    """The layers that decide hypotheses: the upper half without the last, 16-31 of 32.

    Where that would leave only the embedding, it is the last.
    """
    return range(n_blocks // 2, n_blocks) if n_blocks > 1 else range(n_blocks, n_blocks + 1)
