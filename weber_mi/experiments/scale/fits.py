"""The one comparison of scales, from which both the verdicts and the table of rivals are read.

Every scale is fitted beside the same controls, within units, in each way of measuring distance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from weber_mi.core.activations import METRICS, Activations, Distances, rdm
from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables
from weber_mi.experiments.scale.order import LEAST_ORDER, Design
from weber_mi.experiments.scale.summaries import (
    FEWEST_ITEMS,
    by_metric,
    layer_text,
    mean_rdm,
    noise_normalised,
)
from weber_mi.stats.jackknife import estimate, with_spread
from weber_mi.stats.linked import FreeScale, Pairs, Samples, Scale, Terms, gain, power_scale

TOLERANCE = 0.25
"""An exponent this near 0 counts as the log: it is nearer to that than to the square root."""
WITHOUT_MASSIVE = "without massive dimensions"
MOST_SHORTFALL = 0.07
"""A scale describes the code if it misses less than this of what the best smooth scale explains."""
COSINE_BEND = 0.05
"""About as much as this is missed in cosine distance even by the true scale of a straight code."""
_EXPONENTS = {"log": 0, "linear": 1}
_PIECES, _MASSIVE = 5, 5


@dataclass(frozen=True, eq=False)
class ScaleFits:
    """Every scale's fit to one RDM.

    Args:
        total: The squared error that the controls leave.
        misfits: That which each scale then leaves. `power` and `spline` are fitted scales.
        exponent: The power's, if the values have a log.
        line: The spline.
        most_shortfall: The least effect by which a fitted scale beats a fixed one.
    """

    total: Samples
    misfits: dict[str, Samples]
    exponent: Estimate
    line: FreeScale
    most_shortfall: float

    def explained(self, scale: str) -> Estimate:
        """The scale's partial R²: its share of what the controls leave."""
        return estimate(1 - self.misfits[scale] / self.total)

    def shortfall(self, scale: str) -> Estimate:
        """The share that it misses of what the best scale explains."""
        least = min(self.misfits.values(), key=lambda samples: samples[0])
        explained = (self.total - least).clip(1e-12 * self.total[0])
        return estimate((self.misfits[scale] - least) / explained)

    def beats(self, scale: str, rival: str) -> bool:
        """Whether it leaves significantly less error."""
        return gain(self.misfits[scale], self.misfits[rival]).low > 0

    @property
    def fixed(self) -> list[str]:
        """The scales with nothing to fit."""
        return [name for name in self.misfits if name not in ("power", "spline")]

    def is_below(self, limit: float, scale: str) -> bool:
        """Whether the exponent is. One at the end of its search has to beat the `scale` instead."""
        if self.exponent.status == "at_bound":
            return self.exponent.value < limit and self.beats("power", scale)
        return self.exponent.high < limit

    def is_above(self, limit: float, scale: str) -> bool:
        """The mirror image of `is_below`."""
        if self.exponent.status == "at_bound":
            return self.exponent.value > limit and self.beats("power", scale)
        return self.exponent.low > limit

    def rejects(self, scale: str) -> bool:
        """Whether a fixed scale beats it, or a fitted one does by more than the least effect."""
        if scale in _EXPONENTS:
            own = _EXPONENTS[scale]
            if self.is_below(own - TOLERANCE, scale) or self.is_above(own + TOLERANCE, scale):
                return True
        beaten = any(self.beats(rival, scale) for rival in self.fixed)
        return beaten or self.shortfall(scale).low > self.most_shortfall


