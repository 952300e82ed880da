"""Activations and RDMs that were made elsewhere, as ordinary measurements."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError
from weber_mi.files.tables import read_table
from weber_mi.stimuli.domain import Domain, get_domain

STAND_IN = "One set of RDMs was given. It stands in for both the cosine and the Euclidean ones."


def read_activations(
    states: Any, domain: str | Path | Domain, *, model: str = "imported"
) -> Activations:
    """From an array, a tensor or a file, with the items in the order in which the domain has them.

    The axes are layer, item, carrier and width; or layer, item and width; or item and width. Layer
    0 should be the embedding.
    """
    spec, given = get_domain(domain), _array(states)
    order, count = _order(spec), len(spec.items)
    array = given[None] if given.ndim == 2 else given
    array = array[:, :, None] if array.ndim == 3 else array
    if array.ndim != 4 or array.shape[1] != count or array.shape[-1] < 2:
        raise InputError(
            f"The activations have the shape {given.shape}, and {spec.name} has {count} items. "
            "Give the axes as (layer, item, carrier, width), (layer, item, width) or (item, width)."
        )
    if not array.any(axis=-1).all():
        raise InputError("A state is all zeros, so it has no cosine. Was it read at padding?")
    items = spec.table()
    probes = items[["text", "value"]].reset_index(names="item")
    probes = probes.merge(pd.DataFrame({"carrier": range(array.shape[2])}), how="cross")
    unknown = {"token": "", "start": 0, "end": 0, "n_tokens": np.nan}
    return Activations(array[:, order], items, probes.assign(**unknown), spec.name, model)


def read_rdms(rdms: Any, domain: str | Path | Domain, *, model: str = "imported") -> Distances:
    """From one RDM or one for each layer, square or condensed, in the domain's order of items.

    They may be an array, rsatoolbox's RDMs, an array's file, or a square table whose header is the
    items' texts. Whatever they measure, they stand in for both the cosine and the Euclidean RDMs.
    """
    spec = get_domain(domain)
    if isinstance(rdms, str | Path) and Path(rdms).suffix not in (".npy", ".safetensors"):
        rdms = _square_table(Path(rdms), [item.text for item in spec.items])
    array, n = _array(getattr(rdms, "dissimilarities", rdms)).astype(float), len(spec.items)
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
            "similarities, subtract them from their maximum."
        )
    order = _order(spec)
    distances = squares[:, order[first], order[second]].clip(0)
    return Distances(distances, distances, spec.table(), spec.name, model)


def _order(domain: Domain) -> np.ndarray:
    """Where each item, from small to large, is listed."""
    return np.argsort([item.value for item in domain.items])


def _square_table(path: Path, texts: list[str]) -> np.ndarray:
    """Its rows are in the order of its columns, whatever that is."""
    table = read_table(path, dict.fromkeys(texts, ()), {})
    listed = list(table.columns)
    square = np.array([table.numbers(text) for text in listed])
    places = [listed.index(text) for text in texts]
    return square[np.ix_(places, places)] if square.shape[1] == len(texts) else square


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
