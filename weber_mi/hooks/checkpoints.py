"""Read a checkpoint with transformers: all of its weights, and no code that wasn't asked for."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from safetensors import SafetensorError, safe_open
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    BitsAndBytesConfig,
)
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from weber_mi.core.errors import InputError, WeberError
from weber_mi.hooks.devices import (
    DTYPES,
)
from weber_mi.hooks.kinds import TWO_WAY, Kind, kind_of
from weber_mi.hooks.sources import Source, explained_hub_errors, without_secrets

_AUTO: dict[Kind, Any] = {
    "decoder": AutoModelForCausalLM,
    "encoder": AutoModelForMaskedLM,
    "encoder-decoder": AutoModelForSeq2SeqLM,
}


def pin(source: Source, trust: bool) -> dict[str, Any]:
    """Every Auto class must be told about remote code: by default it asks on the terminal."""
    return {"revision": None if source.local else source.revision, "trust_remote_code": trust}


def without_weights(config: Any, kind: Kind, pinned: dict[str, Any]) -> Any:
    build: Any
    own = getattr(config, "auto_map", {}).get(_AUTO[kind].__name__)
    if own and pinned["trust_remote_code"]:
        # `from_config` would fetch the newest code, whatever the revision of the weights.
        build = get_class_from_dynamic_module(own, config.name_or_path, revision=pinned["revision"])
    else:
        build = partial(_AUTO[kind].from_config, trust_remote_code=False)
    with torch.device("meta"):
        return build(copy.deepcopy(config))


def trained(source: Source, kind: Kind, options: dict[str, Any]) -> Any:
    network, report = _AUTO[kind].from_pretrained(
        source.id, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    lacking = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    # An encoder's head is never run, and a checkpoint for embeddings has none.
    body = f"{network.base_model_prefix}." if kind == "encoder" else ""
    if random := sorted(name for name in lacking if name.startswith(body)):
        raise InputError(
            f"{source.id} lacks {len(random)} weights of the shape that its config gives, among "
            f"them {random[0]}, which would be random. Give a complete language model."
        )
    return network


@contextmanager
def one_tensor_at_a_time() -> Iterator[None]:
    """A mapped checkpoint stays in memory beside its converted copy, which doubles the peak.

    transformers reads it piecewise only on Windows and MPS, and has no option to do so elsewhere.
    """

    def unmapped(*args: Any, **options: Any) -> Any:
        return safe_open(*args, **options | {"backend": "pread"})

    with (
        patch("transformers.modeling_utils.safe_open", unmapped, create=True),
        patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),
    ):
        yield


def weight_bytes(empty: Any, dtype: str, bits: int | None) -> float:
    """The embeddings are never quantised."""
    ends = {empty.get_input_embeddings().weight, empty.get_output_embeddings().weight}
    whole, size = sum(each.numel() for each in ends), DTYPES[dtype].itemsize
    return whole * size + (empty.num_parameters() - whole) * (bits / 8 if bits else size)


def quantisation(bits: int | None, dtype: str) -> dict[str, Any]:
    if bits is None:
        return {}
    four = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": DTYPES[dtype]}
    # With outliers handled apart, an 8-bit result would depend on what else is in the batch.
    options: Any = (
        {"load_in_4bit": True, **four}
        if bits == 4
        else {"load_in_8bit": True, "llm_int8_threshold": 0.0}
    )
    return {"quantization_config": BitsAndBytesConfig(**options)}


def known_kind(config: Any, name: str) -> Kind:
    # transformers would load any encoder as a causal model, with attention that looks both ways.
    encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", 0)
    if (encoder or config.is_encoder_decoder) and config.model_type not in TWO_WAY:
        raise InputError(
            f"{name} is an encoder or an encoder-decoder of the family {config.model_type}, which "
            f"weber_mi can't read. Use a decoder-only model, or one of: {', '.join(TWO_WAY)}."
        )
    return kind_of(config)


@contextmanager
def explained_errors(source: Source) -> Iterator[None]:
    try:
        with explained_hub_errors(source.id, source.revision):
            yield
    except WeberError:
        raise
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise InputError(
            f"{source.id} does not fit in memory. Use another --device or a smaller model."
        ) from error
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        # transformers has no error of its own for this.
        if "trust_remote_code=True" in str(error):
            raise InputError(
                f"{source.id} needs code of its own, which was not run. If you trust its makers, "
                "pass --trust-remote-code or, in Python, trust_remote_code=True."
            ) from None
        cause = without_secrets(str(error).strip().partition("\n")[0])
        raise InputError(
            f"{source.id} could not be loaded: {cause} Check that it is a complete language model "
            "with its tokenizer."
        ) from None
