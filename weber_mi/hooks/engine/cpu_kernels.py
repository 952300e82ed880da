"""Quicker kernels for two kinds of layer on a CPU, in FP32 and without gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_FEWEST_WEIGHTS = 2**16
"""In a smaller layer, calling oneDNN costs more time than it saves."""


def stand_ins(model: nn.Module) -> dict[nn.Module, Callable[[Tensor], Tensor]]:
    """A quicker `forward` for each layer that has one. Subclasses and wrapped layers have none."""
    quicker: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
    onednn = _onednn_is_quicker()
    for layer in model.modules():
        if "forward" in vars(layer):
            continue
        if type(layer) is NewGELUActivation:
            # GPT-2 spells this formula out in eight steps.
            quicker[layer] = partial(nn.functional.gelu, approximate="tanh")
        elif onednn and _is_large_linear(layer):
            quicker[layer] = partial(_linear_in_onednn, layer)
    return quicker


def _is_large_linear(layer: Any) -> bool:
    return type(layer) in (nn.Linear, Conv1D) and layer.weight.numel() >= _FEWEST_WEIGHTS


def _onednn_is_quicker() -> bool:
    """On AMD's CPUs with AVX-512, PyTorch's usual library, MKL, has half of oneDNN's speed."""
    if not hasattr(torch.cpu, "get_capabilities") or not torch.backends.mkldnn.is_available():
        return False
    cpu = torch.cpu.get_capabilities()
    return "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False)


def _linear_in_onednn(layer: Any, x: Float[Tensor, "*batch in"]) -> Float[Tensor, "*batch out"]:
    """Apply a linear layer by the kernel that `torch.compile` gives it.

    The operator is private, since the public way, `to_mkldnn`, copies each input and output. If it
    changes or goes, the speed-up fails its check on loading, and the usual kernel is used.
    """
    weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    if not weight.T.is_contiguous() and not weight.is_contiguous():
        # A slice, such as GPT-2's queries, would get a kernel that is a hundred times slower.
        weight = weight.clone()
    return torch.ops.mkldnn._linear_pointwise(x, weight, layer.bias, "none", [], "")
