"""Why does a chat model say that 9.11 > 9.9? Copy this and edit it: python hooks/decimals.py"""

import numpy as np
import pandas as pd

import weber_mi as wm

rows = []
for whole, tenths, cents in np.random.default_rng(0).integers([1, 1, 11], [10, 10, 100], (70, 3)):
    if tenths != cents // 10 and cents % 10:
        small, large = sorted([f"{whole}.{tenths}", f"{whole}.{cents}"], key=float)
        digits = "more digits" if len(large) > len(small) else "fewer digits"
        rows += [(large, small, "first", digits, large, small)]
        rows += [(small, large, "second", digits, large, small)]
table = pd.DataFrame(rows, columns=["a", "b", "position", "length", "large", "small"])
table = table.assign(text="Which is larger, {a} or {b}?", corrupt="Which is larger, {b} or {a}?")
reply = "The larger number is"
task = wm.prompts(table.assign(right=" {large}", wrong=" {small}"), chat=True, reply=reply)

lm = wm.load("HuggingFaceTB/SmolLM2-360M-Instruct")
trials = lm.choose(task)
print(trials.summary(by=["position", "length"]).iloc[:, :7].round(2))
wm.plot(trials, by=["position", "length"]).savefig("decimals_errors.png", dpi=110)

# Find the heads on half of the pairs, by patching the wrongly answered order into the other.
chosen, held_out = task.split()
heads = lm.patch_heads(chosen.where(chosen.table["position"] == "first").sample(12), screen=8)
best = heads.table.query("method == 'exact'").nlargest(4, "effect")
print(best[["patch", "effect", "effect_low", "effect_high", "gap"]].round(2))
wm.plot(heads).savefig("decimals_heads.png", dpi=110)

lost = lm.ablate_components(held_out, [list(best["patch"])], reference=chosen, random_sets=3)
print(lost.table.set_index("ablated").filter(like="accuracy").round(2).to_string())
wm.plot(lost, by="position").savefig("decimals_ablation.png", dpi=110)

questions = ["Which is larger, 9.9 or 9.11?", "Which is larger, 9.11 or 9.9?"]
for ablated in (None, list(best["patch"])):
    print(ablated, lm.generate(questions, ablate=ablated, reference=chosen, reply=reply))
