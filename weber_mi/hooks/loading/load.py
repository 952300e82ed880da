"""`load` a model by name, or `wrap` one that is already in memory."""

import copy
import gc
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import Conv1D, PreTrainedModel

from weber_mi.core import notes
from weber_mi.core.errors import InputError
from weber_mi.hooks.engine.devices import (
    DTYPES,
    SPREAD,
    check_fits,
    check_range,
    choose_device,
    choose_dtype,
    device_cautions,
    explained_dtype_errors,
    gpus,
)
from weber_mi.hooks.errors import UnsupportedDtype, in_bfloat16, too_noisy
from weber_mi.hooks.kinds import Kind, kind_of
from weber_mi.hooks.loading import bridging, checkpoints, quantisation
from weber_mi.hooks.loading.sources import MERGE_ADAPTER, Source, cached_weights, resolve
from weber_mi.hooks.model import LanguageModel
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.stimuli.domain import PAPER_SEED

_SLOW_ON_A_CPU = 10**9
"""The parameters from which a run without a GPU takes hours."""


def load(
    model: str | Path | Source = "gpt2",
    *,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    quantise: int | None = None,
    untrained: int | None = None,
    trust_remote_code: bool = False,
    tokenizer: Any = None,
) -> LanguageModel:
    """Load a language model and its tokenizer into TransformerLens.

    A model whose logits through TransformerLens are not its own is refused.

    Args:
        model: An alias such as "gpt2" or "llama", a Hugging Face id, or a folder.
        revision: A branch, tag or commit on the hub. The paper's aliases are pinned to its own.
        device: "cpu", "cuda", "cuda:1", "mps", or "auto" to spread the model over all the GPUs.
            The default is the GPU if there is one.
        dtype: "float16", "bfloat16" or "float32". The default is FP32 on a CPU and for T5. On a GPU
            it is FP16 or, with a warning, BF16 for a model that fails a short check in FP16.
        quantise: 4 or 8, to round the weights of the blocks' linear layers to that many bits, by
            bitsandbytes. The activations are not rounded.
        untrained: A seed. The model then has the same architecture and tokenizer, but freshly
            drawn weights.
        trust_remote_code: Whether code that comes with the model may run.
        tokenizer: A fast tokenizer to use in place of the checkpoint's, which is then not read.

    Returns:
        A `LanguageModel`. Its `model` is a TransformerBridge, which also takes strings.

    Example:
        >>> lm = wm.load("gpt2")
        >>> logits, cache = lm.model.run_with_cache("It was 25")
    """
    if isinstance(untrained, bool):
        # False must not pass for the seed 0.
        untrained = PAPER_SEED if untrained else None
    quantisation.check_request(quantise, trained=untrained is None)
    place = choose_device(device)
    for caution in device_cautions(device):
        notes.tell("", caution)
    source = model if isinstance(model, Source) else resolve(model, revision)
    pinned = checkpoints.pin(source, trust_remote_code)
    with checkpoints.explained_errors(source):
        config = checkpoints.read_config(source, pinned)

    def load_in(precision: str) -> LanguageModel:
        # A bridge refers to itself, so only a collection frees a model that has been deleted.
        gc.collect()
        with checkpoints.explained_errors(source), explained_dtype_errors(place, DTYPES[precision]):
            empty = checkpoints.without_weights(quantisation.in_full_precision(config), pinned)
            stored = quantisation.stored_as(config) if untrained is None else None
            needed = quantisation.weight_bytes(empty, precision, quantise, stored)
            check_fits(source.id, needed, precision, place, device == SPREAD)
            if untrained is None and device in (None, SPREAD) and place.type == "cpu":
                _tell_if_slow(source, empty.num_parameters())
            words = checkpoints.read_tokenizer(source, pinned) if tokenizer is None else tokenizer
            options: dict[str, Any] = {
                "dtype": DTYPES[precision],
                "device_map": SPREAD if device == SPREAD else place,
                "attn_implementation": "eager",
            }
            if untrained is None:
                options |= quantisation.loading_options(quantise, precision) | pinned
                network = checkpoints.trained(source, config, options)
                how = f", in {quantise} bits" if quantise else ""
            else:
                network = _drawn(empty, untrained, place, options)
                how = _as_twin(untrained, place, precision)
        if place.type == "cpu" and precision != "float32":
            _store_by_column(network)
        # Only the checkpoint shows that flan-t5's unembedding is a matrix of its own.
        packed = getattr(network, "is_quantized", False)
        parameters = (empty if packed else network).num_parameters()
        return _bridged(network, words, source.name + how, parameters)

    precision = choose_dtype(dtype, place, kind_of(config))
    if dtype is not None or precision != "float16":
        return load_in(precision)
    with suppress(UnsupportedDtype):
        lm = load_in(precision)
        if not lm.executor.overflow:
            return lm
        del lm
    notes.tell("", in_bfloat16(source.label))
    return load_in("bfloat16")


