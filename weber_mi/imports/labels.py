"""Which item each row of an array is. Labels decide, and position only where there are none."""

from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from jaxtyping import Int

from weber_mi.core.errors import InputError
from weber_mi.core.notes import tell
from weber_mi.stimuli.domain import Domain

Items = Int[np.ndarray, " row"]
"""For each row, the place of its item among the domain's, from small to large."""
Labels = Mapping[str, Sequence[Any]]


def matching(labels: Labels, domain: Domain) -> dict[str, Items]:
    """The labels that hold the items' texts or values, each as the items that it names.

    Labels that name different items, or only most of them, are refused.
    """
    complete, partial, table = {}, {}, domain.table()
    for name, column in labels.items():
        items = _items(column, table)
        share = len(set(items) - {-1}) / len(table)
        if share == 1 and items.min() >= 0:
            complete[name] = items
        elif share > 0.5 and not is_counter(column):
            partial[name] = items
    for name, items in partial.items():
        # Values can't tell "1 MB" from "1000 KB", but the texts beside them can.
        if not any(((items == whole) | (items < 0)).all() for whole in complete.values()):
            stray = (
                f"has {list(labels[name])[items.argmin()]!r}" if items.min() < 0 else "lacks some"
            )
            raise InputError(
                f"The {name} holds most items of {domain.name}, but {stray}. Label each row with "
                "an item's text or value, and give every item."
            )
    if len({tuple(items) for items in complete.values()}) > 1:
        # Rows that are merely numbered in turn may match the values by accident.
        complete = {name: items for name, items in complete.items() if not _in_turn(labels[name])}
    if len({tuple(items) for items in complete.values()}) > 1:
        raise InputError(
            f"The {' and the '.join(complete)} name different items. Drop one of them."
        )
    return complete


def item_of_each_row(
    labels: Labels, domain: Domain, texts: Sequence[str] | None, what: str, *doubts: str
) -> Items:
    """Find each row's item by `labels`, or else by `texts`, or else by position, and say which."""
    if named := matching(labels, domain):
        tell(f"Read {what}, in the order of the {next(iter(named))}.", *doubts)
        return next(iter(named.values()))
    if texts is not None:
        items = _items(texts, domain.table())
        if sorted(items) != list(range(len(domain.items))):
            raise InputError(f"The texts must be those of {domain.name}, each once.")
        tell(f"Read {what}, in the order that was stated.", *doubts)
        return items
    for name, column in labels.items():
        if len(set(map(str, column))) < len(domain.items) or _in_turn(column):
            continue
        # Shuffled row numbers leave open whether they or the rows' places give the order.
        if not _numbers(column).is_monotonic_increasing:
            raise InputError(
                f"The {name} begins with {next(iter(column))!r}, and matches neither the texts nor "
                f"the values of {domain.name}. Relabel it, or give the items' order with texts=."
            )
    if list(domain.table()["text"]) != [item.text for item in domain.items]:
        raise InputError(
            f"{domain.name} doesn't list its items from small to large, as wm.probes does, so the "
            "array could be in either order. Say which, with --as-listed or texts=, or sort both."
        )
    tell(f"Read {what}. Having no labels, its items are taken from small to large.", *doubts)
    return np.arange(len(domain.items))


def is_counter(labels: Sequence[Any]) -> bool:
    """Whether the labels only number the rows from 0 or 1, in whatever order."""
    return _in_turn(_numbers(labels).sort_values())


def _in_turn(labels: Sequence[Any]) -> bool:
    return _numbers(labels).tolist() in (list(range(len(labels))), list(range(1, len(labels) + 1)))


def _numbers(labels: Sequence[Any]) -> pd.Series:
    return pd.to_numeric(pd.Series(list(labels), dtype=object), errors="coerce")


def _items(labels: Sequence[Any], table: pd.DataFrame) -> Items:
    """Each label's item, by text or by value, whichever matches more. It is -1 for no item."""
    places = {_spelling(text): at for at, text in enumerate(table["text"])}
    by_text = np.array([places.get(_spelling(label), -1) for label in labels], int)
    numbers = _numbers(labels).to_numpy(float)
    values = table["value"].to_numpy()
    # Labels in FP32 match to seven digits only. Tied values match no single item.
    same = numbers[:, None].astype(np.float32) == values.astype(np.float32)
    same = np.where(same.sum(1, keepdims=True) > 1, numbers[:, None] == values, same)
    by_value = np.where(same.sum(1) == 1, same.argmax(1), -1)
    return max(by_text, by_value, key=lambda items: (items >= 0).sum())


def _spelling(label: Any) -> str:
    """A label with its accents and spaces in one form: a copied one may have a no-break space."""
    return " ".join(normalize("NFC", str(label)).split())
