"""Quantised weights: how to ask transformers for them, and how much memory a model then takes."""

import copy
import logging
from importlib.util import find_spec
from typing import Any

import torch
from transformers import BitsAndBytesConfig
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import AutoHfQuantizer

from weber_mi.core.errors import InputError
from weber_mi.hooks.engine.devices import DTYPES

_LINEAR_ONLY = ("bitsandbytes", "gptq", "awq")
"""Methods that leave fused experts, which are no linear layers, in full precision."""
OUTLIER_THRESHOLD = 1e-6
"""In 8 bits, bitsandbytes also rounds the activations, but for the features that exceed this
somewhere in the batch. Here all do, so only the weights are rounded and the batch plays no part."""


def check_request(bits: int | None, trained: bool) -> None:
    """Refuse a `quantise` that can't be had, before anything is downloaded."""
    if bits not in (None, 4, 8) or (bits and not trained):
        raise InputError(
            "Only a trained model can be quantised, to 4 or 8 bits. Give one of those."
        )
    if bits and not find_spec("bitsandbytes"):
        raise InputError("Quantising needs bitsandbytes: pip install bitsandbytes")


def loading_options(bits: int | None, dtype: str) -> dict[str, Any]:
    """The arguments with which `from_pretrained` quantises a model as it loads it."""
    if bits is None:
        return {}
    logging.getLogger("bitsandbytes.autograd._functions").addFilter(_is_news)
    four = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": DTYPES[dtype]}
    options: Any = (
        {"load_in_4bit": True, **four}
        if bits == 4
        else {"load_in_8bit": True, "llm_int8_threshold": OUTLIER_THRESHOLD}
    )
    return {"quantization_config": BitsAndBytesConfig(**options)}


def _is_news(record: logging.LogRecord) -> bool:
    """Drop the notice of a cast that bitsandbytes would log for every layer of every pass."""
    return not record.getMessage().startswith("MatMul8bitLt: inputs will be cast")


def stored_as(config: Any) -> dict[str, Any] | None:
    """The settings with which a checkpoint is already quantised, if it is."""
    parts = (config, config.get_text_config())
    return next(filter(None, (vars(part).get("quantization_config") for part in parts)), None)


def in_full_precision(config: Any) -> Any:
    """A copy of a config that says nothing of quantisation, as an untrained twin needs."""
    config = copy.deepcopy(config)
    for part in (config, config.get_text_config()):
        vars(part).pop("quantization_config", None)
    return config


def weight_bytes(
    empty: Any, dtype: str, bits: int | None, stored: dict[str, Any] | None = None
) -> float:
    """The memory that the weights of `empty` take, if quantised to `bits` or as they are `stored`.

    The embeddings are never quantised.
    """
    if stored and bits:
        raise InputError("This checkpoint is already quantised. Leave out --quantise.")
    method, bits = _in_memory(stored) if stored else ("bitsandbytes", bits)
    head = empty.get_output_embeddings()
    size = DTYPES[dtype].itemsize
    layers = (m for m in empty.modules() if isinstance(m, torch.nn.Linear | Conv1D))
    linear = sum(layer.weight.numel() for layer in layers if layer is not head)
    experts = sum(weight.numel() for weight in empty.parameters() if weight.ndim == 3)
    packed = (0 if method == "mxfp4" else linear) + (0 if method in _LINEAR_ONLY else experts)
    return (empty.num_parameters() - packed) * size + packed * (bits / 8 if bits else size)


def _in_memory(stored: dict[str, Any]) -> tuple[str, int | None]:
    """A quantised checkpoint's method and bits. It has none where transformers must unpack it."""
    quantiser = AutoHfQuantizer.from_config(copy.deepcopy(stored), pre_quantized=True)
    quantiser.validate_environment(device_map=None, weights_only=True)
    settings = quantiser.quantization_config
    method = getattr(settings.quant_method, "value", settings.quant_method)
    if getattr(settings, "dequantize", False):
        return method, None
    if "fp8" in method or getattr(settings, "load_in_8bit", False):
        return method, 8
    # Where a method does not say, the fewest that are common, so that nothing that fits is refused.
    return method, getattr(settings, "bits", 4)
