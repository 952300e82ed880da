"""Activations for a set of magnitudes, and the distances between them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from importlib import import_module
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.spatial.distance import squareform

from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError
from weber_mi.core.layers import primary_layers
from weber_mi.core.parallel import in_threads
from weber_mi.core.saving import Saveable

Metric = Literal["cosine", "euclidean"]
METRICS: tuple[Metric, ...] = ("cosine", "euclidean")
LEAST_DISTANCE = 1e-12
"""A smaller distance is a rounding error, and counts as zero."""


def rdm(points: Float[np.ndarray, "item width"], metric: Metric) -> Float[np.ndarray, " pair"]:
    """Measure the distances between all rows, in row-major upper-triangle order."""
    # Identical states must tie exactly, and a matrix product may round their rows differently.
    copies = pd.factorize(np.array([row.tobytes() for row in points], object))[0]
    distinct = points[np.unique(copies, return_index=True)[1]].astype(np.float64, copy=False)
    if metric == "cosine":
        distinct /= np.linalg.norm(distinct, axis=1, keepdims=True)
    # Centred, so that a large shared mean doesn't cancel the digits that matter.
    distinct -= distinct.mean(axis=0)
    products = distinct @ distinct.T
    squares = (products.diagonal() + products.diagonal()[:, None] - 2 * products).clip(0)
    squares = squareform(squares[np.ix_(copies, copies)], checks=False)
    distances = squares / 2 if metric == "cosine" else np.sqrt(squares)
    return np.where(distances < LEAST_DISTANCE, 0.0, distances)


class _ByLayer(Saveable):
    """Which layers an array holds: all from 0 up, or those in `layers` after a selection."""

    layers: list[int] | None

    @property
    def _rows(self) -> int:
        raise NotImplementedError

    @property
    def layer_numbers(self) -> Int[np.ndarray, " layer"]:
        """The layer that each row of the arrays holds."""
        return np.arange(self._rows) if self.layers is None else np.array(self.layers)

    @property
    def primary(self) -> list[int]:
        """The rows that decide the paper's rules: the upper half, or every one of a selection."""
        return list(primary_layers(self._rows - 1) if self.layers is None else range(self._rows))

    @property
    def n_blocks(self) -> int:
        """How many blocks the model has: one fewer than its layers."""
        if self.layers is not None:
            raise InputError("This needs every layer. Select by value or carrier only.")
        return self._rows - 1


@explaining
@dataclass(frozen=True, eq=False)
class Distances(_ByLayer):
    """Representational dissimilarity matrices (RDMs) at layers 0 to `n_blocks`.

    Args:
        cosine: A row for each layer, with the pairs of items in SciPy's condensed order.
        euclidean: The same for Euclidean distance.
        items: The columns text, value, unit and n_tokens, the most that the item ever took.
        domain: The name of the items' domain.
        model: The name of the model that was measured.
        layers: Which layers the arrays hold, if not all.
        site: The component that was read, if that is known.
        at: The place at which it was read, if that is known.
        reading: A digest of the sentences and the tokens that were read, if those are known.

    Example:
        >>> distances = lm.capture(wm.probes("numerical")).distances()
        >>> distances.cosine.shape[1] == 26 * 25 // 2
        True
    """

    cosine: Float[np.ndarray, "layer pair"] = field(repr=False)
    euclidean: Float[np.ndarray, "layer pair"] = field(repr=False)
    items: pd.DataFrame = field(repr=False)
    domain: str
    model: str
    layers: list[int] | None = None
    """Which layers the arrays hold, if only some were selected."""
    site: str | None = None
    at: str | int | None = None
    reading: str | None = field(default=None, repr=False)

    @property
    def _rows(self) -> int:
        return len(self.cosine)

    @property
    def values(self) -> Float[np.ndarray, " item"]:
        """Each item's magnitude."""
        return self.items["value"].to_numpy(float)

    def by(self, metric: Metric) -> Float[np.ndarray, "layer pair"]:
        """The distances under one metric.

        Args:
            metric: "cosine" or "euclidean".

        Returns:
            An array of layer by pair.

        Example:
            >>> distances = lm.capture(wm.probes("numerical")).distances()
            >>> last = distances.by("euclidean")[-1]
        """
        return self.cosine if metric == "cosine" else self.euclidean

    def distances(self) -> "Distances":
        """Itself, so that an analysis takes activations and distances alike.

        Returns:
            This object.

        Example:
            >>> distances = lm.capture(wm.probes("numerical")).distances()
            >>> distances.distances() is distances
            True
        """
        return self

    def in_digits(self) -> Self:
        """Leave out the dense design's number words, which are not pooled with digits.

        Returns:
            The distances between the other items.

        Example:
            >>> distances = lm.capture(wm.probes("numerical")).distances()
            >>> digits = distances.in_digits()
        """
        count = _digit_items(self.items)
        pairs = np.triu_indices(len(self.items), 1)[1] < count
        cosine = self.cosine[:, pairs]
        euclidean = self.euclidean[:, pairs]
        return replace(self, cosine=cosine, euclidean=euclidean, items=self.items[:count])

    def to_rsatoolbox(self, metric: Metric = "cosine") -> Any:
        """Make an RDM for each layer, with the items' texts and values as its patterns.

        Args:
            metric: "cosine" or "euclidean".

        Returns:
            An `rsatoolbox.rdm.RDMs`.

        Example:
            >>> distances = lm.capture(wm.probes("numerical")).distances()
            >>> rdms = distances.to_rsatoolbox()
        """
        return _rsatoolbox().rdm.RDMs(
            self.by(metric),
            metric,
            {"model": self.model, "domain": self.domain} | _where(self),
            {"layer": self.layer_numbers.tolist()},
            self.items[["text", "value"]].to_dict("list"),
        )


