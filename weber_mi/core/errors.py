"""Errors whose message names the cause and the remedy, and is shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from types import UnionType


class WeberError(Exception):
    """A failure that the message fully explains. The command exits with status 1."""


class InputError(WeberError, ValueError):
    """Something that the user gave us can't be used. The command exits with status 2."""


class NotApplicable(InputError):
    """A measurement that means nothing for this model, such as a choice made by an encoder."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one as a hint."""
    known = list(choices)
    near = get_close_matches(name, known, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def require(given: object, kinds: type | UnionType, remedy: str) -> None:
    """Refuse an argument of the wrong type, and say what would do."""
    if not isinstance(given, kinds):
        raise InputError(f"A {type(given).__name__} can't be used here. Pass {remedy}.")
