"""Are the exponents of estimates recovered? Planted estimators answer, and `wm.estimation` fits.

    python benchmarks/calibration_estimates.py [simulations]

Each simulation draws 32 values from 10 to 990, and 30 answers to each unless
the estimator says otherwise. A line gives the mean of
each exponent, and how often its interval holds the truth.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import weber_mi as wm

Rule = Callable[[np.ndarray, np.random.Generator], np.ndarray]


class Estimator(NamedTuple):
    rule: Rule
    stevens: float
    spread: float
    wordings: int = 1
    replies: int = 30


def noisy(power: float, at_100: float) -> Rule:
    return lambda x, rng: x + at_100 * (x / 100) ** power * rng.standard_normal(len(x))


def rounded(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    answers = noisy(1, 20)(x, rng)
    step = np.where(answers < 100, 5, 10)
    return step * np.round(answers / step)


def whole(rule: Rule) -> Rule:
    return lambda x, rng: rule(x, rng).round()


def off_by_one(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return x + rng.choice([-1, 0, 1], len(x), p=[0.15, 0.7, 0.15])


def sometimes_wild(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    wild = x * 10 ** rng.uniform(-2, 2, len(x))
    return np.where(rng.random(len(x)) < 0.05, wild, noisy(1, 20)(x, rng))


def own_exponents(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    medians = x ** rng.normal(0.9, 0.05)
    return medians + 3 * (x / 100) ** rng.normal(0.7, 0.15) * rng.standard_normal(len(x))


ESTIMATORS = {
    "scalar noise": Estimator(noisy(1, 20), 1, 1),
    "constant noise": Estimator(noisy(0, 2), 1, 0),
    "square-root noise": Estimator(noisy(0.5, 7), 1, 0.5),
    "underestimation": Estimator(lambda x, rng: noisy(1, 20)(2 * x**0.7, rng), 0.7, 0.7),
    "rounding to 5 and 10": Estimator(rounded, 1, 1),
    "5% wild answers": Estimator(sometimes_wild, 1, 1),
    "ignores the stimulus": Estimator(lambda x, rng: rng.lognormal(4, 0.5, len(x)), 0, 0),
    "accurate, whole numbers": Estimator(whole(noisy(0, 1)), 1, 0),
    "accurate, five replies": Estimator(whole(noisy(0, 1)), 1, 0, replies=5),
    "often off by one, ten replies": Estimator(off_by_one, 1, 0, replies=10),
    "scalar noise, five replies": Estimator(whole(noisy(1, 20)), 1, 1, replies=5),
    "five wordings that differ": Estimator(own_exponents, 0.9, 0.7, wordings=5),
}


def simulate(estimator: Estimator, seed: int) -> pd.Series:
    """The row of `wm.estimation`."""
    rng, parts = np.random.default_rng(seed), []
    for wording in range(estimator.wordings):
        values = np.round(10 * 99 ** ((np.arange(32) + rng.random(32)) / 32)).repeat(
            estimator.replies
        )
        answers = {"value": values, "estimate": estimator.rule(values, rng), "wording": wording}
        parts.append(pd.DataFrame(answers))
    table = pd.concat(parts, ignore_index=True).assign(domain="planted", task="own", weight=1)
    table["prompt"] = table.groupby(["wording", "value"]).ngroup()
    return wm.estimation(wm.Estimates(table)).table.iloc[0]


def main(simulations: int) -> None:
    for name, estimator in ESTIMATORS.items():
        rows, cells = pd.DataFrame(simulate(estimator, seed) for seed in range(simulations)), []
        for exponent in ("stevens", "spread"):
            truth = getattr(estimator, exponent)
            covered = rows.eval(f"{exponent}_low < {truth} < {exponent}_high").mean()
            cells.append(
                f"{exponent} {rows[exponent].mean():z.3f} for {truth}, covered {covered:.0%}"
            )
        print(f"{name:32}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
