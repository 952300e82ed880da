"""Against batched transformers, on random weights in two 8B shapes: python benchmarks/gpu.py

It needs the makers' tokenizers, which `make test` fetches. Without a GPU it shrinks the models
to show that it runs, and its times then say nothing about a GPU.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from large import LLAMA_3_8B, tiny
from transformers import AutoConfig, AutoModelForCausalLM

import weber_mi as wm
from weber_mi.stimuli.comparisons import steering_prompts

QWEN3_8B = LLAMA_3_8B | {"intermediate_size": 12288, "vocab_size": 151936, "head_dim": 128}
MODELS = {
    "Llama-3-8B": ("llama", "llama", LLAMA_3_8B | {"num_hidden_layers": 32}),
    "Qwen3-8B": ("qwen3", "qwen2", QWEN3_8B | {"num_hidden_layers": 36}),
}
"""Each model's family, its tokenizer's, and its shape."""
SHRUNK = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
SHRUNK |= {"num_attention_heads": 2, "num_key_value_heads": 1}
ON_GPU = torch.cuda.is_available()
BATCH = 256


def seconds(work: Callable[[], object]) -> float:
    """Of a second call, since the first chooses kernels. All the work ends with a CPU's result."""
    work()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@torch.no_grad()
def plain_logp_of_a(network: Any, tokenizer: Any, prompts: list[str]) -> np.ndarray:
    """SDPA on length-sorted batches, tokenising included, with logits at the last position."""
    turns = [[{"role": "user", "content": prompt}] for prompt in prompts]
    ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    order, found = np.argsort([len(each) for each in ids]), []
    (a,) = tokenizer.encode("A", add_special_tokens=False)
    for start in range(0, len(order), BATCH):
        some = {"input_ids": [ids[i] for i in order[start : start + BATCH]]}
        inputs = tokenizer.pad(some, padding_side="left", return_tensors="pt").to(network.device)
        logits = network(**inputs, logits_to_keep=1, use_cache=False).logits[:, 0]
        found.append(logits.float().log_softmax(-1)[:, a])
    return torch.cat(found).cpu().numpy()[order.argsort()]


def compare(family: str, words: str, shape: dict[str, int], folder: Path) -> dict[str, float]:
    tokenizer = tiny.makers_tokenizer(words, folder)
    tokenizer.pad_token = tokenizer.eos_token
    config = AutoConfig.for_model(family, **(shape if ON_GPU else shape | SHRUNK))
    with torch.device("cuda" if ON_GPU else "cpu"):
        dtype = torch.float16 if ON_GPU else torch.float32
        network = AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="sdpa")
    lm = wm.wrap(network.eval(), tokenizer)
    task, few = (
        wm.comparisons("numerical", "cross_format"),
        steering_prompts("numerical", prompts=50),
    )
    prompts, steered = list(task.table["prompt"]), list(few.table["prompt"])
    ours = lm.score(steered, [["A"]], chat=True)[:, 0]
    np.testing.assert_allclose(ours, plain_logp_of_a(network, tokenizer, steered), atol=0.1)
    layer = min(16, lm.executor.n_blocks // 2)
    axis = wm.fit_direction(lm.capture(wm.probes("numerical"), frequency=False), layer=layer)
    return {
        "3,000 prompts": seconds(lambda: lm.choose(task)),
        "3,000 prompts, plain": seconds(lambda: plain_logp_of_a(network, tokenizer, prompts)),
        "steering 50 x 14": seconds(lambda: lm.steer(few, axis)),
        "steering, plain": seconds(lambda: plain_logp_of_a(network, tokenizer, steered * 14)),
        "all heads on 4 prompts": seconds(lambda: lm.patch_heads(task.sample(2))),
    }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Clean and corrupt")
    with tempfile.TemporaryDirectory() as temporary:
        times = {name: compare(*model, Path(temporary)) for name, model in MODELS.items()}
    table = pd.DataFrame(times)
    prompts, plain, steering, whole_passes, heads = table.to_numpy()
    table.loc["prompts, times as fast"] = plain / prompts
    table.loc["steering, times as fast"] = whole_passes / steering
    table.loc["heads, over Llama's time"] = heads / heads[0]
    print(torch.cuda.get_device_name() if ON_GPU else "No GPU: shrunk models on the CPU")
    print(table.round(2).to_string())
