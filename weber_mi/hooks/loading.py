"""`load` a model by name, or `wrap` one that is already in memory."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    PreTrainedModel,
)

from weber_mi.core.errors import InputError, WeberError
from weber_mi.hooks.devices import (
    DTYPES,
    SPREAD,
    check_fits,
    check_range,
    choose_device,
    choose_dtype,
)
from weber_mi.hooks.encoding import Encoder
from weber_mi.hooks.kinds import TWO_WAY, Kind, kind_of
from weber_mi.hooks.model import LanguageModel
from weber_mi.hooks.sources import Source, explained_hub_errors, resolve, without_secrets

_AUTO: dict[Kind, Any] = {
    "decoder": AutoModelForCausalLM,
    "encoder": AutoModelForMaskedLM,
    "encoder-decoder": AutoModelForSeq2SeqLM,
}


def load(
    model: str | Path | Source = "gpt2",
    *,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    quantise: int | None = None,
    untrained: int | None = None,
    trust_remote_code: bool = False,
) -> LanguageModel:
    """Load an alias, a Hugging Face id or a folder as a TransformerBridge.

    The default is FP16 on the GPU if there is one, and FP32 on the CPU otherwise. The device "auto"
    spreads a model over all the GPUs, and `quantise` keeps its blocks in 4 or 8 bits. `untrained`
    is a seed: the model then has the same architecture and tokenizer, but freshly drawn weights.
    Code that comes with a model runs only with `trust_remote_code`.
    """
    if quantise not in (None, 4, 8) or (quantise and untrained is not None):
        raise InputError(
            "Only a trained model can be quantised, to 4 or 8 bits. Give one of those."
        )
    if quantise and not find_spec("bitsandbytes"):
        raise InputError(
            'Quantising needs bitsandbytes. In the checkout: pip install ".[quantise]"'
        )
    place = choose_device(device)
    source = model if isinstance(model, Source) else resolve(model, revision)
    pinned = _pinned(source, trust_remote_code)
    with _explained_load_errors(source):
        config = AutoConfig.from_pretrained(source.id, **pinned)
        kind = _known_kind(config, source.id)
        precision = choose_dtype(dtype, place, kind)
        empty = _without_weights(config, kind, pinned)
        check_fits(
            source.id, _bytes(empty, precision, quantise), precision, place, device == SPREAD
        )
        tokenizer = AutoTokenizer.from_pretrained(source.id, **pinned)
        options: dict[str, Any] = {
            "dtype": DTYPES[precision],
            "device_map": SPREAD if device == SPREAD else place,
            "attn_implementation": "eager",
        }
        if untrained is None:
            network = _trained(source, kind, options | _quantisation(quantise, precision) | pinned)
            how = f", in {quantise} bits" if quantise else ""
        else:
            with torch.random.fork_rng(range(torch.cuda.device_count())):
                torch.manual_seed(untrained)
                # Weights that a checkpoint lacks are drawn as at the start of training.
                network = type(empty).from_pretrained(
                    None, config=empty.config, state_dict={}, **options
                )
            # Each kind of device, and each dtype, draws other weights from the same seed.
            how = f", untrained from seed {untrained} on {place.type} in {precision}"
    return _assemble(_bridge(network), tokenizer, source.name + how, empty.num_parameters())


def load_encoder(source: Source, trust_remote_code: bool = False) -> Encoder:
    """The tokenizer as `load` uses it, without the weights."""
    pinned = _pinned(source, trust_remote_code)
    with _explained_load_errors(source):
        config = AutoConfig.from_pretrained(source.id, **pinned)
        _known_kind(config, source.id)
        return Encoder(AutoTokenizer.from_pretrained(source.id, **pinned), config)


def wrap(model: Any, tokenizer: Any = None, *, name: str | None = None) -> LanguageModel:
    """Use a TransformerBridge, a HookedTransformer or a transformers model as it is.

    `tokenizer` defaults to the model's own. A direction applies only to the model of its `name`.
    """
    if isinstance(model, PreTrainedModel):
        _known_kind(model.config, type(model).__name__)
        origin = model.name_or_path
        if tokenizer is None and origin:
            with _explained_load_errors(Source(origin, "main", local=False)):
                tokenizer = AutoTokenizer.from_pretrained(origin, trust_remote_code=False)
        # A bridge rewrites the modules that it is given, so it gets a copy that shares the weights.
        weights = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        model = _bridge(copy.deepcopy(model, weights))
    elif hasattr(model, "run_with_hooks") and hasattr(model, "cfg"):
        origin = model.cfg.model_name
        tokenizer = model.tokenizer if tokenizer is None else tokenizer
        if hasattr(model, "original_model"):
            _known_kind(model.original_model.config, origin)
        elif model.cfg.attention_dir != "causal" or hasattr(model, "decoder"):
            raise InputError(f"Can't wrap a {type(model).__name__}. Load it with weber_mi.load.")
    else:
        raise InputError(
            f"Can't wrap a {type(model).__name__}. Pass a TransformerBridge, a HookedTransformer "
            "or a transformers model, or use weber_mi.load for a name."
        )
    if tokenizer is None:
        raise InputError("This model carries no tokenizer. Pass one: wrap(model, tokenizer).")
    # Models built in memory share a placeholder name, so a sample of weights tells them apart.
    sample = [p.detach().flatten()[:64].tolist() for p in model.parameters() if not p.is_meta]
    digest = hashlib.sha256(repr(sample).encode()).hexdigest()
    return _assemble(model, tokenizer, name or f"{origin or 'model'}@{digest[:12]}")


def _pinned(source: Source, trust: bool) -> dict[str, Any]:
    """Every Auto class must be told about remote code: by default it asks on the terminal."""
    return {"revision": None if source.local else source.revision, "trust_remote_code": trust}


def _without_weights(config: Any, kind: Kind, pinned: dict[str, Any]) -> Any:
    auto, trust = _AUTO[kind], pinned["trust_remote_code"]
    remote = trust and auto.__name__ in getattr(config, "auto_map", ())
    code = {"code_revision": pinned["revision"]} if remote else {}
    with torch.device("meta"):
        return auto.from_config(copy.deepcopy(config), trust_remote_code=trust, **code)


def _trained(source: Source, kind: Kind, options: dict[str, Any]) -> Any:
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


def _bytes(empty: Any, dtype: str, bits: int | None) -> float:
    """The embeddings are never quantised."""
    ends = {empty.get_input_embeddings().weight, empty.get_output_embeddings().weight}
    whole, size = sum(each.numel() for each in ends), DTYPES[dtype].itemsize
    return whole * size + (empty.num_parameters() - whole) * (bits / 8 if bits else size)


def _quantisation(bits: int | None, dtype: str) -> dict[str, Any]:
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


def _assemble(
    model: Any, tokenizer: Any, name: str, parameters: int | None = None
) -> LanguageModel:
    # A folder without tokenizer files loads as a tokenizer of special tokens only.
    ids = tokenizer("The number 12", add_special_tokens=False)["input_ids"]
    if not ids or max(ids) >= model.cfg.d_vocab or tokenizer.unk_token_id in ids:
        raise InputError(
            f"The tokenizer of {name} is missing or belongs to another model. Save the model's "
            "own tokenizer in its folder with tokenizer.save_pretrained."
        )
    lm = LanguageModel(model, tokenizer, name, parameters)
    check_range(lm.executor.dtype, lm.kind)
    return lm


def _bridge(network: Any) -> Any:
    # The tokenizer stays ours: the bridge would reload it and make it add a second BOS.
    architecture = type(network).__name__
    network.set_attn_implementation("eager")
    try:
        return build_bridge_from_module(network, architecture, hf_config=network.config).eval()
    except ValueError as error:
        raise InputError(
            f"TransformerLens can't wrap {architecture}. Use a model that it supports."
        ) from error


def _known_kind(config: Any, name: str) -> Kind:
    # transformers would load any encoder as a causal model, with attention that looks both ways.
    encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", 0)
    if (encoder or config.is_encoder_decoder) and config.model_type not in TWO_WAY:
        raise InputError(
            f"{name} is an encoder or an encoder-decoder of the family {config.model_type}, which "
            f"weber_mi can't read. Use a decoder-only model, or one of: {', '.join(TWO_WAY)}."
        )
    return kind_of(config)


@contextmanager
def _explained_load_errors(source: Source) -> Iterator[None]:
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
