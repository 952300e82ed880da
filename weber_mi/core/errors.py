"""Errors whose message names the cause and the remedy, and is shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class WeberError(Exception):
    """A failure that its message explains. A command that meets one exits with status 1.

    Example:
        >>> issubclass(wm.InputError, wm.WeberError)
        True
    """


class InputError(WeberError, ValueError):
    """An argument or a file that can't be used. A command that meets one exits with status 2.

    Example:
        >>> try:
        ...     wm.probes("numeric")
        ... except wm.InputError as error:
        ...     print(error)
        Unknown domain 'numeric'. Did you mean 'numerical'? ...
    """


class NotApplicable(InputError):
    """A measurement that means nothing for this model, such as a choice made by an encoder.

    Example:
        >>> try:
        ...     queries = lm.patch(wm.comparisons("years").sample(2), "query0.0")
        ... except wm.NotApplicable as error:
        ...     print("Skipped:", error)
    """


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one as a hint."""
    known = list(choices)
    near = get_close_matches(name, known, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")
