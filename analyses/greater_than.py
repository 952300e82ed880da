"""Score GPT-2 on the prompts of github.com/hannamw/EAP-IG: python analyses/greater_than.py FILE

FILE is that repository's greater_than_data.csv. Its column `clean` has the prompts, and `label` has
the last two digits of each start year.
"""

import sys

import numpy as np
import pandas as pd

import weber_mi as wm

prompts = pd.read_csv(sys.argv[1])
endings = np.arange(100)

lm = wm.load("gpt2")
# An option in a list matches only that spelling, and not the same digits after a space.
options = [[f"{ending:02}"] for ending in endings]
probabilities = np.exp(lm.score(list(prompts["clean"]), options))

is_later = endings > prompts["label"].to_numpy()[:, None]
differences = np.where(is_later, probabilities, -probabilities).sum(axis=1)
print(f"P(a later year) - P(any other year): {differences.mean():.6f}, on {len(prompts)} prompts")
