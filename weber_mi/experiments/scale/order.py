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
from weber_mi.stats.intervals import Z
from weber_mi.stats.linked import Pairs, PartialRegression, Scale, Terms
from weber_mi.stats.scaling import differences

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
    def _gaps(self) -> Terms:
        """On each fixed scale, and on two in which a large unit's items lie much further apart."""
        values = self.items["value"].to_numpy(float)
        others = [values, np.sign(values) * np.sqrt(abs(values))]
        return differences(np.unique([*self.scales.values(), *others], axis=0))
