"""Probe sentences: every magnitude of a domain in every carrier."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from weber_mi.core.tabular import Tabular
from weber_mi.stimuli.dense import dense_items
from weber_mi.stimuli.domain import PAPER_SEED, Domain, get_domain


@dataclass(frozen=True, eq=False)
class Probes(Tabular):
    """A row for each item and carrier, item by item. `sentence[start:end]` is what is read."""

    items: pd.DataFrame = field(repr=False)
    domain: str


def probes(
    domain: str | Path | Domain, *, dense: bool = False, quick: bool = False, seed: int = PAPER_SEED
) -> Probes:
    """The probe sentences of a domain: "numerical", "temporal", "spatial", "years" or a file.

    They are the paper's, unless they are `dense`. Those are drawn from the seed and, where the
    domain has number words, follow again in those. `quick` keeps every second item and carrier.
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
