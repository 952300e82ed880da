"""Arrays from elsewhere: their numbers, and the layer and item that each row belongs to."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from jaxtyping import Int
from safetensors import SafetensorError, deserialize, safe_open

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
    complete = {}
    partial = {}
    table = domain.table()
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


_LAYER = re.compile(
    r"(?i)(?:l|layers?)?[ _.-]?(\d{1,4})(?:\.0)?|blocks\.(\d+)\.hook_resid_(pre|post)"
)


def as_array(given: Any) -> np.ndarray:
    """Finite floats from an array, a tensor, or a .npy or .safetensors file."""
    try:
        if isinstance(given, str | Path):
            path = Path(given).expanduser()
            (given,) = _tensors(path) if path.suffix == ".safetensors" else [np.load(path)]
        array = np.asarray(given.detach().float().cpu() if hasattr(given, "detach") else given)
        array = array if array.dtype.kind == "f" else array.astype(float)
    except (OSError, EOFError, ValueError, TypeError, SafetensorError) as error:
        raise InputError(
            f"That is not one array of numbers ({error}). Save it with numpy.save, in FP32."
        ) from error
    if not (array.size and np.isfinite(array).all()):
        raise InputError("The array is empty, or has missing or infinite values. Give them all.")
    return array


def _tensors(path: Path) -> list[np.ndarray]:
    """A file's tensors. NumPy has no BF16, which is the upper half of FP32."""
    with safe_open(path, "numpy") as file:
        names = file.keys()
        if {file.get_slice(name).get_dtype() for name in names} != {"BF16"}:
            return [file.get_tensor(name) for name in names]
    return [
        (np.frombuffer(raw["data"], "<u2").astype(np.uint32) << 16)
        .view(np.float32)
        .reshape(raw["shape"])
        for _, raw in deserialize(path.read_bytes())
    ]


def layer_numbers(labels: Iterable[Any]) -> Int[np.ndarray, " row"]:
    """The layer that each label names, as 3, "3", "layer_3" and "blocks.2.hook_resid_post" do."""
    texts = list(map(str, labels))
    numbers = {}
    for text in (distinct := dict.fromkeys(texts)):
        if match := _LAYER.fullmatch(text.strip()):
            numbers[text] = int(match[1] or match[2]) + (match[3] == "post")
        elif len(distinct) == 1:
            numbers[text] = 0
        else:
            raise InputError(
                f"The layer {text!r} has no number. Number the layers, with 0 for the embedding."
            )
    return np.array([numbers[text] for text in texts])


def selection(layers: Iterable[int]) -> list[int] | None:
    """The distinct layers in order, or None if they are all from 0 up."""
    distinct = sorted(set(map(int, layers)))
    return None if distinct == list(range(len(distinct))) else distinct
