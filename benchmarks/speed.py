"""Each piece of work beside the usual way of doing it: python benchmarks/speed.py [NAME...]

The names are choices, map, steering, heads, prompts, generate, mantel, weber and help. A slow
baseline is timed on a sample and scaled. Long pairs take turns, since a shared CPU's speed drifts.
Every pair of results must agree, or the benchmark stops. With --cpu-time it counts CPU seconds,
which other programs on the machine disturb less.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform
from scipy.special import ndtr
from skbio.stats.distance import mantel as their_mantel
from transformer_lens import patching
from transformers import AutoModelForCausalLM

import weber_mi as wm
from weber_mi.core import progress
from weber_mi.hooks.edits.steering import random_bases
from weber_mi.hooks.engine.cpu_kernels import stand_ins
from weber_mi.hooks.loading.sources import ALIASES
from weber_mi.hooks.text.asking import Asker
from weber_mi.stats.mantel import mantel
from weber_mi.stats.psychometric import fit_curves, fit_weber_fraction
from weber_mi.stats.scaling import differences
from weber_mi.stimuli.comparisons import steering_prompts

Line = tuple[str, str, float, float]
"""The work, what it is set against, our seconds and theirs."""
RNG = np.random.default_rng(0)
CPU_TIME = "--cpu-time"


def clock() -> float:
    if CPU_TIME not in sys.argv:
        return time.perf_counter()
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = clock()
    with torch.no_grad():
        return work(*arguments), clock() - start


def smollm2() -> tuple[wm.LanguageModel, Any, Callable[[torch.Tensor], np.ndarray]]:
    """Ours, the same in plain transformers, and the log odds of A in its last logits."""
    lm = wm.load("smollm2", device="cpu")
    plain = AutoModelForCausalLM.from_pretrained(ALIASES["smollm2"][0], dtype=torch.float32)
    a, b = ([lm.tokenizer.encode(s + letter)[0] for s in ("", " ")] for letter in "AB")
    with torch.no_grad():
        plain(torch.tensor([a]))
    lm.score("Warm up", ["A"])
    return lm, plain, lambda x: (x[:, -1, a].logsumexp(-1) - x[:, -1, b].logsumexp(-1)).numpy()


def choices() -> Iterator[Line]:
    (lm, plain, log_odds), task = smollm2(), wm.comparisons("numerical")
    task = replace(task, table=task.table.query("order == 0"))
    ids = [each.sentences[0].tokens for each in Asker(lm.encoder, task, None).ask_all()]
    batches = np.array_split(np.argsort([len(each) for each in ids]), len(ids) // 32)
    alone, batched = "one at a time in transformers", "length-sorted batches of 32"
    x, products, samples = torch.randn(2048, 2048), [], []
    layer = torch.nn.Linear(2048, 2048, bias=False).requires_grad_(False)
    quickest = stand_ins(layer).get(layer, layer)

    def batch(members: np.ndarray) -> np.ndarray:
        inputs = lm.tokenizer.pad(
            {"input_ids": [list(ids[i]) for i in members]}, padding_side="left", return_tensors="pt"
        )
        return log_odds(plain(**inputs, logits_to_keep=1, use_cache=False).logits)

    def singly(members: np.ndarray) -> np.ndarray:
        return np.concatenate([log_odds(plain(torch.tensor([ids[i]])).logits) for i in members])

    def take_turns(done: int, total: int) -> None:
        """After each of our batches. Over the run, the sorted batches go from short to long."""
        products.append(timed(quickest, x)[1])
        some = RNG.choice(len(ids), 4, replace=False)
        samples.append((alone, some, *timed(singly, some)))
        if len(products) % 3 == 0:
            some = batches[done * (len(batches) - 1) // total]
            samples.append((batched, some, *timed(batch, some)))

    with progress.listening(take_turns):
        trials, ours = timed(lm.choose, task)
    turns = pd.DataFrame(samples, columns=["rival", "members", "found", "seconds"])
    ours -= sum(products) + turns["seconds"].sum()
    logits, work = (trials.table["logp_a"] - trials.table["logp_b"]).to_numpy(), "1,500 prompts"
    for rival, theirs in turns.groupby("rival", sort=False):
        members, found = (np.concatenate(list(theirs[name])) for name in ("members", "found"))
        np.testing.assert_allclose(found, logits[members], atol=1e-3)
        yield work, rival, ours, theirs["seconds"].sum() * len(ids) / len(members)

    prefixes = len({each[: i + 1] for each in ids for i in range(len(each))})
    weights = sum(p.numel() for p in plain.model.layers.parameters())
    flops = 2 * (weights * prefixes + plain.lm_head.weight.numel() * len(set(ids)))
    rate = 2 * len(x) ** 3 / np.mean(products)
    yield work, f"distinct prefixes at {rate / 1e9:.0f} GFLOP/s", ours, flops / rate


def steering() -> Iterator[Line]:
    (lm, plain, log_odds), task = smollm2(), steering_prompts("numerical", prompts=15)
    activations = lm.capture(wm.probes("numerical"), frequency=False)
    axes = [wm.fit_direction(activations, layer=k) for k in range(activations.n_blocks)]

    def forward(row: Any) -> np.ndarray:
        axis, ids = axes[row.layer], lm.encoder.encode(row.prompt, chat=True).ids
        vector = (
            axis.vector
            if row.control < 0
            else random_bases(10, *axis.basis.shape, 0)[row.control, 0]
        )
        shift = torch.zeros(len(ids), len(vector))
        shift[row.position] = torch.tensor(row.push * vector)
        block = plain.model.layers[row.layer]
        with block.register_forward_pre_hook(lambda _, args: (args[0] + shift, *args[1:])):
            return log_odds(plain(torch.tensor([ids])).logits)

    def turn(axis: Any) -> tuple[float, float]:
        table, ours = timed(lambda: lm.steer(task, axis, seed=0).table)
        some = table.sample(5, random_state=RNG)
        found, seconds = timed(lambda: np.concatenate(list(map(forward, some.itertuples()))))
        np.testing.assert_allclose(found, some["logit"], atol=1e-3)
        return ours, seconds * len(table) / len(some)

    ours, theirs = np.sum(list(map(turn, axes)), axis=0)
    yield "steering 15 prompts, 30 layers, 14 conditions", "a forward pass each", ours, theirs


def heads() -> Iterator[Line]:
    lm, task = wm.load("gpt2", device="cpu"), wm.comparisons("years").sample(16)
    lm.choose(task)
    result, ours = timed(lm.patch_heads, task)
    prompts = result.prompts.drop_duplicates("prompt")
    clean, corrupt = (
        torch.tensor([lm.encoder.encode(text + " 17").ids for text in prompts[column]])
        for column in ("prompt", "corrupt_prompt")
    )
    starts = torch.tensor(prompts["prompt"].str.extract(r"17(\d\d)")[0].astype(int).to_numpy())
    endings = [lm.tokenizer.encode(f"{year:02}")[0] for year in range(100)]
    later = torch.arange(100) > starts[:, None]

    def metric(logits: torch.Tensor) -> torch.Tensor:
        a, b = (
            logits[:, -1, endings].masked_fill(m, -np.inf).logsumexp(1) for m in (~later, later)
        )
        return (a - b).mean()

    some = result.table[1::6]
    index = some[["layer"]].assign(pos=-1, head=some["head"]).astype(int).reset_index(drop=True)
    with torch.no_grad():
        cache = lm.model.run_with_cache(clean)[1]
    setter = patching.layer_pos_head_vector_patch_setter
    found, seconds = timed(
        lambda: patching.generic_activation_patch(
            lm.model, corrupt, cache, metric, setter, "z", index_df=index
        )
    )
    means = result.prompts.groupby("patch")["patched"].mean()
    np.testing.assert_allclose(found, means[some["patch"]], atol=1e-4)
    yield (
        "144 GPT-2 heads on 16 prompts",
        "transformer_lens.patching",
        ours,
        seconds * 144 / len(some),
    )


def own_prompts() -> Iterator[Line]:
    """A table of 1,000 sequences, each with its own answers and its own corrupt partner."""
    nouns = ["Boat", "Lamp", "Van", "Hat", "Ring", "Desk", "Map", "Key", "Tree", "Gate", "Box"]
    text = "The {w} was done in {a}. The {x} was done in {b}. The {y} was done in {c}. The {z} in"
    table = pd.DataFrame([RNG.permutation(nouns)[:4] for _ in range(1000)], columns=list("wxyz"))
    first = RNG.integers(1, 90, len(table))
    table = table.assign(text=text, corrupt=text.replace("{c}", "{b}"), wrong=" {c}")
    table = table.assign(a=first, b=first + 1, c=first + 2, right=[f" {n + 3}" for n in first])
    lm = wm.load("gpt2", device="cpu")
    task = wm.prompts(table)
    lm.patch(task.sample(2), "head0.0")
    result, ours = timed(lm.patch, task, "head*")

    some = result.prompts[: 16 * 144]
    prompts = some.drop_duplicates("prompt")
    clean = lm.model.to_tokens(list(prompts["prompt"]))
    corrupt = lm.model.to_tokens(list(prompts["corrupt_prompt"]))
    right = lm.model.to_tokens(list(prompts["right"]))[:, 1:]
    wrong = lm.model.to_tokens([f" {number}" for number in prompts["c"]])[:, 1:]

    def metric(logits: torch.Tensor) -> torch.Tensor:
        return (logits[:, -1].gather(1, right) - logits[:, -1].gather(1, wrong)).mean()

    sampled = result.table[1::12]
    index = sampled[["layer"]].assign(pos=-1, head=sampled["head"]).astype(int)
    with torch.no_grad():
        cache = lm.model.run_with_cache(clean)[1]
    setter = patching.layer_pos_head_vector_patch_setter
    theirs, seconds = timed(
        lambda: patching.generic_activation_patch(
            lm.model, corrupt, cache, metric, setter, "z", index_df=index.reset_index(drop=True)
        )
    )
    means = some.groupby("patch")["patched"].mean()
    np.testing.assert_allclose(theirs, means[sampled["patch"]], atol=1e-4)
    scaled = seconds * (144 / len(sampled)) * (len(task) / len(prompts))
    yield "144 GPT-2 heads on a table of 1,000 prompts", "transformer_lens.patching", ours, scaled


def generation() -> Iterator[Line]:
    """Greedy decoding of 40 tokens. The two take turns, and each one's median counts."""
    lm, plain, _ = smollm2()
    prompt = "The number 9.11 is smaller than the number 9.9, and here is a long list of reasons:"
    ids = torch.tensor([lm.encoder.encode(prompt).ids])
    lm.generate(prompt, max_new_tokens=2)
    times = []
    for _ in range(5):
        text, ours = timed(lambda: lm.generate(prompt, max_new_tokens=40))
        tokens, theirs = timed(lambda: plain.generate(ids, max_new_tokens=40, do_sample=False))
        new = tokens[0, ids.shape[1] :]
        assert len(new) == 40 and text == lm.tokenizer.decode(new)
        times.append((ours, theirs))
    ours, theirs = np.median(times, axis=0)
    yield "generating 40 tokens", "transformers' `generate`", ours, theirs


