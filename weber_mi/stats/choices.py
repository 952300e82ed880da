"""A psychometric function of which option is chosen, which keeps bias apart from sensitivity.

P(first) = lapse / 2 + (1 - lapse) * Phi(slope * evidence + bias + side_bias * side)
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri
from scipy.stats import norm, rankdata, t

from weber_mi.core.estimate import Estimate
from weber_mi.stats import intervals
from weber_mi.stats.intervals import Clusters

Trialwise = Float[np.ndarray, " trial"]
_STEEPEST = 1e4
_BOUNDS = [(0, _STEEPEST), (-50, 50), (-50, 50), (0, 0.9)]
_LEAST_INFORMATION = 0.01
"""About the slope's log, whose standard error would be 10."""


@dataclass(frozen=True, eq=False)
class ChoiceFit:
    slope: float
    bias: float
    side_bias: float
    lapse: float
    log_likelihoods: Trialwise
    scores: Float[np.ndarray, "trial 4"]
    information: Float[np.ndarray, "4 4"]

    def threshold(self, clusters: Clusters) -> Estimate:
        """The evidence that gives 75% right answers, biases aside, with a sandwich interval."""
        if self.lapse >= 0.5 or self.slope == 0:
            return Estimate.refused("the fitted curve never reaches 75%")
        z = ndtri((0.75 - self.lapse / 2) / (1 - self.lapse))
        of_log = [-1 / self.slope, 0, 0, 0.25 / (1 - self.lapse) ** 2 / norm.pdf(z) / z]
        influence = self.scores @ np.linalg.pinv(self.information, 1e-12, True) @ of_log
        error = intervals.standard_error(influence * len(influence), clusters)
        half = min(t.ppf(0.975, clusters.max()) * error, 50) if self._slope_is_known() else 50
        return Estimate(*(z / self.slope * np.exp([0, -half, half])).tolist())

    def _slope_is_known(self) -> bool:
        """Choices that are a step have no residuals, so the sandwich would give them no error."""
        own, shared, biases = (
            self.information[0, 0],
            self.information[0, 1:3],
            self.information[1:3],
        )
        beyond_biases = own - shared @ np.linalg.pinv(biases[:, 1:3], 1e-12, True) @ shared
        return bool(self.slope**2 * beyond_biases > _LEAST_INFORMATION)


def fit_choices(
    evidence: Trialwise, side: Trialwise, first: Bool[np.ndarray, " trial"]
) -> ChoiceFit:
    """By maximum likelihood, from a shallow and a steep start: either can be a local best."""
    scale = np.median(np.abs(evidence)) or 1
    terms = np.column_stack([evidence / scale, np.ones(len(first)), side])

    def parts(theta: np.ndarray) -> tuple[Trialwise, Float[np.ndarray, "trial 4"], Trialwise]:
        z, lapse = terms @ theta[:3], theta[3]
        rise = ndtr(z)
        p = np.clip(lapse / 2 + (1 - lapse) * rise, 1e-9, 1 - 1e-9)
        density = (1 - lapse) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        return p, np.column_stack([density[:, None] * terms, 0.5 - rise]), np.where(first, p, p - 1)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        _, jacobian, signed = parts(theta)
        return -np.log(np.abs(signed)).sum(), -(1 / signed) @ jacobian

    starts = ([0.3, 0, 0, 0.02], [3, 0, 0, 0.2])
    fits = [minimize(loss, start, jac=True, method="L-BFGS-B", bounds=_BOUNDS) for start in starts]
    theta = min(fits, key=lambda fit: fit.fun).x
    p, jacobian, signed = parts(theta)
    jacobian[:, 0] *= scale
    information = jacobian.T @ (jacobian / (p * (1 - p))[:, None])
    # Choices that are never wrong leave so little information that its inverse would overflow.
    information[abs(information) < 1e-100] = 0
    slope, bias, side_bias, lapse = theta / [scale, 1, 1, 1]
    logs, scores = np.log(np.abs(signed)), jacobian / signed[:, None]
    return ChoiceFit(slope, bias, side_bias, lapse, logs, scores, information)


def auc(scores: Trialwise, positive: Bool[np.ndarray, " trial"], clusters: Clusters) -> Estimate:
    """The area under the ROC curve, with DeLong's interval for clusters."""
    if positive.all() or not positive.any():
        return Estimate.refused("the key never varies")
    parts = auc_parts(scores, positive)
    area = intervals.mean(parts, clusters)
    return Estimate(area.value, max(area.low, 0), min(area.high, 1))


def auc_parts(scores: Trialwise, positive: Bool[np.ndarray, " trial"]) -> Trialwise:
    """DeLong's pseudo-values, whose mean is the AUC."""
    ranks, placed = rankdata(scores), np.empty(len(scores))
    placed[positive] = (ranks[positive] - rankdata(scores[positive])) / (~positive).sum()
    placed[~positive] = 1 - (ranks[~positive] - rankdata(scores[~positive])) / positive.sum()
    area, share = placed[positive].mean(), np.where(positive, positive.mean(), 1 - positive.mean())
    return area + (placed - area) / share
