"""A psychometric function of right and wrong answers, whose threshold depends on the pair.

    P(right) = 1/2 + (1 - lapse) (Phi((difference / scale) ^ steepness + sides @ biases) - 1/2)
    ln scale = predictors @ coefficients

With ln sqrt(ab) as a predictor, its coefficient is the exponent k with which the threshold grows
with size. A steepness of 1 is Gaussian noise. It may be less, since a mixture of easy and hard
operands flattens the curve. It may not be more: a few errors would then be fitted by a step, with
far too narrow an interval. `sides` has a column for each bias, which is 1 where that bias favours
the right answer, -1 where it favours the wrong one, and 0 where it cancels. The fit is by maximum
likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import brentq, minimize
from scipy.special import ndtr, ndtri, xlogy
from scipy.stats import chi2

from weber_mi.stats.single_index import Predictors, Vector

Parameters = Float[np.ndarray, " parameter"]
"""The coefficients, then the biases, ln steepness, and last the lapse rate."""
Jacobian = Float[np.ndarray, "n parameter"]

_LEAST_STEEPNESS = 0.1
_NO_LAPSE = 1e-12
_LEAST_LAPSE = 1e-4
_GREATEST_LAPSE = 0.8
_GREATEST_LAPSE_OF_A_BOUND = 0.45
"""A curve with a lapse rate of 0.5 never reaches 75%."""
_LARGEST_FRACTION = 10
_RIDGE = 1e-8
"""Added to the information, so that a parameter which the data leave open gets a huge variance."""


@dataclass(frozen=True, eq=False)
class ErrorFit:
    """A fitted psychometric function, with what its intervals need."""

    parameters: Parameters
    predictor_count: int
    influence: Jacobian
    """Each row's part in each parameter's error."""
    covariance: Float[np.ndarray, "parameter parameter"]
    """From the model's own information, and so too small if the model is wrong."""
    expected: Vector
    """Each row's fitted share of right answers."""
    from_bias: Vector
    """What the biases add to that share."""
    log_likelihood: float

    @property
    def biases(self) -> Float[np.ndarray, " bias"]:
        return self.parameters[self.predictor_count : -2]

    @property
    def steepness(self) -> float:
        return float(np.exp(self.parameters[-2]))

    @property
    def lapse(self) -> float:
        return float(self.parameters[-1])

    def log_threshold(self, predictors: Parameters, criterion: float) -> tuple[float, Parameters]:
        """Return the log threshold for that share right, bias aside, and its gradient."""
        rise = (criterion - 0.5) / (1 - self.lapse)
        z = ndtri(0.5 + rise)
        beyond_scale = np.log(z) / self.steepness
        log_scale = predictors @ self.parameters[: self.predictor_count]
        by_lapse = rise / (1 - self.lapse) / _density(z) / z / self.steepness
        gradient = np.r_[predictors, np.zeros(len(self.biases)), -beyond_scale, by_lapse]
        return float(log_scale + beyond_scale), gradient

    def offset_by_bias(self, predictors: Parameters) -> tuple[float, Parameters]:
        """Return the signed difference that makes up for the first bias, and its gradient."""
        bias = self.biases[0]
        size = max(abs(bias), 1e-12)
        scale = np.exp(predictors @ self.parameters[: self.predictor_count])
        per_bias = scale * size ** (1 / self.steepness - 1)
        offset = bias * per_bias
        gradient = np.zeros(len(self.parameters))
        gradient[: self.predictor_count] = offset * predictors
        gradient[self.predictor_count] = per_bias / self.steepness
        gradient[-2] = -offset * np.log(size) / self.steepness
        return float(offset), gradient


class _Answers(NamedTuple):
    """The data of a fit, with a row for each share of right answers."""

    right: Vector
    trials: Vector
    log_difference: Vector
    predictors: Predictors
    sides: Predictors

    def curve(self, parameters: Parameters) -> tuple[Vector, Jacobian]:
        """Return each row's probability of a right answer, and its Jacobian."""
        coefficients, biases = np.split(parameters[:-2], [self.predictors.shape[1]])
        steepness = np.exp(parameters[-2])
        lapse = parameters[-1]
        in_scales = self.log_difference - self.predictors @ coefficients
        log_evidence = np.clip(steepness * in_scales, -30, 3)
        evidence = np.exp(log_evidence)
        z = evidence + self.sides @ biases
        rise = ndtr(z) - 0.5
        by_z = (1 - lapse) * _density(z)
        jacobian = np.c_[
            -(steepness * by_z * evidence)[:, None] * self.predictors,
            by_z[:, None] * self.sides,
            by_z * evidence * log_evidence,
            -rise,
        ]
        return 0.5 + (1 - lapse) * rise, jacobian

    def loss(self, parameters: Parameters) -> tuple[float, Parameters]:
        """Return the negative log-likelihood and its gradient."""
        p, jacobian = self.curve(parameters)
        score = self.trials * (self.right - p) / (p * (1 - p))
        return -self.trials @ log_likelihoods(self.right, p), -score @ jacobian


