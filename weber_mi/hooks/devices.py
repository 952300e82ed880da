"""Choose a device and a dtype, and fit a model and its batches into its memory."""

from functools import cache
from typing import Any

import psutil
import torch

from weber_mi.core.errors import InputError, NotApplicable, unknown
from weber_mi.hooks.kinds import Kind

DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}
_SHORT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
SPREAD = "auto"
"""As a device: all the GPUs, with the blocks spread over them."""
_BATCH_BYTES = 512 * 2**20
_CPU_BATCH_TOKENS = 768
"""More would not be faster: a CPU's batch should stay within its caches."""


def choose_device(requested: str | torch.device | None) -> torch.device:
    """The GPU when there is one. PyTorch's ROCm builds call theirs "cuda" too."""
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if requested in (None, SPREAD):
        return torch.device(next(kind for kind, count in counts.items() if count))
    kind, _, index = str(requested).partition(":")
    if kind not in counts or (index and not index.isdigit()):
        raise unknown("device", str(requested), [*counts, SPREAD])
    if int(index or 0) >= counts[kind]:
        raise InputError(
            f"The device {requested} is not available: PyTorch {torch.__version__} sees "
            f"{counts[kind]} of that kind. Check the driver and that this PyTorch build supports "
            "your GPU, or use --device cpu."
        )
    return torch.device(requested)


def choose_dtype(
    requested: str | torch.dtype | None, device: torch.device, kind: Kind = "decoder"
) -> str:
    """The name of the dtype: by default FP16 on a GPU, and FP32 on a CPU or for T5."""
    if requested is None:
        return "float32" if device.type == "cpu" or kind == "encoder-decoder" else "float16"
    name = str(requested).removeprefix("torch.")
    name = _SHORT_NAMES.get(name, name)
    if name not in DTYPES:
        raise unknown("dtype", name, DTYPES)
    check_range(DTYPES[name], kind)
    return name


def check_range(dtype: torch.dtype, kind: Kind) -> None:
    """T5 clips its stream where it overflows, so the result would be finite but wrong."""
    if dtype == torch.float16 and kind == "encoder-decoder":
        raise NotApplicable("T5's stream outgrows float16, so use --dtype float32 or bfloat16.")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return psutil.virtual_memory().available


def check_fits(name: str, needed: float, dtype: str, device: torch.device, spread: bool) -> None:
    every = (torch.device("cuda", i) for i in range(torch.cuda.device_count()))
    free = sum(map(free_bytes, every)) if spread and device.type == "cuda" else free_bytes(device)
    if needed > free:
        halve = "--dtype bfloat16 (half the size), " if dtype == "float32" else ""
        raise InputError(
            f"{name} needs {needed / 2**30:,.1f} GiB for its weights in {dtype}, but {device} has "
            f"{free / 2**30:,.1f} GiB free. Use {halve}--quantise 4, --device auto for "
            "several GPUs, or a smaller model."
        )


def batch_budget(cfg: Any, device: torch.device, row_tokens: int) -> tuple[int, int]:
    """How many tokens a batch may hold, and at how many of them it may compute logits."""
    allowed = min(_BATCH_BYTES, free_bytes(device) // 2)
    hidden = 3 * (cfg.d_mlp or 4 * cfg.d_model) + 10 * cfg.d_model
    # Attention scores and logits are in FP32, and about three copies of each are alive at once.
    tokens = allowed // (hidden * cfg.dtype.itemsize + 12 * cfg.n_heads * row_tokens)
    most = _CPU_BATCH_TOKENS if device.type == "cpu" else tokens
    return min(tokens, most), min(allowed // (12 * cfg.d_vocab), most // 3)


@cache
def keep_freed_memory() -> None:
    """Spare a CPU's batches the page faults that cost a tenth of their time.

    glibc hands free memory back to the system once it exceeds twice the largest block that was
    freed so far, counting blocks of up to 32 MiB. This frees such a block.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for this."""
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        each in str(error) for each in words
    )
