"""Codes whose truth is known, at the cosine distances and with the noise that real models have."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.stats import rankdata

from weber_mi.analyses.accounts import ACCOUNTS, predictions
from weber_mi.core.activations import METRICS, Distances, rdm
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
    """A code that puts the items along one line.

    Args:
        scale: From the values to their places.

    Returns:
        The code.

    Example:
        >>> code = straight(np.log)
    """
    return lambda items: scale(items["value"].to_numpy(float))[:, None]


def saturating(scale: Callable[[np.ndarray], np.ndarray]) -> PlantedCode:
    """A code whose distances grow with the difference on a scale, and level off as real ones do.

    Args:
        scale: From the values to their places.

    Returns:
        The code.

    Example:
        >>> code = saturating(np.sqrt)
    """

    def code(items: pd.DataFrame) -> Features:
        gaps = differences(scale(items["value"].to_numpy(float)))
        return coordinates(np.sqrt(-np.expm1(-gaps / (1.5 * gaps.mean()))))[:, :_MOST_FEATURES]

    return code


def of_account(name: str) -> PlantedCode:
    """A code with an account's terms in equal parts, or none if it says nothing about the items.

    Args:
        name: One of `ACCOUNTS`.

    Returns:
        The code.

    Example:
        >>> code = of_account("helix")
    """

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
    """Centred, with a total variance of 1 unless they are constant.

    Args:
        features: A row for each item.

    Returns:
        The same shape.

    Example:
        >>> features = standardised(np.arange(6.0).reshape(3, 2))
    """
    return (features - features.mean(axis=0)) / (np.sqrt(features.var(axis=0).sum()) or 1)


def noisy_states(features: Features, rng: np.random.Generator) -> States:
    """The features in random directions, on top of a shared mean and noise.

    A few axes hold much of the noise, and some items lie further out than others.

    Args:
        features: A row for each item, at the size that they are to have.
        rng: Draws the directions and the noise.

    Returns:
        A state for each item.

    Example:
        >>> states = noisy_states(np.arange(5.0)[:, None], np.random.default_rng(0))
    """
    axes = np.linalg.qr(rng.standard_normal((WIDTH, features.shape[1])))[0]
    mean, sizes = rng.standard_normal(WIDTH), np.arange(1, WIDTH + 1) ** -0.5
    noise = rng.standard_normal((len(features), WIDTH)) * sizes / np.linalg.norm(sizes)
    noise *= NOISE * rng.lognormal(0, _UNEVENNESS, (len(features), 1))
    return features @ axes.T + MEAN_LENGTH * mean / np.linalg.norm(mean) + noise


def as_distances(layers: list[States], items: pd.DataFrame) -> Distances:
    """The distances of a model with these states.

    Args:
        layers: The states at each layer, from the embedding up.
        items: A row for each state.

    Returns:
        Its distances, of the model and domain "planted".

    Example:
        >>> items = wm.probes("numerical").items
        >>> data = as_distances([np.random.default_rng(0).random((26, 4))] * 2, items)
    """
    cosine, euclidean = (np.stack([rdm(each, metric) for each in layers]) for metric in METRICS)
    return Distances(cosine, euclidean, items, "planted", "planted")


def plant(code: PlantedCode, items: pd.DataFrame, rng: np.random.Generator) -> Distances:
    """A model of one block that has this code.

    Args:
        code: Its SD becomes 1.
        items: In one format.
        rng: Draws the directions and the noise.

    Returns:
        Its distances.

    Example:
        >>> data = plant(CODES["log"], wm.probes("numerical").items, np.random.default_rng(0))
    """
    states = noisy_states(standardised(code(items)), rng)
    return as_distances([states, states], items.reset_index(drop=True))
