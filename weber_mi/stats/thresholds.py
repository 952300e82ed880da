"""A psychometric function of right and wrong answers, whose threshold depends on the pair.

    P(right) = 1/2 + (1 - lapse) (Phi((difference / scale) ^ steepness + side * bias) - 1/2)
    ln scale = predictors @ coefficients

With ln sqrt(ab) as a predictor, its coefficient is the exponent k with which the threshold grows
with size. A steepness of 1 is Gaussian noise. It may be less, since a mixture of easy and hard
operands flattens the curve. It may not be more: a few errors would then be fitted by a step, with
far too narrow an interval. `side` is 1 if the right answer is the first option, -1 if it is the
second, and 0 if both orders were judged together. The fit is by maximum likelihood.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri, xlogy
from scipy.stats import chi2

from weber_mi.stats.single_index import Predictors, Vector

Parameters = Float[np.ndarray, " parameter"]
"""The coefficients, then the bias, ln steepness, and last the lapse rate."""
_STEEPNESS, _LAPSE = (np.log(0.1), 0.0), (1e-4, 0.8)
_FRACTIONS = np.geomspace(1e-9, 10, 600)


@dataclass(frozen=True, eq=False)
class ErrorFit:
    """`influence` is each row's part in each parameter's error. `covariance` trusts the model.

    `lean` is what the bias adds to each row's share of right answers.
    """

    parameters: Parameters
    influence: Float[np.ndarray, "n parameter"]
    covariance: Float[np.ndarray, "parameter parameter"]
    lean: Vector

    @property
    def steepness(self) -> float:
        return float(np.exp(self.parameters[-2]))

    @property
    def lapse(self) -> float:
        return float(self.parameters[-1])

    def log_threshold(self, predictors: Parameters, criterion: float) -> tuple[float, Parameters]:
        """ln of the difference at which that share is right without a bias, and its gradient."""
        steepness, reach = self.steepness, (criterion - 0.5) / (1 - self.lapse)
        z = ndtri(0.5 + reach)
        by_lapse = reach / (1 - self.lapse) / _density(z) / z / steepness
        beyond_scale = np.log(z) / steepness
        value = predictors @ self.parameters[:-3] + beyond_scale
        return float(value), np.r_[predictors, 0, -beyond_scale, by_lapse]


def fit_errors(
    right: Vector, trials: Vector, log_difference: Vector, predictors: Predictors, side: Vector
) -> ErrorFit:
    """From each row's share of right answers in its number of `trials`."""

    def curve(parameters: Parameters) -> tuple[Vector, Float[np.ndarray, "n parameter"]]:
        bias, steepness, lapse = parameters[-3], np.exp(parameters[-2]), parameters[-1]
        log_z = np.clip(steepness * (log_difference - predictors @ parameters[:-3]), -30, 3)
        z = np.exp(log_z) + side * bias
        rise, by_z = ndtr(z) - 0.5, (1 - lapse) * _density(z)
        slope = by_z * np.exp(log_z)
        by_coefficients = -steepness * slope[:, None] * predictors
        return 0.5 + (1 - lapse) * rise, np.c_[by_coefficients, by_z * side, slope * log_z, -rise]

    def loss(parameters: Parameters) -> tuple[float, Parameters]:
        p, jacobian = curve(parameters)
        score = trials * (right - p) / (p * (1 - p))
        return -trials @ _log_likelihood(right, p), -score @ jacobian

    # The errors lie at about the threshold, so a regression on them is a good start.
    root = np.sqrt(trials * (1.001 - right))
    start = np.linalg.lstsq(predictors * root[:, None], log_difference * root)[0]
    bounds = [*[(None, None)] * (len(start) + 1), _STEEPNESS, _LAPSE]
    starts = (np.r_[start, 0, 0, 0.1], np.r_[start, 0, -0.7, 0.02])
    fits = [minimize(loss, at, jac=True, method="L-BFGS-B", bounds=bounds) for at in starts]
    best = min(fits, key=lambda fit: fit.fun).x
    p, jacobian = curve(best)
    if best[-1] <= _LAPSE[0]:
        jacobian[:, -1] = 0
    weights = trials / (p * (1 - p))
    covariance = np.linalg.pinv(jacobian.T @ (jacobian * weights[:, None]), 1e-12, hermitian=True)
    pulls = weights[:, None] * jacobian @ covariance
    leverage = (pulls * jacobian).sum(axis=1)
    influence = pulls * ((right - p) / np.sqrt(np.maximum(1 - leverage, 0.1)))[:, None]
    # Pearson's dispersion says how much more the pairs scatter than binomial noise would.
    dispersion = weights @ (right - p) ** 2 / max(len(p) - len(best), 1)
    scatter = max(dispersion, 1) if trials.mean() > 2 else 1
    unbiased, _ = curve(np.r_[best[:-3], 0, best[-2:]])
    return ErrorFit(best, influence, scatter * covariance, p - unbiased)


def largest_fraction(right: Vector, trials: Vector, log_ratio: Vector) -> float:
    """The largest Weber fraction, at 75% right, that the answers allow at the 95% level.

    It is the upper end of a profile likelihood, under Weber's law with any rate of lapses.
    """
    # Pairs of nearly the same ratio are pooled, since the grid is large.
    _, cell = np.unique(np.round(20 * np.log(log_ratio)), return_inverse=True)
    counts = np.bincount(cell, trials)
    right, log_ratio = (np.bincount(cell, trials * x) / counts for x in (right, log_ratio))
    lapses = np.geomspace(_LAPSE[0], 0.45, 25)[:, None, None]
    z = ndtri(0.5 + 0.25 / (1 - lapses)) * log_ratio / np.log1p(_FRACTIONS[:, None])
    p = 0.5 + (1 - lapses) * (ndtr(z) - 0.5)
    profile = (np.log(p) @ (right * counts) + np.log(1 - p) @ ((1 - right) * counts)).max(axis=0)
    return float(_FRACTIONS[profile >= profile.max() - chi2.ppf(0.95, 1) / 2].max())


def _log_likelihood(right: Vector, p: np.ndarray) -> np.ndarray:
    return xlogy(right, p) + xlogy(1 - right, 1 - p)


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
