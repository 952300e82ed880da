"""Robustness checks beside the verdicts: the exponent under other analyses, and local precision."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.spatial.distance import squareform
from scipy.stats import pearsonr, rankdata

from weber_mi.core.activations import Activations, rdm
from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import wide
from weber_mi.core.tables import Tables
from weber_mi.experiments.scale.accounts import spelling
from weber_mi.experiments.scale.fits import (
    FEWEST_ITEMS,
    Design,
    Representation,
    mean_rdm,
    noise_normalised,
)
from weber_mi.experiments.shared.wording import layer_text
from weber_mi.stats.linked import Pairs, PartialRegression
from weber_mi.stats.scaling import coordinates

Choice = tuple[str, str]
"""What is chosen, such as "layers", and how, such as "0-3"."""
_LAYER_BANDS = 4
_STEPS_IN_GRID = 8


def robustness(fitted: Representation) -> pd.DataFrame:
    """Estimate the exponent when one choice at a time departs from the verdicts' analysis."""
    design = fitted.design
    squares = fitted.views["euclidean"]
    exponents = {("verdicts", "squared Euclidean"): fitted.fits["euclidean"].exponent}
    for view, fits in fitted.fits.items():
        if view != "euclidean":
            exponents["metric", view] = fits.exponent
    exponents |= _exponents(design, design.regression, dict(_other_rdms(fitted)))
    fewer_controls = {"spelling only": spelling(design.items), "none": design.controls[:0]}
    for name, terms in fewer_controls.items():
        regression = PartialRegression(terms, design.groups)
        exponents |= _exponents(design, regression, {("controls", name): squares})
    for name, groups in _half_ranges(design):
        regression = PartialRegression(design.controls, groups)
        exponents |= _exponents(design, regression, {("range", name): squares})
    return pd.DataFrame(
        {
            "domain": fitted.data.domain,
            "choice": choice,
            "option": option,
            **exponent.columns("exponent"),
            "status": exponent.status,
        }
        for (choice, option), exponent in exponents.items()
    )


def _exponents(
    design: Design, regression: PartialRegression, rdms: dict[Choice, Pairs]
) -> dict[Choice, Estimate]:
    """Fit the exponent of each RDM that shows an order."""
    exponents = dict.fromkeys(rdms, Estimate.refused("it shows no order"))
    ordered = [choice for choice in rdms if design.shows_order(rdms[choice], regression)]
    if ordered:
        observed = np.stack([rdms[choice] for choice in ordered])
        exponents.update(zip(ordered, regression.exponents(observed, design.amounts), strict=True))
    return exponents


def _other_rdms(fitted: Representation) -> Iterator[tuple[Choice, Pairs]]:
    """Measure the RDM with other metrics, centring, layers and carrier sentences."""
    items = fitted.distances.items
    raw = fitted.distances.euclidean[fitted.rows]
    _, normalised_squares = fitted.rdms
    yield ("metric", "Euclidean, not squared"), mean_rdm(np.sqrt(normalised_squares[fitted.rows]))
    yield ("metric", "no scatter shrunk"), mean_rdm(raw**2)

    centred = [rdm(coordinates(layer), "cosine") for layer in raw]
    yield ("centring", "cosine of centred states"), mean_rdm(noise_normalised(centred, items))

    layers = fitted.distances.layer_numbers
    for band in np.array_split(np.arange(len(layers)), min(_LAYER_BANDS, len(layers))):
        yield ("layers", layer_text(layers[band].tolist())), mean_rdm(normalised_squares[band])

    data = fitted.data
    if isinstance(data, Activations) and data.states.shape[2] > 1:
        for place, carrier in enumerate(data.probes["carrier"].unique()):
            in_carrier = data.states[fitted.rows, : len(items), place]
            squares = [rdm(states, "euclidean") ** 2 for states in in_carrier]
            yield ("carrier", f"sentence {carrier + 1}"), mean_rdm(noise_normalised(squares, items))


def _half_ranges(design: Design) -> Iterator[tuple[str, Int[np.ndarray, " item"]]]:
    """Keep the magnitudes below, and then from, the power of ten that splits them most evenly."""
    amounts = design.amounts
    powers = 10.0 ** np.arange(np.log10(amounts.min()) // 1, np.log10(amounts.max()) + 1)
    split = min(powers, key=lambda power: abs((amounts < power).mean() - 0.5))
    for name, kept in {"below": amounts < split, "from": amounts >= split}.items():
        groups = np.where(kept, design.groups, -1)
        if np.bincount(groups[groups >= 0], minlength=1).max() >= FEWEST_ITEMS:
            yield f"{name} {split:g}", groups


def fixed_step(fitted: Representation) -> Tables:
    """Test whether the distance over a fixed step follows its log ratio, as on a log scale.

    The step is an eighth of the grid, since nearer items differ mostly by noise. No item is in
    two steps, so they are independent. The first step spans the most digits and stands far out,
    so the correlation is of ranks, and a fall must stay significant without any one step.
    """
    items = fitted.distances.items
    if "part" not in items:
        return {}
    grid = np.flatnonzero(items["part"] == "grid")
    values = items["value"].to_numpy()[grid]
    if len(grid) < _STEPS_IN_GRID or not wide(items.iloc[grid]):
        return {}
    if not np.allclose(np.diff(values), values[1] - values[0], atol=0):
        return {}

    lag = len(grid) // _STEPS_IN_GRID
    step = values[lag] - values[0]
    low = np.array([start for start in range(len(grid) - lag) if start // lag % 2 == 0])
    high = low + lag
    per_unit = squareform(fitted.views["cosine"])[grid[low], grid[high]] / step
    log_ratios = np.log(values[high] / values[low])

    r, p = _rank_correlation(per_unit, log_ratios)
    without_one = [
        _rank_correlation(np.delete(per_unit, left_out), np.delete(log_ratios, left_out))
        for left_out in range(len(low))
    ]
    domain = fitted.data.domain
    test = {
        "domain": domain,
        "step": step,
        "steps": len(low),
        **r.columns("r"),
        "p": p,
        "falls": r.low > 0 and all(other_p < 0.05 for _, other_p in without_one),
        "r_without_one": np.min([other_r.value for other_r, _ in without_one]),
    }
    steps = {"domain": domain, "midpoint": values[low] + step / 2, "distance_per_unit": per_unit}
    return {"fixed_step": pd.DataFrame([test]), "fixed_step_precision": pd.DataFrame(steps)}


def _rank_correlation(
    x: Float[np.ndarray, " step"], y: Float[np.ndarray, " step"]
) -> tuple[Estimate, float]:
    """Compute Spearman's rho, and its one-sided p for a rise."""
    if not np.ptp(x) > 1e-9 * x.max():
        return Estimate(np.nan), np.nan
    test = pearsonr(rankdata(x), rankdata(y))
    p = test.pvalue / 2 if test.statistic > 0 else 1 - test.pvalue / 2
    return Estimate(test.statistic, *test.confidence_interval()), p