@explaining
@dataclass(frozen=True, eq=False)
class Activations(_ByLayer):
    """The activation at each magnitude's token, at layers 0 to `n_blocks`, in every sentence.

    Args:
        states: An array of layer by item by carrier by width.
        items: The columns text, value and unit and, from `lm.capture`, the model's frequencies.
        probes: A row for each item and carrier: the sentence, the token that was read, its
            position, and how many tokens the magnitude took.
        domain: The name of the items' domain.
        model: The name of the model that was measured.
        layers: Which layers `states` holds, if not all.
        site: The component that was read.
        at: The place at which it was read, as `lm.capture` was told. None if that is not known.

    Example:
        >>> activations = lm.capture(wm.probes("numerical"))
        >>> activations.states.shape[1:3]
        (26, 5)
    """

    states: Float[np.ndarray, "layer item carrier width"] = field(repr=False)
    items: pd.DataFrame = field(repr=False)
    probes: pd.DataFrame = field(repr=False)
    domain: str
    model: str
    layers: list[int] | None = None
    """Which layers `states` holds, if they are not all of the stream's."""
    site: str = "resid"
    """The component that was read: the residual stream, or "mlp", "neurons", "head" and so on."""
    at: str | int | None = None

    @property
    def _rows(self) -> int:
        return len(self.states)

    @property
    def values(self) -> Float[np.ndarray, " item"]:
        """Each item's magnitude."""
        return self.items["value"].to_numpy(float)

    def centroids(self, layer: int) -> Float[np.ndarray, "item width"]:
        """Average each item's activations over the carriers, upcast before they are summed.

        Args:
            layer: The layer's number.

        Returns:
            An FP64 array of item by width.

        Example:
            >>> activations = lm.capture(wm.probes("numerical"))
            >>> means = activations.centroids(1)
        """
        (place,) = _places("layer", self.layer_numbers, layer)
        return self.states[place].mean(axis=1, dtype=np.float64)

    def distances(self) -> Distances:
        """Measure the cosine and Euclidean distances between the centroids at every layer.

        Returns:
            The `Distances`, which are computed once and then kept.

        Example:
            >>> distances = lm.capture(wm.probes("numerical")).distances()
        """
        return self._distances

    def select(
        self,
        *,
        layer: int | Iterable[int] | slice | None = None,
        value: float | Iterable[float] | slice | None = None,
        carrier: int | Iterable[int] | None = None,
    ) -> Self:
        """Keep some layers, magnitudes and carriers, in the order that they have here.

        Args:
            layer: A layer's number, several, or a slice. The default is all.
            value: The same for magnitudes. `slice(10, 100)` keeps those from 10 to 100.
            carrier: A carrier's number, or several.

        Returns:
            New activations, which still have all four axes.

        Example:
            >>> activations = lm.capture(wm.probes("numerical"))
            >>> small = activations.select(layer=1, value=slice(1, 10))
        """
        carriers = self.probes["carrier"].unique()
        are_own_rows = "row" in self.probes and len(carriers) == 1
        if carrier is not None and are_own_rows and len(set(self.values)) < len(self.values):
            raise InputError(
                "These prompts have no carriers, because some values have more rows than others. "
                "Capture the rows of one template, or give every value equally many rows."
            )
        labels = {"layer": self.layer_numbers, "value": self.values, "carrier": carriers}
        layers, items, kept = map(_places, labels, labels.values(), (layer, value, carrier))
        probes = self.probes[
            self.probes["item"].isin(items) & self.probes["carrier"].isin(carriers[kept])
        ]
        return replace(
            self,
            states=self.states[np.ix_(layers, items, kept)],
            items=self.items.iloc[items].reset_index(drop=True),
            probes=probes.assign(item=items.searchsorted(probes["item"])).reset_index(drop=True),
            layers=self.layers
            if len(layers) == len(self.states)
            else self.layer_numbers[layers].tolist(),
        )

    def in_digits(self) -> Self:
        """Leave out the dense design's number words, which are not pooled with digits.

        Returns:
            The activations of the other items.

        Example:
            >>> activations = lm.capture(wm.probes("numerical"))
            >>> digits = activations.in_digits()
        """
        if (count := _digit_items(self.items)) == len(self.items):
            return self
        probes = self.probes[self.probes["item"] < count]
        return replace(self, states=self.states[:, :count], items=self.items[:count], probes=probes)

    def to_numpy(self) -> Float[np.ndarray, "layer item carrier width"]:
        """Copy the activations to an array, in FP32 at least.

        Returns:
            An array of layer by item by carrier by width.

        Example:
            >>> activations = lm.capture(wm.probes("numerical"))
            >>> states = activations.to_numpy()
        """
        return self.states.astype(np.result_type(self.states, np.float32))

    def to_torch(self) -> Any:
        """Copy the activations to a tensor on the CPU, in FP32 at least.

        Returns:
            A tensor of layer by item by carrier by width.

        Example:
            >>> activations = lm.capture(wm.probes("numerical"))
            >>> states = activations.to_torch()
        """
        # Imported by name, since nothing else here may need torch.
        return import_module("torch").from_numpy(self.to_numpy())

    def to_rsatoolbox(self, layer: int) -> Any:
        """Convert one layer for rsatoolbox, with an observation for each item and carrier.

        Args:
            layer: The layer's number.

        Returns:
            An `rsatoolbox.data.Dataset`, with the descriptors text, value and carrier.

        Example:
            >>> activations = lm.capture(wm.probes("numerical"))
            >>> dataset = activations.to_rsatoolbox(1)
        """
        states = self.select(layer=layer).to_numpy()
        return _rsatoolbox().data.Dataset(
            states.reshape(len(self.probes), -1),
            {"model": self.model, "domain": self.domain, "layer": layer} | _where(self),
            self.probes[["text", "value", "carrier"]].to_dict("list"),
        )

    def to_pandas(self) -> pd.DataFrame:
        """Tabulate a labelled row for each layer and sentence, and a column for each dimension.

        Returns:
            A table whose index has the levels layer, text, value, carrier and token. Its `attrs`
            keep `site`, `at` and each text's `n_tokens`, for `wm.read_activations`.

        Example:
            >>> activations = lm.capture(wm.probes("numerical"))
            >>> table = activations.to_pandas()
        """
        probes = self.probes[["text", "value", "carrier", "token"]]
        index = pd.DataFrame({"layer": self.layer_numbers}).merge(probes, how="cross")
        table = pd.DataFrame(
            self.to_numpy().reshape(len(index), -1), pd.MultiIndex.from_frame(index)
        )
        n_tokens = self.probes.groupby("text")["n_tokens"].max().dropna().to_dict()
        table.attrs = _where(self) | {"n_tokens": n_tokens}
        return table

    def _repr_html_(self) -> str:
        shape = "{} layers, {} items, {} carriers, width {}".format(*self.states.shape)
        shown = self.probes.drop(columns=["item", "start", "end"]).to_html(max_rows=10, index=False)
        return f"<p>{escape(f'{self.domain} in {self.model}')}: {shape}</p>{shown}"

    @cached_property
    def _distances(self) -> Distances:
        def at(layer: int) -> list[Float[np.ndarray, " pair"]]:
            centroids = self.centroids(layer)
            return [rdm(centroids, metric) for metric in METRICS]

        cosine, euclidean = np.stack(in_threads(at, self.layer_numbers), axis=1)
        return labelled_distances(
            cosine,
            euclidean,
            self.items,
            self.probes,
            self.domain,
            self.model,
            layers=self.layers,
            site=self.site,
            at=self.at,
        )


