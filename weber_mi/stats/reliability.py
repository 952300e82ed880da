"""Agreement between carriers."""

import numpy as np
from jaxtyping import Float


def icc(ratings: Float[np.ndarray, "target rater"]) -> float:
    """ICC(3,k) of Shrout and Fleiss: the consistency of the raters' mean."""
    targets, raters = ratings.shape
    means = ratings.mean(axis=1)
    between = raters * means.var(ddof=1)
    if raters < 2 or between == 0:
        return np.nan
    residuals = ratings - means[:, None] - ratings.mean(axis=0) + ratings.mean()
    return float(1 - (residuals**2).sum() / ((targets - 1) * (raters - 1)) / between)
