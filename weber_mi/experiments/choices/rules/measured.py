"""What the rules of the three verdicts on choices read."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import rows
from weber_mi.experiments.choices.kinds import doubted, named
from weber_mi.experiments.choices.psychophysics import (
    Psychophysics,
)
from weber_mi.figures.cells import comparison_in_words, domains_in_words
from weber_mi.stats.intervals import FEWEST_WORDINGS

ONE_PLACE = (
    "The correct answer is always in one position, so a response bias cannot be told from "
    "sensitivity. Present each pair in both orders."
)


class Measured(NamedTuple):
    """What the rules read."""

    fit: Psychophysics
    area: Estimate
    """The templates' mean AUC."""
    reversed_area: Estimate
    """The AUC when the model is asked for the smaller value instead."""
    longer: Psychophysics | None
    trials: list[pd.DataFrame]
    """Each template's, scored."""

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of the kinds of pair on which the model clearly fails, the worst first."""
        return named(rows(self.fit.support, "kinds"))

    @property
    def doubts(self) -> pd.DataFrame:
        """The rows of the kinds of pair on which the model may fail, if it clearly fails none."""
        return doubted(rows(self.fit.support, "kinds"))

    @property
    def heuristic(self) -> pd.Series | None:
        """The row of a heuristic that decides the answers, if one does."""
        deciding = rows({"failures": self.failures}, "failures", decides=True)
        return deciding.iloc[0] if len(deciding) else None

    @property
    def has_one_place(self) -> bool:
        """Whether the right answer of a pair was always shown in the same position."""
        has_positions = not all(np.all(table.get("order_unknown", False)) for table in self.trials)
        has_pairs = self.trials[0]["value_b"].notna().any()
        return self.area.status != "ok" and has_pairs and has_positions

    @property
    def things(self) -> str:
        """What is compared, such as "numbers"."""
        return domains_in_words([self.fit.table["domain"].iloc[0]])

    @property
    def skill(self) -> str:
        """The clause with which a finding on the ability to compare begins."""
        table = self.fit.table
        level = f"an AUC of {self.area:.2f}"
        if self.area.status != "ok":
            level = f"{table['unbiased_accuracy'].mean():.0%} accuracy"
        return f"In {self.tasks}, the model compares {self.things} with {level}"

    @property
    def tasks(self) -> str:
        """Name the one task, or count the prompt templates."""
        tasks = self.fit.table["task"]
        return (
            comparison_in_words(tasks.iloc[0])
            if len(tasks) == 1
            else f"{len(tasks)} prompt templates"
        )

    @property
    def scope(self) -> str:
        """A sentence that limits a result to its templates, if they are too few to be a sample."""
        count = len(self.fit.table)
        is_few = 1 < count < FEWEST_WORDINGS
        return f" The result applies to these {count} prompt templates only." if is_few else ""


def by_template(table: pd.DataFrame, column: str) -> str:
    values = table.set_index("task")[column].dropna()
    return ", ".join(
        f"{value:z.2f} in {comparison_in_words(str(task))}" for task, value in values.items()
    )
