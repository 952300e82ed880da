"""The paper's linear probe."""

import numpy as np
from jaxtyping import Float
from sklearn.linear_model import Ridge

Points = Float[np.ndarray, "item width"]
Targets = Float[np.ndarray, " item"]
Line = tuple[Float[np.ndarray, " width"], float]
"""The weights and intercept that predict a target from a state."""


def ridge(points: Points, targets: Targets) -> Line:
    """With alpha 1. The SVD stays stable when the states are huge and alpha is negligible."""
    fitted = Ridge(alpha=1, solver="svd").fit(points, targets)
    return fitted.coef_, fitted.intercept_
