"""How far the code's exponent depends on the choices that an analyst could make otherwise."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from weber_mi.core.activations import Activations, rdm
from weber_mi.core.estimate import Estimate
from weber_mi.experiments.scale.accounts import spelling
from weber_mi.experiments.scale.fits import FittedCode
from weber_mi.experiments.scale.summaries import (
    FEWEST_ITEMS,
    layer_text,
    mean_rdm,
    noise_normalised,
)
from weber_mi.stats.linked import Pairs, PartialRegression
from weber_mi.stats.scaling import coordinates

Choice = tuple[str, str]
"""What is chosen, such as "layers", and how, such as "0-3"."""
_LAYER_BANDS = 4


def robustness(code: FittedCode) -> pd.DataFrame:
    """The exponent when one choice at a time departs from the verdicts' analysis."""
    design, squares, fits = code.design, code.views["euclidean"], code.fits
    found = {("verdicts", "squared Euclidean"): fits["euclidean"].exponent}
    found |= {("metric", view): fits[view].exponent for view in fits if view != "euclidean"}
    found |= _exponents(code, design.regression, dict(_other_rdms(code)))
    controls = {"spelling only": spelling(design.items), "none": design.controls[:0]}
    for name, terms in controls.items():
        regression = PartialRegression(terms, design.groups)
        found |= _exponents(code, regression, {("controls", name): squares})
    for name, groups in _ranges(code):
        regression = PartialRegression(design.controls, groups)
        found |= _exponents(code, regression, {("range", name): squares})
    return pd.DataFrame(
        {"domain": code.data.domain, "choice": choice, "option": option}
        | each.columns("exponent")
        | {"status": each.status}
        for (choice, option), each in found.items()
    )


def _exponents(
    code: FittedCode, regression: PartialRegression, rdms: dict[Choice, Pairs]
) -> dict[Choice, Estimate]:
    """An RDM without an order has no exponent."""
    design = code.design
    kept = {name: each for name, each in rdms.items() if design.shows_order(each, regression)}
    found = regression.exponents(np.stack(list(kept.values())), design.amounts) if kept else []
    refused = dict.fromkeys(rdms, Estimate.refused("it shows no order"))
    return refused | dict(zip(kept, found, strict=True))


def _other_rdms(code: FittedCode) -> Iterator[tuple[Choice, Pairs]]:
    distances, rows, data = code.distances, code.rows, code.data
    items = distances.items
    yield ("metric", "Euclidean, not squared"), mean_rdm(np.sqrt(code.rdms[1, rows]))
    yield ("metric", "no scatter shrunk"), mean_rdm(distances.euclidean[rows] ** 2)
    centred = (rdm(coordinates(each), "cosine") for each in distances.euclidean[rows])
    yield ("centring", "cosine of centred states"), mean_rdm(noise_normalised(centred, items))
    count = len(distances.cosine)
    for band in np.array_split(np.arange(count), min(_LAYER_BANDS, count)):
        name = layer_text(distances.layer_numbers[band].tolist())
        yield ("layers", name), mean_rdm(code.rdms[1, band])
    if isinstance(data, Activations) and data.states.shape[2] > 1:
        for place, carrier in enumerate(data.probes["carrier"].unique()):
            rdms = (rdm(data.states[row, : len(items), place], "euclidean") ** 2 for row in rows)
            yield ("carrier", f"sentence {carrier + 1}"), mean_rdm(noise_normalised(rdms, items))


def _ranges(code: FittedCode) -> Iterator[tuple[str, np.ndarray]]:
    """The magnitudes below and above the power of ten that splits them most evenly."""
    design = code.design
    amounts = design.amounts
    powers = 10.0 ** np.arange(np.log10(amounts.min()) // 1, np.log10(amounts.max()) + 1)
    split = min(powers, key=lambda power: abs((amounts < power).mean() - 0.5))
    for name, kept in {"below": amounts < split, "from": amounts >= split}.items():
        groups = np.where(kept, design.groups, -1)
        if np.bincount(groups[groups >= 0], minlength=1).max() >= FEWEST_ITEMS:
            yield f"{name} {split:g}", groups
