"""The points of the curves of confidence and accuracy, against the ratio and the difference."""

from itertools import product

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.stats import rankdata

from weber_mi.experiments.choices.margins import with_sizes
from weber_mi.stats import intervals
from weber_mi.stats.single_index import Vector

_SIZES, _BINS = 3, 5


def curve_points(pairs: pd.DataFrame) -> list[dict[str, object]]:
    """The mean margin and accuracy in bins of ratio and of difference: by size, and for "all"."""
    # Decimals would pass for the smallest sizes.
    pairs = with_sizes(pairs[pairs["group"] != "decimals"])
    size, margin, right = (pairs[name].to_numpy() for name in ("size", "margin", "right"))
    bands = {}
    for band in _bins(size, _SIZES):
        ends = (f"{float(f'{end:.2g}'):g}" for end in (size[band].min(), size[band].max()))
        bands[" to ".join(ends)] = band
    bands["all"] = np.arange(len(pairs))
    points: list[dict[str, object]] = []
    for axis, (sizes, band) in product(("ratio", "difference"), bands.items()):
        x, count = pairs[axis].to_numpy(), min(_BINS + 3 * (sizes == "all"), len(band) // 6 + 1)
        for members in _bins(rankdata(x[band]), count):
            at, independent = band[members], np.arange(len(members))
            points.append(
                {"sizes": sizes, "axis": axis, "x": np.median(x[at]), "pairs": len(at)}
                | intervals.mean(margin[at], independent).columns("margin")
                | intervals.proportion(right[at], independent).columns("accuracy")
            )
    return points


def _bins(x: Vector, count: int) -> list[Int[np.ndarray, " member"]]:
    """The indices in each of up to that many quantiles. Equal values stay together."""
    edges = np.unique(np.quantile(x, np.linspace(0, 1, count + 1))) if len(x) else x
    numbers = np.searchsorted(edges[1:-1], x)
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
