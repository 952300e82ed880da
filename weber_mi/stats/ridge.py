"""The paper's linear probe."""

import numpy as np
from jaxtyping import Float

Points = Float[np.ndarray, "item width"]
Targets = Float[np.ndarray, " item"]
Line = tuple[Float[np.ndarray, " width"], float]
"""The weights and intercept that predict a target from a state."""


def ridge(points: Points, targets: Targets) -> Line:
    """With alpha 1. The SVD stays stable when the states are huge and alpha is negligible.

    A run makes thousands of these fits, and scikit-learn's checks would take most of their time.
    """
    centre, mean = points.mean(axis=0), targets.mean()
    u, sizes, vt = np.linalg.svd(points - centre, full_matrices=False)
    weights = (sizes / (sizes**2 + 1) * ((targets - mean) @ u)) @ vt
    return weights, mean - centre @ weights
