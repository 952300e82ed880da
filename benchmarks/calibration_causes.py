"""How often `causal` and the winning account are right, in networks whose mechanism is planted.

python benchmarks/calibration_causes.py [SIMULATIONS]   the table in docs/calibration.md

Every network embeds a number in the same way: on a log axis, on a linear axis, by its digits, and
as a random name. They differ only in what they read, so no distance could tell them apart. One
with a token for each digit assembles that embedding in its first block. Each simulation draws new
noise, prompts and swaps, and goes through `lm.interchange` as any model does.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, GPT2Model, PreTrainedTokenizerFast

import weber_mi as wm
from weber_mi.experiments.causes.used import QUICK_SWAPS, SWAPS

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
DIGIT_WORDS = [*WORDS[:6], *"0123456789"]
POSITIONS, LAST_DIGITS = {"a": 2, "b": 4}, {"a": 4, "b": 8}
NOISE = 0.1
"""What is peculiar to each number on each axis, as a share of that axis's spread."""

# The stream holds a token's own code, a copy of each operand's, the position, and the answer;
# with digit tokens, also a digit and the value of the last three. One more dimension keeps its
# mean at zero, so that the layer norms can leave it alone.
LOG, LINEAR, DIGITS, NAME, CODE = 0, 1, range(2, 5), slice(5, 37), 37
COPIES = {"a": CODE, "b": 2 * CODE}
POSITION, LENGTH = 3 * CODE, 12
ANSWER, DIGIT, VALUE = range(POSITION + LENGTH, POSITION + LENGTH + 3)
HEADS, WIDTH = 2, 128


def tokenizer(by_digit: bool) -> PreTrainedTokenizerFast:
    words = [*(DIGIT_WORDS if by_digit else WORDS), "?"]
    backend = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, "?"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Digits(individual_digits=by_digit)]
    )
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
    axes = np.eye(WIDTH)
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


def assemble(body: GPT2Model, code: np.ndarray) -> None:
    """Make block 0 write a three-digit number's code at its last digit.

    Two heads fetch the digits before it. The MLP is a broken line through every number's code.
    """
    body.wte.weight[DIGIT_WORDS.index("0") : len(DIGIT_WORDS), DIGIT] = torch.arange(10.0)
    attention, mlp = body.h[0].attn, body.h[0].mlp
    queries, keys, values = attention.c_attn.weight.split(WIDTH, dim=1)
    for back in (1, 2):
        own = (back - 1) * WIDTH // HEADS
        queries[POSITION:ANSWER, own : own + LENGTH] = 200 * torch.eye(LENGTH).roll(-back, 1)
        keys[POSITION:ANSWER, own : own + LENGTH] = torch.eye(LENGTH)
        values[DIGIT, own], attention.c_proj.weight[own, VALUE] = 1, 10**back / 1000
    rises = np.diff(code[NUMBERS >= 100], axis=0, prepend=0)
    mlp.c_fc.weight[VALUE, :900], mlp.c_fc.weight[DIGIT, :900] = 1000, 1
    mlp.c_fc.bias[:900] = -torch.arange(99.0, 999)
    mlp.c_proj.weight[:900, :CODE] = torch.tensor(np.diff(rises, axis=0, prepend=0))


def network(mechanism: str, rng: np.random.Generator, by_digit: bool = False) -> wm.LanguageModel:
    """In block 1, two heads copy the operands, and the MLP compares them."""
    code = codes(rng)
    units = list(neurons(mechanism, code))
    config = GPT2Config(
        n_layer=2, n_embd=WIDTH, n_head=HEADS, n_inner=max(len(units), 900 * by_digit, 1),
        n_positions=64, vocab_size=len(WORDS) + 1, activation_function="relu",
        layer_norm_epsilon=1e8, tie_word_embeddings=False, bos_token_id=0, eos_token_id=0,
    )  # fmt: skip
    model = GPT2LMHeadModel(config).eval().requires_grad_(False)
    for name, weights in model.named_parameters():
        # The norms' gain undoes their epsilon, beside which the variance is nothing.
        weights.fill_(1e4 if "ln_" in name and name.endswith("weight") else 0)
    body = model.transformer
    if by_digit:
        assemble(body, code)
    else:
        body.wte.weight[WORDS.index("10") : len(WORDS), :CODE] = torch.tensor(code)
    body.wpe.weight[:LENGTH, POSITION:ANSWER] = torch.eye(LENGTH)
    attention, mlp = body.h[1].attn, body.h[1].mlp
    _, keys, values = attention.c_attn.weight.split(WIDTH, dim=1)
    for head, (operand, position) in enumerate((LAST_DIGITS if by_digit else POSITIONS).items()):
        own = slice(head * WIDTH // HEADS, head * WIDTH // HEADS + CODE)
        attention.c_attn.bias[own.start], keys[POSITION + position, own.start] = 200, 1
        values[:CODE, own] = torch.eye(CODE)
        attention.c_proj.weight[own, COPIES[operand] : COPIES[operand] + CODE] = torch.eye(CODE)
    for i, (weights, bias, out) in enumerate(units):
        mlp.c_fc.weight[:, i], mlp.c_fc.bias[i] = torch.tensor(weights), bias
        mlp.c_proj.weight[i, ANSWER] = out
    for writer in (body.wte, body.wpe, *(part.c_proj for h in body.h for part in (h.attn, h.mlp))):
        writer.weight[:, -1] = -writer.weight.sum(dim=1)
    model.lm_head.weight[[WORDS.index("down"), WORDS.index("up")], ANSWER] = torch.tensor(
        [0.5, -0.5]
    )
    return wm.wrap(model, tokenizer(by_digit), name=mechanism)


def simulate(
    mechanism: str, seed: int, counts: tuple[int, ...], by_digit: bool = False
) -> Iterator[dict[str, Any]]:
    lm = network(mechanism, np.random.default_rng(seed), by_digit)
    task = wm.comparisons("numerical", TASK, seed=seed)
    if by_digit:
        task = task.where(task.table[["value_a", "value_b"]].min(axis=1) >= 100)
    for swaps in counts:
        edits = lm.interchange(task, layers=[0, 1] if by_digit else [1], swaps=swaps, seed=seed)
        verdicts = wm.verdicts(interchanges=edits)
        answer = verdicts.table.set_index("question")["answer"]["causal"]
        table, truth = verdicts.support["used_accounts"].query("decides"), MECHANISMS[mechanism]
        winner = next(iter(table.query("winner")["account"]), None)
        yield {
            "tokens": "digits" if by_digit else "numbers",
            "reads": mechanism,
            "swaps": swaps,
            "yes": answer == "yes",
            "no": answer == "no",
            "named rightly": winner == truth,
            "named wrongly": winner not in (None, truth),
            "left out": winner is not None and truth not in set(table.query("tied")["account"]),
        }


def main(simulations: str = "100") -> None:
    networks = [(name, False) for name in MECHANISMS]
    networks += [(name, True) for name in ("log", "linear", "digits")]
    rows = [
        row
        for mechanism, by_digit in networks
        for seed in range(int(simulations))
        for row in simulate(mechanism, seed, (QUICK_SWAPS, SWAPS), by_digit)
    ]
    rates = pd.DataFrame(rows).groupby(["tokens", "reads", "swaps"], sort=False).mean()
    print(rates.map("{:.0%}".format).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:2])
