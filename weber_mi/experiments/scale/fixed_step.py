"""Precision per unit of magnitude. With equal steps, a log code passes and a linear code fails."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from scipy.stats import pearsonr, rankdata

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import wide
from weber_mi.core.tables import Tables
from weber_mi.experiments.scale.fits import FittedCode

_BLOCKS = 8


def fixed_step(code: FittedCode) -> Tables:
    """The distance per unit over a fixed step, and whether it follows the step's log ratio.

    The step is an eighth of the grid, since nearer items differ mostly by noise. No item is in
    two steps, so they are independent. The first step spans the most digits and stands far out,
    so the correlation is of ranks, and a fall must stay significant without any one step.
    """
    items, domain = code.distances.items, code.data.domain
    if "part" not in items:
        return {}
    (grid,) = (items["part"] == "grid").to_numpy().nonzero()
    values = items["value"].to_numpy()[grid]
    if len(grid) < _BLOCKS or not wide(items.iloc[grid]):
        return {}
    if not np.allclose(np.diff(values), values[1] - values[0], atol=0):
        return {}
    lag = max(1, len(grid) // _BLOCKS)
    low = np.array([i for i in range(len(grid) - lag) if i // lag % 2 == 0])
    high, step = low + lag, values[lag] - values[0]
    per_unit = squareform(code.views["cosine"])[grid[low], grid[high]] / step
    ratios = np.log(values[high] / values[low])
    r, p = _rank_correlation(per_unit, ratios)
    without = [
        _rank_correlation(np.delete(per_unit, i), np.delete(ratios, i)) for i in range(len(low))
    ]
    falls = r.low > 0 and all(each < 0.05 for _, each in without)
    test = {"step": step, "steps": len(low), **r.columns("r"), "p": p, "falls": falls}
    test["r_without_one"] = np.min([each.value for each, _ in without])
    steps = {"midpoint": values[low] + step / 2, "distance_per_unit": per_unit}
    return {
        "fixed_step": pd.DataFrame([{"domain": domain, **test}]),
        "fixed_step_precision": pd.DataFrame({"domain": domain, **steps}),
    }


def _rank_correlation(x: np.ndarray, y: np.ndarray) -> tuple[Estimate, float]:
    """Spearman's rho, and its one-sided p for a rise."""
    if not np.ptp(x) > 1e-9 * x.max():
        return Estimate(np.nan), np.nan
    found = pearsonr(rankdata(x), rankdata(y))
    p = found.pvalue / 2 if found.statistic > 0 else 1 - found.pvalue / 2
    return Estimate(found.statistic, *found.confidence_interval()), p
