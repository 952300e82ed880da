"""A number that can refuse to be one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import isnan, nan
from typing import Any, Literal, Self

Status = Literal["ok", "at_bound", "not_identified"]


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, or the reason why there is none.

    Args:
        value: NaN if the data don't identify it.
        low: The interval's lower end.
        high: Its upper end.
        status: "ok", "at_bound" if the fit ended at a limit of its range, or "not_identified".
        reason: What is wrong, unless the status is "ok".
        influence: Each stimulus's part in the error, if the interval was found over stimuli. The
            squares sum to the variance.

    Example:
        >>> f"{wm.Estimate(0.204, 0.17, 0.25):.2f}"
        '0.20 [0.17, 0.25]'
    """

    value: float
    low: float = nan
    high: float = nan
    status: Status = "ok"
    reason: str = ""
    influence: Sequence[float] = field(default=(), repr=False, compare=False)

    @classmethod
    def refused(cls, reason: str) -> Self:
        """Make an estimate that has no value, so that none can end up in a table as a number.

        Args:
            reason: Why there is none.

        Returns:
            An `Estimate` whose value is NaN.

        Example:
            >>> print(wm.Estimate.refused("the model is at ceiling"))
            not identified: the model is at ceiling
        """
        return cls(nan, status="not_identified", reason=reason)

    @classmethod
    def of(cls, row: Any, name: str) -> Self:
        """Read an estimate from a row of a table.

        Args:
            row: It has the columns `x`, `x_low` and `x_high`.
            name: The `x` of those columns.

        Returns:
            The `Estimate`, which is refused if the cell is empty.

        Example:
            >>> print(wm.Estimate.of({"k": 1.1, "k_low": 0.9, "k_high": 1.3}, "k"))
            1.1 [0.9, 1.3]
        """
        if isnan(row[name]):
            return cls.refused("the table has no value for it")
        return cls(row[name], row[f"{name}_low"], row[f"{name}_high"])

    def columns(self, name: str) -> dict[str, float]:
        """Give the value and its interval as the cells of a table's row.

        Args:
            name: The value's column.

        Returns:
            The three numbers by column.

        Example:
            >>> wm.Estimate(1.1, 0.9, 1.3).columns("k")
            {'k': 1.1, 'k_low': 0.9, 'k_high': 1.3}
        """
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def text(self, number: Callable[[float], str]) -> str:
        """Write the value and its interval as "value [low, high]".

        Args:
            number: Turns each of the three into text.

        Returns:
            The text, which has no brackets if there is no interval.

        Example:
            >>> wm.Estimate(0.2, 0.1, 0.3).text(lambda x: f"{100 * x:.0f} points")
            '20 points [10 points, 30 points]'
        """
        interval = "" if isnan(self.low) else f" [{number(self.low)}, {number(self.high)}]"
        return number(self.value) + interval

    def __format__(self, spec: str) -> str:
        """f"{estimate:.2f}" is the value and its interval, each in that format."""
        return self.text(lambda x: format(x, spec)) if spec else str(self)

    def __str__(self) -> str:
        if self.status == "not_identified":
            return f"not identified: {self.reason}"
        return f"{self:.3g}" + (f" ({self.reason})" if self.reason else "")
