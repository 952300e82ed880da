"""What keeps a half-precision model's fragile arithmetic in FP32: attention and the logits."""

from collections.abc import Callable, Container
from functools import cache
from typing import Any

import torch
from accelerate.utils import align_module_device
from jaxtyping import Float
from torch import Tensor

from weber_mi.core.nodes import ROTATED, Node, in_block
from weber_mi.hooks.engine.devices import out_of_memory

Hook = tuple[str, Callable[..., Tensor | None]]
_VOCABULARY_CHUNK = 8192


def attention_in_fp32(block: int, names: Container[str], cfg: Any) -> list[Hook]:
    """Hooks that make a block's attention run in FP32, if it has them among `names`.

    TransformerLens multiplies queries by keys in the model's dtype: Qwen2-7B overflows FP16.
    """
    # For Phi-3, version 3.9 rounds the pattern before it meets the values.
    *inputs, output = (
        Node(component, block).hook(cfg.n_layers)
        for component in ("query", "key", "value", "pattern", "head")
    )
    if in_block(block, ROTATED[0]) in names:
        inputs[:2] = [in_block(block, inner) for inner in ROTATED]
    if not all(name in names for name in (*inputs, output)):
        return []
    widen: list[Hook] = [(name, lambda t, hook: t.float()) for name in inputs]
    return [*widen, (output, lambda t, hook: t.to(cfg.dtype))]


def is_plain(unembed: Any) -> bool:
    """Whether an unembedding is its matrix and bias alone, with no adapter or quantisation."""
    layer = getattr(unembed, "original_component", None)
    return layer is None or (type(layer) is torch.nn.Linear and not layer._forward_hooks)


def unembed_in_fp32(
    unembed: Any, states: Float[Tensor, "batch pos width"]
) -> Float[Tensor, "batch pos vocab"]:
    """The forward pass of a plain unembedding, in FP32. The model still applies any soft-capping.

    Half-precision logits move in steps of up to 0.25, which ties options and hides effects.
    """
    states = unembed.hook_in(states)
    with align_module_device(getattr(unembed, "original_component", unembed)):
        weight = unembed.W_U
        flat = states.flatten(0, 1).to(weight.device)
        if not torch.is_grad_enabled() and _widens(weight.device, flat.dtype, weight.dtype):
            logits = torch.mm(flat, weight, out_dtype=torch.float32)
        else:
            # An FP32 copy of the whole matrix would take 2 GiB for Llama-3-8B.
            parts = weight.split(_VOCABULARY_CHUNK, dim=1)
            logits = torch.cat([flat.float() @ part.float() for part in parts], dim=-1)
        logits += unembed.b_U.to(logits)
    return unembed.hook_out(logits.unflatten(0, states.shape[:2]))


@cache
def _widens(device: torch.device, left: torch.dtype, right: torch.dtype) -> bool:
    """Whether this device multiplies half-precision matrices into FP32, as CUDA can."""
    ones = torch.ones(8, 8)
    terms = torch.eye(8) * 4095 + 1
    try:
        sums = torch.mm(ones.to(device, left), terms.to(device, right).T, out_dtype=torch.float32)
    except (TypeError, RuntimeError) as error:
        if out_of_memory(error):
            raise
        return False
    # Neither half-precision dtype can hold 4096 + 7.
    return bool((sums == 4103).all())
