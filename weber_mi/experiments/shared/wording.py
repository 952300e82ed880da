"""Word a verdict: its cell in the report's grid, and the range and layers that it is about."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
import pandas as pd

from weber_mi.core.questions import Reason, Rule


@dataclass(frozen=True)
class Wording:
    """What a question's cell in the grid says. Only a yes, a no or a precise estimate has a number.

    Args:
        estimate: The effect, in a few words.
        needs: What would settle an answer that has too few data. It is added to the evidence.
        yes: What precedes the estimate in a yes, and likewise `no` and `between`.
    """

    estimate: str
    _: KW_ONLY
    needs: str
    yes: str = "yes"
    no: str = "no"
    between: str = "in between"

    def rule(
        self,
        holds: bool,
        answer: Literal["yes", "no", "cannot_tell"],
        says: str,
        *,
        reason: Reason | None = None,
        headline: str = "",
    ) -> Rule:
        """Make a `Rule` whose `in_words` suit its answer and reason.

        If it `holds`, `says` ends the verdict's evidence, and `headline` opens the report.
        """
        in_words = ""
        if answer == "yes":
            in_words = f"{self.yes}: {self.estimate}"
        elif answer == "no":
            in_words = f"{self.no}: {self.estimate}"
        elif reason == "in_between":
            in_words = f"{self.between}: {self.estimate}"
        elif reason == "too_few_data":
            in_words = f"cannot tell: needs {self.needs}"
            says = f"{says} Settling this would take {self.needs}.".strip()
        return Rule(holds, answer, says, reason=reason, in_words=in_words, headline=headline)


def span_text(low: float, high: float) -> str:
    """Write a range of numbers, such as "1-999". A year gets no comma."""
    style = ",.10g" if high >= 9999 else ".10g"
    between = "-" if low >= 0 else " to "
    return f"{low:{style}}{between}{high:{style}}"


def range_text(texts: pd.Series, values: pd.Series) -> str:
    """Write the range from the least magnitude to the greatest: "1-999", or "mouse to whale"."""
    ends = texts.iloc[[values.argmin(), values.argmax()]]
    numerals = pd.to_numeric(ends, errors="coerce")
    return span_text(*numerals) if numerals.notna().all() else " to ".join(ends)


def layer_text(layers: Sequence[int]) -> str:
    """Write layer numbers with their runs joined, such as "0, 6-11"."""
    runs = np.split(np.array(layers), np.flatnonzero(np.diff(layers) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


def named_layers(layers: object) -> str:
    """Put the noun before a `layer_text`: "layer 3" or "layers 6-11"."""
    return f"layer {layers}" if str(layers).isdigit() else f"layers {layers}"


def named_range(extent: str) -> str:
    """Put the noun before a range: "magnitudes 1-999", unless it has one, as "numerals 1-995"."""
    return extent if extent.startswith("numerals") else f"magnitudes {extent}"
