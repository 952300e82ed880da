"""Choose a device and a dtype, and refuse a model that won't fit."""

import psutil
import torch

from weber_mi.core.errors import InputError, unknown

DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}
_SHORT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}


def choose_device(requested: str | torch.device | None) -> torch.device:
    """The GPU when there is one. PyTorch's ROCm builds call theirs "cuda" too."""
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if requested is None:
        return torch.device(next(kind for kind, count in counts.items() if count))
    kind, _, index = str(requested).partition(":")
    if kind not in counts or (index and not index.isdigit()):
        raise unknown("device", str(requested), counts)
    if int(index or 0) >= counts[kind]:
        raise InputError(
            f"The device {requested} is not available: PyTorch {torch.__version__} sees "
            f"{counts[kind]} of that kind. Check the driver and that this PyTorch build supports "
            "your GPU, or use --device cpu."
        )
    return torch.device(requested)


def choose_dtype(requested: str | torch.dtype | None, device: torch.device) -> str:
    """The name of the dtype: by default FP16 on a GPU and FP32 on a CPU."""
    if requested is None:
        return "float32" if device.type == "cpu" else "float16"
    name = str(requested).removeprefix("torch.")
    name = _SHORT_NAMES.get(name, name)
    if name not in DTYPES:
        raise unknown("dtype", name, DTYPES)
    return name


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return psutil.virtual_memory().available


def check_fits(name: str, parameters: int, dtype: str, device: torch.device) -> None:
    needed, free = parameters * DTYPES[dtype].itemsize, free_bytes(device)
    if needed > free:
        halve = "--dtype bfloat16 (half the size), " if dtype == "float32" else ""
        raise InputError(
            f"{name} needs {needed / 2**30:,.1f} GiB for its weights in {dtype}, but {device} has "
            f"{free / 2**30:,.1f} GiB free. Use {halve}another --device or a smaller model."
        )
