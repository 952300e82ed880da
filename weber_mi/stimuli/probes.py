"""Probe sentences: every magnitude of a domain in every carrier."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from weber_mi.core.tabular import Tabular
from weber_mi.stimuli.domain import Domain, Item, get_domain


@dataclass(frozen=True, eq=False)
class Probes(Tabular):
    """A row for each item and carrier, item by item. `sentence[start:end]` is what is read."""

    items: pd.DataFrame = field(repr=False)
    domain: str


def probes(domain: str | Domain) -> Probes:
    """The probe sentences of a domain: "numerical", "temporal", "spatial" or "years"."""
    spec = get_domain(domain)
    return cross(spec.name, spec.items, spec.carriers)


def cross(name: str, items: Sequence[Item], carriers: Sequence[str]) -> Probes:
    """Put each item into each carrier."""
    rows = [
        {
            "item": i,
            "carrier": c,
            "text": item.text,
            "value": item.value,
            "sentence": carrier.replace("{x}", item.text),
            "start": carrier.index("{x}"),
            "end": carrier.index("{x}") + len(item.text),
        }
        for i, item in enumerate(items)
        for c, carrier in enumerate(carriers)
    ]
    return Probes(pd.DataFrame(rows), pd.DataFrame(item.model_dump() for item in items), name)
