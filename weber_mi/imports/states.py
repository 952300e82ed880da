"""Activations and RDMs that were made elsewhere, as ordinary measurements."""

from collections.abc import Sequence
from itertools import zip_longest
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
    states: Any,
    domain: str | Path | Domain,
    *,
    texts: Sequence[str] | None = None,
    model: str = "imported",
) -> Activations:
    """From an array, a tensor or a file. `texts` gives the order of its items.

    The axes are layer, item, carrier and width; or layer, item and width; or item and width. Layer
    0 should be the embedding. Without `texts`, the items run from small to large.
    """
    spec, given = get_domain(domain), _array(states)
    if hasattr(states, "columns") and all(isinstance(label, str) for label in states.index):
        texts = list(states.index)
    order, count = _order(spec, texts), len(spec.items)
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


def read_rdms(
    rdms: Any,
    domain: str | Path | Domain,
    *,
    texts: Sequence[str] | None = None,
    model: str = "imported",
) -> Distances:
    """From one RDM or one for each layer, square or condensed. `texts` is as for activations.

    They may be an array, rsatoolbox's RDMs, an array's file, or a square table whose rows and
    columns are headed by the items' texts. Whatever they measure, they stand in for both the cosine
    and the Euclidean RDMs.
    """
    spec = get_domain(domain)
    if isinstance(rdms, str | Path) and Path(rdms).suffix not in (".npy", ".safetensors"):
        texts = [item.text for item in spec.items]
        rdms = _square_table(Path(rdms), texts)
    if hasattr(rdms, "columns") and all(isinstance(label, str) for label in rdms.columns):
        texts = list(rdms.columns)
        rdms = rdms.loc[texts] if set(rdms.index) == set(texts) else rdms
    texts = getattr(rdms, "pattern_descriptors", {}).get("text", texts)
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
            "similarities, subtract them from their maximum. If they are cross-validated, and "
            "dip below zero, clip them there."
        )
    order = _order(spec, texts)
    distances = squares[:, order[first], order[second]].clip(0)
    return Distances(distances, distances, spec.table(), spec.name, model)


def _order(domain: Domain, texts: Sequence[str] | None) -> np.ndarray:
    """Where each item, from small to large, lies in the array."""
    rising, listed = list(domain.table()["text"]), [item.text for item in domain.items]
    if texts is None and listed != rising:
        raise InputError(
            f"{domain.name} doesn't list its items from small to large, as wm.probes does, so the "
            "array could be in either order. Say which, with --as-listed or texts=, or sort both."
        )
    given = rising if texts is None else list(texts)
    if sorted(given) != sorted(rising):
        raise InputError(f"The texts must be those of {domain.name}, each once.")
    return np.array([given.index(text) for text in rising])


def _square_table(path: Path, texts: list[str]) -> np.ndarray:
    table = read_table(path, dict.fromkeys(texts, ()), {})
    columns = np.reshape(table.numbers(*texts), (len(texts), -1))
    # As words, since a label that was copied from a page may have a no-break space.
    wanted = [text.split() for text in texts]
    for column in zip_longest(*table.rows, fillvalue=""):
        if sorted(labels := [text.split() for text in column]) == sorted(wanted):
            return columns[:, [labels.index(words) for words in wanted]]
    raise InputError(f"{path} needs a row for each item and no other, with its text in one column.")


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