def _tell_if_slow(source: Source, parameters: int) -> None:
    """Say, before a large model is downloaded, that there is no GPU to run it."""
    if parameters >= _SLOW_ON_A_CPU and not source.local and not cached_weights(source):
        notes.tell(
            "",
            f"PyTorch finds no GPU, and {source.label} has {parameters / 1e9:.1f} billion "
            "parameters. On a CPU even a quick run of it takes hours. Its download starts now: "
            "press Ctrl-C to stop it, and use a GPU or a smaller model, such as gpt2.",
        )


def redraw(spent: LanguageModel, source: Source, seed: int, trust: bool) -> LanguageModel | None:
    """The twin that `load` gives for a seed, in the bridge of a model that is then spent.

    Building a bridge takes longer than all that a twin is asked. But there is no way round it, and
    so this gives None, if TransformerLens has split a weight, if the model is quantised or on
    several devices, or if its checkpoint holds buffers, whose trained values the twin would keep.
    """
    place = spent.executor.device
    dtype = spent.executor.dtype
    pinned = checkpoints.pin(source, trust)
    config = quantisation.in_full_precision(checkpoints.read_config(source, pinned))
    empty = checkpoints.without_weights(config, pinned)
    learnt_buffers = dict(empty.named_buffers()).keys() & empty.state_dict().keys()
    if learnt_buffers or getattr(spent.model.original_model, "is_quantized", False):
        return None
    weights = bridging.own_weights(spent.model, [name for name, _ in empty.named_parameters()])
    if not weights or any(weight.device != place for weight in weights.values()):
        return None
    for weight in weights.values():
        weight.data = weight.new_empty(0)
    with checkpoints.explained_errors(source):
        options = {"dtype": dtype, "device_map": place, "attn_implementation": "eager"}
        network = _drawn(empty, seed, place, options)
    for name, weight in weights.items():
        weight.data = network.get_parameter(name).data
    name = source.name + _as_twin(seed, place, str(dtype).removeprefix("torch."))
    lm = LanguageModel(spent.model, spent.tokenizer, name, spent.parameters)
    bridging.require_same_logits(lm.executor, bridging.own_logits(network))
    return lm


def load_kind(source: Source, trust_remote_code: bool = False) -> Kind:
    """The kind of a model, from its config alone."""
    with checkpoints.explained_errors(source):
        return kind_of(checkpoints.read_config(source, checkpoints.pin(source, trust_remote_code)))


def load_encoder(source: Source, trust_remote_code: bool = False) -> Encoder:
    """The tokenizer as `load` uses it, without the weights."""
    pinned = checkpoints.pin(source, trust_remote_code)
    with checkpoints.explained_errors(source):
        config = checkpoints.read_config(source, pinned)
        return Encoder(checkpoints.read_tokenizer(source, pinned), config)


