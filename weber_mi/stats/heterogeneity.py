"""Do several estimates share one value, and how should they be averaged if they don't?"""

import numpy as np
from jaxtyping import Float
from statsmodels.stats.meta_analysis import combine_effects

from weber_mi.stats.intervals import Z

Values = Float[np.ndarray, " estimate"]


def cochrans_q(values: Values, low: Values, high: Values) -> tuple[float, float]:
    """Return Cochran's Q and its p, with each variance taken from the width of a 95% interval."""
    if len(values) < 2:
        return np.nan, np.nan
    # statsmodels also makes a random-effects mean, which divides by zero if the values are equal.
    with np.errstate(divide="ignore", invalid="ignore"):
        combined = combine_effects(values, ((high - low) / (2 * Z)) ** 2, method_re="dl")
    test = combined.test_homogeneity()
    return float(test.statistic), float(test.pvalue)


def variance_between(values: Values, variances: Values) -> float:
    """Return DerSimonian and Laird's estimate of the variance between the true values."""
    with np.errstate(divide="ignore", invalid="ignore"):
        combined = combine_effects(values, variances, method_re="dl")
    return max(float(combined.tau2), 0.0)
