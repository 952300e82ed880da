"""One RDM for a whole model. Layers are not replications, so the primary ones are averaged."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial.distance import squareform

from weber_mi.core.activations import Distances
from weber_mi.core.errors import InputError
from weber_mi.core.layers import primary_layers
from weber_mi.stats.jackknife import pairs_among

FEWEST_ITEMS = 10


@dataclass(frozen=True, eq=False)
class Summary:
    """`within` is among the digits. `across` is from digits to words if there are any."""

    items: pd.DataFrame
    within: Float[np.ndarray, " pair"]
    across: Float[np.ndarray, " pair"]
    has_words: bool


def summarise(distances: Distances) -> Summary:
    layers, digits = primary_layers(distances.n_blocks), in_digits(distances)
    if len(np.unique(digits.values)) < FEWEST_ITEMS:
        raise InputError(f"This needs at least {FEWEST_ITEMS} different magnitudes.")
    within = across = mean_rdm(digits.cosine[layers])
    if has_words := len(digits.items) < len(distances.items):
        across = mean_rdm(np.stack([_across_formats(distances, layer) for layer in layers]))
    return Summary(digits.items, within, across, has_words)


def in_digits(distances: Distances) -> Distances:
    """Without the dense design's number words."""
    if "format" not in distances.items:
        return distances
    kept = (distances.items["format"] == "digits").to_numpy()
    pairs, items = pairs_among(kept), distances.items[kept].reset_index(drop=True)
    cosine, euclidean = distances.cosine[:, pairs], distances.euclidean[:, pairs]
    return Distances(cosine, euclidean, items, distances.domain, distances.model)


def mean_rdm(rdms: Float[np.ndarray, "layer pair"]) -> Float[np.ndarray, " pair"]:
    """Each is first scaled to a mean of one, so that no layer outweighs the others."""
    means = rdms.mean(axis=1, keepdims=True)
    return (rdms / np.where(means > 0, means, 1)).mean(axis=0)


def _across_formats(distances: Distances, layer: int) -> Float[np.ndarray, " pair"]:
    """The cosine distance from "40" to "seventy" and from "70" to "forty", each format centred."""
    n = len(distances.items) // 2
    squares = squareform(distances.euclidean[layer]).reshape(2, n, 2, n) ** 2
    squares = squares - squares.mean(axis=1, keepdims=True)
    products = -(squares - squares.mean(axis=3, keepdims=True)) / 2
    lengths = np.sqrt(np.einsum("fifi->fi", products).clip(1e-30))
    cosines = products[0, :, 1] / np.outer(*lengths)
    return squareform(1 - (cosines + cosines.T) / 2, checks=False)
