"""Measurements and results that are, above all, one tidy table."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import pandas as pd

from weber_mi.core.arguments import explaining


@dataclass(frozen=True, eq=False)
class Tabular:
    """Holds `table`, and shows it in a notebook."""

    table: pd.DataFrame = field(repr=False)

    def __init_subclass__(cls) -> None:
        explaining(cls)

    def __len__(self) -> int:
        return len(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html(max_rows=20, float_format="{:.3g}".format, index=False)


@dataclass(frozen=True, eq=False)
class Result(Tabular, ABC):
    """What an analysis returns."""

    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """Its tables, under the names that they have in a run folder."""


@dataclass(frozen=True, eq=False)
class Trials(Tabular):
    """A model's answers to one comparison task, a row for each prompt.

    Beside the task's own columns: `logp_a` and `logp_b` of the two options and their joint
    `option_mass`; `entropy` of the answer's first token, in nats; `valid`, whether greedy decoding
    gives an option; and `chance`, the expected score of a model that doesn't read the magnitudes.
    Imported trials may have missing values for mass, entropy and validity. Their `choices_only`
    is true if only the choice is known, which `logp_a` and `logp_b` then code as 0 and -30.

    Args:
        table: Those rows. `lm.choose` and `wm.read_trials` make them for you.

    Example:
        >>> trials = lm.choose(wm.comparisons("years").sample(4))
        >>> log_odds = trials.table["logp_a"] - trials.table["logp_b"]
    """


@dataclass(frozen=True, eq=False)
class Steering(Tabular):
    """Answers under steering, a row for each prompt and condition.

    `direction` names the fitted direction. `control` is -1 for that direction itself, and numbers
    the random directions of the same length. `push` is the signed length that was added.
    `logit_before` and `logit` are the log odds of option A without and with it.
    """


@dataclass(frozen=True, eq=False)
class Shifts(Tabular):
    """Answers under named doses, a row for each prompt, dose and control.

    `kind` is "fitted" for the code itself, "random" or "shuffled" for the controls that `control`
    numbers, and "text" for a real edit of the prompt. `expected` is the sign by which the dose
    should move option A's log odds from `logit_before` to `logit`.
    """


@dataclass(frozen=True, eq=False)
class Interchanges(Tabular):
    """Answers with operand A's states moved towards another operand's, from `lm.interchange`.

    There is a row for each `swap`, from `text_a` to `new_text`, and each step. Option A's log odds
    are `logit_before` with no edit, `logit` with the step, and `logit_text` with the text edited.
    `expected` is the sign by which they should move. `kind` is "fitted" for the `account`'s own
    step, "true" for the real change of state, and otherwise names one of the account's controls.
    `use` is "accounts" for the comparison by layer, "tokens" for choosing the place `at` on the
    swaps that are marked `chooses`, and "test" for the verdict on the others.
    """


@dataclass(frozen=True, eq=False)
class Patching(Result):
    """`table` has a row for each patch, and `prompts` one for each prompt too.

    `effect` is the share of the gap between clean and corrupt prompts that the patch accounts for.
    """

    prompts: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        heads = (self.table["component"] == "head").all()
        return {"heads" if heads else "patching": self.table}
