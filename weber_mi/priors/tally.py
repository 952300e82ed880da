"""The comparison task's null result: a tally of each number's wins, with no model or training.

A number's share of wins estimates the prior's cumulative distribution, which is the very curve
that efficient coding predicts. So a power of 1 on this task is no evidence for efficient coding.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Distances
from weber_mi.core.tabular import Trials
from weber_mi.priors.stimuli import NUMBERS, PROBED, Examples
from weber_mi.stats.scaling import differences

Shares = Float[np.ndarray, " number"]


def win_shares(text: Examples) -> Shares:
    """Count how often each of `NUMBERS` was the answer, as a share of its showings, or a half."""
    shown = np.r_[text.operands["a"], text.operands["b"]] - NUMBERS[0]
    won = np.r_[text.answers == "A", text.answers == "B"]
    wins = np.bincount(shown, won, len(NUMBERS))
    times = np.bincount(shown, minlength=len(NUMBERS))
    return (wins + 0.5) / (times + 1)


def tally_code(shares: Shares) -> Distances:
    """Place the probed numbers on one line, each at its share of wins."""
    gaps = differences(shares[PROBED - NUMBERS[0]])[None]
    items = pd.DataFrame({"text": PROBED.astype(str), "value": 1.0 * PROBED, "n_tokens": 1})
    return Distances(gaps**2, gaps, items, "compare", "tally")


def tally_choices(shares: Shares, trials: Trials) -> Trials:
    """Answer the same trials with log odds that are the difference of the two numbers' shares."""
    a, b = (np.interp(trials.table[f"value_{side}"], NUMBERS, shares) for side in "ab")
    total = np.logaddexp(a, b)
    return Trials(trials.table.assign(logp_a=a - total, logp_b=b - total))
