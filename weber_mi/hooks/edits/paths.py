"""Steer a written number along a fitted curve and along its chord, and read whole distributions."""

from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from scipy.stats import wasserstein_distance
from torch import Tensor

from weber_mi.core.codes import Curve
from weber_mi.core.errors import InputError
from weber_mi.core.estimates import NumberPaths, quartiles
from weber_mi.files.numbers import as_text
from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.executor import Executor, Intervention
from weber_mi.hooks.text.encoding import Encoded, Encoder
from weber_mi.hooks.text.numerals import Distribution, numeral_query, read_numerals

MOST_STEPS = 25
SLOT = "{x}"


def values_along(curve: Curve, start: float, end: float, steps: int) -> list[float]:
    """Space values evenly on the curve's scale, rounded as the two ends are."""
    if not isinstance(steps, Integral) or not 2 <= steps <= MOST_STEPS:
        raise InputError(f"`steps` must be a whole number from 2 to {MOST_STEPS}.")
    low = curve.fitted_on.min()
    high = curve.fitted_on.max()
    if start == end or not (low <= start <= high and low <= end <= high):
        raise InputError(
            f"`start` and `end` must be two values from {low:g} to {high:g}, the range that the "
            "curve was fitted on."
        )
    spaced = (np.geomspace if curve.logarithmic else np.linspace)(start, end, steps)
    decimals = max(len(as_text(value).partition(".")[2]) for value in (start, end))
    return list(dict.fromkeys(spaced.round(decimals).tolist()))


def along_paths(
    executor: Executor,
    encoder: Encoder,
    template: str,
    prompts: list[Encoded],
    values: list[float],
    curve: Curve,
    resolution: float,
    seed: int,
) -> NumberPaths:
    """Read the answer to each value's own prompt, and to the first one steered to each value."""
    targets = np.array(values)
    scaled = curve.scaled(targets)
    doses = (scaled - scaled[0]) / (scaled[-1] - scaled[0])
    origins = np.full(len(targets), targets[0])
    on_curve = curve.move(origins, targets, np.zeros(0)) @ curve.basis
    on_chord = doses[:, None] * on_curve[-1]
    vectors = torch.from_numpy(np.concatenate([on_curve, on_chord]))

    begins = template.index(SLOT)
    position = prompts[0].tokens_of(begins, begins + len(as_text(values[0])))[-1]
    texts = [numeral_query(encoder, prompt.ids) for prompt in prompts]
    steered = [texts[0].edited(position, edit) for edit in range(len(vectors))]
    edit = {executor.site(curve.layer): partial(_add, vectors, position)}
    intervention = Intervention(curve.layer, edit)
    read = read_numerals(executor, encoder, [*texts, *steered], resolution, seed, (), intervention)

    rows = []
    distributions = []
    for number, written in enumerate(read):
        path, step = divmod(number, len(values))
        about = {
            "path": ("text", "curve", "chord")[path],
            "dose": doses[step],
            "target": values[step],
        }
        distance = _distance(written, read[step])
        rows.append(
            about | {"mass": sum(written.values()), **quartiles(written), "distance": distance}
        )
        distributions += [about | {"value": x, "probability": p} for x, p in written.items()]
    table = pd.DataFrame(rows).assign(layer=curve.layer)
    return NumberPaths(table, pd.DataFrame(distributions, columns=[*about, "value", "probability"]))


def _add(
    vectors: Float[Tensor, "edit width"],
    position: int,
    stream: Float[Tensor, "cell width"],
    cells: Cells,
) -> Float[Tensor, "cell width"]:
    (at,) = (cells.positions == position).nonzero()
    stream[at] += vectors[cells.edits[at]].to(stream)
    return stream


def _distance(first: Distribution, second: Distribution) -> float:
    """Give the Wasserstein distance between the logs of two distributions' positive numbers."""
    ours, theirs = ({x: p for x, p in written.items() if x > 0} for written in (first, second))
    if not (ours and theirs):
        return np.nan
    logs = np.log(list(ours)), np.log(list(theirs))
    return float(wasserstein_distance(*logs, list(ours.values()), list(theirs.values())))
