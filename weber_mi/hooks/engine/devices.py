"""Choose a device and a dtype, and fit a model and its batches into its memory."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

from weber_mi.core.errors import InputError, unknown
from weber_mi.hooks.errors import UnsupportedDtype
from weber_mi.hooks.kinds import Kind

DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}
_SHORT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
CPU_DTYPE, GPU_DTYPE = "float32", "float16"
"""The default dtype on each kind of device."""
SPREAD = "auto"
"""As a device: all the GPUs, with the blocks spread over them."""
_CPU_BATCH_TOKENS = 768
"""More would not be faster: a CPU's batch should stay within its caches."""
_GPU_BATCH_TOKENS = 16384
"""Enough that a GPU's work on an 8B model should far outlast the Python that starts it."""
_CPU_BATCH_BYTES, _GPU_BATCH_BYTES = 2**29, 2**33
_NARROWEST_ROW, _WIDEST_ROW = 80, 512
_LACKS_DTYPE = re.compile(
    r"not implemented for '(Half|BFloat16)'|(bfloat16|float16|half)\S* is not supported"
    r"|(not|n't) support (bfloat16|float16|half)",
    re.IGNORECASE,
)
_LACKS_MEMORY = re.compile(
    r"out.of.memory|(can't|cannot) allocate memory|not enough memory|_ALLOC_FAILED|bad_alloc",
    re.IGNORECASE,
)
_AMD_DRIVER = Path("/dev/kfd")


class Budget(NamedTuple):
    """What one batch may hold."""

    tokens: int
    reads: int
    """At how many of the tokens it may be asked for logits."""
    logits: int
    """For how many of those the logits may be in memory at once."""
    values: int
    """How many vectors it may keep from its hook points."""
    row: int
    """The cells in a tree. A wider one shares more and pads less, but attends to more."""
    overhead: int
    """How many tokens cost as much time as starting one more pass."""


def gpus() -> list[torch.device]:
    """The cards that PyTorch can use. It also counts those whose driver is too old for it."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.device("cuda", index) for index in range(count)]


def choose_device(requested: str | torch.device | None) -> torch.device:
    """The device asked for or else the GPU, if there is one. ROCm builds call theirs "cuda" too."""
    counts = {
        "cuda": len(gpus()),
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
        if kind == "encoder-decoder":
            return "float32"
        return CPU_DTYPE if device.type == "cpu" else GPU_DTYPE
    name = str(requested).removeprefix("torch.")
    name = _SHORT_NAMES.get(name, name)
    if name not in DTYPES:
        raise unknown("dtype", name, DTYPES)
    check_range(DTYPES[name], kind)
    return name


def check_range(dtype: torch.dtype, kind: Kind) -> None:
    """Refuse T5 in FP16. It clips its stream on overflow, so results would be finite but wrong."""
    if dtype == torch.float16 and kind == "encoder-decoder":
        raise UnsupportedDtype(
            "T5's activations overflow float16. Use --dtype float32 or bfloat16."
        )


@contextmanager
def explained_dtype_errors(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Turn PyTorch's ways of saying that a device lacks a dtype into `UnsupportedDtype`."""
    try:
        yield
    except (RuntimeError, TypeError) as error:
        if not _LACKS_DTYPE.search(str(error)):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnsupportedDtype(
            f"This model can't run in {dtype} on {device}: {cause}. Use another --dtype."
        ) from error


def device_cautions(requested: str | torch.device | None) -> list[str]:
    """What a user should be told, a sentence or two each, about the device that a run will use."""
    device = choose_device(requested)
    if device.type == "mps":
        return [
            "TransformerLens holds that MPS can give wrong results without an error. Check what "
            "you publish with --device cpu."
        ]
    if device.type == "cpu" and requested in (None, SPREAD) and (maker := _installed_gpu()):
        return [
            f"This machine has {maker} GPU, but PyTorch {torch.__version__} can't use it, so this "
            "runs on the CPU. Install a build of PyTorch for your GPU and its driver, and check "
            "CUDA_VISIBLE_DEVICES."
        ]
    return []


def described(device: torch.device, spread: bool) -> str:
    """A device in words, such as "cuda (NVIDIA H100)". A `spread` model is on all the GPUs."""
    if device.type != "cuda":
        return str(device)
    cards = gpus() if spread else [device]
    return ", ".join(f"{card} ({torch.cuda.get_device_name(card)})" for card in cards)


