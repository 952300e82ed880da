"""A model's RDMs, made ready for the comparison. Layers are not replications: they are averaged."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.linalg import orth
from scipy.stats import zscore

from weber_mi.core.activations import METRICS, Distances
from weber_mi.core.scales import scales
from weber_mi.stats.linked import Pairs, Terms
from weber_mi.stats.scatter import shrink_scatter

FEWEST_ITEMS = 10


def mean_rdm(rdms: Terms) -> Pairs:
    """The mean of several layers' RDMs, each scaled to a mean of one so that all weigh alike."""
    means = rdms.mean(axis=1, keepdims=True)
    return (rdms / np.where(means > 0, means, 1)).mean(axis=0)


def noise_normalised(squares: Iterable[Pairs], items: pd.DataFrame) -> Terms:
    """RDMs in which no massive direction that is unrelated to magnitude can hide the code."""
    kinds = (
        items.reindex(columns=["unit", "format"], fill_value="")
        .fillna("")
        .groupby(["unit", "format"])
    )
    terms = []
    for rows in kinds.indices.values():
        curves = _smooth_curves(items.iloc[rows])
        terms.append(np.zeros((len(items), curves.shape[1])))
        terms[-1][rows] = curves
    explained = orth(np.hstack(terms))
    return np.stack([shrink_scatter(each, explained) for each in squares])


def _smooth_curves(items: pd.DataFrame) -> Float[np.ndarray, "item curve"]:
    """Functions of magnitude that a code in one unit and format may follow: more for more items."""
    place = 2 * items["value"].rank(pct=True).to_numpy() - 1
    curves = [place**0, *(zscore(scale) for scale in scales(items).values() if np.ptp(scale))]
    curves += [place**power for power in range(1, 5)]
    return np.column_stack(curves[: 1 + len(items) // 4])


def by_metric(distances: Distances) -> Float[np.ndarray, "metric layer pair"]:
    """The cosine and the squared Euclidean distances, in both of which independent codes add up."""
    squares = {"cosine": distances.cosine, "euclidean": distances.euclidean**2}
    return np.stack([noise_normalised(squares[metric], distances.items) for metric in METRICS])


def layer_text(layers: Sequence[int]) -> str:
    """Layer numbers with their runs joined."""
    runs = np.split(np.array(layers), np.flatnonzero(np.diff(layers) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
