"""One use of a model, with the arguments that are both run and hashed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from weber_mi.core import notes
from weber_mi.core.activations import Activations
from weber_mi.core.tabular import Trials
from weber_mi.runs.keys import Key
from weber_mi.stimuli.comparisons import Comparisons
from weber_mi.stimuli.probes import Probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


@dataclass(frozen=True)
class Measurement:
    """A call `function(lm, **arguments)`, whose result a run keeps in its cache.

    The cached file is named after the model, the function and the arguments, so a change to any of
    them measures again. The name can't see a global variable or another function that this one
    uses, nor the code of a function inside the package. Raise `version` when those change.

    Args:
        key: The name under which `run[key]` gives the result.
        function: It returns what the key's kind says. For "scores" that is any DataFrame.
        arguments: Numbers, texts, arrays, tables, stimuli, functions, and lists or dicts of those.
            For an earlier measurement, pass `run.stored(key)` and call its `load()`.
        dtype: Replaces the run's. If the model can't run in it, the run notes why and goes on.
        twin: The seed of an untrained copy of the model, which is measured in its place.
        version: Raise it to measure again after a change that the file's name can't see.

    Example:
        >>> def capture(lm, probes):
        ...     return lm.capture(probes)
        >>> key = wm.Key("activations", "years", "mine")
        >>> measurement = wm.Measurement(key, capture, {"probes": wm.probes("years")})
    """

    key: Key
    function: Callable[..., Any]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    dtype: str | None = None
    twin: int | None = None
    version: int = 0


def capture(lm: "LanguageModel", probes: Probes) -> Activations:
    return lm.capture(probes, frequency=False)


def choose(lm: "LanguageModel", task: Comparisons, chat: bool | None) -> Trials:
    # The report says once which tasks' options hold little of the model's probability.
    with notes.silenced():
        return lm.choose(task, chat=chat)
