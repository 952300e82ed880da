"""Residual-stream states for a set of magnitudes, and the distances between them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from importlib import import_module
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial.distance import pdist

from weber_mi.core.errors import InputError

Metric = Literal["cosine", "euclidean"]
METRICS: tuple[Metric, ...] = ("cosine", "euclidean")


def rdm(points: Float[np.ndarray, "item width"], metric: Metric) -> Float[np.ndarray, " pair"]:
    """Distances between all rows, in row-major upper-triangle order."""
    distances = pdist(points.astype(np.float64), metric)
    # Identical states must tie. Rounding leaves their cosine distance near 1e-16, which has a rank.
    return np.where(distances < 1e-12, 0.0, distances)


@dataclass(frozen=True, eq=False)
class Distances:
    """Representational dissimilarity matrices (RDMs) at layers 0 to `n_blocks`.

    `items` has the columns text, value, unit and n_tokens, the most that the item ever took.
    """

    cosine: Float[np.ndarray, "layer pair"] = field(repr=False)
    euclidean: Float[np.ndarray, "layer pair"] = field(repr=False)
    items: pd.DataFrame = field(repr=False)
    domain: str
    model: str

    @property
    def n_blocks(self) -> int:
        return len(self.cosine) - 1

    @property
    def values(self) -> Float[np.ndarray, " item"]:
        return self.items["value"].to_numpy(float)

    def by(self, metric: Metric) -> Float[np.ndarray, "layer pair"]:
        return self.cosine if metric == "cosine" else self.euclidean

    def distances(self) -> "Distances":
        """Itself, so that an analysis takes activations and distances alike."""
        return self

    def to_rsatoolbox(self, metric: Metric = "cosine") -> Any:
        """An RDM for each layer, with the items' texts and values as its patterns."""
        return _rsatoolbox().rdm.RDMs(
            self.by(metric),
            metric,
            {"model": self.model, "domain": self.domain},
            {"layer": list(range(self.n_blocks + 1))},
            self.items[["text", "value"]].to_dict("list"),
        )


@dataclass(frozen=True, eq=False)
class Activations:
    """The state at each magnitude's token, at layers 0 to `n_blocks`, in every carrier sentence.

    `items` has the columns text, value and unit. `probes` has a row for each item and carrier:
    the sentence, the token that was read, its position, and how many tokens the magnitude took.
    """

    states: Float[np.ndarray, "layer item carrier width"] = field(repr=False)
    items: pd.DataFrame = field(repr=False)
    probes: pd.DataFrame = field(repr=False)
    domain: str
    model: str
    layers: list[int] | None = None
    """Which layers `states` holds, if `select` has kept only some."""

    @property
    def n_blocks(self) -> int:
        if self.layers is not None:
            raise InputError("An analysis needs every layer. Select by value or carrier only.")
        return len(self.states) - 1

    @property
    def values(self) -> Float[np.ndarray, " item"]:
        return self.items["value"].to_numpy(float)

    def centroids(self, layer: int) -> Float[np.ndarray, "item width"]:
        """Each item's mean state over the carriers, upcast before it is summed."""
        (place,) = _places("layer", self._layers, layer)
        return self.states[place].mean(axis=1, dtype=np.float64)

    def distances(self) -> Distances:
        """Cosine and Euclidean distances between the centroids at every layer."""
        return self._distances

    def select(
        self,
        *,
        layer: int | Iterable[int] | slice | None = None,
        value: float | Iterable[float] | slice | None = None,
        carrier: int | Iterable[int] | None = None,
    ) -> Self:
        """Keep some layers, magnitudes and carriers, in the order that they have here.

        Each is a number or several. `slice(10, 100)` keeps those from 10 to 100. Axes stay.
        """
        carriers = self.probes["carrier"].unique()
        labels = {"layer": self._layers, "value": self.values, "carrier": carriers}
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
            else self._layers[layers].tolist(),
        )

    def to_numpy(self) -> Float[np.ndarray, "layer item carrier width"]:
        """A copy, in FP32 at least."""
        return self.states.astype(np.result_type(self.states, np.float32))

    def to_torch(self) -> Any:
        # Imported by name, since nothing else here may need torch.
        return import_module("torch").from_numpy(self.to_numpy())

    def to_rsatoolbox(self, layer: int) -> Any:
        """A Dataset of that layer, with an observation for each item and carrier."""
        states = self.select(layer=layer).to_numpy()
        return _rsatoolbox().data.Dataset(
            states.reshape(len(self.probes), -1),
            {"model": self.model, "domain": self.domain, "layer": layer},
            self.probes[["text", "value", "carrier"]].to_dict("list"),
        )

    def to_pandas(self) -> pd.DataFrame:
        """A labelled row for each layer and probe, and a column for each dimension."""
        probes = self.probes[["text", "value", "carrier", "token"]]
        index = pd.DataFrame({"layer": self._layers}).merge(probes, how="cross")
        return pd.DataFrame(
            self.to_numpy().reshape(len(index), -1), pd.MultiIndex.from_frame(index)
        )

    def _repr_html_(self) -> str:
        shape = "{} layers, {} items, {} carriers, width {}".format(*self.states.shape)
        shown = self.probes.drop(columns=["item", "start", "end"]).to_html(max_rows=10, index=False)
        return f"<p>{escape(f'{self.domain} in {self.model}')}: {shape}</p>{shown}"

    @property
    def _layers(self) -> np.ndarray:
        return np.arange(len(self.states)) if self.layers is None else np.array(self.layers)

    @cached_property
    def _distances(self) -> Distances:
        cosine, euclidean = (
            np.stack([rdm(self.centroids(layer), metric) for layer in range(self.n_blocks + 1)])
            for metric in METRICS
        )
        items = self.items.assign(n_tokens=self.probes.groupby("item")["n_tokens"].max().to_numpy())
        return Distances(cosine, euclidean, items, self.domain, self.model)


def _rsatoolbox() -> Any:
    try:
        return import_module("rsatoolbox")
    except ImportError as error:
        raise InputError("This needs rsatoolbox: pip install rsatoolbox") from error


def _places(name: str, known: np.ndarray, wanted: Any) -> np.ndarray:
    if wanted is None or isinstance(wanted, slice):
        low, high = (None, None) if wanted is None else (wanted.start, wanted.stop)
        kept = (known >= (-np.inf if low is None else low)) & (
            known <= (np.inf if high is None else high)
        )
        absent = [] if kept.any() else [f"from {low} to {high}"]
    else:
        listed = list(wanted) if np.iterable(wanted) else [wanted]
        kept, absent = np.isin(known, listed), [each for each in listed if each not in list(known)]
    if absent or not kept.any():
        raise InputError(
            f"There is no {name} {absent[0] if absent else 'in an empty list'}. Choose from: "
            f"{', '.join(f'{each:g}' for each in np.unique(known))}."
        )
    return kept.nonzero()[0]
