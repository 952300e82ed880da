"""Where a magnitude lies in one model's residual stream: a direction, a subspace or a curve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from numpy.polynomial.chebyshev import chebvander

DOSES = (0.25, 0.5, 0.75, 1.0)
"""The paper's shares of the way to the anchor."""
CONTROLS = 10
"""How many random, and how many shuffled-label, directions an intervention is set against."""

Values = Float[np.ndarray, " prompt"]
Change = Float[np.ndarray, "prompt width"]
Coordinates = Float[np.ndarray, "prompt rank"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Code(ABC):
    """It is applied only to the model and layer where it was fitted.

    `basis` has orthonormal rows. `centre` is the mean state of the magnitudes `fitted_on`. Where
    a code is not `logarithmic`, the magnitude itself takes the place of its log throughout.
    """

    basis: Float[np.ndarray, "rank width"] = field(repr=False)
    centre: Float[np.ndarray, " width"] = field(repr=False)
    fitted_on: Float[np.ndarray, " item"] = field(repr=False)
    layer: int
    model: str
    domain: str
    method: str
    logarithmic: bool = True
    site: str = "resid"

    def scaled(self, values: Values) -> Values:
        return np.log(values) if self.logarithmic else values

    @abstractmethod
    def move(self, old: Values, new: Values, change: Change) -> Coordinates:
        """The step within the basis that stands for the `change` of state from `old` to `new`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Direction(Code):
    """A unit vector that points to larger magnitudes, by `slope` for each unit of log magnitude.

    `smallest` and `largest` are the projections of the extreme probes' centroids: the anchors
    that steering aims at. `r2` is the fit to log magnitude, `held_out_r2` the same with each
    magnitude left out in turn, and `valid` the paper's gate for the method. `shuffled` holds ridge
    directions that were fitted to shuffled magnitudes.
    """

    shuffled: Float[np.ndarray, "control width"] = field(repr=False)
    slope: float
    smallest: float
    largest: float
    r2: float
    held_out_r2: float
    valid: bool

    @property
    def vector(self) -> Float[np.ndarray, " width"]:
        return self.basis[0]

    def move(self, old: Values, new: Values, change: Change) -> Coordinates:
        return self.slope * (self.scaled(new) - self.scaled(old))[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Subspace(Code):
    """The first principal components of the centroids, and their share of the `variance`.

    It has no scale, so a step is the part of the real change of state that lies in it.
    """

    variance: float

    def move(self, old: Values, new: Values, change: Change) -> Coordinates:
        return change @ self.basis.T


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve(Code):
    """The state as a polynomial in log magnitude."""

    coefficients: Float[np.ndarray, "term rank"] = field(repr=False)
    degree: int

    def move(self, old: Values, new: Values, change: Change) -> Coordinates:
        span = self.scaled(self.fitted_on)
        before, after = (polynomials(self.scaled(x), span, self.degree) for x in (old, new))
        return (after - before)[:, 1:] @ self.coefficients


def polynomials(
    values: Values, span: Float[np.ndarray, " item"], degree: int
) -> Float[np.ndarray, "prompt term"]:
    """Chebyshev's, over the range of `span`."""
    return chebvander(2 * (values - span.min()) / np.ptp(span) - 1, degree)
