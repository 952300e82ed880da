"""Put a transformers model in a TransformerBridge, and refuse a bridge that is not that model."""

import copy
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from accelerate.utils import has_offloaded_params
from tokenizers.processors import TemplateProcessing
from transformer_lens.factories.architecture_adapter_factory import SUPPORTED_ARCHITECTURES
from transformer_lens.model_bridge.sources import build_bridge_from_module

from weber_mi.core.errors import InputError, WeberError
from weber_mi.hooks.engine.attention import OWN_IN_FP32
from weber_mi.hooks.engine.devices import input_device, out_of_memory
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.engine.reference import Logits, sample
from weber_mi.hooks.engine.runner import Speedups
from weber_mi.hooks.errors import UnsupportedDtype, not_finite
from weber_mi.hooks.kinds import kind_of
from weber_mi.hooks.loading.sources import MERGE_ADAPTER
from weber_mi.hooks.text.encoding import Encoder

_NAMES_A_HALF_DTYPE = re.compile(r"\b(Half|BFloat16|b?float16)\b")


def own_logits(network: Any) -> Logits:
    """What a model's own code makes of the checks' sample, before a bridge rewrites it.

    Its attention is in FP32, as ours is, so that it overflows and rounds no more than ours.
    """
    config = network.config
    text = network.config.get_text_config()
    tokens = sample(config, text.vocab_size)[: getattr(text, "max_position_embeddings", None)]
    ids = torch.tensor([tokens], device=input_device(network))
    inputs = {"input_ids": ids}
    if config.is_encoder_decoder:
        answer = [config.decoder_start_token_id, *tokens[1:]]
        inputs["decoder_input_ids"] = torch.tensor([answer], device=ids.device)
    widen = network.dtype.itemsize < 4 and kind_of(config) == "decoder"
    with _explained("transformers can't run", network), torch.no_grad():
        network.eval().set_attn_implementation(OWN_IN_FP32 if widen else "eager")
        logits = network(**inputs, use_cache=False).logits[0].float().cpu()
        network.set_attn_implementation("eager")
    return logits


def bridge(network: Any) -> Any:
    """A TransformerBridge, which rewrites the modules of `network`. It has no tokenizer yet."""
    with _explained("TransformerLens can't wrap", network):
        # transformers' PhimoeForCausalLM is TransformerLens's PhiMoEForCausalLM.
        known = {name.casefold(): name for name in SUPPORTED_ARCHITECTURES}
        name = type(network).__name__
        architecture = name if name in known.values() else known.get(name.casefold(), name)
        model = build_bridge_from_module(
            network, architecture, hf_config=network.config, post_adapter_hook=_hold_qkv_once
        ).eval()
    # TransformerLens 3.9 adds attention weights to a T5 block's outputs. transformers takes 3.
    if network.config.is_encoder_decoder:
        for block in network.decoder.block:
            block.register_forward_hook(_without_attention_weights)
    return model


def own_weights(model: Any, names: list[str]) -> dict[str, torch.nn.Parameter]:
    """A bridge's weights by transformers' `names`, or none if it has made others from them."""
    every = model.original_model.named_parameters(remove_duplicate=False)
    known = {name.replace("._original_component", ""): weight for name, weight in every}
    own = {name: known[name] for name in names if name in known}
    # TransformerLens adds biases of zeros.
    made = set(model.parameters()) - set(own.values())
    return own if len(own) == len(names) and not any(weight.any() for weight in made) else {}


def require_same_logits(executor: Executor, own: Logits) -> None:
    """Refuse a bridge whose logits are not the model's own.

    The bridge goes by the class's name, and computes attention itself whatever the code says. If
    the sample overflows, that can't be checked, so the executor will measure nothing.
    """
    network = executor.model.original_model
    with _explained("TransformerLens can't run", network):
        reference = executor.reference
    require_adapters_to_run(executor)
    if reference.overflow or not own.isfinite().all():
        executor.overflow = reference.overflow or not_finite("A logit", executor.dtype)
    elif not reference.agrees(own, rounded_to=executor.dtype):
        raise InputError(
            f"TransformerLens does not reproduce the logits of this {type(network).__name__}. Use "
            "a model as transformers itself implements it, with any adapter merged, or try a newer "
            "transformer-lens."
        )


def require_adapters_to_run(executor: Executor) -> None:
    """Refuse a bridge that goes round an adapter, however little that changes the logits.

    It splits a fused projection by reading its matrix, and so drops a LoRA that sits on it.
    """
    idle = {
        module: name
        for name, module in executor.model.named_modules()
        if "blocks." in name and _has_adapter(module)
    }
    if not idle:
        return

    def ran(module: Any, *_: Any) -> None:
        idle.pop(module, None)

    with ExitStack() as stack, executor.runner.on_trial():
        for module in idle:
            stack.enter_context(module.register_forward_hook(ran))
        executor.runner.forward(executor.reference.batch(), Speedups(), ())
    if idle:
        place = min(idle.values()).replace("._original_component", "")
        raise InputError(f"TransformerLens would leave out the adapter on {place}. {MERGE_ADAPTER}")


