"""The numbers that a model, or a person, gave as answers."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from weber_mi.core.tabular import Result, Tabular

QUARTILES = {"median": 0.5, "q25": 0.25, "q75": 0.75}


@dataclass(frozen=True, eq=False)
class Estimates(Tabular):
    """Numerical answers, from `lm.estimate` or `wm.read_estimates`, for `wm.estimation`.

    There is a row for each `estimate` that a `prompt` got. A prompt is a whole number that stands
    for one stimulus, of magnitude `value`, in one `wording` of a `task` and a `domain`. `weight` is
    the estimate's probability or, if the answers are `sampled`, how often it was given. An empty
    `estimate` stands for replies that are no number. These columns are optional: `right_answer`;
    `crossed` and `crossed_value`, the name and level of a second thing that was varied; and
    `control`, true for a task whose spread should not grow with the value, as a page number's.

    Args:
        table: Those rows.

    Example:
        >>> prompts = wm.estimation_prompts("numerical", "carried_over", count=2)
        >>> table = lm.estimate(prompts, resolution=0.1).table
    """


@dataclass(frozen=True, eq=False)
class NextNumber(Tabular):
    """The numeral that follows each of some prompts, from `lm.next_number`.

    Args:
        table: A row for each `prompt`, with `mass`, the probability that a numeral comes at all,
            and that numeral's `median`, `q25` and `q75`. `model_input` is the exact text.
        distribution: A row for each `value` that may follow a `prompt`, which is numbered as the
            table's rows are. A prompt's `probability` sums to its mass.

    Example:
        >>> written = lm.next_number("It had 40 members, and now has", resolution=0.1)
        >>> likeliest = written.distribution.nlargest(3, "probability")
    """

    distribution: pd.DataFrame = field(repr=False)


@dataclass(frozen=True, eq=False)
class NumberPaths(Result):
    """The distribution of a written number as an operand is steered, from `lm.steer_number`.

    Args:
        table: A row for each `path` ("text", "curve" or "chord") and `dose`, which runs from 0 to 1
            and stands for the value `target`. It has the answer's `mass`, `median`, `q25` and
            `q75`. `distance` is the Wasserstein distance from the text edit's answer, in ln value.
        distribution: A row for each `value` of each of those answers, with its `probability`.

    Example:
        >>> curve = wm.fit_curve(lm.capture(wm.probes("numerical")), layer=1)
        >>> paths = lm.steer_number("It had {x}, and now has", curve, 20, 180, resolution=0.1)
        >>> figure = wm.plot(paths)
    """

    distribution: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"number_paths": self.table, "number_distributions": self.distribution}


def quartiles(distribution: dict[float, float]) -> dict[str, float]:
    """Of rising values with their weights: the least value at which each share is reached."""
    if not distribution:
        return dict.fromkeys(QUARTILES, np.nan)
    values = list(distribution)
    shares = np.cumsum(list(distribution.values()))
    return {name: values[np.searchsorted(shares, q * shares[-1])] for name, q in QUARTILES.items()}
