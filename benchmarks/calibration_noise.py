"""Does k in noise recover a planted mechanism? Small networks compare by a known quantity.

    python benchmarks/calibration_noise.py [simulations]

Each simulation is a quick run's design, with its search for the level, on other values and draws.
A line gives the mean of each exponent, and how often its interval holds the truth.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

import weber_mi as wm
from weber_mi.experiments.noise import design
from weber_mi.experiments.noise.fit import fit_noise
from weber_mi.experiments.noise.verdicts import judge_noise

TRUTHS = {"log": (1, 1), "linear": (0, 0), "digits": (None, 0)}
"""Each mechanism's k across decades, and within one. Digits follow no power law across decades."""
NUMBERS = np.arange(10, 1000)
SUBJECTS = ["It", "This", "That", "One", "Each", "All"]
TEMPLATES = [f"{subject} {{word}} from {{a}} to {{b}}" for subject in SUBJECTS]
WORDS = ["<s>", *SUBJECTS, "rose", "fell", "from", "to", ".", *map(str, NUMBERS)]
GRID = np.linspace(-6, 6, 241)
"""Quantities that spare tokens stand for. They hold the probability, so no range has an edge."""
CODE, LENGTH, VERB, ONE, READ, IRRELEVANT, WIDTH = 0, 1, 2, 3, 4, slice(5, 15), 16
SPREAD, TOKENS = 0.3, 6


def network(mechanism: str) -> wm.LanguageModel:
    """Predict operand B near operand A's quantity: a little above after "rose", below after "fell".

    The reader of digits has the leading digits on one axis, and their count on another, which its
    first MLP rounds.
    """
    is_long = NUMBERS >= 100
    codes = {
        "log": np.log(NUMBERS / 100),
        "linear": NUMBERS / 400,
        "digits": NUMBERS / 10.0 ** (2 + is_long),
    }
    quantities = codes[mechanism] + is_long * (mechanism == "digits")
    config = GPT2Config(
        n_layer=2, n_embd=WIDTH, n_head=1, n_inner=2, n_positions=64, activation_function="relu",
        vocab_size=len(WORDS) + len(GRID), layer_norm_epsilon=1e8, tie_word_embeddings=False,
        bos_token_id=0, eos_token_id=0,
    )  # fmt: skip
    model = GPT2LMHeadModel(config).eval().requires_grad_(False)
    for name, weights in model.named_parameters():
        # The norms' gain undoes their epsilon, beside which the variance is nothing.
        weights.fill_(1e4 if "ln_" in name and name.endswith("weight") else 0)
    body, numerals = model.transformer, slice(WORDS.index("10"), len(WORDS))
    embedding = body.wte.weight
    embedding[numerals, CODE] = torch.tensor(codes[mechanism])
    embedding[numerals, IRRELEVANT] = torch.tensor(
        np.random.default_rng(0).normal(0, 0.3, (len(NUMBERS), 10))
    )
    embedding[[WORDS.index("rose"), WORDS.index("fell")], VERB] = torch.tensor([0.1, -0.1])
    embedding[WORDS.index("to"), ONE] = 1
    mlp, attention = body.h[0].mlp, body.h[1].attn
    if mechanism == "digits":
        embedding[numerals, LENGTH] = torch.tensor(is_long * 0.01)
        mlp.c_fc.weight[LENGTH] = 1000
        mlp.c_fc.bias[:] = torch.tensor([-4.5, -5.5])
        mlp.c_proj.weight[:, CODE] = torch.tensor([1.0, -1.0])
    # With no queries or keys, the head averages all the tokens.
    attention.c_attn.weight[[CODE, VERB], 2 * WIDTH] = TOKENS
    attention.c_proj.weight[0, READ] = 1
    for writer in (body.wte, mlp.c_proj, attention.c_proj):
        writer.weight[:, -1] = -writer.weight.sum(dim=1)
    predicted = torch.tensor(np.r_[quantities, GRID])
    model.lm_head.weight[:, ONE] = -30
    model.lm_head.weight[numerals.start :, READ] = predicted / SPREAD**2
    model.lm_head.weight[numerals.start :, ONE] = -(predicted**2) / 2 / SPREAD**2
    model.lm_head.weight[numerals, ONE] -= 30
    words = [*WORDS, *(f"<{number}>" for number in range(len(GRID)))]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "."))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<s>")
    return wm.wrap(model, tokenizer, name=mechanism)


def simulate(lm: wm.LanguageModel, seed: int, *, with_axes: bool = False) -> pd.Series:
    """Give the row of `noise`, with the verdict's `answer` and `evidence`."""
    options = {"a_larger": "fell", "b_larger": "rose"}
    templates = []
    for number, template in enumerate(TEMPLATES):
        task = wm.comparisons(
            "numerical", wm.Task(questions=template, options=options, pairs=[(10, 20)])
        )
        task = replace(task, table=task.table.assign(task=f"template {number}"))
        templates.append(design.Stimuli(task, 10, 999, 100 * seed + 10 * number))
    level = design.search_level(lm, templates[0], 0).query("chosen")["level"].item()
    noisy = [design.in_noise(lm, stimuli, 0, level, design.QUICK[0].draws) for stimuli in templates]
    clean = [design.without_noise(lm, stimuli) for stimuli in templates]
    axes = [design.along_axes(lm, templates[0], 0, level, 2)] if with_axes else []
    row = fit_noise(noisy, clean, axes)["noise"].iloc[0]
    answer = judge_noise(row)
    return pd.concat([row, pd.Series({"answer": answer.answer, "evidence": answer.evidence})])


def main(simulations: int) -> None:
    for mechanism, truths in TRUTHS.items():
        lm = network(mechanism)
        rows = pd.DataFrame(simulate(lm, seed) for seed in range(simulations))
        cells = [f"{rows['error_rate'].mean():.1%} errors"]
        for name, truth in zip(("k_noise", "k_within"), truths, strict=True):
            truth = rows[name].mean() if truth is None else truth
            covered = rows.eval(f"{name}_low < {truth} < {name}_high").mean()
            cells.append(f"{name} {rows[name].mean():z.2f}, covered {covered:.0%}")
        notation = rows["evidence"].str.contains("point to decimal notation").mean()
        print(f"{mechanism:8}", " | ".join(cells), f"| called notation {notation:.0%}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
