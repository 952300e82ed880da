"""`load` a model by name, or `wrap` one that is already in memory."""

import copy
import hashlib
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import (
    AutoConfig,
    AutoTokenizer,
    PreTrainedModel,
)

from weber_mi.core.errors import InputError
from weber_mi.hooks import checkpoints
from weber_mi.hooks.devices import (
    DTYPES,
    SPREAD,
    check_fits,
    check_range,
    choose_device,
    choose_dtype,
)
from weber_mi.hooks.encoding import Encoder
from weber_mi.hooks.kinds import Kind, is_stock
from weber_mi.hooks.model import LanguageModel
from weber_mi.hooks.sources import Source, resolve
from weber_mi.stimuli.domain import PAPER_SEED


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

    The default is FP16 on the GPU if there is one (T5 gets FP32), and FP32 on the CPU otherwise.
    The device "auto" spreads a model over all the GPUs, and `quantise` keeps its blocks in 4 or 8
    bits. `untrained` is a seed: the model then has the same architecture and tokenizer, but freshly
    drawn weights. Code that comes with a model runs only with `trust_remote_code`.
    """
    if isinstance(untrained, bool):
        # False must not pass for the seed 0.
        untrained = PAPER_SEED if untrained else None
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
    pinned = checkpoints.pin(source, trust_remote_code)
    with checkpoints.explained_errors(source):
        config = AutoConfig.from_pretrained(source.id, **pinned)
        kind = checkpoints.known_kind(config, source.id)
        precision = choose_dtype(dtype, place, kind)
        empty = checkpoints.without_weights(config, kind, pinned)
        needed = checkpoints.weight_bytes(empty, precision, quantise)
        check_fits(source.id, needed, precision, place, device == SPREAD)
        tokenizer = AutoTokenizer.from_pretrained(source.id, **pinned)
        options: dict[str, Any] = {
            "dtype": DTYPES[precision],
            "device_map": SPREAD if device == SPREAD else place,
            "attn_implementation": "eager",
        }
        if untrained is None:
            options |= checkpoints.quantisation(quantise, precision) | pinned
            # Weights that need no conversion are used where the file is mapped, at no cost.
            converted = place.type == "cpu" and (quantise or config.dtype != DTYPES[precision])
            with checkpoints.one_tensor_at_a_time() if converted else nullcontext():
                network = checkpoints.trained(source, kind, options)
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
    # Only the checkpoint shows that flan-t5's unembedding is a matrix of its own.
    parameters = (empty if quantise else network).num_parameters()
    return _assemble(_bridge(network), tokenizer, source.name + how, parameters)


def load_kind(source: Source, trust_remote_code: bool = False) -> Kind:
    with checkpoints.explained_errors(source):
        pinned = checkpoints.pin(source, trust_remote_code)
        return checkpoints.known_kind(AutoConfig.from_pretrained(source.id, **pinned), source.id)


def load_encoder(source: Source, trust_remote_code: bool = False) -> Encoder:
    """The tokenizer as `load` uses it, without the weights."""
    pinned = checkpoints.pin(source, trust_remote_code)
    with checkpoints.explained_errors(source):
        config = AutoConfig.from_pretrained(source.id, **pinned)
        checkpoints.known_kind(config, source.id)
        return Encoder(AutoTokenizer.from_pretrained(source.id, **pinned), config)


def wrap(model: Any, tokenizer: Any = None, *, name: str | None = None) -> LanguageModel:
    """Use a TransformerBridge, a HookedTransformer or a transformers model as it is.

    `tokenizer` defaults to the model's own. A direction applies only to the model of its `name`.
    """
    if isinstance(model, PreTrainedModel):
        checkpoints.known_kind(model.config, type(model).__name__)
        origin = model.name_or_path
        if tokenizer is None and origin:
            with checkpoints.explained_errors(Source(origin, "main", local=False)):
                tokenizer = AutoTokenizer.from_pretrained(origin, trust_remote_code=False)
        # A bridge rewrites the modules that it is given, so it gets a copy that shares the weights.
        weights = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        model = _bridge(copy.deepcopy(model, weights))
    elif hasattr(model, "run_with_hooks") and hasattr(model, "cfg"):
        origin = model.cfg.model_name
        tokenizer = model.tokenizer if tokenizer is None else tokenizer
        if hasattr(model, "original_model"):
            checkpoints.known_kind(model.original_model.config, origin)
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
    expected = None if is_stock(network) else _logits(network, network.config, network.device)
    try:
        bridge = build_bridge_from_module(network, architecture, hf_config=network.config).eval()
    except ValueError as error:
        raise InputError(
            f"TransformerLens can't wrap {architecture}. Use a model that it supports."
        ) from error
    # TransformerLens 3.9 adds attention weights to a T5 block's outputs. transformers takes 3.
    for block in network.decoder.block if network.config.is_encoder_decoder else ():
        block.register_forward_hook(lambda m, _, out: (*out[:2], out[3]) if len(out) == 5 else out)
    # The bridge goes by the class's name and computes attention itself, whatever the code says.
    if expected is not None:
        gap = (_logits(bridge, network.config, network.device) - expected).norm()
        if not gap <= expected.norm() * (1e-3 if network.dtype.itemsize >= 4 else 0.05):
            raise InputError(
                f"TransformerLens does not reproduce this model's own code for {architecture}. "
                "Use a model that transformers itself implements."
            )
    return bridge


@torch.no_grad()
def _logits(model: Any, config: Any, device: torch.device) -> Float[Tensor, "1 pos vocab"]:
    ids = torch.arange(4, 20, device=device)[None]
    output = model.eval()(ids, **{"decoder_input_ids": ids} if config.is_encoder_decoder else {})
    return getattr(output, "logits", output).float()
