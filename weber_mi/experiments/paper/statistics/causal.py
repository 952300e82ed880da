"""Paradigm D: does pushing an operand along the magnitude direction change the answer?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from weber_mi.core.estimate import Estimate
from weber_mi.core.tabular import CONDITION, Result, Steering
from weber_mi.experiments.shared import trials
from weber_mi.stats import intervals

NOISE_FLOOR = 1e-6
"""A mean change in probability below this is rounding, and a ratio of two such means is too."""


@dataclass(frozen=True, eq=False)
class Causal(Result):
    """What `wm.causal` returns: `table` has a row for each task, layer, direction and dose.

    Example:
        >>> axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
        >>> result = wm.causal(lm.steer(wm.comparisons("years").sample(3), axis, controls=2))
        >>> by_dose = result.table[["dose", "delta_p", "specificity"]]
    """

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"steering": self.table}


def causal(steering: Steering) -> Causal:
    """Measure how far the paper's steering moves the answer, beside random directions.

    This is the paper's Paradigm D, and its table in a run is `steering`. It does not feed the
    verdict `causal`, which rests on `lm.interchange`.

    Args:
        steering: From `lm.steer`.

    Returns:
        `Causal`. Its `table` has a row for each `domain`, `task`, `layer`, `direction` and `dose`,
        on `n` prompts. `p_before` is P(correct) without a push, and `one_option` marks a task on
        which the model then nearly always gives one answer. `delta_p` is the mean change in
        P(correct), as in the paper, `abs_delta_p` its mean size, and `delta_p_pushed` the change
        towards the answer that the push should favour. The random directions run at dose 1:
        `random_abs_delta_p` is their mean size, `specificity` the ratio of the two sizes, and
        `exceeding` the share of prompts on which the direction passes their 97.5th percentile. An
        estimate `x` comes with `x_low` and `x_high`.

    Example:
        >>> axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
        >>> table = wm.causal(lm.steer(wm.comparisons("years").sample(3), axis, controls=2)).table
    """
    table = steering.table
    change = expit(table["logit"]) - expit(table["logit_before"])
    side = np.where(table["key"] == "A", 1, -1)
    table = table.assign(
        p_before=expit(side * table["logit_before"]),
        delta_p=side * change,
        delta_p_pushed=np.sign(table["push"]) * table["favours"] * change,
        size=change.abs(),
    )
    rows = [
        dict(zip(CONDITION, names, strict=True)) | row
        for names, condition in table.groupby(CONDITION, sort=False)
        for row in _doses(condition.set_index(["pair", "order"]))
    ]
    return Causal(pd.DataFrame(rows))


def _doses(condition: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """A row of the table for each dose of one direction at one layer."""
    random = condition[condition["control"] >= 0]
    for dose, part in condition[condition["control"] < 0].groupby("dose"):
        # A pair is one observation, however it is asked. The paper's records have only prompts.
        clusters = trials.clusters(part) if "text_b" in part else pd.factorize(part["prompt"])[0]
        size = part["size"].to_numpy()
        specificity = Estimate(np.nan)
        null_size = np.nan
        exceeding = np.nan
        if dose in random["dose"].to_numpy():
            null = random.pivot(columns="control", values="size").loc[part.index].to_numpy()
            null_size = null.mean()
            if max(null_size, size.mean()) > NOISE_FLOOR:
                specificity = intervals.ratio_of_means(size, null.mean(axis=1), clusters)
            exceeding = (size > np.percentile(null, 97.5, axis=1)).mean()
        pushed = intervals.mean(part["delta_p_pushed"].to_numpy(), clusters)
        yield {
            "dose": dose,
            "n": len(part),
            "p_before": part["p_before"].mean(),
            "one_option": trials.one_option(part["logit_before"] > 0, part["key"]),
            **intervals.mean(part["delta_p"].to_numpy(), clusters).columns("delta_p"),
            **pushed.columns("delta_p_pushed"),
            "abs_delta_p": size.mean(),
            "random_abs_delta_p": null_size,
            **specificity.columns("specificity"),
            "exceeding": exceeding,
        }
