"""Fit scales of magnitude to a model's RDMs. Both the verdicts and `wm.rivals` read these fits.

The RDMs are noise-normalised and averaged over the layers that order the items by magnitude. Every
scale is then fitted beside the same controls, within units, under each distance metric.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.linalg import orth
from scipy.special import ndtri

from weber_mi.core.activations import METRICS, Activations, Distances, rdm
from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import scales
from weber_mi.core.tables import Tables
from weber_mi.experiments.scale.accounts import amounts, annotated, controls, written_form
from weber_mi.experiments.shared.wording import layer_text, range_text, span_text
from weber_mi.stats.components import shrink_scatter
from weber_mi.stats.intervals import Z, bounded, null_bound
from weber_mi.stats.jackknife import estimate, with_spread
from weber_mi.stats.linked import (
    FreeScale,
    Pairs,
    PartialRegression,
    Samples,
    Scale,
    Terms,
    gain,
    link,
    power_scale,
)
from weber_mi.stats.scaling import differences, standardise
from weber_mi.stimuli.openings import (
    BY_SENTENCE,
    has_frequencies,
    shipped_frequencies,
    with_frequencies,
)

ByMetric = Float[np.ndarray, "metric layer pair"]
FEWEST_ITEMS = 10
FEWEST_IN_UNIT = 6
LEAST_ORDER = 0.05
"""A partial correlation below this is no order, however many items make it significant."""
TOLERANCE = 0.25
"""An exponent this near 0 counts as the log: it is nearer to that than to the square root."""
MOST_SHORTFALL = 0.07
"""A scale fits if it misses less than this of what the best smooth scale explains."""
COSINE_BEND = 0.05
"""About as much as this is missed in cosine distance even by the true scale of a straight line."""
WITHOUT_MASSIVE = "without massive dimensions"
_EXPONENTS = {"log": 0, "linear": 1}
_SPLINE_PIECES = 5
_MASSIVE_DIMENSIONS = 5


def mean_rdm(rdms: Terms) -> Pairs:
    """Average several layers' RDMs, each scaled to a mean of one so that all weigh alike."""
    means = rdms.mean(axis=1, keepdims=True)
    return (rdms / np.where(means > 0, means, 1)).mean(axis=0)


def by_metric(distances: Distances) -> ByMetric:
    """Noise-normalise the cosine and squared Euclidean RDMs, in which independent parts add up."""
    cosine = noise_normalised(distances.cosine, distances.items)
    euclidean = noise_normalised(distances.euclidean**2, distances.items)
    return np.stack([cosine, euclidean])


def noise_normalised(squares: Iterable[Pairs], items: pd.DataFrame) -> Terms:
    """Shrink each RDM's massive directions that are unrelated to magnitude, which would hide it."""
    labels = items.reindex(columns=["unit", "format"], fill_value="").fillna("")
    blocks = []
    for members in labels.groupby(["unit", "format"]).indices.values():
        curves = _signal_curves(items.iloc[members])
        block = np.zeros((len(items), curves.shape[1]))
        block[members] = curves
        blocks.append(block)
    signal = orth(np.hstack(blocks))
    return np.stack([shrink_scatter(layer, signal) for layer in squares])


