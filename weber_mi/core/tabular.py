"""Measurements and results that are, above all, one tidy table."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from weber_mi.core.arguments import explaining
from weber_mi.core.errors import unknown

CONDITION = ["domain", "task", "layer", "direction"]
"""The columns that tell one code's rows from another's, in `Steering` and in `Shifts`."""
CLASHING = "_condition"
"""Ends the name of a user's column in a result that has a column of that name itself."""


def with_conditions(
    table: pd.DataFrame, conditions: pd.DataFrame, reserved: Collection[str] = ()
) -> pd.DataFrame:
    """Add a user's columns to a result's. A name that is taken or `reserved` gets a suffix."""
    renamed = {name: f"{name}{CLASHING}" for name in conditions if name in (*table, *reserved)}
    return pd.concat([table, conditions.rename(columns=renamed).set_axis(table.index)], axis=1)


def condition_column(table: pd.DataFrame, name: str) -> str:
    """Return the column that a condition's name means. A user's goes before ours of that name."""
    if f"{name}{CLASHING}" in table:
        return f"{name}{CLASHING}"
    if name not in table:
        raise unknown("column", str(name), map(str, table.columns))
    return name


def on_log_scale(edits: pd.DataFrame) -> pd.DataFrame:
    """An edit's table in which the log of each `median` stands in for the log odds, `logit`.

    A median of zero counts as a half, the most that would be rounded to it.
    """
    medians = edits.filter(regex="^median").replace(0, 0.5)
    return edits.assign(**{f"logit{x.removeprefix('median')}": np.log(medians[x]) for x in medians})


@dataclass(frozen=True, eq=False)
class Tabular:
    """Holds `table`, and shows it in a notebook."""

    table: pd.DataFrame = field(repr=False)

    def __init_subclass__(cls) -> None:
        explaining(cls)

    def __len__(self) -> int:
        return len(self.table)

    def __str__(self) -> str:
        return f"{type(self).__name__}, with this `table`:\n{self.table}"

    def _repr_html_(self) -> str:
        return self.table.to_html(max_rows=20, float_format="{:.3g}".format, index=False)


@dataclass(frozen=True, eq=False)
class Result(Tabular, ABC):
    """What an analysis returns."""

    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """All of the result's tables, under the names that they have in a run folder.

        Returns:
            A DataFrame for each name. The first is `table`.

        Example:
            >>> list(wm.precision(lm.capture(wm.probes("years"))).tables())
            ['precision', 'precision_steps']
        """


