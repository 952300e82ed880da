"""A model's RDMs, made ready for the comparison. Layers are not replications: they are averaged."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.linalg import orth

from weber_mi.core.activations import METRICS, Distances
from weber_mi.core.scales import scales
from weber_mi.experiments.scale.accounts import written_form
from weber_mi.stats.linked import Pairs, Terms
from weber_mi.stats.scaling import standardise
from weber_mi.stats.scatter import shrink_scatter

FEWEST_ITEMS = 10


def mean_rdm(rdms: Terms) -> Pairs:
    """The mean of several layers' RDMs, each scaled to a mean of one so that all weigh alike."""
    means = rdms.mean(axis=1, keepdims=True)
    return (rdms / np.where(means > 0, means, 1)).mean(axis=0)


def noise_normalised(squares: Iterable[Pairs], items: pd.DataFrame) -> Terms:
    """RDMs in which no massive direction that is unrelated to magnitude can hide the code."""
    labels = items.reindex(columns=["unit", "format"], fill_value="").fillna("")
    kinds = labels.groupby(["unit", "format"])
    terms = []
    for rows in kinds.indices.values():
        curves = _curves(items.iloc[rows])
        terms.append(np.zeros((len(items), curves.shape[1])))
        terms[-1][rows] = curves
    explained = orth(np.hstack(terms))
    return np.stack([shrink_scatter(each, explained) for each in squares])


def _curves(items: pd.DataFrame) -> Float[np.ndarray, "item curve"]:
    """What a code in one unit and format may follow, and so is no scatter: more for more items.

    Length, first digits and frequency are among them. Shrinking the part of a code of those that
    isn't smooth in magnitude would leave the part that is, and so make a number line.
    """
    place = 2 * items["value"].rank(pct=True).to_numpy() - 1
    curves = [*scales(items).values(), *(place**power for power in range(1, 5))]
    length, *digits = np.array(list(map(written_form, items["text"]))).T
    curves += [length, *np.log1p(digits), *digits, items.get("frequency", 0 * place)]
    curves += [digits[0] == digit for digit in range(1, 9)]
    every = np.array(curves, float)
    varying = every[np.ptp(every, axis=1) > 0][: len(items) // 4]
    return np.column_stack([place**0, *standardise(varying)])


def by_metric(distances: Distances) -> Float[np.ndarray, "metric layer pair"]:
    """The cosine and the squared Euclidean distances, in both of which independent codes add up."""
    squares = {"cosine": distances.cosine, "euclidean": distances.euclidean**2}
    return np.stack([noise_normalised(squares[metric], distances.items) for metric in METRICS])


def layer_text(layers: Sequence[int]) -> str:
    """Layer numbers with their runs joined."""
    runs = np.split(np.array(layers), np.flatnonzero(np.diff(layers) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