def labelled_distances(
    cosine: Float[np.ndarray, "layer pair"],
    euclidean: Float[np.ndarray, "layer pair"],
    items: pd.DataFrame,
    probes: pd.DataFrame,
    domain: str,
    model: str,
    *,
    layers: list[int] | None,
    site: str,
    at: str | int | None,
) -> Distances:
    """Make `Distances` that record the sentences and tokens at which the `probes` were read."""
    reading = None
    if at is not None and "sentence" in probes:
        # The digest is the same by whichever name the place was given.
        read = probes.loc[probes["item"] < _digit_items(items), ["sentence", "token", "position"]]
        reading = hashlib.sha256(read.to_json(orient="values").encode()).hexdigest()[:12]
    items = items.assign(n_tokens=probes.groupby("item")["n_tokens"].max().to_numpy())
    return Distances(cosine, euclidean, items, domain, model, layers, site, at, reading)


def require_read_alike(twin: Distances, subject: Distances) -> None:
    """Refuse a twin that is known to have been read elsewhere than the model: it is no control."""
    same_tokens = twin.reading is not None and twin.reading == subject.reading
    for name in ("site",) if same_tokens else ("site", "at"):
        its = getattr(twin, name)
        ours = getattr(subject, name)
        if its != ours and None not in (its, ours):
            raise InputError(
                f"A baseline in `twins` was read with {name}={its!r}, and the model with "
                f"{name}={ours!r}. Capture both alike."
            )
    if twin.reading and subject.reading and not same_tokens:
        raise InputError(
            "A baseline in `twins` read other sentences or tokens than the model. Capture the same "
            "probes, with randomly initialised copies of the same model."
        )


