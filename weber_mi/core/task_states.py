"""States that were read in a task's own prompts."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from weber_mi.core.errors import unknown
from weber_mi.core.saving import Saveable
from weber_mi.core.tabular import Tabular


@dataclass(frozen=True, eq=False)
class TaskStates(Tabular, Saveable):
    """The states at one place in each prompt of a task, from `lm.capture(task)`.

    `states[i, j]` belongs to `layers[i]` and to row j of `table`. That is the task's table, with
    `token` (the text that was read), its last `position`, and `n_tokens`. In a likelihood task it
    also has `sentence`, the option whose word filled the sentence that was read.

    Example:
        >>> found = lm.capture(wm.comparisons("numerical", "rose_fell").sample(4), at="b.last")
        >>> states, order = found.layer(1), found.table["key"]
    """

    states: Float[np.ndarray, "layer prompt width"] = field(repr=False)
    layers: list[int]
    at: str | int
    site: str
    domain: str
    model: str

    def layer(self, layer: int) -> Float[np.ndarray, "prompt width"]:
        """One layer's states.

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
