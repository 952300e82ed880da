"""Tiny random models and their tokenizers. Nothing here needs the network."""

import string
import sys
import zipfile
from functools import cache
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    LlamaTokenizer,
    PreTrainedTokenizerFast,
)
from transformers.convert_slow_tokenizer import TikTokenConverter

import weber_mi as wm
from conftest import unavailable
from weber_mi.hooks.kinds import TWO_WAY
from weber_mi.stimuli.domain import DEFAULT_DOMAINS, get_domain

BLOCKS = 3
WHEELS = Path(sys.prefix) / "tokenizer-wheels"
TURN = "{{ messages[0]['content'] | trim }}"
# The caps and the windows are low enough to change every result.
_PECULIAR = {
    "gemma2": {
        "head_dim": 16,
        "query_pre_attn_scalar": 4,
        "sliding_window": 4,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 2.0,
    },
    "phi3": {"pad_token_id": None, "sliding_window": 20},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
}


@cache
def _vocabulary():
    texts = []
    for domain in DEFAULT_DOMAINS:
        texts += list(wm.probes(domain).table.sentence)
        texts += [
            q + "\nAnswer: A B" for t in get_domain(domain).tasks.values() for q in t.questions
        ]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=640,
        special_tokens=["<s>", "</s>", "<user>", "<reply>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return backend.to_str()


def _adding_bos(backend, bos):
    backend.post_processor = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, backend.token_to_id(bos))]
    )
    return backend


def tokenizer(chat=False):
    """One token for each digit. Like Llama's, it adds a BOS, and so does its chat template."""
    backend = _adding_bos(Tokenizer.from_str(_vocabulary()), "<s>")
    made = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    made.chat_template = f"<s><user>{TURN}<reply>" if chat else None
    return made


def two_way_tokenizer(kind):
    """One token for each ASCII character, none for spaces, and BERT's or T5's special tokens."""
    tokens = ["<pad>", "</s>", "<unk>", "<cls>", *string.printable.strip()]
    backend = Tokenizer(models.BPE({t: i for i, t in enumerate(tokens)}, [], unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(
        single="<cls> $A </s>" if kind == "bert" else "$A </s>",
        special_tokens=[("</s>", 1), ("<cls>", 3)],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )


def _t5(kind, tok, changes):
    """Like flan-t5 it is gated. Its decoder has fewer blocks, so that the two can't be confused."""
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4, "num_decoder_layers": 2}
    config = AutoConfig.for_model(
        kind, vocab_size=len(tok), num_layers=BLOCKS, feed_forward_proj="gated-gelu",
        decoder_start_token_id=tok.pad_token_id, **shape | changes,
    )  # fmt: skip
    return AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager").eval()


def network(kind="llama", tok=None, seed=0, **changes):
    tok = tok or (two_way_tokenizer(kind) if kind in TWO_WAY else tokenizer())
    torch.manual_seed(seed)
    if kind in ("t5", "mt5"):
        return _t5(kind, tok, changes)
    shape = {
        "vocab_size": len(tok),
        "hidden_size": 32,
        "num_hidden_layers": BLOCKS,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
        "initializer_range": 0.2,
        "bos_token_id": tok.bos_token_id,
        "eos_token_id": tok.eos_token_id,
    }
    if kind != "gpt2":
        shape["intermediate_size"] = 48
    if kind in ("llama", "mistral", "qwen2", *_PECULIAR):
        shape["num_key_value_heads"] = 2
    config = AutoConfig.for_model(kind, **shape | _PECULIAR.get(kind, {}) | changes)
    auto = AutoModelForMaskedLM if kind == "bert" else AutoModelForCausalLM
    return auto.from_config(config, attn_implementation="eager").eval()


def save(folder, kind="llama", tok=None, **changes):
    tok = tok or (two_way_tokenizer(kind) if kind in TWO_WAY else tokenizer(chat=True))
    network(kind, tok, **changes).save_pretrained(folder)
    tok.save_pretrained(folder)
    return folder


def _from_wheel(package, member, target):
    wheels = sorted(WHEELS.glob(f"{package}-*.whl"))
    if not wheels:
        unavailable("`make test` fetches the wheels that hold the makers' tokenizers")
    target.write_bytes(zipfile.ZipFile(wheels[-1]).read(member))
    return str(target)


def makers_tokenizer(kind, folder):
    """The real vocabulary, with a single-turn chat template in the maker's format."""
    file = folder / "tokenizer.model"
    split = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    if kind == "mistral":
        _from_wheel(
            "mistral_common", "mistral_common/data/mistral_instruct_tokenizer_240323.model.v3", file
        )
        made = LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
        made.add_special_tokens({"extra_special_tokens": ["[INST]", "[/INST]"]})
        made.chat_template = f"<s>[INST] {TURN}[/INST]"
    elif kind == "llama":
        special = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
        path = _from_wheel("llama_models", "llama_models/llama3/tokenizer.model", file)
        pattern = split.replace("DIGITS", r"\p{N}{1,3}")
        backend = TikTokenConverter(path, pattern, extra_special_tokens=special).converted()
        made = PreTrainedTokenizerFast(
            tokenizer_object=_adding_bos(backend, special[0]),
            bos_token=special[0],
            eos_token=special[3],
        )
        header = "<|start_header_id|>{}<|end_header_id|>\n\n".format
        made.chat_template = (
            f"{special[0]}{header('user')}{TURN}<|eot_id|>{{{{ '{header('assistant')}' }}}}"
        )
    else:
        special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        path = _from_wheel("qwen_agent", "qwen_agent/utils/qwen.tiktoken", file)
        pattern = split.replace("DIGITS", r"\p{N}")
        backend = TikTokenConverter(path, pattern, extra_special_tokens=special).converted()
        made = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=special[2])
        made.chat_template = (
            f"<|im_start|>user\n{TURN}<|im_end|>\n{{{{ '<|im_start|>assistant\n' }}}}"
        )
    return made


