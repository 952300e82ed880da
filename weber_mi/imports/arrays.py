"""Arrays of numbers from elsewhere, and the numbers of their layers."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from safetensors import SafetensorError, deserialize, safe_open

from weber_mi.core.errors import InputError

_LAYER = re.compile(
    r"(?i)(?:l|layers?)?[ _.-]?(\d{1,4})(?:\.0)?|blocks\.(\d+)\.hook_resid_(pre|post)"
)


def as_array(given: Any) -> np.ndarray:
    """Finite floats from an array, a tensor, or a .npy or .safetensors file."""
    try:
        if isinstance(given, str | Path):
            path = Path(given).expanduser()
            (given,) = _tensors(path) if path.suffix == ".safetensors" else [np.load(path)]
        array = np.asarray(given.detach().float().cpu() if hasattr(given, "detach") else given)
        array = array if array.dtype.kind == "f" else array.astype(float)
    except (OSError, EOFError, ValueError, TypeError, SafetensorError) as error:
        raise InputError(
            f"That is not one array of numbers ({error}). Save it with numpy.save, in FP32."
        ) from error
    if not (array.size and np.isfinite(array).all()):
        raise InputError("The array is empty, or has missing or infinite values. Give them all.")
    return array


def _tensors(path: Path) -> list[np.ndarray]:
    """A file's tensors. NumPy has no BF16, which is the upper half of FP32."""
    with safe_open(path, "numpy") as file:
        names = file.keys()
        if {file.get_slice(name).get_dtype() for name in names} != {"BF16"}:
            return [file.get_tensor(name) for name in names]
    return [
        (np.frombuffer(raw["data"], "<u2").astype(np.uint32) << 16)
        .view(np.float32)
        .reshape(raw["shape"])
        for _, raw in deserialize(path.read_bytes())
    ]


def layer_numbers(labels: Iterable[Any]) -> Int[np.ndarray, " row"]:
    """The layer that each label names, as 3, "3", "layer_3" and "blocks.2.hook_resid_post" do."""
    texts, numbers = list(map(str, labels)), {}
    for text in (distinct := dict.fromkeys(texts)):
        if match := _LAYER.fullmatch(text.strip()):
            numbers[text] = int(match[1] or match[2]) + (match[3] == "post")
        elif len(distinct) == 1:
            numbers[text] = 0
        else:
            raise InputError(
                f"The layer {text!r} has no number. Number the layers, with 0 for the embedding."
            )
    return np.array([numbers[text] for text in texts])


def selection(layers: Iterable[int]) -> list[int] | None:
    """The distinct layers in order, or None if they are all from 0 up."""
    distinct = sorted(set(map(int, layers)))
    return None if distinct == list(range(len(distinct))) else distinct
