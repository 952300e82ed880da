"""The paper's linear probe."""

import numpy as np
from jaxtyping import Float

Points = Float[np.ndarray, "item width"]
Targets = Float[np.ndarray, " item"]
Line = tuple[Float[np.ndarray, " width"], float]
"""The weights and intercept that predict a target from a state."""


def ridge(points: Points, targets: Targets) -> Line:
    """With alpha 1. The SVD stays stable when the states are huge and alpha is negligible."""
    centre = points.mean(axis=0)
    u, s, vt = np.linalg.svd(points - centre, full_matrices=False)
    weights = vt.T @ (s / (s**2 + 1.0) * (u.T @ (targets - targets.mean())))
    return weights, targets.mean() - centre @ weights
