"""What an intervention is to the executor: edits at hook points, and recorded values to use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from weber_mi.hooks.engine.batch import Cells
from weber_mi.hooks.engine.devices import to_device
from weber_mi.hooks.engine.packing import NO_EDIT, Job
from weber_mi.hooks.text.encoding import Tokens

Edit = Callable[[Float[Tensor, "cell *shape"], Cells], Float[Tensor, "cell *shape"]]
"""Gives the new values of a hook point at the tokens that jobs' edits reach."""


@dataclass(frozen=True)
class Recording:
    """Hook points' values at every token of some sequences. A token is known by its prefix."""

    values: Mapping[str, Float[Tensor, "prefix *shape"]]
    index: Mapping[Tokens, int]

    @classmethod
    def of(cls, jobs: Sequence[Job], values: Mapping[str, Float[Tensor, "job *shape"]]) -> Self:
        """Index the values that were read at each job's last token."""
        return cls(values, {job.tokens: number for number, job in enumerate(jobs)})

    def at(self, name: str, prefixes: Sequence[Tokens]) -> Float[Tensor, "cell *shape"]:
        """A hook point's values at those tokens, on the CPU."""
        return self.take(name, self.find(prefixes), torch.device("cpu"))

    def find(self, prefixes: Sequence[Tokens]) -> Int[np.ndarray, " cell"]:
        """Where those tokens lie among the values of every hook point."""
        return np.fromiter(map(self.index.__getitem__, prefixes), np.int64, len(prefixes))

    def take(
        self, name: str, places: Int[np.ndarray, " cell"], device: torch.device
    ) -> Float[Tensor, "cell *shape"]:
        """The values at places that `find` gave, on a device. A repeated one is sent only once."""
        distinct, repeats = np.unique(places, return_inverse=True)
        recorded = self.values[name]
        values = to_device(recorded[to_device(distinct, recorded.device)], device)
        return values[to_device(repeats, device)]


@dataclass(frozen=True)
class Intervention:
    """Edits by hook name, none of which comes before `layer`.

    The blocks below that layer are not run again for each edit: its unedited stream is taken from
    `clean`, or else recorded once.
    """

    layer: int
    edits: Mapping[str, Edit]
    clean: Recording | None = None
    parts: Sequence["Intervention"] = ()
    """For a `joined` one, the intervention of each edit number."""

    @classmethod
    def joined(cls, parts: Sequence["Intervention"]) -> Self:
        """Several interventions for one call: a job whose edit number is i gets `parts[i]` alone.

        Give the same object for edits that may share a batch, such as those at one layer. Each job
        skips the blocks below its own part's layer, and one recording serves all the layers.
        """
        return cls(min((part.layer for part in parts), default=0), {}, parts=parts)

    def split(self, jobs: Sequence[Job]) -> tuple[list["Intervention"], list[Sequence[int]]]:
        """The distinct parts from the lowest layer up, and the numbers of each one's jobs.

        Jobs without an edit go with the last part, which skips the most blocks.
        """
        if not self.parts:
            return [self], [range(len(jobs))]
        parts = sorted({id(part): part for part in self.parts}.values(), key=lambda p: p.layer)
        members: dict[int, list[int]] = {id(part): [] for part in parts}
        for i, job in enumerate(jobs):
            members[id(parts[-1] if job.edit == NO_EDIT else self.parts[job.edit])].append(i)
        return parts, [members[id(part)] for part in parts]
