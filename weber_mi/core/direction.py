"""A direction in one model's residual stream, at one layer."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

DOSES = (0.25, 0.5, 0.75, 1.0)
"""The paper's shares of the way to the anchor."""


@dataclass(frozen=True, eq=False)
class Direction:
    """A unit vector that points to larger magnitudes. It is applied only where it was fitted.

    `smallest` and `largest` are the projections of the extreme probes' centroids: the anchors
    that steering aims at. `r2` is the fit to log magnitude, `held_out_r2` the same with each
    magnitude left out in turn, and `valid` the paper's gate for the method.
    """

    vector: Float[np.ndarray, " width"] = field(repr=False)
    layer: int
    model: str
    domain: str
    method: str
    smallest: float
    largest: float
    r2: float
    held_out_r2: float
    valid: bool
