"""A single-index model: y = link(base + terms @ coefficients), for any positive, rising link.

The link is a sum of rising curves with weights of at least zero, so it can saturate or accelerate.
Gauss-Newton steps in the coefficients alternate with non-negative least squares for the link.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls
from scipy.special import expit

Vector = Float[np.ndarray, " n"]
Predictors = Float[np.ndarray, "n term"]
_STEPS = 30
_HALVINGS = 5
_TOLERANCE = 1e-5
_KNOTS = 9
_LONGEST_STEP = 1.0


@dataclass(frozen=True, eq=False)
class Link:
    """A constant, an exponential, and logistic steps of one `width` at the `knots`."""

    knots: Float[np.ndarray, " knot"]
    width: float
    weights: Float[np.ndarray, " curve"]

    @classmethod
    def fit(cls, index: Vector, y: Vector, root_weights: Vector) -> Self:
        low, high = np.quantile(index, [0.02, 1])
        spacing = max(high - low, 1e-6) / (_KNOTS - 1)
        blank = cls(np.linspace(low, high, _KNOTS), spacing / 3, np.zeros(0))
        design = blank.curves(index) * root_weights[:, None]
        weights, _ = nnls(design, y * root_weights, maxiter=999)
        return cls(blank.knots, blank.width, weights)

    def __call__(self, index: Vector) -> Vector:
        return self.curves(index) @ self.weights

    def curves(self, index: Vector) -> Float[np.ndarray, "n curve"]:
        steps = expit((index[:, None] - self.knots) / self.width)
        growth = np.exp(np.minimum(index - self.knots[-1], 1))
        return np.column_stack([np.ones(len(index)), growth, steps])

    def slope(self, index: Vector) -> Vector:
        growth, steps = np.split(self.curves(index)[:, 1:], [1], axis=1)
        return np.column_stack([growth, steps * (1 - steps) / self.width]) @ self.weights[1:]


@dataclass(frozen=True, eq=False)
class IndexFit:
    coefficients: Float[np.ndarray, " term"]
    link: Link

    def predict(self, base: Vector, terms: Predictors) -> Vector:
        return self.link(base + terms @ self.coefficients)


def fit_index(
    y: Vector, base: Vector, terms: Predictors, weights: Vector, start: Float[np.ndarray, " term"]
) -> IndexFit:
    """Fit the model by weighted least squares, from the coefficients `start`."""
    root = np.sqrt(weights)

    def at(coefficients: Float[np.ndarray, " term"]) -> tuple[IndexFit, Vector]:
        index = base + terms @ coefficients
        link = Link.fit(index, y, root)
        return IndexFit(coefficients, link), (y - link(index)) * root

    fit, residuals = at(start)
    for _ in range(_STEPS if len(start) else 0):
        step = np.linalg.lstsq(_jacobian(fit, base, terms, root), residuals)[0][: len(start)]
        step = step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        for halving in range(_HALVINGS):
            tried, left = at(fit.coefficients + step / 2**halving)
            if left @ left < residuals @ residuals:
                break
        else:
            break
        gain = 1 - (left @ left) / (residuals @ residuals)
        fit = tried
        residuals = left
        if gain < _TOLERANCE:
            break
    return fit


def first_influence(
    fit: IndexFit, y: Vector, base: Vector, terms: Predictors, weights: Vector
) -> Vector:
    """Estimate how far leaving out each observation would move the first coefficient."""
    root = np.sqrt(weights)
    return influence(_jacobian(fit, base, terms, root), (y - fit.predict(base, terms)) * root)


def influence(design: Predictors, residuals: Vector) -> Vector:
    """Return each observation's influence on a regression's first slope, as in the HC3 variance."""
    inverse = np.linalg.pinv(design, 1e-9)
    leverage = np.einsum("nt,tn->n", design, inverse)
    return inverse[0] * residuals / np.maximum(1 - leverage, 0.1)


def _jacobian(fit: IndexFit, base: Vector, terms: Predictors, root: Vector) -> Predictors:
    """Differentiate the weighted predictions by the coefficients, and by the link's weights."""
    index = base + terms @ fit.coefficients
    in_use = fit.link.curves(index)[:, fit.link.weights > 0]
    return np.column_stack([fit.link.slope(index)[:, None] * terms, in_use]) * root[:, None]
