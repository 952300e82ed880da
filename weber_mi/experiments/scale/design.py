"""Check a set of stimuli before any model is run: its confounds, and its power on planted truths.

A planted representation has the cosine distances and the noise that real models have.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.stats import rankdata

from weber_mi.core import progress
from weber_mi.core.activations import Distances, rdm
from weber_mi.core.scales import scales
from weber_mi.experiments.scale.accounts import ACCOUNTS, fixed, predictions
from weber_mi.experiments.scale.fits import Design, Representation, by_metric
from weber_mi.experiments.scale.questions import code_answers
from weber_mi.experiments.scale.rules.learned import FEWEST_TWINS
from weber_mi.stats.mantel import unit_ranks
from weber_mi.stats.scaling import coordinates, differences
from weber_mi.stimuli.openings import has_frequencies, shipped_frequencies, with_frequencies

Features = Float[np.ndarray, "item feature"]
States = Float[np.ndarray, "item width"]
PlantedCode = Callable[[pd.DataFrame], Features]
"""From items to their coordinates in a planted representation."""

WIDTH = 96
MEAN_LENGTH = 3.0
NOISE = 0.9
"""Beside features whose SD is 1. `benchmarks/calibration_code.py noise` sets them beside GPT-2."""
_UNEVENNESS = 0.25
_MOST_FEATURES = 48
_QUESTIONS = ("learned", "compressive", "logarithmic")


def straight(scale: Callable[[np.ndarray], np.ndarray]) -> PlantedCode:
    """Plant the items along one line."""
    return lambda items: scale(items["value"].to_numpy(float))[:, None]


def saturating(scale: Callable[[np.ndarray], np.ndarray]) -> PlantedCode:
    """Plant distances that grow with the difference on a scale, and level off as real ones do."""

    def code(items: pd.DataFrame) -> Features:
        gaps = differences(scale(items["value"].to_numpy(float)))
        return coordinates(np.sqrt(-np.expm1(-gaps / (1.5 * gaps.mean()))))[:, :_MOST_FEATURES]

    return code


def of_account(name: str) -> PlantedCode:
    """Plant a hypothesis's terms in equal parts, or nothing if it tells no items apart."""

    def code(items: pd.DataFrame) -> Features:
        predicted = predictions(items, {name: ACCOUNTS[name]})
        if not predicted:
            return CODES["noise"](items)
        terms = predicted[name][""]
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
    """Centre some features, and scale them to a total variance of 1 unless they are constant."""
    return (features - features.mean(axis=0)) / (np.sqrt(features.var(axis=0).sum()) or 1)


def noisy_states(features: Features, rng: np.random.Generator) -> States:
    """Embed features in random directions, on top of a shared mean and noise.

    A few axes hold much of the noise, and some items lie further out than others.
    """
    axes = np.linalg.qr(rng.standard_normal((WIDTH, features.shape[1])))[0]
    mean = rng.standard_normal(WIDTH)
    sizes = np.arange(1, WIDTH + 1) ** -0.5
    noise = rng.standard_normal((len(features), WIDTH)) * sizes / np.linalg.norm(sizes)
    noise *= NOISE * rng.lognormal(0, _UNEVENNESS, (len(features), 1))
    return features @ axes.T + MEAN_LENGTH * mean / np.linalg.norm(mean) + noise


def as_distances(layers: list[States], items: pd.DataFrame) -> Distances:
    """Measure the distances of a model with these activations."""
    cosine = np.stack([rdm(states, "cosine") for states in layers])
    euclidean = np.stack([rdm(states, "euclidean") for states in layers])
    return Distances(cosine, euclidean, items, "planted", "planted")


def plant(code: PlantedCode, items: pd.DataFrame, rng: np.random.Generator) -> Distances:
    """Simulate a model of one block that has this representation."""
    states = noisy_states(standardised(code(items)), rng)
    return as_distances([states, states], items.reset_index(drop=True))


def confounds(items: pd.DataFrame) -> pd.DataFrame:
    """Correlate the hypotheses' predictions. Near 1, no model could tell two of them apart."""
    ranks = pd.DataFrame({name: unit_ranks(gaps) for name, gaps in fixed(items, ACCOUNTS).items()})
    return (ranks.T @ ranks)[list(scales(items))]


def design_power(items: pd.DataFrame, simulations: int, seed: int) -> pd.DataFrame:
    """Simulate how often each planted representation gets a yes about its order and its scale."""
    rng = np.random.default_rng(seed)
    if "format" in items:
        items = items[items["format"] == "digits"]
    if not has_frequencies(items):
        # A run will control frequency. Where there is no stand-in, that is taken to cost no power.
        shipped = shipped_frequencies(items["text"])
        items = items.assign(frequency=0.0) if shipped is None else with_frequencies(items, shipped)
    design = Design(items)
    impossible = () if "log" in scales(items) else ("log", "square_root")
    kinds = [kind for kind in CODES if kind not in impossible]
    outcomes = []
    for done in range(simulations):
        progress.advance(done, simulations)
        baselines = [by_metric(plant(CODES["noise"], items, rng)) for _ in range(FEWEST_TWINS)]
        for kind in kinds:
            answers = code_answers(
                Representation(plant(CODES[kind], items, rng), design), baselines
            )
            outcomes.append({"code": kind} | {q: answers[q].answer == "yes" for q in _QUESTIONS})
    return pd.DataFrame(outcomes).groupby("code", sort=False).mean()
