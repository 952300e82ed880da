"""Linear layers by oneDNN, on the CPUs where it is faster than PyTorch's default."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FEWEST_PRODUCTS = 2**24
"""Below this, setting oneDNN up costs more than it saves."""


def quick_products(device: torch.device) -> AbstractContextManager[object]:
    """It has no gradient, so it applies only where none is recorded."""
    usable = device.type == "cpu" and torch.backends.mkldnn.enabled and _faster() and _works()
    return _OneDnn() if usable and not torch.is_grad_enabled() else nullcontext()


class _OneDnn(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs and _suits(*args[:2]):
            return _linear(*args)
        return func(*args, **(kwargs or {}))


def _suits(x: Float[Tensor, "*batch d_in"], weight: Float[Tensor, "d_out d_in"]) -> bool:
    plain = type(weight) in (Tensor, torch.nn.Parameter) and weight.ndim == 2
    # A strided view, such as GPT-2's split queries, would get a kernel 1,000 times slower.
    plain = plain and weight.is_contiguous() and x.dtype == weight.dtype == torch.float32
    return plain and not torch.is_grad_enabled() and x.numel() * len(weight) >= _FEWEST_PRODUCTS


def _linear(
    x: Float[Tensor, "*batch d_in"],
    weight: Float[Tensor, "d_out d_in"],
    bias: Float[Tensor, " d_out"] | None = None,
) -> Float[Tensor, "*batch d_out"]:
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


@cache
def _faster() -> bool:
    """It was timed only on x86, where the default, MKL, wins on Intel's CPUs and loses on AMD's.

    A race at run time would let the last digits of a result differ between runs.
    """
    about = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return x86 and "Intel" not in about.get("cpu_name", "")


@cache
def _works() -> bool:
    """The operator is private to PyTorch, so it is tried first."""
    x = torch.arange(24, dtype=torch.float32, device="cpu").reshape(4, 6)
    try:
        return torch.equal(_linear(x, x, x[:, 0]), x @ x.T + x[:, 0])
    except (AttributeError, RuntimeError):
        return False
