"""Test a hypothesis of your own on a model's distances and on its answers. Copy this and edit it.

python analyses/own_account.py RUN
"""

import sys

import numpy as np
import pandas as pd

import weber_mi as wm


def roundness(items: pd.DataFrame) -> np.ndarray:
    """A log number line, from which the multiples of ten stand apart. Each column is a feature."""
    return np.column_stack([np.log(items["value"]), items["value"] % 10 == 0])


mine = {"roundness": roundness}
run = wm.open_run(sys.argv[1])

# Does it predict the distances between activations?
activations = run["activations/numerical/dense"]
table = wm.rivals(activations, mine).table
print(table[["account", "r2", "r2_low", "r2_high", "unique", "winner"]].round(3))

# Does patching along it move the answers as editing the text does?
lm = wm.load(run.manifest.model.id)
task = wm.comparisons("numerical", "rose_fell")
patches = lm.interchange(task, accounts=mine, layers=[activations.n_blocks // 3], swaps=16)
used = wm.used_accounts(patches).table
print(used[["account", "layer", "match", "match_low", "match_high", "winner"]].round(3))