def _installed_gpu() -> str | None:
    """The maker of a GPU whose driver is installed, whether or not PyTorch can use it."""
    if tool := shutil.which("nvidia-smi"):
        try:
            listed = subprocess.run([tool, "-L"], capture_output=True, text=True, timeout=10).stdout
        except (OSError, subprocess.TimeoutExpired):
            listed = ""
        if listed.startswith("GPU"):
            return "an NVIDIA"
    return "an AMD" if _AMD_DRIVER.exists() else None


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """An array or a CPU's tensor on a device, without waiting for the work that a GPU has queued.

    CUDA has read unpinned memory by the time that the call returns. MPS may not have.
    """
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(np.ascontiguousarray(values))
    return values.to(device, non_blocking=device.type == "cuda")


def input_device(model: torch.nn.Module) -> torch.device:
    """Where a model's inputs go. Offloaded weights have no device, and accelerate fetches them."""
    devices = (weight.device for weight in model.parameters() if not weight.is_meta)
    return next(devices, torch.device("cpu"))


def free_bytes(device: torch.device) -> int:
    """The memory that a device has free, counting what PyTorch's allocator holds in reserve."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free, total = torch.cuda.mem_get_info(device)
        if getattr(torch.cuda.get_device_properties(device), "is_integrated", False):
            # Of unified memory, CUDA counts the system's file cache as taken, though it gives way.
            free = max(free, psutil.virtual_memory().available)
        return min(free + cached, total)
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return psutil.virtual_memory().available


def check_fits(name: str, needed: float, dtype: str, device: torch.device, spread: bool) -> None:
    """Refuse a model whose weights are larger than the free memory, before it is loaded."""
    free = sum(map(free_bytes, gpus() if spread and device.type == "cuda" else [device]))
    if needed > free:
        halve = "--dtype bfloat16 (half the size), " if dtype == "float32" else ""
        without_gpu = "PyTorch finds no GPU. " if device.type == "cpu" and not gpus() else ""
        several = "--device auto for all the GPUs, " if len(gpus()) > 1 and not spread else ""
        raise InputError(
            f"{without_gpu}{name} needs {needed / 2**30:,.1f} GiB for its weights in {dtype}, but "
            f"{device} has {free / 2**30:,.1f} GiB free. Use {halve}{several}--quantise 8 (or the "
            "less accurate 4), a larger GPU or a smaller model."
        )


def batch_budget(cfg: Any, free: int, on_cpu: bool, longest: int) -> Budget:
    """The budget of a model with `free` bytes beside it, for sequences of `longest` tokens."""
    # Rounded down to two binary digits, so that a run that resumes with about as much memory gets
    # the same batches, and so the same rounding.
    half = max(free // 2, 2)
    unit = 2 ** (half.bit_length() - 2)
    allowed = min(half // unit * unit, _CPU_BATCH_BYTES if on_cpu else _GPU_BATCH_BYTES)
    d_mlp = cfg.d_mlp or 4 * cfg.d_model
    stream = 10 * cfg.d_model * cfg.dtype.itemsize
    mlp = 3 * d_mlp * cfg.dtype.itemsize

    def tokens_for(row: int) -> int:
        # Attention scores and logits are in FP32, and about three copies of each are alive at once.
        attention = 12 * cfg.n_heads * (longest + row)
        fitting = allowed // (stream + max(mlp, attention))
        return min(fitting, _CPU_BATCH_TOKENS if on_cpu else _GPU_BATCH_TOKENS)

    # At an eighth of the model's width, attention is about 2% of a token's arithmetic. A batch
    # must have several rows, so that it can be halved.
    row = min(cfg.d_model // 8, _WIDEST_ROW)
    row = max(min(row, tokens_for(row) // 8), _NARROWEST_ROW)
    tokens = tokens_for(row)
    reads = tokens // 3 if on_cpu else tokens
    return Budget(
        tokens=tokens,
        reads=reads,
        logits=min(allowed // (12 * cfg.d_vocab), reads),
        values=allowed // (2 * max(d_mlp, cfg.d_model) * cfg.dtype.itemsize),
        row=row,
        overhead=16 if on_cpu else 1024,
    )


def out_of_memory(error: BaseException) -> bool:
    """Whether an error means that memory ran out. cuBLAS, for one, says so only in words."""
    named = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return named or bool(_LACKS_MEMORY.search(str(error)))
