"""Ablate the representation of the year, with random subspaces as controls. Copy this and edit it.

python hooks/ablation.py [MODEL]
"""

import sys

import weber_mi as wm

lm = wm.load(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
task = wm.comparisons("years").sample(16)
activations = lm.capture(wm.probes("years"))
layer = activations.n_blocks // 4

codes = {
    "one direction": wm.fit_direction(activations, layer=layer),
    "eight principal components": wm.fit_subspace(activations, layer=layer, rank=8),
}
for name, code in codes.items():
    row = wm.effects(lm.ablate(task, code)).table.iloc[0]
    print(
        f"Without {name}, the right answer loses {wm.Estimate.of(row, 'effect')} nats. "
        f"Random ones of that rank and length stay below {row['random_bound']:.2g}."
    )