def fit_errors(
    right: Vector,
    trials: Vector,
    log_difference: Vector,
    predictors: Predictors,
    sides: Vector | Predictors,
    *,
    gaussian: bool = False,
    lapses: bool = True,
) -> ErrorFit:
    """Fit the psychometric function to each row's share of right answers in its `trials`.

    A `log_difference` of minus infinity stands for equal values, which show only the bias.
    `gaussian` fixes the steepness at 1. Without `lapses`, their rate is fixed at next to 0.
    """
    answers = _Answers(right, trials, log_difference, predictors, sides.reshape(len(right), -1))
    best = _most_likely(answers, gaussian, lapses)
    p, jacobian = answers.curve(best)
    is_free = np.ones(len(best), bool)
    is_free[-2] = not gaussian
    is_free[-1] = best[-1] > _LEAST_LAPSE
    jacobian = jacobian * is_free

    weights = trials / (p * (1 - p))
    information = jacobian.T @ (jacobian * weights[:, None])
    ridge = _RIDGE * np.eye(len(best))
    covariance = np.linalg.inv(information + ridge) * np.outer(is_free, is_free)
    pulls = weights[:, None] * jacobian @ covariance
    leverage = (pulls * jacobian).sum(axis=1)
    residuals = (right - p) / np.sqrt(np.maximum(1 - leverage, 0.1))
    if trials.mean() > 2:
        # Pearson's dispersion says how much more the rows scatter than binomial noise would.
        dispersion = weights @ (right - p) ** 2 / max(len(p) - is_free.sum(), 1)
        covariance *= max(dispersion, 1)

    unbiased, _ = answers._replace(sides=0 * answers.sides).curve(best)
    return ErrorFit(
        parameters=best,
        predictor_count=predictors.shape[1],
        influence=pulls * residuals[:, None],
        covariance=covariance,
        expected=p,
        from_bias=p - unbiased,
        log_likelihood=float(trials @ log_likelihoods(right, p)),
    )


def _most_likely(answers: _Answers, gaussian: bool, lapses: bool) -> Parameters:
    """Maximise the likelihood from two starts, since either can end in a local maximum."""
    # The errors lie at about the threshold, so a regression on them is a good start.
    apart = np.isfinite(answers.log_difference)
    root_weights = np.sqrt(answers.trials * (1.001 - answers.right))[apart]
    coefficients = np.linalg.lstsq(
        answers.predictors[apart] * root_weights[:, None],
        answers.log_difference[apart] * root_weights,
    )[0]
    start = np.r_[coefficients, np.zeros(answers.sides.shape[1])]
    least_log_steepness = 0.0 if gaussian else np.log(_LEAST_STEEPNESS)
    bounds: list[tuple[float | None, float | None]] = [(None, None)] * len(start)
    bounds.append((least_log_steepness, 0.0))
    bounds.append((_LEAST_LAPSE, _GREATEST_LAPSE) if lapses else (_NO_LAPSE, _NO_LAPSE))
    steep_with_lapses = np.r_[start, 0, 0.1]
    shallow = np.r_[start, max(-0.7, least_log_steepness), 0.02]
    fits = [
        minimize(answers.loss, parameters, jac=True, method="L-BFGS-B", bounds=bounds)
        for parameters in (steep_with_lapses, shallow)
    ]
    return min(fits, key=lambda fit: fit.fun).x


def largest_fraction(right: Vector, trials: Vector, log_ratio: Vector, side: Vector) -> float:
    """Return the largest Weber fraction, at 75% right, that the answers allow at the 95% level.

    It is the upper end of a profile likelihood, under Weber's law with any lapse rate and any bias
    along `side`. It is NaN if the answers set no limit.
    """
    with np.errstate(divide="ignore"):
        answers = _Answers(
            right, trials, np.log(log_ratio), np.ones((len(right), 1)), side[:, None]
        )
    best = fit_errors(*answers, gaussian=True)
    if best.lapse >= _GREATEST_LAPSE_OF_A_BOUND:
        return np.nan
    best_log_threshold, _ = best.log_threshold(np.ones(1), 0.75)
    least_plausible = best.log_likelihood - chi2.ppf(0.95, 1) / 2

    def plausibility(log_threshold: float) -> float:
        def loss(bias_and_lapse: Parameters) -> float:
            bias, lapse = bias_and_lapse
            log_scale = log_threshold - np.log(ndtri(0.5 + 0.25 / (1 - lapse)))
            return answers.loss(np.array([log_scale, bias, 0, lapse]))[0]

        # This bias keeps the point of subjective equality where the best fit has it.
        start = [best.biases[0] * np.exp(best_log_threshold - log_threshold), best.lapse]
        bounds = [(None, None), (_LEAST_LAPSE, _GREATEST_LAPSE_OF_A_BOUND)]
        return -minimize(loss, start, method="L-BFGS-B", bounds=bounds).fun - least_plausible

    limit = np.log(np.log1p(_LARGEST_FRACTION))
    if best_log_threshold >= limit or plausibility(limit) > 0:
        return np.nan
    log_threshold = brentq(plausibility, best_log_threshold, limit, xtol=0.005)
    return float(np.expm1(np.exp(log_threshold)))


def log_likelihoods(right: Vector, p: Vector) -> Vector:
    """Return each row's binomial log-likelihood for one trial."""
    return xlogy(right, p) + xlogy(1 - right, 1 - p)


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
