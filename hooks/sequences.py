"""Which parts of GPT-2 continue a sequence? Copy this and edit it: python hooks/sequences.py

The task is Lan, Torr and Barez's (arXiv 2311.04131). They mean-ablate on 1,536 prompts with no BOS.
"""

import numpy as np
import pandas as pd

import weber_mi as wm

TEXT = "{v} done in {a}. {w} done in {b}. {x} done in {c}. {y} done in {d}. {z} done in"
NOUNS = ["Boat", "Lamp", "Van", "Hat", "Ring", "Desk", "Map", "Key", "Tree", "Gate", "Box", "Car"]
PUBLISHED = {"head7.11": 0.47, "head10.7": 0.15, "mlp9": 0.71}

rng = np.random.default_rng(0)
nouns = pd.DataFrame([rng.permutation(NOUNS)[:5] for _ in range(64)], columns=list("vwxyz"))
first = 1 + nouns.index % 8
table = nouns.assign(text=TEXT, a=first, b=first + 1, c=first + 2, d=first + 3)
task = wm.prompts(table.assign(right=[f" {n + 4}" for n in first], wrong=" {d}"), bos=False)
# The same sentences with random numbers give the means.
numbers = {slot: rng.integers(1, 13, len(table)) for slot in "abcd"}
scrambled = wm.prompts(table.assign(**numbers), bos=False)

lm = wm.load("gpt2")
lost = lm.ablate_components(task, list(PUBLISHED), by="mean", reference=scrambled)
rows = lost.table.set_index("ablated")
shares = -rows[["change", "change_high", "change_low"]] / rows["logit_difference"]["none"]
shares = shares.set_axis(["share lost", "low", "high"], axis=1).assign(published=PUBLISHED)
print(rows[["accuracy", "logit_difference"]].join(shares).round(2))

# Every head, patched at the last token into a sequence whose last number is repeated.
stalled = task.table.assign(corrupt=TEXT.replace("{d}", "{c}")).drop(columns="prompt")
heads = lm.patch_heads(wm.prompts(stalled, bos=False).sample(24))
print(heads.table.nlargest(3, "effect")[["patch", "effect", "effect_low", "effect_high"]].round(2))
wm.plot(heads).savefig("sequence_heads.png", dpi=110)
wm.plot(lm.attention(task, ["4.4", "7.11", "9.1", "10.7"])).savefig("sequence_roles.png", dpi=110)
