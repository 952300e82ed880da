"""Activations and RDMs that were made elsewhere, as ordinary measurements."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.notes import tell
from weber_mi.core.saving import saved_kind
from weber_mi.files.options import TableOptions
from weber_mi.files.tables import read_square, read_table
from weber_mi.imports.frames import States, square_of, states_of
from weber_mi.imports.labels import (
    Labels,
    as_array,
    is_counter,
    item_of_each_row,
    layer_numbers,
    matching,
    selection,
)
from weber_mi.stimuli.domain import Domain, get_domain

STAND_IN = "One set of RDMs was given. It stands in for both the cosine and the Euclidean ones."
_HOLDS = '--holds {0} (in Python, holds="{0}")'
Ours = TypeVar("Ours", Activations, Distances)


def read_activations(
    states: Any,
    domain: str | Path | Domain,
    *,
    texts: Sequence[str] | None = None,
    model: str = "imported",
    dimensions: Sequence[Hashable] | None = None,
) -> Activations:
    """Read activations that another program captured.

    Args:
        states: An array, a tensor, or a .npy or .safetensors file, with the axes (layer, item,
            carrier, width), (layer, item, width) or (item, width). Layer 0 should be the embedding.
            Or a DataFrame or an rsatoolbox Dataset, whose rows are labelled by the items' texts or
            values. Those may repeat, for several carriers, and have a label "layer". Or a file
            that `Activations.save` wrote, which reads back whole.
        domain: The magnitudes: a built-in name, a file or a `Domain`.
        texts: The order of the items, where nothing labels them. By default, from small to large.
        model: A name for the results.
        dimensions: A DataFrame's columns that hold the activations. By default, those that are
            named in one series, such as d0, d1 and d2.

    Returns:
        The activations, with their items from small to large.

    Example:
        >>> states = np.random.default_rng(0).normal(size=(3, 26, 8))
        >>> activations = wm.read_activations(states, "numerical")
    """
    spec = get_domain(domain)
    if saved_kind(states):
        return _ours(Activations.load(states), states, spec, model)
    known = states.attrs if isinstance(states, pd.DataFrame) else {}
    if hasattr(states, "obs_descriptors"):
        known = states.descriptors
        labels = pd.DataFrame(states.obs_descriptors or {"row": range(states.n_obs)})
        if "layer" in known and "layer" not in labels:
            labels["layer"] = known["layer"]
        states = pd.DataFrame(states.measurements, pd.MultiIndex.from_frame(labels))
    if isinstance(states, pd.DataFrame):
        array, layers, described = states_of(states, spec, texts, dimensions)
    elif dimensions is None:
        array, layers, described = _from_array(states, spec, texts)
    else:
        raise InputError("`dimensions` names a DataFrame's columns. Drop it, and slice the array.")
    if array.shape[-1] < 2:
        raise _wrong_axes(array.shape, spec)
    if not array.any(axis=-1).all():
        raise InputError("An activation is all zeros, so it has no cosine. Was it read at padding?")
    if (array == array[:, :1]).all():
        raise InputError(
            "Every item has the same activation. Read it at or after the magnitude's token."
        )
    items = spec.table()
    probes = items[["text", "value"]].reset_index(names="item")
    probes = probes.merge(pd.DataFrame({"carrier": range(array.shape[2])}), how="cross")
    probes = probes.assign(token="", start=0, end=0, n_tokens=_n_tokens(probes, known))
    probes = probes.assign(**described)
    site = known.get("site", "resid")
    at = known.get("at")
    return Activations(array, items, probes, spec.name, model, layers, site, at)


def read_rdms(
    rdms: Any,
    domain: str | Path | Domain,
    *,
    texts: Sequence[str] | None = None,
    model: str = "imported",
    encoding: str | None = None,
    decimal: str | None = None,
    holds: Literal["distances", "similarities"] | None = None,
) -> Distances:
    """Read representational dissimilarity matrices: one, or one for each layer.

    Args:
        rdms: An array or its file, square or condensed. Or rsatoolbox's RDMs, a DataFrame or a
            square table in a file, perhaps labelled by the items' texts or values. Or a file that
            `Distances.save` wrote.
        domain: The magnitudes: a built-in name, a file or a `Domain`.
        texts: The order of the items, where nothing labels them. By default, from small to large.
        model: A name for the results.
        encoding: A table's, if it is not UTF-8, UTF-16 or Windows-1252.
        decimal: "." or ",", for numbers such as 1.250 that could be thousands.
        holds: "similarities" are subtracted from their maximum. "distances" confirms numbers that
            fall as the magnitudes grow apart, which are otherwise refused.

    Returns:
        The distances. Whatever they measure, they stand in for the cosine and the Euclidean ones.

    Example:
        >>> logs = np.log(wm.probes("numerical").items["value"].to_numpy())
        >>> distances = wm.read_rdms(abs(logs[:, None] - logs), "numerical")
    """
    if holds not in (None, "distances", "similarities"):
        raise unknown("value of `holds`:", str(holds), ("distances", "similarities"))
    spec = get_domain(domain)
    source = rdms
    if saved_kind(rdms):
        return _ours(Distances.load(rdms), rdms, spec, model)
    n = len(spec.items)
    known = getattr(rdms, "descriptors", {})
    layers = getattr(rdms, "rdm_descriptors", {}).get("layer")
    # rsatoolbox numbers the patterns itself, under "index".
    described = getattr(rdms, "pattern_descriptors", {}).items()
    labels: Labels = {
        f"descriptor {name!r}": x for name, x in described if name != "index" or not is_counter(x)
    }
    if isinstance(rdms, str | Path) and Path(rdms).suffix not in (".npy", ".safetensors"):
        rdms = _square_table(Path(rdms), spec, TableOptions(encoding=encoding, decimal=decimal))
    if isinstance(rdms, pd.DataFrame):
        rdms, labels = square_of(rdms, spec)
    array = as_array(getattr(rdms, "dissimilarities", rdms)).astype(float)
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
    if holds == "similarities":
        highest = squares.max(axis=(1, 2))
        squares = (highest[:, None, None] - squares) * (1 - np.eye(n))
    rounding = 1e-4 * np.abs(squares).max()
    faults = (squares - squares.swapaxes(1, 2), squares.diagonal(0, 1, 2), squares.clip(max=0))
    if not rounding or any(np.abs(fault).max() > rounding for fault in faults):
        raise InputError(
            "Distances are symmetric, zero on the diagonal, and not negative. If these are "
            f"similarities, say {_HOLDS.format('similarities')}. If they are cross-validated, and "
            "dip below zero, clip them there."
        )
    order = item_of_each_row(labels, spec, texts, _described(source, squares)).argsort()
    distances = squares[:, order[first], order[second]].clip(0)
    if holds is None:
        _refuse_similarities(distances, spec)
    if layers is not None:
        numbers = layer_numbers(layers)
        if len(set(numbers)) < len(numbers):
            raise InputError("Several RDMs have the same layer. Give one for each.")
        distances = distances[numbers.argsort()]
        layers = selection(numbers)
    site = known.get("site")
    at = known.get("at")
    return Distances(distances, distances, spec.table(), spec.name, model, layers, site, at)


def _ours(saved: Ours, path: str | Path, domain: Domain, model: str) -> Ours:
    """What `save` wrote, which brings its own items: the listed ones, a dense design, or some."""
    if saved.domain != domain.name and list(saved.items["text"]) != list(domain.table()["text"]):
        raise InputError(
            f"{path} was saved from the domain {saved.domain}, not {domain.name}. Name that one."
        )
    tell(f"Read {Path(path).name} as weber_mi saved it, with {len(saved.items):,} items.")
    return replace(saved, domain=domain.name, model=saved.model if model == "imported" else model)


def _n_tokens(probes: pd.DataFrame, known: Mapping[str, Any]) -> pd.Series:
    """How many tokens each magnitude took, if the table is one that `to_pandas` gave."""
    return probes["text"].map(known.get("n_tokens", {})).astype(float)


def _from_array(given: Any, domain: Domain, texts: Sequence[str] | None) -> States:
    array = as_array(given)
    shape = array.shape
    array = array[None] if array.ndim == 2 else array
    array = array[:, :, None] if array.ndim == 3 else array
    if array.ndim != 4 or array.shape[1] != len(domain.items) or array.shape[-1] < 2:
        raise _wrong_axes(shape, domain)
    order = item_of_each_row({}, domain, texts, _described(given, array)).argsort()
    return States(array[:, order], None, {})


def _refuse_similarities(distances: Float[np.ndarray, "layer pair"], domain: Domain) -> None:
    """Similarities pass for distances once their diagonal is zero, but neighbours are farthest."""
    first, second = np.triu_indices(len(domain.items), 1)
    pairs = pd.DataFrame({"gap": second - first, "distance": distances.mean(axis=0)})
    rho = pairs.corr("spearman").iloc[0, 1]
    # Noise gives a rho with a standard deviation of about one over the root of the pairs.
    if rho < np.clip(-4 / np.sqrt(len(pairs)), -0.5, -0.2):
        raise InputError(
            f"These numbers fall as the magnitudes grow apart (rho {rho:.2f}), as similarities "
            f"do. Say which they are: {_HOLDS.format('similarities')}, or --holds distances."
        )


def _described(source: Any, array: np.ndarray) -> str:
    name = Path(source).name if isinstance(source, str | Path) else "the array"
    axes = "layer, item, carrier, width" if array.ndim == 4 else "layer, item, item"
    return f"{name} as ({axes}) = {array.shape}"


def _wrong_axes(shape: tuple[int, ...], domain: Domain) -> InputError:
    return InputError(
        f"The activations have the shape {shape}, and {domain.name} has {len(domain.items)} items. "
        "Give the axes as (layer, item, carrier, width), (layer, item, width) or (item, width)."
    )


def _square_table(path: Path, domain: Domain, options: TableOptions) -> pd.DataFrame:
    """Read an RDM from a table: bare, or with a header and a column that name the items."""
    names = {item.text: (re.escape(f"{item.value:.15g}") + r"(\.0)?",) for item in domain.items}
    if (square := read_square(path, len(names), options)) is not None:
        return square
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
