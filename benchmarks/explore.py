"""Time `wm.explore` on 1,000 values by 33 layers of width 4,096, and weigh its page.

OMP_NUM_THREADS=1 python benchmarks/explore.py

The activations are noise beside a log axis, in FP16 as an 8B model's are. It exits with 1 if the
view takes over 20 CPU seconds or 15 MB.
"""

import sys
import time

import numpy as np

import weber_mi as wm

design = wm.probes(wm.Domain(name="numbers", items=range(1, 1001), carriers=["It was {x}."]))
rng = np.random.default_rng(0)
layers = [rng.standard_normal((1000, 1, 4096), np.float32).astype(np.float16) for _ in range(33)]
states = np.stack(layers)
states[..., 0] += 10 * np.log(design.items[["value"]].to_numpy())
read = design.table.assign(token="", position=3, n_tokens=1)
activations = wm.Activations(states, design.items, read, design.domain, "noise")

start = time.process_time()
page = wm.explore(activations).html().encode()
seconds = time.process_time() - start
megabytes = len(page) / 1e6
print(f"{seconds:.1f} CPU seconds, {megabytes:.1f} MB")
sys.exit(seconds > 20 or megabytes > 15)
