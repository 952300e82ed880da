"""A DataFrame of activations or distances: which columns are numbers, and which are labels."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.errors import InputError, unknown
from weber_mi.imports.labels import (
    Labels,
    as_array,
    is_counter,
    item_of_each_row,
    layer_numbers,
    matching,
    selection,
)
from weber_mi.stimuli.domain import Domain

_ROLE = re.compile(r"(?i)(layer|carrier|token)s?(?:[ _.]?(?:id|idx|index|no|nr|num|number))?")
_SENTENCE = re.compile(r"(?i)template|sentence|prompt|context|wording|trial|repeat|repetition")
_DIMENSIONS = 'Say which columns are the dimensions, as in dimensions=["d0", "d1"].'


class States(NamedTuple):
    """Activations with their items from small to large, and what their table said of them."""

    array: Float[np.ndarray, "layer item carrier width"]
    layers: list[int] | None
    probes: dict[str, np.ndarray]
    """The `token` and the number of the `carrier`, for each item and carrier, if they are given."""


def states_of(
    frame: pd.DataFrame,
    domain: Domain,
    texts: Sequence[str] | None,
    dimensions: Sequence[Hashable] | None,
) -> States:
    """Read a table with a row for each item, and perhaps for each layer and carrier too."""
    states, labels = _separated(frame, domain, dimensions)
    doubts: list[str] = []
    if dimensions is None:
        states, doubts = _one_series(states)
    layer_labels = _take(labels, "layer")
    layers = np.zeros(len(frame), int) if layer_labels is None else layer_numbers(layer_labels)
    carriers = _take(labels, "carrier")
    if carriers is None:
        carriers = np.zeros(len(frame))
    # Tokens are the items' labels only if nothing else is.
    without_tokens = dict(labels)
    tokens = _take(without_tokens, "token")
    if matching(without_tokens, domain):
        labels = without_tokens

    named = matching(labels, domain)
    count = len(domain.items)
    if not named and (len(frame) != count or len(set(layers)) > 1):
        raise InputError(
            f"The table has {len(frame):,} rows, and no label holds the {count} items of "
            f"{domain.name}. Label each row with its item's text or value."
        )
    items_repeat = len(frame) > count * len(set(layers))
    for name in labels:
        if name not in named and items_repeat:
            _refuse_second_factor(name, labels[name], next(iter(named.values())), layers, carriers)
        if name not in named and (items_repeat or name.startswith("column")):
            doubts.append(f"Ignored the {name}.")
    what = f"a table of {len(frame):,} activations of width {states.shape[1]:,}"
    items = item_of_each_row(labels, domain, texts, what, *doubts)

    sizes = pd.crosstab(layers, items).to_numpy()
    if sizes.min() < sizes.max():
        raise InputError(
            "Some items have more rows than others. Give each the same, in each layer."
        )
    order = np.lexsort((pd.factorize(carriers, sort=True)[0], items, layers))
    array = as_array(states)[order].reshape(len(sizes), count, sizes.max(), -1)
    first_layer = order[: count * sizes.max()]
    probes = {}
    if tokens is not None:
        probes["token"] = tokens[first_layer].astype(str)
    numbers = carriers[first_layer].reshape(count, -1)
    # The carriers keep their numbers if every item has the same, different ones.
    if numbers.dtype.kind == "i" and (numbers == numbers[0]).all() and np.diff(numbers).all():
        probes["carrier"] = numbers.ravel()
    return States(array, selection(layers), probes)


def _refuse_second_factor(
    name: str, label: Sequence[Any], items: Any, layers: np.ndarray, carriers: np.ndarray
) -> None:
    """Refuse a label that is crossed with the items, and may be layers, models or conditions."""
    rows = pd.DataFrame({"item": items, "layer": layers, "carrier": carriers})
    levels = pd.Series(list(map(str, label)))
    is_crossed = (rows["item"].groupby(levels).nunique() == rows["item"].nunique()).all()
    tells_apart = rows.assign(level=levels).duplicated().sum() < rows.duplicated().sum()
    if is_crossed and tells_apart and not _SENTENCE.search(name):
        raise InputError(
            f"Each item has a row for each value of the {name}. If those are layers or sentences, "
            "call it `layer` or `carrier`. If they are models or conditions, read each by itself."
        )


def square_of(frame: pd.DataFrame, domain: Domain) -> tuple[pd.DataFrame, Labels]:
    """An RDM with its rows in the order of its columns, and the labels of that order."""
    square, labels = _separated(frame, domain)
    if square.columns.equals(pd.RangeIndex(square.shape[1])):
        return square, labels
    labels["header"] = square.columns
    rows = matching({name: x for name, x in labels.items() if name != "header"}, domain)
    columns = matching({"header": square.columns}, domain)
    if not (rows and columns):
        return square, labels
    row_of_item = next(iter(rows.values())).argsort()
    return square.iloc[row_of_item[columns["header"]]], {"header": square.columns}


def _separated(
    frame: pd.DataFrame, domain: Domain, dimensions: Sequence[Hashable] | None = None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A DataFrame's measurements, and the levels of its index and the columns that label them."""
    labels = {}
    kept = []
    # pandas numbers the rows itself, from 0.
    if not frame.index.equals(pd.RangeIndex(len(frame))):
        for level, name in enumerate(frame.index.names):
            labels[f"index {name!r}" if name else "index"] = frame.index.get_level_values(level)
    if dimensions is not None:
        for name in (name for name in dimensions if name not in frame):
            raise unknown("column", str(name), list(map(str, frame.columns[:20])))
        others = frame.drop(columns=list(dimensions))
        return frame[list(dimensions)], labels | {f"column {n!r}": x for n, x in others.items()}
    values = domain.table()["value"].to_numpy(np.float32)
    for name, column in frame.items():
        numeric = pd.api.types.is_numeric_dtype(column)
        like_items = numeric and np.isin(values, column.to_numpy(np.float32)).mean() > 0.5
        # Distances from one item may be the others' values, but then they hold a zero.
        is_distances = frame.shape == (len(values),) * 2 and numeric and (column == 0).any()
        label = not numeric or _ROLE.fullmatch(str(name)) or like_items or is_counter(column)
        kept.append(is_distances or not label)
        if not kept[-1]:
            labels[f"column {name!r}"] = column
    return frame.loc[:, kept], labels


