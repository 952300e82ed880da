"""Your own TransformerLens hook, with our scoring and statistics. Copy this and edit it.

python hooks/own_hook.py [MODEL]
"""

import sys
from typing import Any

from jaxtyping import Float
from torch import Tensor

import weber_mi as wm


def silence(output: Float[Tensor, "batch pos head d_head"], hook: Any) -> Tensor:
    """Batches are unpadded, so position -1 is always the one at which the answer is read."""
    output = output.clone()
    output[:, -1] = 0
    return output


lm = wm.load(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
task = wm.comparisons("years").sample(40)
blocks = lm.model.cfg.n_layers
late = [(f"blocks.{i}.attn.hook_z", silence) for i in range(blocks // 3, blocks)]

for name, hooks in {"As it is": [], "Without late attention": late}.items():
    result = wm.behaviour(lm.choose(task, hooks=hooks))
    print(f"{name}, accuracy is {result.accuracy}: {result.summary}.")
