"""Does the ratio or the difference of two magnitudes better predict a right answer?"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import log_expit
from scipy.stats import chi2, norm
from sklearn.linear_model import LogisticRegression

from weber_mi.stats.intervals import Clusters, standard_error


class DevianceTest(NamedTuple):
    delta_deviance: float = np.nan
    """Positive where the ratio fits better."""
    deviance_p: float = np.nan
    """The paper's chi-squared p. The models are not nested, so it is far too small."""
    vuong_p: float = np.nan
    """Two-sided, by Vuong's test for non-nested models, with clustered errors."""


def log_likelihoods(
    predictors: Float[np.ndarray, "n term"],
    outcome: Float[np.ndarray, " n"],
    weights: Float[np.ndarray, " n"],
) -> Float[np.ndarray, " n"]:
    """Each trial's log-likelihood under a logistic regression with an intercept."""
    spread = predictors.std(axis=0)
    x = (predictors - predictors.mean(axis=0)) / np.where(spread > 0, spread, 1)
    # The penalty is too weak to move an estimate, but keeps one finite under separation.
    model = LogisticRegression(C=1e8, solver="newton-cholesky", tol=1e-10)
    logits = model.fit(x, outcome, sample_weight=weights).decision_function(x)
    return log_expit(np.where(outcome > 0, logits, -logits))


def deviance_test(
    log_ratio: Float[np.ndarray, " n"],
    difference: Float[np.ndarray, " n"],
    correct: Float[np.ndarray, " n"],
    weights: Float[np.ndarray, " n"],
    clusters: Clusters,
) -> DevianceTest:
    if len(np.unique(correct)) < 2 or np.ptp(log_ratio) == 0:
        return DevianceTest()
    by_ratio, by_difference = (
        log_likelihoods(x[:, None], correct, weights) for x in (log_ratio, difference)
    )
    lead = weights * (by_ratio - by_difference)
    delta = float(2 * lead.sum())
    error = standard_error(lead, clusters)
    vuong = 2 * norm.sf(abs(lead.mean()) / error) if error > 1e-12 else 1.0
    return DevianceTest(delta, float(chi2.sf(abs(delta), 1)), float(vuong))