def _where(data: Activations | Distances) -> dict[str, Any]:
    """The site and the place at which states were read, as far as they are known."""
    return {name: x for name in ("site", "at") if (x := getattr(data, name)) is not None}


def _digit_items(items: pd.DataFrame) -> int:
    """How many items are written in digits. They come before any number words."""
    return int((items["format"] == "digits").sum()) if "format" in items else len(items)


def _rsatoolbox() -> Any:
    try:
        return import_module("rsatoolbox")
    except ImportError as error:
        raise InputError("This needs rsatoolbox: pip install rsatoolbox") from error


def _places(name: str, known: np.ndarray, wanted: Any) -> np.ndarray:
    """Index the `wanted` labels among the `known` ones. A slice includes both ends."""
    if wanted is None:
        return np.arange(len(known))
    if isinstance(wanted, slice):
        low = -np.inf if wanted.start is None else wanted.start
        high = np.inf if wanted.stop is None else wanted.stop
        kept = (known >= low) & (known <= high)
        absent = [] if kept.any() else [f"from {wanted.start} to {wanted.stop}"]
    else:
        listed = list(wanted) if np.iterable(wanted) else [wanted]
        kept = np.isin(known, listed)
        absent = [label for label in listed if label not in list(known)]
    if absent or not kept.any():
        raise InputError(
            f"There is no {name} {absent[0] if absent else 'in an empty list'}. Choose from: "
            f"{', '.join(f'{label:g}' for label in np.unique(known))}."
        )
    return kept.nonzero()[0]
