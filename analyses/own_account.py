"""Set an account of your own against the built-in ones, on a saved run. Copy this and edit it.

python analyses/own_account.py RUN
"""

import sys

import pandas as pd

import weber_mi as wm


def roundness(a: pd.DataFrame, b: pd.DataFrame) -> pd.Series:
    """Multiples of ten resemble each other."""
    return (a["value"] % 10 == 0) != (b["value"] % 10 == 0)


activations = wm.open_run(sys.argv[1])["activations/numerical/dense"]
table = wm.rivals(activations, {"roundness": roundness}).table
print(table[["account", "r2", "r2_low", "r2_high", "unique", "winner"]].round(3))