class FittedCode:
    """A model's code: which layers have one, and how well each scale fits it there.

    Args:
        data: Its states or distances. Number words are left out.
        design: That of its items, to save making it again for each of many models.
        extent: The range that the items were drawn from, in words. By default, their own.
    """

    def __init__(
        self, data: Activations | Distances, design: Design | None = None, extent: str = ""
    ) -> None:
        self.data, self.distances = data, data.distances().in_digits()
        if len(np.unique(self.distances.values)) < FEWEST_ITEMS:
            raise InputError(f"This needs at least {FEWEST_ITEMS} different magnitudes.")
        self.design, self.rdms = design or Design(self.distances.items), by_metric(self.distances)
        self.rows, self.order = self.distances.primary, Estimate.refused("it can't be tested")
        self.extent, self.from_frequency = extent or self.design.extent, 0.0
        if self.design.testable:
            self.rows = self.design.coding_rows(self.rdms, self.distances.primary)
            self.order = self.design.order(self.rdms, self.rows)
            self.from_frequency = self.design.order_from_frequency(self.rdms, self.rows)

    @property
    def layers(self) -> str:
        """The layers that are judged, such as "6-11"."""
        return layer_text(self.distances.layer_numbers[self.rows].tolist())

    @property
    def ordered(self) -> bool:
        """Whether there is a code whose scale can be judged."""
        return self.order.low > LEAST_ORDER and self.order.value > self.from_frequency

    @cached_property
    def views(self) -> dict[str, Pairs]:
        """The judged layers' mean RDM, in each way of measuring distance.

        States are also measured without their most variable dimensions, unless no order is left.
        """
        means = (mean_rdm(each[self.rows]) for each in self.rdms)
        found: dict[str, Pairs] = dict(zip(METRICS, means, strict=True))
        if isinstance(self.data, Activations) and self.data.states.shape[-1] > 4 * _MASSIVE:
            layers = self.distances.layer_numbers[self.rows]
            states = (self.data.centroids(k)[: len(self.design.items)] for k in layers)
            rest = mean_rdm(noise_normalised(map(_without_massive, states), self.design.items))
            if self.design.shows_order(rest, self.design.regression):
                found[WITHOUT_MASSIVE] = rest
        return found

    @cached_property
    def fits(self) -> dict[str, ScaleFits]:
        """Every scale's fit, in each of the `views`."""
        design, observed = self.design, np.stack(list(self.views.values()))
        regression, has_log = design.regression, "log" in design.scales
        fixed = {name: regression.misfit(observed, scale) for name, scale in design.scales.items()}
        totals = regression.misfit(observed, None)
        exponents = [Estimate.refused("the values have no log")] * len(observed)
        if has_log:
            exponents = _exponents(design, observed)
        found = {}
        for i, (view, exponent) in enumerate(zip(self.views, exponents, strict=True)):
            misfits, start = {name: each[i] for name, each in fixed.items()}, design.amounts
            if has_log:
                start = power_scale(design.amounts, exponent.value)
                misfits["power"] = regression.misfit(observed[i], start)
            line = regression.free_scale(observed[i], start, spline_basis(design))
            misfits["spline"] = regression.misfit(observed[i], line.smooth)
            allowed = MOST_SHORTFALL + (COSINE_BEND if view == "cosine" else 0)
            found[view] = ScaleFits(totals[i], misfits, exponent, line, allowed)
        return found

    def tables(self) -> Tables:
        """`scales` and `scale_line`, if there is a code."""
        return {"scales": self.table(), "scale_line": self.lines()} if self.ordered else {}

    def table(self) -> pd.DataFrame:
        """A row for each view and scale: `partial_r2`, `shortfall`, `rejected` and `layers`."""
        return pd.DataFrame(
            {"domain": self.data.domain, "distance": view, "account": scale}
            | fits.explained(scale).columns("partial_r2")
            | fits.shortfall(scale).columns("shortfall")
            | {"rejected": fits.rejects(scale), "layers": self.layers}
            for view, fits in self.fits.items()
            for scale in fits.misfits
        )

    def lines(self) -> pd.DataFrame:
        """A row for each view and item: its own `place`, and the `smooth` scale's, from 0 to 1."""
        items, judged, found = self.design.items, self.design.groups >= 0, []
        amounts = self.design.amounts
        for view, fits in self.fits.items():
            smooth, own = fits.line
            low, high = smooth[judged][[amounts[judged].argmin(), amounts[judged].argmax()]]
            places = {"place": (own - low) / (high - low), "smooth": (smooth - low) / (high - low)}
            index = {"domain": self.data.domain, "distance": view, "layers": self.layers}
            named = items.reindex(columns=["text", "value", "unit", "part"])
            table = {**index, **named, "amount": amounts, **places}
            found.append(pd.DataFrame(table)[judged])
        return pd.concat(found, ignore_index=True)


def _exponents(design: Design, observed: Terms) -> list[Estimate]:
    """Each RDM's exponent, with its spread over the sentences' frequencies added to its error."""
    errors = [design.frequency_errors(rdm) for rdm in observed]
    others = (rdm - error for rdm, error in zip(observed, errors, strict=True))
    fitted = design.regression.exponents(np.vstack([observed, *others]), design.amounts)
    by_sentence = np.reshape([fit.value for fit in fitted[len(observed) :]], (len(observed), -1))
    return list(map(with_spread, fitted, by_sentence))


def _without_massive(states: np.ndarray) -> Pairs:
    kept = states.var(axis=0).argsort()[:-_MASSIVE]
    return rdm(states[:, kept], "euclidean") ** 2


def spline_basis(design: Design) -> np.ndarray:
    """Tents whose peaks are evenly spaced along a blend of the items' log and their position."""
    along: Scale = design.scales.get("log", design.amounts)
    even, by_count = (
        np.linspace(along.min(), along.max(), _PIECES + 1),
        np.quantile(along, np.linspace(0, 1, _PIECES + 1)),
    )
    knots = (even + by_count) / 2
    return np.stack([np.interp(along, knots, peak) for peak in np.eye(_PIECES + 1)[1:]])
