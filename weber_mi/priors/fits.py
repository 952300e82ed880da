"""How far do one model's representation and thresholds follow its training distribution?

Each prediction says that the representation's slope, and so the inverse of the threshold, goes as
the density to some `power`. For a power law, its exponent is then 1 - power * alpha.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize

from weber_mi.core.activations import Distances
from weber_mi.core.estimate import Estimate
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.weber_fraction import ratio_tables
from weber_mi.experiments.scale.accounts import spelling
from weber_mi.priors.stimuli import NUMBERS, Prior
from weber_mi.stats.jackknife import pairs_among
from weber_mi.stats.linked import Pairs, PartialRegression
from weber_mi.stats.mantel import spearman
from weber_mi.stats.scaling import FREE_BOUNDS, differences, fit_power
from weber_mi.stimuli.pairs import JITTER

PREDICTIONS = {"efficient coding": 1.0, "square root": 0.5, "no dependence": 0.0}
FEWEST_SIGHTINGS = 10
"""A number that training is expected to show less often is still mostly its random start."""
WEAKEST_ORDER = 0.1
_POWERS = (-1.0, 2.0)
_KNOTS = 9


def seen(
    values: Float[np.ndarray, " item"], prior: Prior, examples: int
) -> Bool[np.ndarray, " item"]:
    """Mark the values that training is expected to show at least `FEWEST_SIGHTINGS` times."""
    return examples * np.interp(values, NUMBERS, prior.density) >= FEWEST_SIGHTINGS


class CodeFit:
    """Fits to the cosine distances among the numbers that were seen, beyond their spelling."""

    def __init__(self, distances: Distances, prior: Prior, examples: int) -> None:
        kept = seen(distances.values, prior, examples)
        self.prior = prior
        self.values = distances.values[kept]
        self.cosine = distances.cosine[:, pairs_among(kept)]
        self.headline = int(distances.items["n_tokens"].max() > 1)
        """The first layer that can hold the whole number: digits need a block to be joined."""
        self.beyond = PartialRegression(spelling(distances.items[kept]))

    def table(self, layers: Iterable[int] | None = None) -> pd.DataFrame:
        """Fit the scale at each layer, or at those given."""
        layers = range(len(self.cosine)) if layers is None else layers
        return pd.DataFrame(map(self._layer_row, layers))

    def _layer_row(self, layer: int) -> dict[str, Any]:
        """No scale is fitted unless the order is clear."""
        observed = self.cosine[layer]
        order = self.beyond.order(observed, differences(self.values))
        is_ordered = order.low > WEAKEST_ORDER
        exponent = power = Estimate.refused("the representation is not ordered")
        straight_exponent = np.nan
        if is_ordered:
            exponent = self._exponent(observed)
            power = self._power(observed)
            straight_exponent = fit_power(observed[None], self.values, FREE_BOUNDS).exponent[0]
        return {
            "layer": layer,
            "headline": layer == self.headline,
            "items": len(self.values),
            **order.columns("order"),
            "ordered": is_ordered,
            "exponent": exponent.value,
            "exponent_status": exponent.status,
            "power": power.value,
            "power_status": power.status,
            "straight_exponent": straight_exponent,
            "rho_log": spearman(observed[None], differences(np.log(self.values)))[0],
            "rho_linear": spearman(observed[None], differences(self.values))[0],
        }

    def line(self) -> pd.DataFrame:
        """Fit a rising line of straight pieces, which knows nothing of the prior."""
        knots = np.linspace(self.values[0], self.values[-1], _KNOTS)
        observed = self.cosine[self.headline]

        def places(log_rises: Float[np.ndarray, " piece"]) -> Float[np.ndarray, " knot"]:
            return np.r_[0, np.exp(log_rises).cumsum()] / np.exp(log_rises).sum()

        def misfit(log_rises: Float[np.ndarray, " piece"]) -> float:
            scale = np.interp(self.values, knots, places(log_rises))
            return np.log(self.beyond.misfit(observed, scale)[0])

        start = np.zeros(_KNOTS - 1)
        # A faint code changes the misfit so little that a loose search would never leave its start.
        options = {"eps": 1e-5, "ftol": 1e-7, "gtol": 1e-6}
        best = minimize(misfit, start, bounds=[(-5, 5)] * len(start), options=options)
        predicted = {}
        for name, power in PREDICTIONS.items():
            line = np.interp(knots, NUMBERS, self.prior.line(power))
            predicted[name.replace(" ", "_")] = (line - line[0]) / np.ptp(line)
        return pd.DataFrame({"value": knots, "place": places(best.x), **predicted})

    def _exponent(self, observed: Pairs) -> Estimate:
        return self.beyond.exponents(observed[None], self.values)[0]

    def _power(self, observed: Pairs) -> Estimate:
        if not np.ptp(self.prior.density):
            return Estimate.refused("all the predictions agree on a uniform prior")
        coarse = np.linspace(*_POWERS, 19)
        fine = np.linspace(*_POWERS, 3001)
        scales = (np.interp(self.values, NUMBERS, self.prior.line(power)) for power in coarse)
        fits = [self.beyond.misfit(observed, scale)[0] for scale in scales]
        best = float(fine[CubicSpline(coarse, fits)(fine).argmin()])
        return Estimate(best, status="at_bound" if best in _POWERS else "ok")


def pooled(trials: Iterable[Trials]) -> Trials:
    """Join the tasks near each baseline into one, over which size varies apart from distance."""
    table = pd.concat([task.table for task in trials], ignore_index=True)
    return Trials(table.assign(task="all", pair=table.groupby(["task", "pair"]).ngroup()))


def threshold(trials: Trials, prior: Prior) -> dict[str, Any]:
    """Estimate the Weber fraction and the threshold of a task with one baseline."""
    fit = ratio_tables(trials)["formats"].iloc[0]
    baseline = trials.table["baseline"].iloc[0]
    near = pd.Series(NUMBERS / baseline).between(*JITTER)
    return (
        {"baseline": baseline, "density": prior.density[near].mean()}
        | {"threshold": fit["weber_fraction"] * baseline}
        | Estimate.of(fit, "weber_fraction").columns("weber_fraction")
        | fit[["accuracy", "status", "note"]].to_dict()
    )
