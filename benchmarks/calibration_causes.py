"""How often `causal` and the winning account are right, in networks whose mechanism is planted.

python benchmarks/calibration_causes.py [SIMULATIONS]   the table in docs/calibration.md

Every network embeds a number in the same way: on a log axis, on a linear axis, by its digits, and
as a random name. They differ only in what they read, so no distance could tell them apart. Each
simulation draws new noise, prompts and swaps, and goes through `lm.interchange` as a real model does.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformers import PreTrainedTokenizerFast

import weber_mi as wm
from weber_mi.experiments.used import QUICK_SWAPS, SWAPS

MECHANISMS = {"log": "log", "linear": "linear", "digits": "digits", "names": None, "nothing": None}
"""What a network reads, and the account that should win. One that looks its operands up by name
can do the task, and holds a log code that it ignores. One that reads nothing can't do it."""
NUMBERS = np.arange(10, 1000)
TASK = wm.Task(
    questions=["From {a} to {b} is"],
    options={"a_larger": "down", "b_larger": "up"},
    pairs="graded",
)
WORDS = ["<s>", "From", "to", "is", "down", "up", *map(str, NUMBERS)]
POSITIONS = {"a": 2, "b": 4}
NOISE = 0.1
"""What is peculiar to each number on each axis, as a share of that axis's spread."""

# The stream holds a token's own code, a copy of each operand's, the position, and the answer.
LOG, LINEAR, DIGITS, NAME, CODE = 0, 1, range(2, 5), slice(5, 37), 37
COPIES = {"a": CODE, "b": 2 * CODE}
POSITION, LENGTH = 3 * CODE, 6
ANSWER = POSITION + LENGTH


def tokenizer() -> PreTrainedTokenizerFast:
    backend = Tokenizer(models.WordLevel({w: i for i, w in enumerate([*WORDS, "?"])}, "?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<s>")


def codes(rng: np.random.Generator) -> np.ndarray:
    """A row for each number. Its name is a random unit vector."""
    axes = np.column_stack([np.log(NUMBERS), NUMBERS, *(NUMBERS // 10**i % 10 for i in (2, 1, 0))])
    axes = (axes - axes.mean(axis=0)) / axes.std(axis=0)
    names = rng.standard_normal((len(NUMBERS), NAME.stop - NAME.start))
    names /= np.linalg.norm(names, axis=1, keepdims=True)
    return np.hstack([axes + NOISE * rng.standard_normal(axes.shape), names])


def neurons(mechanism: str, code: np.ndarray) -> Iterator[tuple[np.ndarray, float, float]]:
    """The last MLP's ReLUs: the weights on the stream, the bias, and the weight on the answer."""
    axes = np.eye(ANSWER + 1)
    if mechanism == "names":
        for operand, sign in {"a": 1, "b": -1}.items():
            copied = axes[COPIES[operand] :][NAME]
            for name, number in zip(code[:, NAME], NUMBERS, strict=True):
                yield name @ copied, -0.7, sign * 3 * np.log(number / 100) / 0.3
    # Each comparison is a difference that saturates at a limit, times a gain.
    comparisons = {
        "log": [(LOG, 2, 3)],
        "linear": [(LINEAR, 1.5, 4)],
        "digits": list(zip(DIGITS, (0.35, 0.7, 1), (9, 2.5, 0.7), strict=True)),
    }
    for axis, limit, gain in comparisons.get(mechanism, []):
        difference = axes[COPIES["a"] + axis] - axes[COPIES["b"] + axis]
        yield difference, limit, gain
        yield difference, -limit, -gain
        yield 0 * difference, limit, -gain


def network(mechanism: str, rng: np.random.Generator) -> wm.LanguageModel:
    """Block 0 is idle. In block 1, two heads copy the operands' codes, and the MLP compares them."""
    code = codes(rng)
    units = list(neurons(mechanism, code))
    config = HookedTransformerConfig(
        n_layers=2, d_model=ANSWER + 1, n_heads=2, d_head=CODE, d_mlp=max(len(units), 1),
        n_ctx=64, d_vocab=len(WORDS) + 1, act_fn="relu", normalization_type=None, device="cpu",
        init_weights=False,
    )  # fmt: skip
    model = HookedTransformer(config).requires_grad_(False)
    for weights in model.parameters():
        weights.zero_()
    model.W_E[WORDS.index("10") : len(WORDS), :CODE] = torch.tensor(code)
    model.W_pos[:LENGTH, POSITION:ANSWER] = torch.eye(LENGTH)
    attention, mlp = model.blocks[1].attn, model.blocks[1].mlp
    for head, (operand, position) in enumerate(POSITIONS.items()):
        attention.b_Q[head, 0], attention.W_K[head, POSITION + position, 0] = 200, 1
        attention.W_V[head, :CODE] = torch.eye(CODE)
        attention.W_O[head, :, COPIES[operand] : COPIES[operand] + CODE] = torch.eye(CODE)
    for i, (weights, bias, out) in enumerate(units):
        mlp.W_in[:, i], mlp.b_in[i], mlp.W_out[i, ANSWER] = torch.tensor(weights), bias, out
    model.W_U[ANSWER, WORDS.index("down")], model.W_U[ANSWER, WORDS.index("up")] = 0.5, -0.5
    return wm.wrap(model, tokenizer(), name=mechanism)


def simulate(mechanism: str, seed: int, counts: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    lm = network(mechanism, np.random.default_rng(seed))
    task = wm.comparisons("numerical", TASK, seed=seed)
    for swaps in counts:
        found = lm.interchange(task, layers=[1], swaps=swaps, seed=seed)
        verdicts = wm.verdicts(interchanges=found)
        answer = verdicts.table.set_index("question")["answer"]["causal"]
        winner = next(iter(verdicts.support["used_accounts"].query("winner")["account"]), None)
        yield {
            "reads": mechanism,
            "swaps": swaps,
            "yes": answer == "yes",
            "no": answer == "no",
            "named rightly": winner == MECHANISMS[mechanism],
            "named wrongly": winner not in (None, MECHANISMS[mechanism]),
        }


def main(simulations: str = "100") -> None:
    rows = [
        row
        for mechanism in MECHANISMS
        for seed in range(int(simulations))
        for row in simulate(mechanism, seed, (QUICK_SWAPS, SWAPS))
    ]
    print(pd.DataFrame(rows).groupby(["reads", "swaps"], sort=False).mean().map("{:.0%}".format))


if __name__ == "__main__":
    main(*sys.argv[1:2])
