"""Activations and RDMs that were made elsewhere, as ordinary measurements."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError
from weber_mi.files.options import TableOptions
from weber_mi.files.tables import read_table
from weber_mi.imports.labels import Labels, is_counter, item_of_each_row, matching
from weber_mi.stimuli.domain import Domain, get_domain

STAND_IN = "One set of RDMs was given. It stands in for both the cosine and the Euclidean ones."
_DESCRIPTIVE = ("layer", "carrier")


def read_activations(
    states: Any,
    domain: str | Path | Domain,
    *,
    texts: Sequence[str] | None = None,
    model: str = "imported",
) -> Activations:
    """Read hidden states that another program captured.

    Args:
        states: An array, a tensor, or a .npy or .safetensors file, with the axes (layer, item,
            carrier, width), (layer, item, width) or (item, width). Layer 0 should be the embedding.
            Or a DataFrame or an rsatoolbox Dataset, whose rows are labelled by the items' texts or
            values. Those may repeat, for several carriers, and have a label "layer".
        domain: The magnitudes: a built-in name, a file or a `Domain`.
        texts: The order of the items, where nothing labels them. By default, from small to large.
        model: A name for the results.

    Returns:
        The states, with their items from small to large.

    Example:
        >>> states = np.random.default_rng(0).normal(size=(3, 26, 8))
        >>> activations = wm.read_activations(states, "numerical")
    """
    spec = get_domain(domain)
    count = len(spec.items)
    if hasattr(states, "obs_descriptors"):
        index = pd.MultiIndex.from_frame(
            pd.DataFrame(states.obs_descriptors or {"row": range(states.n_obs)})
        )
        states = pd.DataFrame(states.measurements, index)
    array = _from_frame(states, spec, texts) if isinstance(states, pd.DataFrame) else _array(states)
    shape = array.shape
    array = array[None] if array.ndim == 2 else array
    array = array[:, :, None] if array.ndim == 3 else array
    if array.ndim != 4 or array.shape[1] != count or array.shape[-1] < 2:
        raise _wrong_axes(shape, spec)
    if not array.any(axis=-1).all():
        raise InputError("A state is all zeros, so it has no cosine. Was it read at padding?")
    if (array == array[:, :1]).all():
        raise InputError(
            "Every item has the same state. Read it at or after the magnitude's token."
        )
    if not isinstance(states, pd.DataFrame):
        array = array[:, item_of_each_row({}, spec, texts, _described(states, array)).argsort()]
    items = spec.table()
    probes = items[["text", "value"]].reset_index(names="item")
    probes = probes.merge(pd.DataFrame({"carrier": range(array.shape[2])}), how="cross")
    unknown = {"token": "", "start": 0, "end": 0, "n_tokens": np.nan}
    return Activations(array, items, probes.assign(**unknown), spec.name, model)


def read_rdms(
    rdms: Any,
    domain: str | Path | Domain,
    *,
    texts: Sequence[str] | None = None,
    model: str = "imported",
    encoding: str | None = None,
    decimal: str | None = None,
) -> Distances:
    """Read representational dissimilarity matrices: one, or one for each layer.

    Args:
        rdms: An array or its file, square or condensed. Or rsatoolbox's RDMs, a DataFrame or a
            square table in a file, labelled by the items' texts or values.
        domain: The magnitudes: a built-in name, a file or a `Domain`.
        texts: The order of the items, where nothing labels them. By default, from small to large.
        model: A name for the results.
        encoding: A table's, if it is not UTF-8, UTF-16 or Windows-1252.
        decimal: "." or ",", for numbers such as 1.250 that could be thousands.

    Returns:
        The distances. Whatever they measure, they stand in for the cosine and the Euclidean ones.

    Example:
        >>> logs = np.log(wm.probes("numerical").items["value"].to_numpy())
        >>> distances = wm.read_rdms(abs(logs[:, None] - logs), "numerical")
    """
    spec, source = get_domain(domain), rdms
    n = len(spec.items)
    # rsatoolbox numbers the patterns itself, under "index".
    described = getattr(rdms, "pattern_descriptors", {}).items()
    labels: Labels = {
        f"descriptor {name!r}": x for name, x in described if name != "index" or not is_counter(x)
    }
    if isinstance(rdms, str | Path) and Path(rdms).suffix not in (".npy", ".safetensors"):
        rdms = _square_table(Path(rdms), spec, TableOptions(encoding=encoding, decimal=decimal))
    if isinstance(rdms, pd.DataFrame):
        rdms, labels = _square_frame(rdms, spec)
    array = _array(getattr(rdms, "dissimilarities", rdms)).astype(float)
    first, second = np.triu_indices(n, 1)
    if array.shape[-1:] == first.shape and array.ndim <= 2:
        squares = np.zeros((len(np.atleast_2d(array)), n, n))
        squares[:, first, second] = squares[:, second, first] = array
    elif array.shape[-2:] == (n, n) and array.ndim <= 3:
        squares = array.reshape(-1, n, n)
    else:
        raise InputError(
            f"The RDMs have the shape {array.shape}, and {spec.name} has {n} items. Give {n} by "
            f"{n} matrices, or rows of {len(first)} distances."
        )
    rounding = 1e-4 * np.abs(squares).max()
    faults = (squares - squares.swapaxes(1, 2), squares.diagonal(0, 1, 2), squares.clip(max=0))
    if not rounding or any(np.abs(fault).max() > rounding for fault in faults):
        raise InputError(
            "Distances are symmetric, zero on the diagonal, and not negative. If these are "
            "similarities, subtract them from their maximum. If they are cross-validated, and "
            "dip below zero, clip them there."
        )
    order = item_of_each_row(labels, spec, texts, _described(source, squares)).argsort()
    distances = squares[:, order[first], order[second]].clip(0)
    return Distances(distances, distances, spec.table(), spec.name, model)


def _described(source: Any, array: np.ndarray) -> str:
    name = Path(source).name if isinstance(source, str | Path) else "the array"
    axes = "layer, item, carrier, width" if array.ndim == 4 else "layer, item, item"
    return f"{name} as ({axes}) = {array.shape}"


def _wrong_axes(shape: tuple[int, ...], domain: Domain) -> InputError:
    return InputError(
        f"The activations have the shape {shape}, and {domain.name} has {len(domain.items)} items. "
        "Give the axes as (layer, item, carrier, width), (layer, item, width) or (item, width)."
    )


def _separated(frame: pd.DataFrame, domain: Domain) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A DataFrame's measurements, and the levels of its index and the columns that label them."""
    labels, kept = {}, []
    # pandas numbers the rows itself, from 0.
    if not frame.index.equals(pd.RangeIndex(len(frame))):
        for level, name in enumerate(frame.index.names):
            labels[f"index {name!r}" if name else "index"] = frame.index.get_level_values(level)
    values = domain.table()["value"].to_numpy(np.float32)
    for name, column in frame.items():
        numeric = pd.api.types.is_numeric_dtype(column)
        like_items = numeric and np.isin(values, column.to_numpy(np.float32)).mean() > 0.5
        # Distances from one item may be the others' values, but then they hold a zero.
        is_distances = frame.shape == (len(values),) * 2 and numeric and (column == 0).any()
        label = not numeric or name in _DESCRIPTIVE or like_items or is_counter(column)
        kept.append(is_distances or not label)
        if not kept[-1]:
            labels[f"column {name!r}"] = column
    return frame.loc[:, kept], labels


