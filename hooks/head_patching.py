"""Find the heads that carry the start year, and test them as a set. Copy this and edit it.

python hooks/head_patching.py [MODEL]
"""

import sys

import weber_mi as wm

lm = wm.load(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
task = wm.comparisons("years").sample(24)
columns = ["patch", "effect", "effect_low", "effect_high"]

# Attribution estimates every head in one backward pass, and the top ten are then patched exactly.
heads = lm.patch_heads(task, screen=10)
wm.plot(heads).savefig("head_patching.png")
exact = heads.table.query("method == 'exact'").sort_values("change", ascending=False)
print("Each head alone", exact[columns], sep="\n")

best = list(exact["patch"][:5])
together = lm.patch(task, [best], random_sets=3).table
print("The best five together, and then three random sets", together[columns], sep="\n")

direct = lm.patch(task, best, to="logits").table
print("What they write straight to the logits", direct[columns], sep="\n")

last_mlp = f"mlp{lm.model.cfg.n_layers - 1}"
path = lm.patch(task, best, to=last_mlp).table
print(f"What they send through {last_mlp}", path[columns], sep="\n")
