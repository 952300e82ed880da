"""Codes whose truth is known, with as much noise as real models have."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.analyses.accounts import ACCOUNTS, predictions
from weber_mi.core.activations import Distances, rdm
from weber_mi.stats.scaling import coordinates, differences

PlantedCode = Callable[[pd.DataFrame], Float[np.ndarray, " pair"]]
"""From items to the squared distances between their states."""

# Set so that `benchmarks/calibration.py noise` finds as much noise as in GPT-2 and SmolLM2.
_NOISE, _UNEVENNESS, _NOISE_RANK, _OFFSET = 0.8, 0.22, 12, 10.0


def saturating(scale: Callable[[np.ndarray], np.ndarray]) -> PlantedCode:
    """Distances that grow with the difference on a scale, and level off as real ones do."""

    def code(items: pd.DataFrame) -> Float[np.ndarray, " pair"]:
        gaps = differences(scale(items["value"].to_numpy()))
        return -np.expm1(-gaps / (1.5 * gaps.mean()))

    return code


def straight(scale: Callable[[np.ndarray], np.ndarray]) -> PlantedCode:
    return lambda items: differences(scale(items["value"].to_numpy())) ** 2


def of_account(name: str) -> PlantedCode:
    """An account's terms in equal parts. Noise, if it says nothing about the items."""

    def code(items: pd.DataFrame) -> Float[np.ndarray, " pair"]:
        found = predictions(items, {name: ACCOUNTS[name]})
        if not found:
            return CODES["noise"](items)
        terms = found[name][""]
        return (terms / terms.max(axis=1, keepdims=True)).sum(axis=0)

    return code


CODES: dict[str, PlantedCode] = {
    "log": saturating(np.log),
    "square_root": saturating(np.sqrt),
    "linear": saturating(lambda values: values),
    "position": saturating(lambda values: values.argsort().argsort() * 1.0),
    "digit_count": of_account("digit_count"),
    "digits": of_account("digits"),
    "noise": lambda items: np.zeros(len(items) * (len(items) - 1) // 2),
}


def plant(
    code: PlantedCode, items: pd.DataFrame, rng: np.random.Generator, *, words: bool = False
) -> Distances:
    """A model of one block. With `words`, the items follow again: the same code, other noise."""
    squares = code(items)
    signal = np.zeros((len(items), 1))
    if squares.any():
        signal = coordinates(np.sqrt(2 * squares / squares.mean()))
    formats = ["digits", "words"][: 1 + words]
    n = len(items) * len(formats)
    # Some items lie further out than others, and a few axes, the code's among them, hold the noise.
    noise = rng.standard_normal((n, _NOISE_RANK)) * rng.lognormal(0, _UNEVENNESS, (n, 1))
    signal = np.tile(np.pad(signal, ((0, 0), (0, 3 * _NOISE_RANK))), (len(formats), 1))
    axes = np.linalg.qr(rng.standard_normal((3 * _NOISE_RANK, _NOISE_RANK)))[0]
    signal[:, : len(axes)] += _NOISE * noise @ axes.T / np.sqrt(_NOISE_RANK)
    states = np.column_stack([signal, np.full(n, _OFFSET)])
    cosine, euclidean = (np.tile(rdm(states, m), (2, 1)) for m in ("cosine", "euclidean"))
    listed = pd.concat([items.assign(format=name) for name in formats], ignore_index=True)
    return Distances(cosine, euclidean, listed, "planted", "planted")
