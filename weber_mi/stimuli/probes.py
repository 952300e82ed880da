"""Probe sentences: every magnitude of a domain in every carrier."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from weber_mi.core.tabular import Tabular
from weber_mi.stimuli.dense import dense_items
from weber_mi.stimuli.domain import PAPER_SEED, Domain, get_domain


@dataclass(frozen=True, eq=False)
class Probes(Tabular):
    """Probe sentences, ready for `lm.capture`.

    Args:
        table: A row for each item and carrier, item by item. `sentence[start:end]` is what is read.
        items: A row for each item, with its `text`, `value` and `unit`.
        domain: The domain's name.

    Example:
        >>> sentences = wm.probes("numerical").table["sentence"]
    """

    items: pd.DataFrame = field(repr=False)
    domain: str

    def in_digits(self) -> Self:
        """Leave out the number words, which a randomly initialised baseline does not need.

        Returns:
            The probes of the other items.

        Example:
            >>> digits = wm.probes("numerical", dense=True, quick=True).in_digits()
        """
        if "format" not in self.items:
            return self
        items = self.items[self.items["format"] == "digits"]
        return replace(self, table=self.table[self.table["item"] < len(items)], items=items)


def probes(
    domain: str | Path | Domain, *, dense: bool = False, quick: bool = False, seed: int = PAPER_SEED
) -> Probes:
    """Build a domain's probe sentences: each of its magnitudes in each carrier sentence.

    Args:
        domain: "numerical", "temporal", "spatial", "years", "animals", a file or a `Domain`.
        dense: Use the dense design, which the verdicts need, rather than the listed items. Where
            the domain has number words, its magnitudes follow again in those.
        quick: Keep every second item and carrier of the dense design.
        seed: Draws the dense design.

    Returns:
        The probes. Their table has `item`, `carrier`, `text`, `value`, `sentence`, `start`, `end`.

    Example:
        >>> design = wm.probes("spatial", dense=True, quick=True)
    """
    spec = get_domain(domain)
    if not dense:
        return cross(spec.name, spec.table(), spec.carriers)
    items = dense_items(spec, quick=quick, seed=seed).assign(format="digits")
    if "words" in items:
        words = items.pop("words")
        items = pd.concat([items, items.assign(text=words, format="words")])
    return cross(spec.name, items, spec.carriers[:: 2 if quick else 1])


def cross(name: str, items: pd.DataFrame, carriers: Sequence[str]) -> Probes:
    """Put each item's text at each carrier's `{x}`, and its slot, if it has one, at `{slot}`."""
    rows = []
    for i, item in enumerate(items.to_dict("records")):
        for c, carrier in enumerate(carriers):
            before, after = carrier.replace("{slot}", item.get("slot", "{slot}")).split("{x}")
            rows.append(
                {
                    "item": i,
                    "carrier": c,
                    "text": item["text"],
                    "value": item["value"],
                    "sentence": before + item["text"] + after,
                    "start": len(before),
                    "end": len(before) + len(item["text"]),
                }
            )
    return Probes(pd.DataFrame(rows), items.reset_index(drop=True), name)
