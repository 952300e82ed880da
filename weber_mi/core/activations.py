"""Residual-stream states for a set of magnitudes, and the distances between them."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial.distance import pdist

Metric = Literal["cosine", "euclidean"]
METRICS: tuple[Metric, ...] = ("cosine", "euclidean")


def rdm(points: Float[np.ndarray, "item width"], metric: Metric) -> Float[np.ndarray, " pair"]:
    """Distances between all rows, in row-major upper-triangle order."""
    distances = pdist(points.astype(np.float64), metric)
    # Identical states must tie. Rounding leaves their cosine distance near 1e-16, which has a rank.
    return np.where(distances < 1e-12, 0.0, distances)


@dataclass(frozen=True, eq=False)
class Distances:
    """Representational dissimilarity matrices (RDMs) at layers 0 to `n_blocks`.

    `items` has the columns text, value, unit and n_tokens, the most that the item ever took.
    """

    cosine: Float[np.ndarray, "layer pair"] = field(repr=False)
    euclidean: Float[np.ndarray, "layer pair"] = field(repr=False)
    items: pd.DataFrame = field(repr=False)
    domain: str
    model: str

    @property
    def n_blocks(self) -> int:
        return len(self.cosine) - 1

    @property
    def values(self) -> Float[np.ndarray, " item"]:
        return self.items["value"].to_numpy(float)

    def by(self, metric: Metric) -> Float[np.ndarray, "layer pair"]:
        return self.cosine if metric == "cosine" else self.euclidean

    def distances(self) -> "Distances":
        """Itself, so that an analysis takes activations and distances alike."""
        return self


@dataclass(frozen=True, eq=False)
class Activations:
    """The state at each magnitude's token, at layers 0 to `n_blocks`, in every carrier sentence.

    `items` has the columns text, value and unit. `probes` has a row for each item and carrier:
    the sentence, the token that was read, its position, and how many tokens the magnitude took.
    """

    states: Float[np.ndarray, "layer item carrier width"] = field(repr=False)
    items: pd.DataFrame = field(repr=False)
    probes: pd.DataFrame = field(repr=False)
    domain: str
    model: str

    @property
    def n_blocks(self) -> int:
        return len(self.states) - 1

    @property
    def values(self) -> Float[np.ndarray, " item"]:
        return self.items["value"].to_numpy(float)

    def centroids(self, layer: int) -> Float[np.ndarray, "item width"]:
        """Each item's mean state over the carriers, upcast before it is summed."""
        return self.states[layer].mean(axis=1, dtype=np.float64)

    def distances(self) -> Distances:
        """Cosine and Euclidean distances between the centroids at every layer."""
        cosine, euclidean = (
            np.stack([rdm(self.centroids(layer), metric) for layer in range(len(self.states))])
            for metric in METRICS
        )
        items = self.items.assign(n_tokens=self.probes.groupby("item")["n_tokens"].max().to_numpy())
        return Distances(cosine, euclidean, items, self.domain, self.model)
