"""The area under the ROC curve: a measure of sensitivity that a bias for one option can't lower."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import rankdata

from weber_mi.core.estimate import Estimate
from weber_mi.stats import intervals
from weber_mi.stats.intervals import Clusters

Trialwise = Float[np.ndarray, " trial"]


def auc(scores: Trialwise, positive: Bool[np.ndarray, " trial"], clusters: Clusters) -> Estimate:
    """Return the area under the ROC curve, with DeLong's interval for clusters."""
    if positive.all() or not positive.any():
        return Estimate.refused("the key never varies")
    return intervals.bounded(intervals.mean(auc_parts(scores, positive), clusters), 0, 1)


def auc_parts(scores: Trialwise, positive: Bool[np.ndarray, " trial"]) -> Trialwise:
    """Return DeLong's pseudo-values, whose mean is the AUC."""
    negative = ~positive
    ranks = rankdata(scores)
    # A trial's placement is the share of the other class that it is ordered rightly against.
    placements = np.empty(len(scores))
    placements[positive] = (ranks[positive] - rankdata(scores[positive])) / negative.sum()
    placements[negative] = 1 - (ranks[negative] - rankdata(scores[negative])) / positive.sum()
    area = placements[positive].mean()
    class_share = np.where(positive, positive.mean(), negative.mean())
    return area + (placements - area) / class_share
