"""Random weights of Llama-3-8B's shape, and large designs. Nothing is downloaded.

python benchmarks/large.py gpu        the whole default run on all 32 blocks; it skips without a GPU
python benchmarks/large.py tight      a quick run's measurements, with 15.4 GiB of the GPU left free
python benchmarks/large.py memory     a run's peak memory on two blocks, beyond its weights (Linux)
python benchmarks/large.py scaling    ten times the prompts, and 1,000 magnitudes (Linux)
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, LlamaConfig
from whole_run import every_pilot_passed

import weber_mi as wm
from weber_mi.cli.terminal import step
from weber_mi.experiments.catalogue import EXPERIMENTS
from weber_mi.report.outputs import analyse
from weber_mi.runs.pipeline import measure
from weber_mi.runs.settings import Settings
from weber_mi.stimuli.domain import get_domain
from weber_mi.stimuli.probes import cross

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import tiny

LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}


def save_model(folder: Path, blocks: int, device: str) -> float:
    """Returns the GiB of its weights. It gets Llama's tokenizer if `make test` has fetched that."""
    real = any(tiny.WHEELS.glob("llama_models-*.whl"))
    tokenizer = tiny.makers_tokenizer("llama", folder) if real else tiny.tokenizer(chat=True)
    config = LlamaConfig(**LLAMA_3_8B, num_hidden_layers=blocks)
    with torch.device(device):
        network = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(folder / "model", max_shard_size="5GB")
    tokenizer.save_pretrained(folder / "model")
    return network.num_parameters() * 2 / 2**30


def gpu(folder: Path) -> None:
    if not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    weights = save_model(folder, 32, "cuda")
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    with every_pilot_passed():
        run = measure(Settings.of(model=str(folder / "model")), EXPERIMENTS, folder / "run", step)
    middle = time.perf_counter()
    analyse(run, EXPERIMENTS)
    print(
        f"{torch.cuda.get_device_name()}: {middle - start:.0f} s to measure, "
        f"{time.perf_counter() - middle:.0f} s to analyse"
    )
    print(
        f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB at most, for {weights:.1f} of weights"
    )


def tight(folder: Path) -> None:
    if not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    save_model(folder, 32, "cuda")
    torch.cuda.empty_cache()
    spare = torch.cuda.mem_get_info()[0] - int(15.4 * 2**30)
    ballast = torch.empty(spare, dtype=torch.uint8, device="cuda")
    settings = Settings.of(model=str(folder / "model"), quick=True)
    with every_pilot_passed():
        run = measure(settings, EXPERIMENTS, folder / "run", step)
    assert not run.manifest.failed, run.manifest.failed
    print(f"Everything was measured, beside {ballast.numel() / 2**30:.1f} GiB of ballast.")


def peak() -> float:
    """The most memory that this process has held, in GiB."""
    text = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", text)[0]) / 2**20


def memory(folder: Path) -> None:
    print(f"Weights: {save_model(folder, 2, 'cpu'):.2f} GiB", flush=True)
    subprocess.run([sys.executable, __file__, "_run", str(folder)], check=True)


def _run(folder: Path) -> None:
    """In a process of its own, so that making the model doesn't count."""
    assert wm.load
    libraries, model = peak(), str(folder / "model")
    stages = ("geometry", "behaviour", "causal", "controls")
    settings = Settings.of(
        model=model,
        dtype="bfloat16",
        device="cpu",
        quick=True,
        domains=("numerical",),
        stages=stages,
    )
    run = measure(settings, EXPERIMENTS, folder / "run")
    assert not run.manifest.failed and len(run.names("distances/numerical/twins")) == 5
    assert run.names("steering/numerical")
    print(f"Beyond the libraries, with twins and both dtypes: {peak() - libraries:.2f} GiB")


def scaling(folder: Path) -> None:
    lm = wm.wrap(tiny.network(hidden_size=128, num_hidden_layers=32), tiny.tokenizer())
    base, numbers = peak(), get_domain("numerical")
    for per_cell in (5, 50):
        pairs: Any = numbers.pairs.model_copy(update={"per_cell": per_cell, "jittered": per_cell})
        task, start = (
            wm.comparisons(numbers.model_copy(update={"pairs": pairs})),
            time.perf_counter(),
        )
        lm.choose(task)
        print(f"{len(task)} prompts: {time.perf_counter() - start:.1f} s, {peak() - base:.2f} GiB")
    items = pd.DataFrame(
        {"text": map(str, range(1, 1001)), "value": np.arange(1.0, 1001), "unit": ""}
    )
    activations, start = (
        lm.capture(cross("numerical", items, numbers.carriers), frequency=False),
        time.perf_counter(),
    )
    wm.geometry(activations, permutations=199)
    wm.precision(activations)
    wm.verdicts(activations)
    wm.rivals(activations)
    print(f"1,000 magnitudes: {time.perf_counter() - start:.0f} s, {peak():.2f} GiB in all")


if __name__ == "__main__":
    modes = {"gpu": gpu, "tight": tight, "memory": memory, "scaling": scaling, "_run": _run}
    if len(sys.argv) < 2 or sys.argv[1] not in modes:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        modes[sys.argv[1]](Path(sys.argv[2] if len(sys.argv) > 2 else temporary))
