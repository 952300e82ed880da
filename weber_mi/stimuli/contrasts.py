"""Prompts that a user has written out, as a task that can be patched."""

from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.stimuli.comparisons import Comparisons


def contrasts(
    clean: str | Sequence[str],
    corrupt: str | Iterable[str] | Callable[[str], str],
    options: Sequence[str] | None,
) -> Comparisons:
    """The clean texts, with the right answer as option A and each one's partner as `text_b`.

    Operand A is the part in which the two differ.
    """
    if isinstance(corrupt, str) and corrupt in ("a", "word"):
        raise InputError("Texts need `corrupt`: a partner for each, of as many tokens.")
    clean = [clean] if isinstance(clean, str) else list(clean)
    if callable(corrupt):
        corrupt = map(corrupt, clean)
    corrupt = [corrupt] if isinstance(corrupt, str) else list(corrupt)
    if isinstance(options, str) or options is None or len(options) != 2:
        raise InputError(
            'Texts need `options`: the right and the wrong answer, such as [" more", " less"].'
        )
    if len(clean) != len(corrupt):
        raise InputError(f"`corrupt` must give one text for each of the {len(clean)} prompts.")
    rows = []
    for pair, (text, other) in enumerate(zip(clean, corrupt, strict=True)):
        start = _shared_length(text, other)
        end = len(text) - _shared_length(text[::-1], other[::-1])
        if text == other or not text.strip() or text.endswith(" "):
            raise InputError(
                f"Give {text!r} a partner that differs, and move any space at its end to the "
                "options."
            )
        # Where the partner only adds characters, the one before them stands for the difference.
        start = max(min(start, end - 1), 0)
        rows.append((pair, text, start, max(end, start + 1), text, other))
    table = pd.DataFrame(rows, columns=["pair", "prompt", "start", "end", "text_a", "text_b"])
    right, wrong = ([spellings(option)] * len(table) for option in options)
    table = table.assign(domain="texts", task="own", order=0, key="A")
    table = table.assign(option_a=right, option_b=wrong)
    return Comparisons(table, "texts", "own", pd.DataFrame(), {}, continuation=True)


def _shared_length(text: str, other: str) -> int:
    """How many characters two texts begin alike with."""
    differing = (i for i, (x, y) in enumerate(zip(text, other, strict=False)) if x != y)
    return next(differing, min(len(text), len(other)))


def spellings(option: str | Sequence[str]) -> tuple[str, ...]:
    """The texts that count as an option. Without a space before it, it counts with one too."""
    if not isinstance(option, str):
        return tuple(option)
    return (option,) if option[:1].isspace() else (option, f" {option}")