def mantels() -> Iterator[Line]:
    values = wm.probes("numerical").items["value"].to_numpy()
    accounts = differences(np.stack([values, np.log(values), values**0.5]))
    layers = np.stack([pdist(RNG.normal(np.log(values)[:, None], 9, (26, 8))) for _ in range(33)])
    found, ours = timed(lambda: [mantel(layers, x, permutations=10_000, rng=RNG) for x in accounts])

    def one(y: np.ndarray, x: np.ndarray) -> tuple[float, float]:
        return their_mantel(squareform(y), squareform(x), "spearman", 10_000, "greater")[:2]

    theirs, seconds = timed(lambda: np.array([[one(y, x) for y in layers] for x in accounts]))
    np.testing.assert_allclose(np.array(found)[:, 0], theirs[..., 0], atol=1e-9)
    np.testing.assert_allclose(np.array(found)[:, 1], theirs[..., 1], atol=0.03)
    yield "Mantel tests, 33 layers x 3 accounts x 10,000", "scikit-bio", ours, seconds


def weber() -> Iterator[Line]:
    levels, per_level = np.array([1.05, 1.1, 1.2, 1.5, 2, 3]), 250
    x, ratios = np.log(levels), levels.repeat(per_level)
    correct = 1.0 * (RNG.random(len(ratios)) < 0.03 + 0.94 * ndtr(3 * np.log(ratios)))
    trials = (ratios, correct, np.ones(len(ratios)), np.arange(len(ratios)))
    _, ours = timed(lambda: fit_weber_fraction(*trials, resamples=10_000, rng=RNG))

    def loss(theta: Any, right: np.ndarray) -> float:
        p = np.clip(theta[2] / 2 + (1 - theta[2]) * ndtr(theta[0] + theta[1] * x), 1e-10, 1 - 1e-10)
        return -(right * np.log(p) + (per_level - right) * np.log1p(-p)).sum()

    draws = RNG.binomial(per_level, correct.reshape(len(x), -1).mean(axis=1), (500, len(x)))
    bounds = [(None, None), (1e-6, 1e3), (0, 0.5)]
    fits, seconds = timed(
        lambda: [minimize(loss, [0, 2, 0.05], (k,), bounds=bounds) for k in draws]
    )
    curves = np.transpose(fit_curves(x, 1.0 * draws, np.full(draws.shape, float(per_level))))
    gaps = np.array([loss(c, k) - fit.fun for c, k, fit in zip(curves, draws, fits, strict=True)])
    assert gaps.max() < 0.01 and abs(np.median(gaps)) < 1e-4, "the fits must be equally good"
    yield (
        "a Weber fraction, 10,000 resamples",
        "a SciPy refit each",
        ours,
        seconds * 10_000 / len(draws),
    )


