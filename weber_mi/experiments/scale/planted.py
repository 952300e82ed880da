"""Codes whose truth is known, at the cosine distances and with the noise that real models have."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.stats import rankdata

from weber_mi.core.activations import METRICS, Distances, rdm
from weber_mi.experiments.scale.accounts import ACCOUNTS, predictions
from weber_mi.stats.scaling import coordinates, differences

Features = Float[np.ndarray, "item feature"]
States = Float[np.ndarray, "item width"]
PlantedCode = Callable[[pd.DataFrame], Features]
"""From items to their places in a space of the code's own."""

WIDTH = 96
MEAN_LENGTH, NOISE = 3.0, 0.9
"""Beside a code whose SD is 1. `benchmarks/calibration_code.py noise` compares them with GPT-2."""
_UNEVENNESS, _MOST_FEATURES = 0.25, 48


def straight(scale: Callable[[np.ndarray], np.ndarray]) -> PlantedCode:
    """A code that puts the items along one line."""
    return lambda items: scale(items["value"].to_numpy(float))[:, None]


def saturating(scale: Callable[[np.ndarray], np.ndarray]) -> PlantedCode:
    """A code whose distances grow with the difference on a scale, and level off as real ones do."""

    def code(items: pd.DataFrame) -> Features:
        gaps = differences(scale(items["value"].to_numpy(float)))
        return coordinates(np.sqrt(-np.expm1(-gaps / (1.5 * gaps.mean()))))[:, :_MOST_FEATURES]

    return code


def of_account(name: str) -> PlantedCode:
    """A code with an account's terms in equal parts, or none if it says nothing about the items."""

    def code(items: pd.DataFrame) -> Features:
        found = predictions(items, {name: ACCOUNTS[name]})
        if not found:
            return CODES["noise"](items)
        terms = found[name][""]
        squares = (terms / terms.max(axis=1, keepdims=True)).sum(axis=0)
        return coordinates(np.sqrt(squares))[:, :_MOST_FEATURES]

    return code


CODES: dict[str, PlantedCode] = {
    "log": saturating(np.log),
    "square_root": saturating(np.sqrt),
    "linear": saturating(lambda values: values),
    "position": saturating(rankdata),
    "digit_count": of_account("digit_count"),
    "digits": of_account("digits"),
    "noise": lambda items: np.zeros((len(items), 1)),
}


def standardised(features: Features) -> Features:
    """Centred, with a total variance of 1 unless they are constant."""
    return (features - features.mean(axis=0)) / (np.sqrt(features.var(axis=0).sum()) or 1)


def noisy_states(features: Features, rng: np.random.Generator) -> States:
    """The features in random directions, on top of a shared mean and noise.

    A few axes hold much of the noise, and some items lie further out than others.
    """
    axes = np.linalg.qr(rng.standard_normal((WIDTH, features.shape[1])))[0]
    mean, sizes = rng.standard_normal(WIDTH), np.arange(1, WIDTH + 1) ** -0.5
    noise = rng.standard_normal((len(features), WIDTH)) * sizes / np.linalg.norm(sizes)
    noise *= NOISE * rng.lognormal(0, _UNEVENNESS, (len(features), 1))
    return features @ axes.T + MEAN_LENGTH * mean / np.linalg.norm(mean) + noise


def as_distances(layers: list[States], items: pd.DataFrame) -> Distances:
    """The distances of a model with these states."""
    cosine, euclidean = (np.stack([rdm(each, metric) for each in layers]) for metric in METRICS)
    return Distances(cosine, euclidean, items, "planted", "planted")


def plant(code: PlantedCode, items: pd.DataFrame, rng: np.random.Generator) -> Distances:
    """A model of one block that has this code."""
    states = noisy_states(standardised(code(items)), rng)
    return as_distances([states, states], items.reset_index(drop=True))
