"""Precision per unit of magnitude. With equal steps, a log code passes and a linear code fails."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from scipy.stats import pearsonr

from weber_mi.analyses.summaries import Summary
from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import wide
from weber_mi.core.tables import Tables

_BLOCKS = 8


def fixed_step(summary: Summary, domain: str) -> Tables:
    """The distance per unit over a fixed step, and whether it follows the step's log ratio.

    The step is an eighth of the grid, since nearer items differ mostly by noise. No item is in
    two steps, so they are independent.
    """
    if "part" not in summary.items:
        return {}
    (grid,) = (summary.items["part"] == "grid").to_numpy().nonzero()
    values = summary.items["value"].to_numpy()[grid]
    if len(grid) < _BLOCKS or not wide(summary.items.iloc[grid]):
        return {}
    if not np.allclose(np.diff(values), values[1] - values[0], atol=0):
        return {}
    lag = max(1, len(grid) // _BLOCKS)
    low = np.array([i for i in range(len(grid) - lag) if i // lag % 2 == 0])
    high, step = low + lag, values[lag] - values[0]
    per_unit = squareform(summary.within)[grid[low], grid[high]] / step
    r, p = Estimate(np.nan), np.nan
    if np.ptp(per_unit) > 1e-9 * per_unit.max():
        found = pearsonr(per_unit, np.log(values[high] / values[low]))
        r = Estimate(found.statistic, *found.confidence_interval())
        p = found.pvalue / 2 if r.value > 0 else 1 - found.pvalue / 2
    test = {"step": step, "steps": len(low), **r.columns("r"), "p": p, "falls": r.low > 0}
    steps = {"midpoint": values[low] + step / 2, "distance_per_unit": per_unit}
    return {
        "fixed_step": pd.DataFrame([{"domain": domain, **test}]),
        "fixed_step_precision": pd.DataFrame({"domain": domain, **steps}),
    }
