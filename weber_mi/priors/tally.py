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
    """How often each of `NUMBERS` was the answer, when it was shown. One never shown gets a half.

    Args:
        text: Examples of the comparison task.

    Returns:
        A share for each number.

    Example:
        >>> from weber_mi.priors.stimuli import PRIORS, examples
        >>> text = examples(PRIORS["power-1"], "compare", 99, np.random.default_rng(0))
        >>> shares = win_shares(text)
    """
    shown = np.r_[text.operands["a"], text.operands["b"]] - NUMBERS[0]
    won = np.r_[text.answers == "A", text.answers == "B"]
    wins, times = (np.bincount(shown, each, len(NUMBERS)) for each in (won, None))
    return (wins + 0.5) / (times + 1)


def tally_code(shares: Shares) -> Distances:
    """The probed numbers on one line, each at its share of wins.

    Args:
        shares: From `win_shares`.

    Returns:
        Distances at one layer. The cosine ones are those of a line far from the origin.

    Example:
        >>> code = tally_code(np.linspace(0, 1, len(NUMBERS)))
    """
    gaps = differences(shares[PROBED - NUMBERS[0]])[None]
    items = pd.DataFrame({"text": PROBED.astype(str), "value": 1.0 * PROBED, "n_tokens": 1})
    return Distances(gaps**2, gaps, items, "compare", "tally")


def tally_choices(shares: Shares, trials: Trials) -> Trials:
    """The same trials, with log odds that are the difference between the two numbers' shares.

    Args:
        shares: From `win_shares`.
        trials: A model's, on the comparison task.

    Returns:
        The tally's trials.

    Example:
        >>> from weber_mi.priors.stimuli import domain
        >>> trials = lm.choose(wm.comparisons(domain("compare")).sample(3))
        >>> tallied = tally_choices(np.linspace(0, 1, len(NUMBERS)), trials)
    """
    a, b = (np.interp(trials.table[f"value_{side}"], NUMBERS, shares) for side in "ab")
    total = np.logaddexp(a, b)
    return Trials(trials.table.assign(logp_a=a - total, logp_b=b - total))