def _from_frame(frame: pd.DataFrame, domain: Domain, texts: Sequence[str] | None) -> np.ndarray:
    """A table of states as (layer, item, carrier, width), with the items from small to large."""
    states, labels = _separated(frame, domain)
    found, count = matching(labels, domain), len(domain.items)
    if not found and len(frame) != count:
        raise _wrong_axes(frame.shape, domain)
    layers = labels.get("index 'layer'", labels.get("column 'layer'", np.zeros(len(frame))))
    known = [
        *found,
        *(f"{place} {name!r}" for place in ("index", "column") for name in _DESCRIPTIVE),
    ]
    unused = [f"Ignored the {x}." for x in labels if x not in known and x.startswith("column")]
    what = f"a table of {len(frame):,} states of width {states.shape[1]:,}"
    items = item_of_each_row(labels, domain, texts, what, *unused)
    sizes = pd.crosstab(np.asarray(layers), items).to_numpy()
    if sizes.min() < sizes.max():
        raise InputError(
            "Some items have more rows than others. Give each the same, in each layer."
        )
    return _array(states)[np.lexsort((items, layers))].reshape(len(sizes), count, sizes.max(), -1)


def _square_frame(frame: pd.DataFrame, domain: Domain) -> tuple[pd.DataFrame, Labels]:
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


def _square_table(path: Path, domain: Domain, options: TableOptions) -> pd.DataFrame:
    """Read an RDM from a table whose header and one column hold the items' texts or values."""
    names = {item.text: (re.escape(f"{item.value:.15g}") + r"(\.0)?",) for item in domain.items}
    table = read_table(path, names, {}, options, keep_others=True)
    others = {f"column {name[1:]}": x for name, x in table.columns.items() if name not in names}
    if not (rows := matching(others, domain)) or len(table.rows) != len(names):
        raise InputError(
            f"{path} needs a row for each item and no other, with its text in one column."
        )
    distances = np.reshape(table.numbers(*names), (len(names), -1)).T
    table.tell()
    return pd.DataFrame(
        distances, domain.table()["text"].iloc[next(iter(rows.values()))], list(names)
    )


def _array(given: Any) -> np.ndarray:
    try:
        if isinstance(given, str | Path):
            tensors = Path(given).suffix == ".safetensors"
            (given,) = load_file(given).values() if tensors else [np.load(given)]
        array = np.asarray(given.detach().float().cpu() if hasattr(given, "detach") else given)
        array = array if array.dtype.kind == "f" else array.astype(float)
    except (OSError, EOFError, ValueError, TypeError, SafetensorError) as error:
        raise InputError(
            f"That is not one array of numbers ({error}). Save it with numpy.save, in FP32."
        ) from error
    if not (array.size and np.isfinite(array).all()):
        raise InputError("The array is empty, or has missing or infinite values. Give them all.")
    return array
