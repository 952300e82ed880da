"""Activations that were read in a task's own prompts."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.saving import Saveable
from weber_mi.core.tabular import Tabular, condition_column


@dataclass(frozen=True, eq=False)
class TaskStates(Tabular, Saveable):
    """The activations at one place in each prompt of a task, from `lm.capture(task)`.

    `states[i, j]` belongs to `layers[i]` and to row j of `table`. That is the task's table, with
    `token` (the text that was read), its last `position`, and `n_tokens`. In a likelihood task it
    also has `sentence`, the option whose word filled the sentence that was read.

    Example:
        >>> read = lm.capture(wm.comparisons("numerical", "rose_fell").sample(4), at="b.last")
        >>> states, order = read.layer(1), read.table["key"]
    """

    states: Float[np.ndarray, "layer prompt width"] = field(repr=False)
    layers: list[int]
    at: str | int
    site: str
    domain: str
    model: str

    def layer(self, layer: int) -> Float[np.ndarray, "prompt width"]:
        """Return one layer's activations.

        Args:
            layer: One of `layers`.

        Returns:
            A row for each prompt, in FP32 at least.

        Example:
            >>> states = lm.capture(wm.comparisons("years").sample(4)).layer(1)
        """
        if layer not in self.layers:
            raise unknown("layer", str(layer), list(map(str, self.layers)))
        states = self.states[self.layers.index(layer)]
        return states.astype(np.result_type(states, np.float32))

    def by_value(self, column: str | None = None) -> Activations:
        """Average the prompts that have the same magnitude, for the analyses of a number line.

        Args:
            column: The column of `table` with the magnitudes. By default it is `value_a` or
                `value_b`, whichever operand was read.

        Returns:
            `Activations`, with an item for each distinct magnitude and one carrier.

        Example:
            >>> read = lm.capture(wm.comparisons("numerical", "rose_fell").sample(10), at="b.last")
            >>> distances = read.by_value().distances()
        """
        values = self.table[condition_column(self.table, column or self._operand_column())]
        if not pd.api.types.is_numeric_dtype(values) or not np.isfinite(values).all():
            raise InputError(f"The column {values.name!r} must have a number in every row.")
        rows_of = dict(sorted(values.groupby(values.to_numpy(float)).indices.items()))
        means = [self.states[:, rows].mean(axis=1, dtype=np.float32) for rows in rows_of.values()]
        items = pd.DataFrame({"text": [f"{x:.15g}" for x in rows_of], "value": rows_of.keys()})
        firsts = self.table.iloc[[rows[0] for rows in rows_of.values()]].reset_index(drop=True)
        probes = items.assign(item=items.index, carrier=0, start=0, end=items["text"].str.len())
        probes = probes.join(firsts[["token", "position", "n_tokens"]])
        states = np.stack(means, axis=1)[:, :, None]
        origin = self.domain, self.model, self.layers, self.component, self.at
        return Activations(states, items.assign(unit=""), probes, *origin)

    @property
    def component(self) -> str:
        """The kind of site that was read, such as "resid" for "resid3"."""
        return re.sub(r"[\d.*]+$", "", self.site)

    def _operand_column(self) -> str:
        operand = re.fullmatch(r"(?:after_)?([ab])(?:\.first|\.last)?", str(self.at))
        if not operand or f"value_{operand[1]}" not in self.table:
            raise InputError(
                f"Say which column the activations at {self.at!r} should follow, as in "
                'by="value_a". The table has: ' + ", ".join(self.table) + "."
            )
        return f"value_{operand[1]}"
