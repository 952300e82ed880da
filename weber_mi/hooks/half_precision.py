"""Hooks that keep a half-precision model's fragile arithmetic in FP32."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

Hook = tuple[str, Callable[..., Tensor | None]]
_VOCABULARY_CHUNK = 8192


def attention_in_fp32(model: Any, first_block: int) -> list[Hook]:
    """TransformerLens multiplies queries by keys in the model's dtype: Qwen2-7B overflows FP16."""
    names = model.hook_dict
    hooks: list[Hook] = []
    for block in range(first_block, model.cfg.n_layers):
        attention = f"blocks.{block}.attn.hook_"
        products = ("rot_q", "rot_k") if attention + "rot_q" in names else ("q", "k")
        # For Phi-3, version 3.9 rounds the pattern before it meets the values.
        inputs = (*products, "v", "pattern")
        if all(attention + name in names for name in (*inputs, "z")):
            hooks += [(attention + name, lambda t, hook: t.float()) for name in inputs]
            hooks.append((attention + "z", lambda t, hook: t.to(model.cfg.dtype)))
    return hooks


def logits_in_fp32(model: Any) -> list[Hook]:
    """Half-precision logits move in steps of up to 0.25, which ties options and hides effects.

    They are replaced before any soft-capping, so the model still applies that itself.
    """
    held: list[Tensor] = []

    def redo(logits: Float[Tensor, "batch pos vocab"], hook: Any) -> Tensor:
        states, weight = held.pop().float(), model.unembed.W_U
        states = states.to(weight.device)
        parts = [states @ part.float() for part in weight.split(_VOCABULARY_CHUNK, dim=1)]
        return torch.cat(parts, dim=-1) + model.unembed.b_U.float()

    return [("unembed.hook_in", lambda t, hook: held.append(t)), ("unembed.hook_out", redo)]