def accept_strings(model: Any, encoder: Encoder) -> None:
    """Let a bridge take text as `encoder` reads it, with one BOS, through a tokenizer of its own.

    TransformerLens would reload a tokenizer that it is given, and make it add a second BOS.
    """
    tokenizer = copy.deepcopy(encoder.tokenizer)
    cfg = model.cfg
    bos = encoder.bos
    cfg.default_prepend_bos = cfg.tokenizer_prepends_bos = bos is not None
    cfg.tokenizer_appends_eos = False
    if bos is not None:
        tokenizer.bos_token = start = tokenizer.convert_ids_to_tokens(bos)
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
            single="BOS $A", special_tokens=[{"id": "BOS", "ids": [bos], "tokens": [start]}]
        )
        # From version 4 on, a list of texts does not go through `to_tokens`.
        name = "_to_tokens_and_mask" if hasattr(model, "_to_tokens_and_mask") else "to_tokens"
        vars(model)[name] = partial(_with_one_bos, getattr(model, name), start)
    tokenizer.padding_side = "right"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.bos_token
    model.tokenizer = tokenizer


def _with_one_bos(
    to_tokens: Callable[..., Any],
    bos: str,
    input: str | list[str],
    prepend_bos: bool | None = None,
    *args: Any,
    **options: Any,
) -> Any:
    """A text that spells its BOS out, as a rendered chat may, does not get another."""
    texts = [input] if isinstance(input, str) else input
    if prepend_bos is not False:
        texts = [text.removeprefix(bos) for text in texts]
    return to_tokens(texts, prepend_bos, *args, **options)


def _hold_qkv_once(adapter: Any) -> None:
    """Have each block let go of its fused projection as soon as TransformerLens has copied it."""
    for part in getattr(adapter.component_mapping.get("blocks"), "submodules", {}).values():
        if "split_qkv_matrix" in vars(part) and "qkv" in part.submodules:
            name = part.submodules["qkv"].name
            part.split_qkv_matrix = partial(_split_and_free, part.split_qkv_matrix, name)


def _split_and_free(split: Callable[[Any], Any], name: str, attention: Any) -> Any:
    """GPT-2's three projections are views of the fused one, but GPT-NeoX's are copies."""
    parts = split(attention)
    fused = getattr(attention, name)
    storages = {part.weight.untyped_storage().data_ptr() for part in parts}
    copied = fused.weight.untyped_storage().data_ptr() not in storages
    if copied and not has_offloaded_params(fused) and not _has_adapter(fused):
        # A new parameter, since a model that a user has wrapped still needs the old one.
        fused.weight = torch.nn.Parameter(fused.weight.new_empty(0))
    return parts


def _has_adapter(module: Any) -> bool:
    """Whether a layer offers a `weight`, but also has layers of its own with further weights."""
    offers = hasattr(type(module), "weight") or "weight" in module._parameters
    is_bridge = type(module).__module__.startswith("transformer_lens.")
    return offers and not is_bridge and any(list(part.parameters()) for part in module.children())


def _without_attention_weights(block: Any, inputs: Any, outputs: Any) -> Any:
    return (*outputs[:2], outputs[3]) if len(outputs) == 5 else outputs


@contextmanager
def _explained(failure: str, network: Any) -> Iterator[None]:
    """Turn whatever a library raises at a model that it does not expect into a refusal."""
    name = type(network).__name__
    dtype = network.dtype
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except WeberError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        if out_of_memory(error):
            raise InputError(
                f"This {name} leaves no memory to run in. Use another --device or a smaller model."
            ) from error
        if dtype.itemsize < 4 and _NAMES_A_HALF_DTYPE.search(cause):
            raise UnsupportedDtype(
                f"{failure} this {name} in {dtype}: {cause}. Use another --dtype."
            ) from error
        raise InputError(f"{failure} this {name}{_remedy(network, cause)}") from error


def _remedy(network: Any, cause: str) -> str:
    if getattr(network, "is_quantized", False):
        return f" with quantised weights: {cause}. Load it in full precision, without --quantise."
    if any(weight.is_meta for weight in network.parameters()):
        return (
            f" with offloaded weights: {cause}. Give it a --device that holds it whole, or use "
            "--quantise or a smaller model."
        )
    if any(map(_has_adapter, network.modules())):
        return f" with its adapter: {cause}. {MERGE_ADAPTER}"
    return f": {cause}. Use a model that it supports."