def hooked_transformer(hf, tok):
    """The same Llama or Qwen2 weights in a TransformerLens 3 HookedTransformer."""
    from transformer_lens import HookedTransformer, HookedTransformerConfig
    from transformer_lens.pretrained import weight_conversions

    config = HookedTransformerConfig(
        n_layers=BLOCKS, d_model=32, d_head=8, n_heads=4, n_key_value_heads=2, d_mlp=48,
        n_ctx=256, d_vocab=len(tok), act_fn="silu", gated_mlp=True, normalization_type="RMS",
        final_rms=True, eps=hf.config.rms_norm_eps, positional_embedding_type="rotary",
        rotary_dim=8, rotary_base=10000, device="cpu", dtype=hf.dtype,
    )  # fmt: skip
    model = HookedTransformer(config)
    convert = getattr(weight_conversions, f"convert_{hf.config.model_type}_weights")
    model.load_state_dict(convert(hf, config), strict=False)
    return model


def teacher_forced(hf, prompt_ids, option_ids):
    """log P(option | prompt) from one plain transformers pass."""
    with torch.no_grad():
        logp = hf(torch.tensor([[*prompt_ids, *option_ids]])).logits[0].log_softmax(-1)
    return sum(logp[len(prompt_ids) - 1 + i, t].item() for i, t in enumerate(option_ids))


def hidden_states(hf, ids):
    """Layers 0 to L from plain transformers, the last one taken before the final norm."""
    last = []
    body = hf.base_model
    norm = next(getattr(body, n) for n in ("norm", "ln_f", "final_layer_norm") if hasattr(body, n))
    handle = norm.register_forward_pre_hook(lambda module, inputs: last.append(inputs[0]))
    with torch.no_grad():
        states = hf(torch.tensor([ids]), output_hidden_states=True).hidden_states
    handle.remove()
    return torch.cat([*states[:-1], last[0]]).numpy()
