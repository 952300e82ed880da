"""Paradigm C: how does the distance between neighbouring magnitudes change as they grow?"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial.distance import squareform
from scipy.stats import spearmanr

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError
from weber_mi.core.scales import axis, scales
from weber_mi.core.tabular import Result


@dataclass(frozen=True, eq=False)
class Precision(Result):
    """How close neighbouring magnitudes lie, at every layer.

    Raw precision is 1 / Euclidean distance, as the paper defines it; normalised precision is that
    times the log step, so it is flat under a log code. `rho` is Spearman's against the midpoint,
    `p` is one-sided for a fall, and precision goes as midpoint ** -`exponent`. Without a log
    scale, the second measure is `per_unit`: raw precision times the step itself.

    Args:
        table: A row for each layer and measure.
        steps: A row for each pair of neighbours too, with its `midpoint` and `precision`.

    Example:
        >>> steps = wm.precision(lm.capture(wm.probes("numerical"))).steps
    """

    steps: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"precision": self.table, "precision_steps": self.steps}


def precision(data: Activations | Distances) -> Precision:
    """Measure how the distance between neighbouring magnitudes changes as they grow (Paradigm C).

    Args:
        data: The result of `lm.capture`, or its distances, with four or more different values.

    Returns:
        `Precision`. Its `table` has a row for each `domain`, `layer` and `measure`, with the `rho`,
        `p` and `exponent` that `help(wm.Precision)` explains. `primary` marks the layers that
        decide the paper's rules.

    Example:
        >>> table = wm.precision(lm.capture(wm.probes("numerical"))).table
    """
    distances = data.in_digits().distances()
    # Tied items are no step apart, so the first of them stands for them all.
    values, order = np.unique(distances.values, return_index=True)
    if len(values) < 4:
        raise InputError("Precision needs at least 4 different magnitudes.")
    midpoints = (values[:-1] + values[1:]) / 2
    sizes = np.diff(axis(distances.items)[order])
    scaled = "normalised" if "log" in scales(distances.items) else "per_unit"

    rows = []
    steps = []
    for layer, condensed in zip(distances.layer_numbers, distances.euclidean, strict=True):
        gaps = squareform(condensed)[order[:-1], order[1:]]
        index = {
            "domain": distances.domain,
            "layer": layer,
            "primary": layer in distances.layer_numbers[distances.primary],
        }
        # Neighbours that share their last token coincide at layer 0: their precision is infinite.
        with np.errstate(divide="ignore"):
            measures = {"raw": 1 / gaps, scaled: sizes / gaps}
        for measure, y in measures.items():
            rows.append({**index, "measure": measure, **gradient(midpoints, y)})
            curve = {"measure": measure, "midpoint": midpoints, "precision": y}
            steps.append(pd.DataFrame({**index, **curve}))
    return Precision(pd.DataFrame(rows), pd.concat(steps, ignore_index=True))


def gradient(
    midpoints: Float[np.ndarray, " step"], y: Float[np.ndarray, " step"]
) -> dict[str, float]:
    """The rho, p and exponent of one layer's precisions."""
    # Rounding error must not give a flat curve a ranking.
    logs = np.log(y).round(9)
    rho, p = spearmanr(midpoints, logs, alternative="less") if len(set(logs)) > 1 else [np.nan] * 2
    usable = np.isfinite(logs).all() and midpoints.min() > 0
    slope = np.polyfit(np.log(midpoints), logs, 1)[0] if usable else np.nan
    return {"rho": rho, "p": p, "exponent": -slope}
