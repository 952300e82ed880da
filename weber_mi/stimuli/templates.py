"""Prompt templates: fill their `{name}` slots, and find the same spans in a partner's text."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

_SLOT = re.compile(r"\{([^{}]+)\}")


class Span(NamedTuple):
    """The characters `start:end` of a prompt, which fill the slot `name`."""

    name: str
    start: int
    end: int


def slots_in(template: str) -> list[str]:
    """List the names that stand in braces."""
    return _SLOT.findall(template)


def filled(template: str, texts: Mapping[str, str]) -> tuple[str, tuple[Span, ...]]:
    """Fill the slots that `texts` has, and say where each now stands. Other braces stay text."""
    text = ""
    spans = []
    copied = 0
    for slot in _SLOT.finditer(template):
        if slot[1] in texts:
            text += template[copied : slot.start()]
            spans.append(Span(slot[1], len(text), len(text) + len(texts[slot[1]])))
            text += texts[slot[1]]
            copied = slot.end()
    return text + template[copied:], tuple(spans)


def spans_in_partner(text: str, spans: Sequence[Span], partner: str) -> tuple[Span, ...]:
    """Find a prompt's spans in a text that differs from it only within them.

    There are none if the text differs elsewhere, or if its spans could be divided in two ways.
    """
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(text)]
    fixed = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    from_left = _earliest_spans(fixed, partner)
    backwards = _earliest_spans([part[::-1] for part in reversed(fixed)], partner[::-1])
    from_right = [(len(partner) - end, len(partner) - start) for start, end in reversed(backwards)]
    if not from_left or from_left != from_right:
        return ()
    return tuple(Span(span.name, *place) for span, place in zip(spans, from_left, strict=True))


def _earliest_spans(fixed: Sequence[str], text: str) -> list[tuple[int, int]]:
    """Return what lies between the `fixed` parts, each of which is placed as early as can be."""
    if len(fixed) < 2 or not (text.startswith(fixed[0]) and text.endswith(fixed[-1])):
        return []
    starts = [0]
    for previous, part in pairwise(fixed[:-1]):
        starts.append(text.find(part, starts[-1] + len(previous) + 1))
        if starts[-1] < 0:
            return []
    starts.append(len(text) - len(fixed[-1]))
    gaps = [(starts[i] + len(fixed[i]), starts[i + 1]) for i in range(len(fixed) - 1)]
    return gaps if all(start < end for start, end in gaps) else []