def _one_series(numbers: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The columns that are named in one series, as d0, d1 and d2 or x, y and z are, and doubts.

    Any other column of numbers, such as the log of the value, could pass for a representation.
    """
    names = list(map(str, numbers.columns))
    stems = [re.sub(r"\d+(?=\D*$)|^[A-Za-z]$", "#", name) for name in names]
    series = [stem for stem, count in Counter(stems).items() if count > 1]
    if len(series) == 1 and 2 * stems.count(series[0]) > len(stems):
        inside = np.array(stems) == series[0]
        strays = [f"Ignored the column {name!r}." for name in numbers.columns[~inside]]
        return numbers.loc[:, inside], strays
    examples = ", ".join(list(dict(zip(stems, names, strict=True)).values())[:5])
    raise InputError(f"The columns of numbers are not one series ({examples}). {_DIMENSIONS}")


def _take(labels: dict[str, Any], role: str) -> np.ndarray | None:
    """Remove the label of the layer, the carrier or the token from the others, and return it."""
    matches = {name: _ROLE.fullmatch(name.partition(" ")[2].strip("'")) for name in labels}
    names = [name for name, match in matches.items() if match and match[1].lower() == role]
    columns = [np.asarray(labels.pop(name)) for name in names]
    if role == "layer" and len({tuple(layer_numbers(column)) for column in columns}) > 1:
        raise InputError(f"The {' and the '.join(names)} could both be the layer. Drop one.")
    return columns[0] if columns else None
