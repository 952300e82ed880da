"""How far quantising moves a model's margins: python benchmarks/quantisation.py [MODEL...]

Each setting is compared with FP32 on the same pairs. Setting "8 bits, threshold t" is
bitsandbytes' LLM.int8(), which also rounds every activation below t to 8 bits.
"""

import sys
import time
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import weber_mi as wm
from weber_mi.hooks.loading import quantisation

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
PAIRS = 24
SETTINGS: dict[str, tuple[int | None, float | None]] = {
    "FP32": (None, None),
    "--quantise 8": (8, None),
    "--quantise 4": (4, None),
    "8 bits, threshold 0": (8, 0.0),
    "8 bits, threshold 6": (8, 6.0),
}


def log_odds(lm: wm.LanguageModel, task: Any) -> np.ndarray:
    table = lm.choose(task).table
    return (table["logp_a"] - table["logp_b"]).to_numpy()


def compared(model: str) -> pd.DataFrame:
    task = wm.comparisons("numerical", "rose_fell").sample(PAIRS)
    in_first_pair = task.table["pair"] == task.table["pair"].iloc[0]
    scores = {}
    rows = {}
    for name, (bits, threshold) in SETTINGS.items():
        other = patch.object(quantisation, "OUTLIER_THRESHOLD", threshold)
        with nullcontext() if threshold is None else other:
            lm = wm.load(model, quantise=bits, dtype="float32")
        start = time.process_time()
        scores[name] = log_odds(lm, task)
        seconds = time.process_time() - start
        alone = log_odds(lm, task.where(in_first_pair))
        lost = [speedup for speedup, used in lm.executor.speedups.used.items() if not used]
        rows[name] = {
            "RMS change": np.sqrt(np.mean((scores[name] - scores["FP32"]) ** 2)),
            "change with the batch": abs(alone - scores[name][in_first_pair]).max(),
            "CPU seconds": seconds,
            "speed-ups lost": ", ".join(lost) or "none",
        }
    size = np.sqrt(np.mean(scores["FP32"] ** 2))
    print(f"\n{model}: the RMS of the log odds in FP32 is {size:.2f}")
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    for model in sys.argv[1:] or MODELS:
        print(compared(model).round(3).to_string(), flush=True)