def _signal_curves(items: pd.DataFrame) -> Float[np.ndarray, "item curve"]:
    """List the functions of one unit's items that count as signal, and more of them for more items.

    Length, first digits and frequency are among them. If they counted as noise, the shrinkage
    would leave only their part that is smooth in magnitude, and so fake a number line. There is one
    function for every four items, in the order below, so that some variance is left as noise.
    """
    rank = 2 * items["value"].rank(pct=True).to_numpy() - 1
    length, leading, second = np.array(list(map(written_form, items["text"]))).T
    curves = np.array(
        [
            *scales(items).values(),
            *(rank**power for power in range(1, 5)),
            length,
            np.log1p(leading),
            np.log1p(second),
            leading,
            second,
            items.get("frequency", np.zeros(len(items))),
            *(leading == digit for digit in range(1, 9)),
        ],
        float,
    )
    varying = curves[np.ptp(curves, axis=1) > 0][: len(items) // 4]
    return np.column_stack([np.ones(len(items)), *standardise(varying)])


class Design:
    """A set of items, with the regression that controls all but their magnitude within a unit.

    Args:
        items: In one format, with the columns of `Distances.items`.
    """

    def __init__(self, items: pd.DataFrame) -> None:
        self.items = annotated(items)
        self.amounts: Scale = amounts(self.items)
        """Each magnitude in its own unit."""
        units = self.items.groupby("unit", dropna=False, sort=False)
        enough = units["value"].transform("nunique") >= FEWEST_IN_UNIT
        self.groups = np.where(enough, units.ngroup(), -1)
        """Each item's unit as a number, or -1 if that unit has too few items to be judged."""
        self.controls: Terms = controls(self.items)
        self.strata = items["part"].factorize()[0] if "part" in items else None

    @cached_property
    def regression(self) -> PartialRegression:
        """The regression on the controls, over the pairs that share a unit."""
        return PartialRegression(self.controls, self.groups)

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """The scales that have no free parameter, by the names of their hypotheses."""
        within_units = scales(self.items.drop(columns="log").assign(value=self.amounts))
        if "log" not in scales(self.items):
            within_units.pop("log", None)
        if self.amounts.min() <= 0:
            within_units["signed_log"] = np.sign(self.amounts) * np.log1p(abs(self.amounts))
        return within_units | {"position": self.items["position"].to_numpy()}

    @property
    def testable(self) -> bool:
        """Whether the controls leave enough of the items' order to test."""
        judged = int((self.groups >= 0).sum())
        position = differences(self.scales["position"])
        return judged >= FEWEST_ITEMS and self.regression.residual_df(position) >= judged

    @property
    def has_units(self) -> bool:
        """Whether the items are written in more than one unit."""
        return self.items["unit"].nunique() > 1

    @cached_property
    def extent(self) -> str:
        """The range of what is judged: "1-999", "numerals 1-999" or "mouse to whale"."""
        if not self.has_units:
            return range_text(self.items["text"], self.items["value"])
        judged = self.amounts[self.groups >= 0] if self.groups.max() >= 0 else self.amounts
        return f"numerals {span_text(judged.min(), judged.max())}"

    def order(self, rdms: ByMetric, rows: list[int]) -> Estimate:
        """Estimate the partial correlation of some layers' distances with the gap in magnitude.

        It is the largest over the metrics and the fixed scales, so that it favours no scale.
        """
        observed = np.stack([mean_rdm(layers[rows]) for layers in rdms])
        return self.regression.best_order(observed, self._gaps, self.strata)

    def ordered_rows(self, rdms: ByMetric, primary: list[int]) -> list[int]:
        """Choose the primary layers if together they show an order, or else any that do alone."""
        if self.order(rdms, primary).low > LEAST_ORDER:
            return primary
        layer_count = rdms.shape[1]
        bonferroni = ndtri(1 - 0.025 / layer_count) / Z
        significant = []
        for row in range(layer_count):
            r = self.order(rdms, [row])
            if r.value - bonferroni * (r.value - r.low) > LEAST_ORDER:
                significant.append(row)
        return significant or primary

    def shows_order(self, observed: Pairs, regression: PartialRegression) -> bool:
        """Test whether one RDM has more than the least order, under these or other controls."""
        return regression.best_order(observed[None], self._gaps, self.strata).low > LEAST_ORDER

    @cached_property
    def sentences(self) -> Float[np.ndarray, "sentence item"]:
        """The frequencies in each sentence, if there are several to show their mean's error."""
        known = self.items.filter(like=BY_SENTENCE).dropna(axis=1).to_numpy(float).T
        return known if len(known) > 1 and has_frequencies(self.items) else known[:0]

    def frequency_errors(self, observed: Pairs) -> Terms:
        """Predict how an RDM would change if the frequency estimate were off.

        A frequency is the mean of estimates after several opening sentences. There is a row for
        each sentence, as if its own estimate were the true one. The effect of frequency is fitted
        beside the scales, so a true scale has next to none.
        """
        if not len(self.sentences):
            return np.empty((0, len(observed)))
        frequency = self.items["frequency"].to_numpy(float)
        predicted = self._beside_scales.predict(observed, frequency, list(self.sentences))
        return predicted[1:] - predicted[0]

    def order_from_frequency(self, rdms: ByMetric, rows: list[int]) -> float:
        """Bound the order that the control for frequency leaves, since it is measured with error.

        Each row of `frequency_errors` correlates somewhat with magnitude. The bound is the 95%
        prediction limit of those correlations.
        """
        bounds = [0.0]
        for layers in rdms:
            observed = mean_rdm(layers[rows])
            errors = self.frequency_errors(observed)
            if len(errors):
                orders = self.regression.order_due_to(errors, observed, self._gaps)
                bounds += map(null_bound, orders)
        return max(bounds)

    @cached_property
    def _beside_scales(self) -> PartialRegression:
        """The regression with the scales of magnitude among its controls, in place of frequency."""
        scale_terms = [link(differences(scale)) for scale in self.scales.values()]
        others = controls(self.items, frequency=False)
        return PartialRegression(np.vstack([others, *scale_terms]), self.groups)

    @cached_property
    def _gaps(self) -> Terms:
        """The pairs' gaps on each fixed scale, and on the value and its root in base units."""
        values = self.items["value"].to_numpy(float)
        roots = np.sign(values) * np.sqrt(abs(values))
        return differences(np.unique([*self.scales.values(), values, roots], axis=0))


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

    @property
    def fixed(self) -> list[str]:
        """The scales that have no free parameter."""
        return [name for name in self.misfits if name not in ("power", "spline")]

    def explained(self, scale: str) -> Estimate:
        """Estimate a scale's partial R²: its share of what the controls leave."""
        return bounded(estimate(1 - self.misfits[scale] / self.total), 0, 1)

    def shortfall(self, scale: str) -> Estimate:
        """Estimate the share that a scale misses of what the best scale explains."""
        # Element 0 is from all the items, and the others are jackknife replicates.
        least = min(self.misfits.values(), key=lambda samples: samples[0])
        explained = (self.total - least).clip(1e-12 * self.total[0])
        return bounded(estimate((self.misfits[scale] - least) / explained), 0, 1)

    def beats(self, scale: str, alternative: str) -> bool:
        """Test whether a scale leaves significantly less error than another."""
        return gain(self.misfits[scale], self.misfits[alternative]).low > 0

    def is_below(self, limit: float, scale: str) -> bool:
        """Test whether the exponent is below a limit. One at its bound must beat `scale` too."""
        if self.exponent.status == "at_bound":
            return self.exponent.value < limit and self.beats("power", scale)
        return self.exponent.high < limit

    def is_above(self, limit: float, scale: str) -> bool:
        """Test whether the exponent is above a limit. One at its bound must beat `scale` too."""
        if self.exponent.status == "at_bound":
            return self.exponent.value > limit and self.beats("power", scale)
        return self.exponent.low > limit

    def rejects(self, scale: str) -> bool:
        """Test whether a fixed scale beats this one, or a fitted one does by the least effect."""
        if scale in _EXPONENTS:
            own = _EXPONENTS[scale]
            if self.is_below(own - TOLERANCE, scale) or self.is_above(own + TOLERANCE, scale):
                return True
        beaten = any(self.beats(alternative, scale) for alternative in self.fixed)
        return beaten or self.shortfall(scale).low > self.most_shortfall


class Representation:
    """A model's representation of magnitude: which layers have one, and how each scale fits there.

    Args:
        data: Its activations or distances. Plain numerals without a frequency get GPT-2's.
        design: That of its items, to save making it again for each of many models.
        extent: The range that the items were drawn from, in words. By default, their own.
    """

    def __init__(
        self, data: Activations | Distances, design: Design | None = None, extent: str = ""
    ) -> None:
        self.data = data
        self.with_words = data.distances()
        """The distances of all the items. `distances` and every fit leave out number words."""
        digits = self.with_words.in_digits().items
        if digits["value"].nunique() < FEWEST_ITEMS:
            raise InputError(f"This needs at least {FEWEST_ITEMS} different magnitudes.")
        shipped = None if has_frequencies(digits) else shipped_frequencies(digits["text"])
        self.has_shipped_frequencies = shipped is not None
        if shipped is not None:
            items = with_frequencies(self.with_words.items, shipped)
            self.with_words = replace(self.with_words, items=items)
        self.distances = self.with_words.in_digits()
        self.design = design or Design(self.distances.items)
        self.extent = extent or self.design.extent
        self.rdms = by_metric(self.distances)

        self.rows = self.distances.primary
        """The rows of `rdms` that hold the layers which are judged."""
        self.order = Estimate.refused("it can't be tested")
        self.from_frequency = 0.0
        if self.design.testable:
            self.rows = self.design.ordered_rows(self.rdms, self.distances.primary)
            self.order = self.design.order(self.rdms, self.rows)
            self.from_frequency = self.design.order_from_frequency(self.rdms, self.rows)

    @property
    def layer_numbers(self) -> Sequence[int]:
        """The layers that are judged."""
        return self.distances.layer_numbers[self.rows].tolist()

    @property
    def layers(self) -> str:
        """The layers that are judged, as text such as "6-11"."""
        return layer_text(self.layer_numbers)

    @property
    def ordered(self) -> bool:
        """Whether distances follow magnitude at all, so that their scale can be judged."""
        return self.order.low > LEAST_ORDER and self.order.value > self.from_frequency

    @cached_property
    def views(self) -> dict[str, Pairs]:
        """The judged layers' mean RDM under each metric.

        Activations are also measured without their most variable dimensions, if an order is left.
        """
        views: dict[str, Pairs] = {
            metric: mean_rdm(layers[self.rows])
            for metric, layers in zip(METRICS, self.rdms, strict=True)
        }
        data = self.data
        if isinstance(data, Activations) and data.states.shape[-1] > 4 * _MASSIVE_DIMENSIONS:
            # Numerals come first among the items, and any number words after them.
            items = self.design.items
            squares = [
                _without_massive(data.centroids(k)[: len(items)]) for k in self.layer_numbers
            ]
            rest = mean_rdm(noise_normalised(squares, items))
            if self.design.shows_order(rest, self.design.regression):
                views[WITHOUT_MASSIVE] = rest
        return views

    @cached_property
    def fits(self) -> dict[str, ScaleFits]:
        """Every scale's fit, in each of the `views`."""
        design = self.design
        regression = design.regression
        observed = np.stack(list(self.views.values()))
        totals = regression.misfit(observed, None)
        fixed = {name: regression.misfit(observed, scale) for name, scale in design.scales.items()}
        exponents = _exponents(design, observed)
        fits = {}
        for row, view in enumerate(self.views):
            misfits = {name: by_view[row] for name, by_view in fixed.items()}
            start = design.amounts
            if "log" in design.scales:
                start = power_scale(design.amounts, exponents[row].value)
                misfits["power"] = regression.misfit(observed[row], start)
            line = regression.free_scale(observed[row], start, _spline_basis(design))
            misfits["spline"] = regression.misfit(observed[row], line.smooth)
            allowed = MOST_SHORTFALL + (COSINE_BEND if view == "cosine" else 0)
            fits[view] = ScaleFits(totals[row], misfits, exponents[row], line, allowed)
        return fits

    def tables(self) -> Tables:
        """Make the tables `scales` and `scale_line`, if there is an order."""
        return {"scales": self.table(), "scale_line": self.lines()} if self.ordered else {}

    def table(self) -> pd.DataFrame:
        """Tabulate `partial_r2`, `shortfall` and `rejected` for each view and scale."""
        return pd.DataFrame(
            {
                "domain": self.data.domain,
                "distance": view,
                "account": scale,
                **fits.explained(scale).columns("partial_r2"),
                **fits.shortfall(scale).columns("shortfall"),
                "rejected": fits.rejects(scale),
                "layers": self.layers,
            }
            for view, fits in self.fits.items()
            for scale in fits.misfits
        )

    def lines(self) -> pd.DataFrame:
        """Tabulate each item's own `place` and that on the `smooth` scale, from 0 to 1, by view."""
        judged = self.design.groups >= 0
        amount = self.design.amounts[judged]
        items = self.design.items.reindex(columns=["text", "value", "unit", "part"])[judged]
        tables = []
        for view, fits in self.fits.items():
            smooth = fits.line.smooth[judged]
            origin = smooth[amount.argmin()]
            length = smooth[amount.argmax()] - origin
            columns = {
                "domain": self.data.domain,
                "distance": view,
                "layers": self.layers,
                **items,
                "amount": amount,
                "place": (fits.line.own[judged] - origin) / length,
                "smooth": (smooth - origin) / length,
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)


def _exponents(design: Design, observed: Terms) -> list[Estimate]:
    """Fit each RDM's exponent, and add its spread over the sentences' frequencies to its error."""
    if "log" not in design.scales:
        return [Estimate.refused("the values have no log")] * len(observed)
    perturbed = [view - design.frequency_errors(view) for view in observed]
    fitted = design.regression.exponents(np.vstack([observed, *perturbed]), design.amounts)
    by_sentence = np.reshape([fit.value for fit in fitted[len(observed) :]], (len(observed), -1))
    return list(map(with_spread, fitted[: len(observed)], by_sentence))


def _without_massive(states: Float[np.ndarray, "item width"]) -> Pairs:
    """Measure squared Euclidean distances without the most variable dimensions."""
    kept = states.var(axis=0).argsort()[:-_MASSIVE_DIMENSIONS]
    return rdm(states[:, kept], "euclidean") ** 2


def _spline_basis(design: Design) -> Float[np.ndarray, "piece item"]:
    """Make tents whose peaks are evenly spaced along a blend of the items' log and their rank."""
    along: Scale = design.scales.get("log", design.amounts)
    even = np.linspace(along.min(), along.max(), _SPLINE_PIECES + 1)
    quantiles = np.quantile(along, np.linspace(0, 1, _SPLINE_PIECES + 1))
    knots = (even + quantiles) / 2
    return np.stack([np.interp(along, knots, peak) for peak in np.eye(_SPLINE_PIECES + 1)[1:]])