def wrap(model: Any, tokenizer: Any = None, *, name: str | None = None) -> LanguageModel:
    """Use a model that is already in memory, without changing it or its tokenizer.

    Args:
        model: A transformers model, a TransformerBridge or a HookedTransformer. The first gets a
            bridge that shares its weights, and is refused if that does not give its logits. An
            adapter, such as a LoRA, is either applied or refused.
        tokenizer: A fast tokenizer. The default is the model's own.
        name: What results record as their model. A direction applies only to the model of its
            name. The default is made from the model's origin and a sample of its weights.

    Returns:
        A `LanguageModel`. Its `model` is the TransformerLens object that was given, or made.

    Example:
        >>> from transformers import GPT2Config, GPT2LMHeadModel
        >>> config = GPT2Config(vocab_size=len(lm.tokenizer), n_embd=16, n_layer=1, n_head=2)
        >>> lm = wm.wrap(GPT2LMHeadModel(config), lm.tokenizer)
        >>> lm.score("Two and two make", [" four", " five"]).shape
        (1, 2)
    """
    if isinstance(model, PreTrainedModel):
        checkpoints.known_kind(model.config, type(model).__name__)
        origin = model.name_or_path
        if tokenizer is None and origin:
            tokenizer = _tokenizer_of(origin)
    elif hasattr(model, "run_with_hooks") and hasattr(model, "cfg"):
        origin = model.cfg.model_name
        tokenizer = model.tokenizer if tokenizer is None else tokenizer
        if hasattr(model, "original_model"):
            checkpoints.known_kind(model.original_model.config, origin)
        elif model.cfg.attention_dir != "causal" or hasattr(model, "decoder"):
            raise InputError(f"Can't wrap a {type(model).__name__}. Load it with weber_mi.load.")
    elif hasattr(model, "peft_config"):
        raise InputError(f"Can't wrap a {type(model).__name__}. {MERGE_ADAPTER}")
    else:
        raise InputError(
            f"Can't wrap a {type(model).__name__}. Pass a TransformerBridge, a HookedTransformer "
            "or a transformers model, or use weber_mi.load for a name."
        )
    if tokenizer is None:
        raise InputError("This model carries no tokenizer. Pass one: wrap(model, tokenizer).")
    # Models built in memory share a placeholder name, so a sample of weights tells them apart.
    sample = [p.detach().flatten()[:64].tolist() for p in model.parameters() if not p.is_meta]
    name = name or f"{origin or 'model'}@{hashlib.sha256(repr(sample).encode()).hexdigest()[:12]}"
    if isinstance(model, PreTrainedModel):
        # A bridge rewrites the modules that it is given, so it gets a copy that shares the weights.
        weights = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
        return _bridged(copy.deepcopy(model, weights), tokenizer, name)
    lm = _assemble(model, tokenizer, name)
    bridging.require_adapters_to_run(lm.executor)
    return lm


def _tokenizer_of(origin: str) -> Any:
    source = Source(origin, "main", local=False)
    with checkpoints.explained_errors(source):
        return checkpoints.read_tokenizer(source, {"revision": None, "trust_remote_code": False})


def _as_twin(seed: int, device: torch.device, dtype: str) -> str:
    """The end of a twin's name. Each kind of device and dtype draws other weights from a seed."""
    return f", untrained from seed {seed} on {device.type} in {dtype}"


def _drawn(empty: Any, seed: int, device: torch.device, options: dict[str, Any]) -> Any:
    """A model with fresh weights: transformers draws those that a checkpoint lacks."""
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if on_cpu else range(len(gpus()))):
        # A twin on the CPU leaves any GPU alone, which may be one that can't be used.
        (torch.default_generator if on_cpu else torch).manual_seed(seed)
        return type(empty).from_pretrained(None, config=empty.config, state_dict={}, **options)


def _store_by_column(network: Any) -> None:
    """Store GPT-2's matrices as a Linear does. Many CPUs multiply FP16 ten times faster so."""
    for module in network.modules():
        if isinstance(module, Conv1D):
            module.weight.data = module.weight.data.T.contiguous().T


def _bridged(
    network: Any, tokenizer: Any, name: str, parameters: int | None = None
) -> LanguageModel:
    """A transformers model in a bridge, once that has passed its checks."""
    check_range(network.dtype, kind_of(network.config))
    own = bridging.own_logits(network)
    lm = _assemble(bridging.bridge(network), tokenizer, name, parameters)
    bridging.require_same_logits(lm.executor, own)
    lm.executor.try_speedups()
    if not lm.executor.overflow:
        tolerance = lm.executor.reference.tolerance(network.dtype)
        for caution in too_noisy(tolerance, str(network.dtype).removeprefix("torch.")):
            notes.tell("", caution)
    bridging.accept_strings(lm.model, lm.encoder)
    return lm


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
