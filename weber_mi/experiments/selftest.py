"""`weber-mi selftest`: an installation against results that others made, and a negative control."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from transformers import AutoModelForCausalLM

from weber_mi.core.progress import Step
from weber_mi.experiments.judging import verdicts
from weber_mi.experiments.paper.statistics.behaviour import behaviour
from weber_mi.experiments.paper.statistics.geometry import geometry
from weber_mi.experiments.scale.rules.learned import FEWEST_TWINS
from weber_mi.hooks.loading.load import load
from weber_mi.hooks.loading.sources import ALIASES
from weber_mi.hooks.model import LanguageModel
from weber_mi.stimuli.comparisons import Comparisons, comparisons
from weber_mi.stimuli.probes import probes

# Hanna, Liu and Variengien (2023), "How does GPT-2 compute greater-than?".
PUBLISHED_DIFFERENCE = 0.817
PUBLISHED_HEADS = ["5.1", "5.5", "6.9", "7.10", "8.8", "8.11", "9.1"]
_NOUNS = (
    "alliance", "blockade", "campaign", "conflict", "crusade", "decline", "dispute", "dynasty",
    "embargo", "exile", "expedition", "famine", "feud", "friendship", "journey", "marriage",
    "occupation", "plague", "rebellion", "reign", "rivalry", "siege", "truce", "voyage", "war",
)  # fmt: skip


class Check(NamedTuple):
    """One comparison of what was expected with what was found."""

    check: str
    expected: str
    found: str
    passed: bool


def selftest(device: str | None, step: Step = nullcontext) -> pd.DataFrame:
    """Run GPT-2 on a device, and return a row for each `Check`."""
    with step("loading gpt2"):
        lm = load("gpt2", device=device)
    parts: dict[str, Callable[[LanguageModel], Iterator[Check]]] = {
        "against transformers and SciPy": _libraries,
        "against Hanna, Liu and Variengien": _published,
        "against randomly initialised baselines": _negative_control,
    }
    checks: list[Check] = []
    for name, part in parts.items():
        with step(name):
            checks += part(lm)
    return pd.DataFrame(checks)


def probability_difference(lm: LanguageModel, prompts: int = 400, seed: int = 0) -> float:
    """Measure P(a later year) - P(any other), under Hanna, Liu and Variengien's set-up.

    Years lie in 1000-1899, end in 02-98, and split into a century token and a year token.
    """
    rng = np.random.default_rng(seed)
    years = [year for year in range(1000, 1900) if 2 <= year % 100 <= 98 and _splits(lm, year)]
    drawn = list(zip(rng.choice(_NOUNS, prompts), rng.choice(years, prompts), strict=True))
    texts = [f"The {noun} lasted from the year {y} to the year {y // 100}" for noun, y in drawn]
    p = np.exp(lm.score(texts, [[f"{ending:02}"] for ending in range(100)]))
    later = np.arange(100) > np.array([year % 100 for _, year in drawn])[:, None]
    return float(np.where(later, p, -p).sum(axis=1).mean())


def _splits(lm: LanguageModel, year: int) -> bool:
    tokens = lm.tokenizer.encode(f" {year}", add_special_tokens=False)
    return [lm.tokenizer.decode([t]) for t in tokens] == [f" {year // 100}", f"{year % 100:02}"]


def _libraries(lm: LanguageModel) -> Iterator[Check]:
    """Compute the log RSA at layer 8, once through our code and once through theirs alone."""
    design = probes("numerical")
    plain = AutoModelForCausalLM.from_pretrained(ALIASES["gpt2"][0])
    table = geometry(lm.capture(design), permutations=99).table
    ours = table.query("metric == 'cosine' and layer == 8 and account == 'log'")["rho"].item()
    states = []
    for row in design.table.itertuples():
        ids = lm.tokenizer.encode("<|endoftext|>" + row.sentence[: row.end], return_tensors="pt")
        with torch.no_grad():
            states.append(plain.base_model(ids, output_hidden_states=True).hidden_states[8][0, -1])
    centroids = torch.stack(states).reshape(len(design.items), -1, len(states[0])).mean(dim=1)
    logs = torch.tensor(design.items["value"].to_numpy()).log()[:, None]
    theirs = spearmanr(torch.pdist(torch.nn.functional.normalize(centroids)), torch.pdist(logs))[0]
    yield Check("log RSA at layer 8", f"{theirs:.4f}", f"{ours:.4f}", abs(ours - theirs) < 0.002)


def _published(lm: LanguageModel) -> Iterator[Check]:
    ours = probability_difference(lm)
    is_close = abs(ours - PUBLISHED_DIFFERENCE) < 0.05
    expected = f"{PUBLISHED_DIFFERENCE} ± 0.05"
    yield Check("year task's probability difference", expected, f"{ours:.3f}", is_close)
    table = lm.patch(_years(), ["head*", "mlp*", PUBLISHED_HEADS]).table
    effects = {kind: part.set_index("patch")["effect"] for kind, part in table.groupby("component")}
    head = effects["head"].idxmax()
    mlps = sorted(effects["mlp"].nlargest(4).index)
    yield Check("strongest head", "head9.1", head, head == "head9.1")
    late = sorted(f"mlp{block}" for block in range(8, 12))
    yield Check("strongest MLPs", " ".join(late), " ".join(mlps), mlps == late)
    joint = effects["set"].item()
    yield Check("their seven heads together", "0.9 or more", f"{joint:.2f}", joint >= 0.9)


def _negative_control(lm: LanguageModel) -> Iterator[Check]:
    design = probes("numerical", dense=True, quick=True).in_digits()
    twins = []
    for seed in range(FEWEST_TWINS + 1):
        twin = load("gpt2", device=lm.executor.device, untrained=seed)
        twins.append(twin.capture(design).distances())
    status = behaviour(twin.choose(_years())).status
    yield Check(
        "a randomly initialised baseline on the year task", "chance", status, status == "chance"
    )
    for name, data in {
        "GPT-2": lm.capture(design).distances(),
        "a randomly initialised baseline": twins[0],
    }.items():
        answer = verdicts(data, twins=twins[1:]).table.set_index("question")["answer"]["learned"]
        trained = name == "GPT-2"
        expected = "yes" if trained else "anything but yes"
        yield Check(f"learned, for {name}", expected, answer, (answer == "yes") == trained)


def _years() -> Comparisons:
    return comparisons("years").sample(24)
