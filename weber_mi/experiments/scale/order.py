"""Which layers order the items by magnitude, beyond every control."""

from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import ndtri

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import scales
from weber_mi.experiments.scale.accounts import amounts, controls, described
from weber_mi.experiments.scale.summaries import FEWEST_ITEMS, mean_rdm
from weber_mi.experiments.shared.wording import range_text, span_text
from weber_mi.stats.intervals import Z, null_bound
from weber_mi.stats.linked import Pairs, PartialRegression, Scale, Terms, link
from weber_mi.stats.scaling import differences
from weber_mi.stimuli.openings import BY_SENTENCE

LEAST_ORDER = 0.05
"""A partial correlation below this is no code, however many items make it significant."""
FEWEST_IN_UNIT = 6
ByMetric = Float[np.ndarray, "metric layer pair"]


class Design:
    """A set of items, with the regression that controls all but their magnitude within a unit.

    Args:
        items: In one format, with the columns of `Distances.items`.
    """

    def __init__(self, items: pd.DataFrame) -> None:
        self.items = described(items)
        self.amounts: Scale = amounts(self.items)
        """Each magnitude in its own unit."""
        units = self.items.groupby("unit", dropna=False, sort=False)
        enough = units["value"].transform("nunique") >= FEWEST_IN_UNIT
        self.groups = np.where(enough, units.ngroup(), -1)
        self.controls: Terms = controls(self.items)
        self.strata = items["part"].factorize()[0] if "part" in items else None

    @cached_property
    def regression(self) -> PartialRegression:
        """On the pairs that share a unit."""
        return PartialRegression(self.controls, self.groups)

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """The scales that have nothing to fit, by the names of their accounts."""
        found = scales(self.items.drop(columns="log").assign(value=self.amounts))
        if "log" not in scales(self.items):
            found.pop("log", None)
        if self.amounts.min() <= 0:
            found["signed_log"] = np.sign(self.amounts) * np.log1p(abs(self.amounts))
        return found | {"position": self.items["position"].to_numpy()}

    @property
    def testable(self) -> bool:
        """Whether the controls leave enough of the items' order to test."""
        judged = int((self.groups >= 0).sum())
        position = differences(self.scales["position"])
        return judged >= FEWEST_ITEMS and self.regression.residual_df(position) >= judged

    def order(self, rdms: ByMetric, rows: list[int]) -> Estimate:
        """The partial correlation of some layers' mean distance with the gap in magnitude.

        It is the largest over the metrics and the fixed scales, so that it favours no scale.
        """
        observed = np.stack([mean_rdm(each[rows]) for each in rdms])
        return self.regression.best_order(observed, self._gaps, self.strata)

    def coding_rows(self, rdms: ByMetric, primary: list[int]) -> list[int]:
        """The primary layers if together they show an order, or else any that show it alone."""
        if self.order(rdms, primary).low > LEAST_ORDER:
            return primary
        count = rdms.shape[1]
        bonferroni = ndtri(1 - 0.025 / count) / Z
        orders = {row: self.order(rdms, [row]) for row in range(count)}
        clear = [
            row
            for row, r in orders.items()
            if r.value - bonferroni * (r.value - r.low) > LEAST_ORDER
        ]
        return clear or primary

    def shows_order(self, observed: Pairs, regression: PartialRegression) -> bool:
        """Whether one RDM has more than the least order, under these or other controls."""
        return regression.best_order(observed[None], self._gaps, self.strata).low > LEAST_ORDER

    @cached_property
    def extent(self) -> str:
        """The range of what is judged: "1-999", "numerals 1-999" or "mouse to whale"."""
        judged = self.groups >= 0 if self.groups.max() >= 0 else slice(None)
        if self.items["unit"].nunique() > 1:
            return f"numerals {span_text(self.amounts[judged].min(), self.amounts[judged].max())}"
        return range_text(self.items["text"], self.items["value"])

    @cached_property
    def sentences(self) -> Float[np.ndarray, "sentence item"]:
        """The frequencies in each sentence, if there are several to show their mean's error."""
        known = self.items.filter(like=BY_SENTENCE).dropna(axis=1).to_numpy(float).T
        return known if len(known) > 1 and self.items["frequency"].notna().all() else known[:0]

    def frequency_errors(self, observed: Pairs) -> Terms:
        """For each sentence, what an RDM would gain if the model's frequencies were that one's.

        The RDM's code of frequency is fitted beside the scales, so a true scale has next to none.
        """
        if not len(self.sentences):
            return np.empty((0, len(observed)))
        frequency = self.items["frequency"].to_numpy(float)
        codes = self._beside_scales.predict(observed, frequency, list(self.sentences))
        return codes[1:] - codes[0]

    def order_from_frequency(self, rdms: ByMetric, rows: list[int]) -> float:
        """The order that the control for frequency may leave, because it is measured with error.

        Each sentence's `frequency_errors` make some order. One more would pass this 5% of the time.
        """
        bounds = [0.0]
        for observed in (mean_rdm(layers[rows]) for layers in rdms):
            if len(errors := self.frequency_errors(observed)):
                orders = self.regression.order_due_to(errors, observed, self._gaps)
                bounds += map(null_bound, orders)
        return max(bounds)

    @cached_property
    def _beside_scales(self) -> PartialRegression:
        """With the scales of magnitude among the controls, in the place of frequency."""
        scales = [link(differences(scale)) for scale in self.scales.values()]
        return PartialRegression(
            np.vstack([controls(self.items, frequency=False), *scales]), self.groups
        )

    @cached_property
    def _gaps(self) -> Terms:
        """On each fixed scale, and on two in which a large unit's items lie much further apart."""
        values = self.items["value"].to_numpy(float)
        others = [values, np.sign(values) * np.sqrt(abs(values))]
        return differences(np.unique([*self.scales.values(), *others], axis=0))
