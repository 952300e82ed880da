"""Two attention functions for transformers: a fused one, and the model's own in FP32."""

import copy
import sys
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

FUSED, OWN_IN_FP32 = "weber_mi_fused", "weber_mi_fp32"
"""The names under which transformers knows them."""

Heads = Float[Tensor, "batch head pos d_head"]
Mask = Float[Tensor, "batch 1 query key"] | None
# All three compute their scores in FP32. cuDNN's is left out: it plans anew for each new shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# Options that are already in the mask or the rotation, or that say only what to return.
_HARMLESS = {
    "cache_position", "dropout", "is_causal", "output_attentions", "output_hidden_states",
    "output_router_logits", "position_ids", "return_dict", "sliding_window", "use_cache",
    "logits_to_keep",
}  # fmt: skip


class FusableAttention:
    """A block's attention, where transformers' own code can stand in for TransformerLens's.

    Both call the same hooked projections, so queries, keys, values and heads can still be read and
    edited. `inner` are the hook points that only TransformerLens's code reaches.
    """

    def __init__(self, bridge: Any) -> None:
        self.bridge = bridge
        self.own = bridge.original_component
        self.config = copy.copy(self.own.config)
        self.config._attn_implementation = FUSED
        outer = {module for part in _projections(bridge) for module in part.modules()}
        self.inner = set(bridge.modules()) - outer


def fusable(block: Any) -> FusableAttention | None:
    """A block's attention, unless TransformerLens has split its projection, as it does GPT-2's."""
    bridge = getattr(block, "attn", None)
    own = getattr(bridge, "original_component", None)
    if own is None or "config" not in vars(own) or not _projections(bridge):
        return None
    return FusableAttention(bridge) if set(_projections(bridge)) <= set(own.children()) else None


def _projections(bridge: Any) -> list[torch.nn.Module]:
    return [part for name, part in bridge.named_children() if name in ("q", "k", "v", "o")]


def _fused(
    module: Any, query: Heads, key: Heads, value: Heads, attention_mask: Mask, **options: Any
) -> tuple[Float[Tensor, "batch pos head d_head"], None]:
    """PyTorch's fused attention. It refuses what it would ignore, such as soft-capping or sinks."""
    scale = options.pop("scaling", None)
    ignored = {name for name, given in options.items() if given is not None} - _HARMLESS
    if ignored or attention_mask is None:
        raise NotImplementedError(f"Fused attention needs a mask, and can't apply {ignored}.")
    if (group := query.shape[1] // key.shape[1]) > 1:
        # Copies, since a view of a single head has a stride of 0. With that, CUDA's efficient
        # kernel in torch 2.13 misreads the mask at some lengths.
        key, value = (x.repeat_interleave(group, dim=1) for x in (key, value))
    with sdpa_kernel(_KERNELS):
        output = scaled_dot_product_attention(query, key, value, attention_mask, scale=scale)
    return output.transpose(1, 2).contiguous(), None


def _own_in_fp32(
    module: Any, query: Heads, key: Heads, value: Heads, *others: Any, **options: Any
) -> tuple[Float[Tensor, "batch pos head d_head"], Any]:
    own = sys.modules[type(module).__module__].eager_attention_forward
    output, pattern = own(module, query.float(), key.float(), value.float(), *others, **options)
    return output.to(value.dtype), pattern


AttentionInterface.register(FUSED, _fused)
AttentionInterface.register(OWN_IN_FP32, _own_in_fp32)
AttentionMaskInterface.register(OWN_IN_FP32, eager_mask)
