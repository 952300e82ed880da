"""Do the paired intervals of `compare` cover a planted difference, and spare a model's twin?

    python benchmarks/calibration_differences.py [simulations [part of a case's name]]

Models that are compared share their stimuli, and half of what is peculiar to each number and
wording. A line gives how often the interval holds a known difference, how wide it is beside an
unpaired one, and how often two seeds of one truth, on stimuli of their own, are said to differ.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import boxcox, log_expit

import weber_mi as wm
from weber_mi.core.tables import Tables
from weber_mi.experiments.choices.psychophysics import psychophysics
from weber_mi.report.differences import between


def quirks(shape: tuple[int, ...], seed: int, model: int) -> np.ndarray:
    """Standard normals, half of whose variance all the models of one seed share."""
    shared, own = (np.random.default_rng([seed, n]).standard_normal(shape) for n in (0, 1 + model))
    return (shared + own) / np.sqrt(2)


def observer(k: float, seed: int, model: int, wordings: int) -> Tables:
    """Each number is misread by its own amount, and each wording has a k of its own."""
    misread = quirks((wordings, 1000), seed, model)
    ks = k + 0.2 * quirks((wordings,), seed + 10**6, model) * (wordings > 1)
    rng, noise, trials = np.random.default_rng(seed), np.random.default_rng([seed, model, 9]), []
    for own_k, errors in zip(ks, misread, strict=True):
        small = np.exp(rng.uniform(np.log(10), np.log(700), 1500 // wordings)).round()
        large = np.ceil(small * np.exp(np.exp(rng.uniform(-5.5, -1, len(small)))))
        a, b = np.r_[small, large].astype(int), np.r_[large, small].astype(int)
        a, b = a.clip(max=999), b.clip(max=999)
        odds = (a - b) / 8 / (np.sqrt(a * b) / 100) ** own_k + (errors[a] - errors[b]) / 2
        odds += noise.normal(0, 0.5, len(a))
        table = {"value_a": a, "value_b": b, "logp_a": log_expit(odds), "logp_b": log_expit(-odds)}
        trials += wm.read_trials(
            pd.DataFrame(table).drop_duplicates(["value_a", "value_b"])
        ).values()
    found = psychophysics(trials)
    about = {"domain": "imported", "question": "webers_law", "measure": "k"}
    verdicts = pd.DataFrame([about | found.k_errors.columns("effect")])
    return {"verdicts": verdicts, "influences": found.support["influences"]}


def code(exponent: float, seed: int, model: int) -> Tables:
    """A power of the value along one axis, among noise that belongs to each number."""
    probes = wm.probes("numerical", dense=True, seed=seed)
    items = probes.items.query("format == 'digits'")
    table = probes.table[probes.table["text"].isin(items["text"])]
    place = boxcox(items["value"].to_numpy(), exponent)
    states = 0.15 * quirks((len(items), 40), seed, model)
    states[:, 0] += (place - place.mean()) / place.std()
    states[:, 1] += 20
    states = np.broadcast_to(states[None, :, None], (2, len(items), table["carrier"].nunique(), 40))
    read = table.assign(token=table["text"], position=1, n_tokens=1)
    result = wm.verdicts(wm.Activations(states.copy(), items, read, "numerical", "planted"))
    return result.tables() | {"verdicts": result.table.query("question == 'logarithmic'")}


class Case(NamedTuple):
    planted: Callable[[float, int, int], Tables]
    first: float
    second: float


CASES = {
    "k of 1.4 and 1, one wording": Case(partial(observer, wordings=1), 1.4, 1),
    "k of 1.4 and 1, five wordings": Case(partial(observer, wordings=5), 1.4, 1),
    "codes of exponent 0.3 and 0": Case(code, 0.3, 0),
}


def simulate(case: Case, seed: int) -> dict[str, float]:
    first, second = case.planted(case.first, seed, 0), case.planted(case.second, seed, 1)
    (row,) = between(first, second)
    (unpaired,) = between(*({"verdicts": tables["verdicts"]} for tables in (first, second)))
    (same,) = between(case.planted(case.second, seed + 10**4, 0), second)
    low, high = row["difference_low"], row["difference_high"]
    return {
        "covered": low < case.first - case.second < high,
        "width": (high - low) / (unpaired["difference_high"] - unpaired["difference_low"]),
        "two seeds differ": same["differs"],
    }


if __name__ == "__main__":
    for name, case in CASES.items():
        if sys.argv[2:] and sys.argv[2] not in name:
            continue
        seeds = range(int(sys.argv[1]) if sys.argv[1:] else 100)
        shares = pd.DataFrame(simulate(case, seed) for seed in seeds).mean()
        print(f"{name:32}", ", ".join(f"{what} {share:.0%}" for what, share in shares.items()))
