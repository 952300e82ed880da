"""Read a checkpoint with transformers: all of its weights, and no code that wasn't asked for."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PreTrainedTokenizerFast,
)
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.utils import cached_file, find_adapter_config_file

from weber_mi.core import notes
from weber_mi.core.errors import InputError, WeberError
from weber_mi.hooks.engine.devices import out_of_memory
from weber_mi.hooks.kinds import TWO_WAY, Kind, kind_of
from weber_mi.hooks.loading.sources import (
    MERGE_ADAPTER,
    Source,
    explained_hub_errors,
    fetch_weights,
    lfs_pointers,
    without_secrets,
)

_TOKENIZER_TRIAL = (
    "The number 1234567 is larger than 89.",
    "Which is more: A) 1,000.5 km or B) $25?\nAnswer: A",
    "It's 3/4 of 60% in the year 1732, isn't it?",
)
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_AUTO: dict[Kind, Any] = {
    "decoder": AutoModelForCausalLM,
    "encoder": AutoModelForMaskedLM,
    "encoder-decoder": AutoModelForSeq2SeqLM,
}


def pin(source: Source, trust: bool) -> dict[str, Any]:
    """The revision and trust for every Auto class, which otherwise may ask on the terminal."""
    return {"revision": None if source.local else source.revision, "trust_remote_code": trust}


def read_config(source: Source, pinned: dict[str, Any]) -> Any:
    """The config of a model that weber_mi can read."""
    config = AutoConfig.from_pretrained(source.id, **pinned)
    known_kind(config, source.id)
    return config


def read_tokenizer(source: Source, pinned: dict[str, Any]) -> Any:
    """The tokenizer, which gives the ids of the checkpoint's tokenizer.json if there is one.

    transformers rebuilds a tokenizer from the name of its class, and some checkpoints name a class
    that splits text in another way than they were trained with.
    """
    expected = _ids_by_file(source, pinned["revision"])
    tokenizer = AutoTokenizer.from_pretrained(source.id, **pinned)
    if expected is None or _trial_ids(tokenizer) == expected:
        return tokenizer
    literal = PreTrainedTokenizerFast.from_pretrained(source.id, revision=pinned["revision"])
    if _trial_ids(literal) != expected:
        raise InputError(
            f"transformers does not give the token ids of {source.id}'s tokenizer.json. Build the "
            "tokenizer yourself, and pass it to weber_mi.wrap."
        )
    # The class may have supplied special tokens that the checkpoint's files leave out.
    for name, token in tokenizer.special_tokens_map.items():
        if name not in literal.special_tokens_map and token in literal.get_vocab():
            setattr(literal, name, token)
    notes.tell(
        "",
        f"{type(tokenizer).__name__} gives other token ids than {source.label}'s tokenizer.json, "
        "so that file is used as it stands.",
    )
    return literal


def without_weights(config: Any, pinned: dict[str, Any]) -> Any:
    """The model on the meta device, which shows its size and its class."""
    build: Any
    own = getattr(config, "auto_map", {}).get(_auto_class(config).__name__)
    if own and pinned["trust_remote_code"]:
        # `from_config` would fetch the newest code, whatever the revision of the weights.
        build = get_class_from_dynamic_module(own, config.name_or_path, revision=pinned["revision"])
    else:
        build = partial(_auto_class(config).from_config, trust_remote_code=False)
    with torch.device("meta"):
        return build(copy.deepcopy(config))


def trained(source: Source, config: Any, options: dict[str, Any]) -> Any:
    """The model with its weights, none of which may be missing."""
    # With peft installed, transformers would apply an adapter, and without it ignore one.
    if find_adapter_config_file(source.id, revision=options["revision"]):
        raise InputError(f"{source.id} holds an adapter, such as a LoRA. {MERGE_ADAPTER}")
    if not source.local:
        fetch_weights(source)
    network, report = _auto_class(config).from_pretrained(
        source.id, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    lacking = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    # An encoder's head is never run, and a checkpoint for embeddings has none.
    body = f"{network.base_model_prefix}." if kind_of(config) == "encoder" else ""
    if random := sorted(name for name in lacking if name.startswith(body)):
        raise InputError(
            f"{source.id} lacks {len(random)} weights of the shape that its config gives, among "
            f"them {random[0]}, which would be random. Give a complete language model."
        )
    return network


def weights_digest(model: torch.nn.Module) -> str:
    """A digest of the weights in their dtype, whatever files they came in.

    Each row is summed on its device as integers that wrap round, which is exact and copies nothing.
    """
    total = hashlib.sha256()
    for weight in model.parameters():
        if not weight.is_meta:
            bits = weight.data.view(_INTEGERS[weight.dtype.itemsize])
            total.update(bits.sum(dim=-1, dtype=bits.dtype).cpu().numpy().tobytes())
    return total.hexdigest()[:16]


def known_kind(config: Any, name: str) -> Kind:
    """The kind of a model, unless it is of a family that would be misread."""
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
    """Turn whatever a library raises at a damaged or unusual checkpoint into advice."""
    try:
        with explained_hub_errors(source.id, source.revision):
            yield
    except WeberError:
        raise
    except Exception as error:
        if out_of_memory(error):
            raise InputError(
                f"{source.id} does not fit in memory. Use another --device or a smaller model."
            ) from error
        if pointers := lfs_pointers(source):
            raise InputError(
                f"{source.id} holds only a git-lfs pointer in place of {pointers[0]}. Run "
                "`git lfs pull` in it."
            ) from None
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


def _auto_class(config: Any) -> Any:
    """The class that loads a model. Ministral-3, say, has none for its text without its vision."""
    text_only = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    if not text_only and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    return _AUTO[kind_of(config)]


def _trial_ids(tokenizer: Any) -> list[list[int]]:
    return tokenizer(list(_TOKENIZER_TRIAL), add_special_tokens=False)["input_ids"]


@lru_cache(maxsize=8)
def _ids_by_file(source: Source, revision: str | None) -> list[list[int]] | None:
    """The sample's ids by tokenizer.json alone. A run's twins need not parse it again."""
    path = cached_file(
        source.id, "tokenizer.json", revision=revision, _raise_exceptions_for_missing_entries=False
    )
    if path is None:
        return None
    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in _TOKENIZER_TRIAL]