def start_up() -> Iterator[Line]:
    call = [sys.executable, "-c", "from weber_mi.cli.main import main; main()", "--help"]
    seconds = [timed(subprocess.check_output, call)[1] for _ in range(5)]
    yield "`weber-mi --help`", "its limit", float(np.median(seconds)), 0.5


def comparison_map() -> Iterator[Line]:
    """`choose` also scores the full stop, so the two are checked against each other with it."""
    lm, task = wm.load("gpt2", device="cpu"), wm.comparisons("numerical", "rose_fell")
    values = [n for n in range(10, 521) if len(lm.tokenizer.tokenize(f" {n}")) == 1]
    whole, ours = timed(lm.comparison_map, task, values)
    few = lm.comparison_map(task, values, pairs=100, ending=True, rest=False).table
    asked = replace(task, table=few[task.table.columns])
    chosen, theirs = timed(lm.choose, asked)
    np.testing.assert_allclose(few["logp_a"], chosen.table["logp_a"], atol=1e-3)
    work = f"GPT-2's {len(whole) // 2:,} pairs of one-token numbers from 10 to 520"
    yield work, "`choose`", ours, theirs * len(whole) / len(chosen)


BENCHMARKS = {
    "choices": choices,
    "map": comparison_map,
    "steering": steering,
    "heads": heads,
    "prompts": own_prompts,
    "generate": generation,
    "mantel": mantels,
    "weber": weber,
    "help": start_up,
}

if __name__ == "__main__":
    print("| Work | Against | Ours (s) | Theirs (s) | Ratio |\n|---|---|---|---|---|")
    for name in [each for each in sys.argv[1:] if each != CPU_TIME] or BENCHMARKS:
        for work, rival, ours, theirs in BENCHMARKS[name]():
            print(
                f"| {work} | {rival} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.3g} |",
                flush=True,
            )
