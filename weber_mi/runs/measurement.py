"""One pass over a model, and what its result depends on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from weber_mi.stimuli.probes import Probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


@dataclass(frozen=True)
class Measurement:
    """Besides the model and its dtype, the result depends on `inputs` alone."""

    name: str
    stages: tuple[str, ...]
    """The stages that need it."""
    inputs: tuple[Any, ...]
    take: Callable[["LanguageModel"], Any]
    dtype: str | None = None
    """Replaces the run's. If the model can't run in it, the run notes why and goes on."""
    twin: int | None = None
    """The seed of the untrained twin that stands in for the model."""


def capture(
    name: str, probes: Probes, stages: tuple[str, ...], dtype: str | None = None
) -> Measurement:
    inputs = (probes.table, probes.items)
    return Measurement(f"activations/{name}", stages, inputs, lambda lm: lm.capture(probes), dtype)
