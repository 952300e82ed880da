"""Do several estimates share one value?"""

import numpy as np
from jaxtyping import Float
from scipy.stats import chi2

from weber_mi.stats.intervals import Z


def cochrans_q(
    values: Float[np.ndarray, " n"], low: Float[np.ndarray, " n"], high: Float[np.ndarray, " n"]
) -> tuple[float, float]:
    """Q and its p, with each variance taken from the width of a 95% interval."""
    if len(values) < 2:
        return np.nan, np.nan
    weights = (2 * Z / (high - low)) ** 2
    q = float(weights @ (values - np.average(values, weights=weights)) ** 2)
    return q, float(chi2.sf(q, len(values) - 1))
