"""Tuning curves: how single neurons, or any other units of a site, respond to a magnitude."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations
from weber_mi.core.errors import InputError
from weber_mi.core.scales import axis, scales
from weber_mi.core.tabular import Result

_CENTRES = np.linspace(-0.5, 1.5, 41)
_WIDTHS = np.geomspace(0.05, 1, 10)
"""Of the bell curves that are tried, as shares of the scale's range."""
_INSIDE = (0.1, 0.9)


@dataclass(frozen=True, eq=False)
class TuningCurves(Result):
    """What `wm.tuning_curves` returns. `table` has a row for each unit, and `curves` its points.

    Example:
        >>> found = wm.tuning_curves(lm.capture(wm.probes("years"), site="neurons"))
        >>> points = found.curves[["layer", "unit", "value", "activation"]]
    """

    curves: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"tuned_units": self.table, "tuning_curves": self.curves}


def tuning_curves(activations: Activations, *, top: int = 12) -> TuningCurves:
    """Find the units that are most smoothly tuned to the magnitude, and each one's curve.

    Units are chosen on half of the carrier sentences and described on the other half. Among
    thousands, some look tuned by chance, so compare with a randomly initialised baseline. To draw
    a neuron of your choice, use `wm.plot(activations, neuron=...)`.

    Args:
        activations: From `lm.capture(probes, site="neurons")`, or any other site. It takes two
            carriers or more.
        top: How many units to keep, over all layers.

    Returns:
        `TuningCurves`. Its `table` has `layer`, `unit`, `shape` ("rises", "falls", "peak" or
        "dip"), `preferred` (the magnitude at a peak or dip), and `r2_linear` and `r2_log`: how well
        a bell curve on each scale, chosen on the one half, fits the other. `curves` has each unit's
        mean `activation` at each `value`.

    Example:
        >>> neurons = lm.capture(wm.probes("numerical"), site="neurons1")
        >>> figure = wm.plot(wm.tuning_curves(neurons, top=3))
    """
    activations = activations.in_digits()
    if activations.states.shape[2] < 2 or top < 1:
        raise InputError("Tuning curves need two carrier sentences or more, and a `top` of 1 up.")
    items = activations.items
    values = activations.values
    chosen_on = activations.states[:, :, 0::2].mean(axis=2, dtype=float)
    tested_on = activations.states[:, :, 1::2].mean(axis=2, dtype=float)
    bells = {name: _bells(scale) for name, scale in scales(items).items()}
    every = np.concatenate(list(bells.values()))
    fits = np.stack([abs(every @ _standard(layer.T).T).max(axis=0) for layer in chosen_on])
    best = np.unravel_index(np.argsort(-fits, axis=None, kind="stable")[:top], fits.shape)
    units = []
    curves = []
    for row, unit in zip(*best, strict=True):
        first, second = _standard(np.stack([chosen_on[row, :, unit], tested_on[row, :, unit]]))
        index = {
            "domain": activations.domain,
            "layer": activations.layer_numbers[row],
            "unit": unit,
        }
        r2 = {}
        for name, shapes in bells.items():
            r2[f"r2_{name}"] = (shapes[abs(shapes @ first).argmax()] @ second) ** 2
        bell = every[abs(every @ first).argmax()]
        units.append(index | _shape(bell, bell @ first > 0, axis(items), values) | r2)
        curves.append(
            pd.DataFrame(index | {"value": values, "activation": tested_on[row, :, unit]})
        )
    return TuningCurves(pd.DataFrame(units), pd.concat(curves, ignore_index=True))


def _bells(scale: Float[np.ndarray, " item"]) -> Float[np.ndarray, "curve item"]:
    """Bell curves along a scale. One whose centre is off the end only rises or falls."""
    place = (scale - scale.min()) / np.ptp(scale)
    bells = np.exp(-(((place - _CENTRES[:, None, None]) / _WIDTHS[:, None]) ** 2) / 2)
    bells = bells.reshape(-1, len(scale))
    # A bell that covers one item would fit any unit that answers to one token.
    return _standard(bells[(bells > bells.max(axis=1, keepdims=True) / 2).sum(axis=1) >= 3])


def _standard(rows: Float[np.ndarray, "row item"]) -> Float[np.ndarray, "row item"]:
    """Centred and of length 1, so that a product of two rows is their correlation."""
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def _shape(
    bell: Float[np.ndarray, " item"],
    upright: bool,
    scale: Float[np.ndarray, " item"],
    values: Float[np.ndarray, " item"],
) -> dict[str, object]:
    place = (scale[bell.argmax()] - scale.min()) / np.ptp(scale)
    ends = bell[[scale.argmin(), scale.argmax()]]
    turns = bell.max() - ends.max() > 0.2 * np.ptp(bell)
    if turns and _INSIDE[0] < place < _INSIDE[1]:
        return {"shape": "peak" if upright else "dip", "preferred": values[bell.argmax()]}
    return {"shape": "rises" if (ends[1] > ends[0]) == upright else "falls", "preferred": np.nan}