@dataclass(frozen=True, eq=False)
class Trials(Tabular):
    """A model's answers to one comparison task, a row for each prompt.

    Beside the task's own columns: `logp_a` and `logp_b` of the two options and their joint
    `option_mass`; `entropy` of the answer's first token, in nats; `valid`, whether greedy decoding
    gives an option; and `chance`, the expected score of a model that doesn't read the magnitudes.
    `model_input` is the exact text that the model read, with its special tokens. In a likelihood
    task that is the sentence with option A's word, and `model_input_b` is the other.
    `n_tokens_a` and `n_tokens_b` count the operands' tokens.
    Imported trials may have missing values for mass, entropy and validity. A row's `choices_only`
    is true if only the choice is known, which `logp_a` and `logp_b` then code as 0 and -30.

    Args:
        table: Those rows. `lm.choose` and `wm.read_trials` make them for you.

    Example:
        >>> trials = lm.choose(wm.comparisons("years").sample(4))
        >>> log_odds = trials.table["logp_a"] - trials.table["logp_b"]
    """

    def summary(
        self, by: str | Sequence[str] | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Tabulate accuracy and the logit difference for each condition.

        Args:
            by: A column of `table`, or several to cross. By default, all trials are one condition.
            level: The coverage of the intervals, which count a repeated pair or prompt once, and
                three or more prompt templates as a sample.

        Returns:
            A row for each level, with its `n` prompts, their distinct `stimuli`, the `accuracy`,
            the `logit_difference` of the right answer over the wrong one, and the mean
            `option_mass`. Where pairs were asked in both orders, `accuracy_both_orders` scores
            each of the `n_both_orders` by its mean logit difference, in which a position bias
            cancels. An estimate `x` comes with `x_low` and `x_high`.

        Example:
            >>> trials = lm.choose(wm.comparisons("numerical", "rose_fell").sample(10))
            >>> table = trials.summary(by="key")
        """
        from weber_mi.stats.conditions import accuracy_by

        return accuracy_by(self.table, by, level=level)


@dataclass(frozen=True, eq=False)
class Steering(Tabular):
    """Answers under the paper's steering, from `lm.steer`, with a row for each prompt and push.

    Beside the prompt's own columns: `direction` names the fitted direction, which is added at
    `layer` and at the place `at`, whose last token is at `position`. `dose` is the share of the way
    to the anchor, and `push` the signed length that was added. `control` is -1 for the direction
    itself, and otherwise numbers a random direction. `logit_before` and `logit` are the log odds of
    option A without and with the push.

    Example:
        >>> axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
        >>> table = lm.steer(wm.comparisons("years").sample(2), axis, controls=2).table
        >>> moved = table["logit"] - table["logit_before"]
    """


@dataclass(frozen=True, eq=False)
class Shifts(Tabular):
    """Answers under an edit of the states, from `lm.shift`, `lm.ablate` or `lm.intervene`.

    There is a row for each prompt, `dose` and control. `direction` names the code, which is edited
    at `layer` and at the place `at`, whose last token is at `position`. `kind` is "fitted" for the
    code itself, "random" or "shuffled" for the controls that `control` numbers, and "text" for a
    real edit of the prompt. `expected` is the sign by which the dose should move option A's log
    odds from `logit_before` to `logit`. In an estimation task those two give way to the written
    number's `median_before` and `median`, with `mass_before` and `mass`, the probability of any
    numeral, and a dose has the factor that was `written` in.

    Example:
        >>> axis = wm.fit_direction(lm.capture(wm.probes("years")), layer=1)
        >>> table = lm.shift(wm.comparisons("years").sample(2), axis, controls=2).table
        >>> own = table.query("kind == 'fitted'")
    """

    def summary(self, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Tabulate accuracy and the logit difference under each edit, for each condition.

        Args:
            by: A column of `table`, or several to cross. By default, all prompts are one condition.

        Returns:
            A row for each level, `direction`, `layer` and `dose`, without the controls. On `n`
            prompts it has the `accuracy`, the `logit_difference` of the right answer over the
            wrong one, and the `change` in that. An estimate `x` comes with `x_low` and `x_high`.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> shifts = lm.intervene(task, lambda states, rows: 0 * states, layer=1, controls=0)
            >>> table = shifts.summary(by="key")
        """
        from weber_mi.stats.patching import edits_by

        return edits_by(self.table, by)


@dataclass(frozen=True, eq=False)
class Interchanges(Tabular):
    """Answers with operand A's states moved towards another operand's, from `lm.interchange`.

    There is a row for each `swap`, from `text_a` to the `new_text` of `new_value`, and each step
    that is written at a `layer`. Option A's log odds are `logit_before` with no edit, `logit` with
    the step, and `logit_text` with the text edited. `expected` is the sign by which they should
    move. `kind` is "fitted" for the own step of an `account`, whose `rank` counts its dimensions,
    "true" for the real change of state, and otherwise names one of the account's controls. `use` is
    "accounts" for the comparison by layer, "tokens" for choosing the place `at` on the swaps that
    are marked `chooses`, and "test" for the verdict on the others. In an estimation task,
    `median` and `mass` take the place of `logit` in those names.

    Example:
        >>> task = wm.comparisons("numerical", "rose_fell")
        >>> table = lm.interchange(task, layers=[1], swaps=8).table
    """


@dataclass(frozen=True, eq=False)
class Patching(Result):
    """The effects of patching, from `lm.patch`, `lm.patch_heads` or `lm.sweep`.

    Args:
        table: A row for each `patch`, with its `component`, `layer`, `head` or `neuron`, and the
            place `at`. `gap` is the clean prompts' `metric` less the corrupt ones', `change` is
            how much of that the patch accounts for, and `effect` is their ratio. Where the gap is
            too small to divide by, `effect` is empty and `status` says so. `method` is "exact" or
            "attribution". `to` is where a path ends, and `control_for` names the set that a random
            set is matched to. An estimate `x` comes with `x_low` and `x_high`.
        prompts: A row for each patch and `prompt`, with its `corrupt_prompt` and its conditions.
            `clean`, `corrupt` and `patched` are the log odds of the clean prompt's right answer,
            or else the KL divergence or your own metric.

    Example:
        >>> heads = lm.patch_heads(wm.comparisons("years").sample(2)).table
        >>> strongest = heads.nlargest(3, "change")["patch"]
    """

    prompts: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        heads = (self.table["component"] == "head").all()
        return {"heads" if heads else "patching": self.table}

    def summary(self, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Tabulate each patch's effect for each condition.

        Args:
            by: A column of `prompts`, or several to cross. By default, the result is `table`.

        Returns:
            The columns of `table`, with a row for each level and patch. Each level's `effect` is a
            share of its own `gap`, on its `n` prompts.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> table = lm.patch(task, "mlp*").summary(by="key")
        """
        from weber_mi.stats.patching import shares

        return shares(self.prompts, by)


@dataclass(frozen=True, eq=False)
class Ablations(Result):
    """How well a task is done without some components, from `lm.ablate_components`.

    Args:
        table: A row for what is `ablated`, with its `component`, `layer` and `head`, the way `by`
            and the place `at`. The first row, "none", is the intact model. `control_for` names the
            set that a random set is matched to. On `n` prompts, it has the `accuracy`, the `auc`,
            which a bias towards one option can't lower, the `logit_difference` of the right answer
            over the wrong one, and the `change` in that. An estimate `x` comes with `x_low` and
            `x_high`.
        trials: For each name in `ablated`, its `Trials`, which go to any analysis of choices. After
            resampling, their `donor` is the text that lent its values.

    Example:
        >>> task = wm.comparisons("numerical", "rose_fell").sample(10)
        >>> lost = lm.ablate_components(task, "head1.0")
        >>> without = wm.psychophysics(lost.trials["head1.0"])
    """

    trials: Mapping[str, Trials] = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"ablations": self.table}

    def summary(self, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Tabulate accuracy and the logit difference under each ablation, for each condition.

        Args:
            by: A column of the `trials`, or several to cross. By default, the result is `table`.

        Returns:
            The columns of `table`, with a row for each level and ablation.

        Example:
            >>> task = wm.comparisons("numerical", "rose_fell").sample(4)
            >>> table = lm.ablate_components(task, "mlp1").summary(by="key")
        """
        from weber_mi.stats.patching import ablations_by

        return ablations_by(self.table, {name: x.table for name, x in self.trials.items()}, by)
