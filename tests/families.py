"""Tiny random models of recent families, laid out as their makers' checkpoints are.

Each keeps what sets its family apart: a vision tower, shared keys, blocks without attention.
"""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

import tiny

_TEXT = {
    "vocab_size": 648,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
# Four heads of 16 are wider than the stream, as in most of these families.
_WIDE = _TEXT | {"head_dim": 16}
_WINDOWED = {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 128}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 4.0,
    "original_max_position_embeddings": 128,
}
_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_IMAGES = _VISION | {"image_size": 28, "patch_size": 14}
_GEMMA_3 = _WIDE | _WINDOWED | {"query_pre_attn_scalar": 24}
_GEMMA_4 = {
    **_WIDE,
    **_WINDOWED,
    "global_head_dim": 32,
    "final_logit_softcapping": 3.0,
    "pad_token_id": 1,
}


def _gemma_4(**text):
    vision = _VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8}
    tokens = {"image_token_id": 645, "video_token_id": 646, "audio_token_id": 647}
    return "gemma4", {"text_config": _GEMMA_4 | text, "vision_config": vision, **tokens}


LAYOUTS = {
    "Qwen3": ("qwen3", _WIDE | {"tie_word_embeddings": True}),
    "Qwen3.5": ("qwen3_5", {
        "text_config": _WIDE | {
            "layer_types": ["linear_attention", "full_attention"] * 2,
            "linear_key_head_dim": 8, "linear_value_head_dim": 8,
            "linear_num_key_heads": 2, "linear_num_value_heads": 4,
            "rope_parameters": {
                "rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.5,
                "mrope_section": [2, 1, 1], "mrope_interleaved": True,
            },
        },
        "vision_config": {
            "depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2,
            "out_hidden_size": 32, "num_position_embeddings": 4,
        },
    }),
    "Gemma-3 1B": ("gemma3_text", _GEMMA_3),
    "Gemma-3 4B": ("gemma3", {
        "text_config": _GEMMA_3, "vision_config": _IMAGES, "mm_tokens_per_image": 4,
        "image_token_index": 647,
    }),
    "Gemma-4 E2B": _gemma_4(
        num_kv_shared_layers=2, use_double_wide_mlp=True, vocab_size_per_layer_input=648,
        hidden_size_per_layer_input=8,
    ),
    "Gemma-4 26B": _gemma_4(
        hidden_size_per_layer_input=0, attention_k_eq_v=True, num_global_key_value_heads=1,
        enable_moe_block=True, num_experts=4, top_k_experts=2, moe_intermediate_size=16,
    ),
    "OLMo-2": ("olmo2", _TEXT),
    "OLMo-3": ("olmo3", _TEXT | _WINDOWED | {"rope_scaling": _YARN}),
    "Ministral-3": ("mistral3", {
        "text_config": _WIDE | {
            "model_type": "ministral3", "rope_parameters": _YARN | {"llama_4_scaling_beta": 0.1},
        },
        "vision_config": _IMAGES | {"model_type": "pixtral", "head_dim": 8},
        "image_token_index": 647,
    }),
    "gpt-oss": ("gpt_oss", {
        **_WIDE, **_WINDOWED, "num_local_experts": 4, "num_experts_per_tok": 2,
        "rope_parameters": _YARN,
    }),
    "SmolLM3": ("smollm3", _TEXT | {"no_rope_layer_interval": 2, "tie_word_embeddings": True}),
}  # fmt: skip


def save(folder, family):
    """Save a family's checkpoint with a chat tokenizer, and return the transformers model."""
    kind, settings = LAYOUTS[family]
    auto = AutoModelForImageTextToText if "text_config" in settings else AutoModelForCausalLM
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **copy.deepcopy(settings))
    network = auto.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        # Norms start as ones and biases as zeros, which would hide one that is left out.
        for weight in network.parameters():
            if weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
    network.save_pretrained(folder)
    tiny.tokenizer(chat=True).save_pretrained(folder)
    return network
