"""A number that can refuse to be one."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isnan, nan
from typing import Any, Literal, Self

Status = Literal["ok", "at_bound", "not_identified"]


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. Unless `status` is "ok", `reason` says what is wrong."""

    value: float
    low: float = nan
    high: float = nan
    status: Status = "ok"
    reason: str = ""

    @classmethod
    def refused(cls, reason: str) -> Self:
        """No value at all: NaN, so that it can't end up in a table as a number."""
        return cls(nan, status="not_identified", reason=reason)

    @classmethod
    def of(cls, row: Any, name: str) -> Self:
        """From a row with the `columns` of that name."""
        if isnan(row[name]):
            return cls.refused("the table has no value for it")
        return cls(row[name], row[f"{name}_low"], row[f"{name}_high"])

    def columns(self, name: str) -> dict[str, float]:
        """The value and its interval as the table columns `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def text(self, number: Callable[[float], str]) -> str:
        """As "value [low, high]", with each written by `number`."""
        interval = "" if isnan(self.low) else f" [{number(self.low)}, {number(self.high)}]"
        return number(self.value) + interval

    def __format__(self, spec: str) -> str:
        """f"{estimate:.2f}" is the value and its interval, each in that format."""
        return self.text(lambda x: format(x, spec)) if spec else str(self)

    def __str__(self) -> str:
        if self.status == "not_identified":
            return f"not identified: {self.reason}"
        return f"{self:.3g}" + (f" ({self.reason})" if self.reason else "")
