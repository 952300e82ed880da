"""The points that a view of activations draws, and the ways in which they can be coloured."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.colors import to_hex
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError, unknown
from weber_mi.core.scales import COVARIATE
from weber_mi.core.tabular import CLASHING
from weber_mi.core.task_states import TaskStates
from weber_mi.figures import style
from weber_mi.files.numbers import numerals_in
from weber_mi.stats.components import inner_products
from weber_mi.stimuli.openings import BY_SENTENCE

Color: TypeAlias = str | Sequence[Any] | np.ndarray | pd.Series | Callable[[pd.DataFrame], Any]
MOST_CATEGORIES = 20
_BOOKKEEPING = [
    "item", "carrier", "text", "value", "sentence", "start", "end", "token", "position", "n_tokens",
    "row",
]  # fmt: skip
"""The columns of `Activations.probes` that are no condition of the user's."""
_SPELLINGS = {"n_tokens": "token_count", "tokens": "token_count", "magnitude": "value"}


class Points:
    """A point for each item, or for each sentence where a condition differs between its sentences.

    Args:
        data: What was measured. Of distances, only inner products are known.
        color: A column of `data.probes` by which the points will be coloured, if it is one.
    """

    def __init__(
        self, data: Activations | Distances | TaskStates, color: Color | None = None
    ) -> None:
        self.data = data
        self.sentences_per_point = 1
        if isinstance(data, TaskStates):
            self.layers = list(data.layers)
            self.table = data.table.reset_index(drop=True)
            return
        self.layers = data.layer_numbers.tolist()
        self.table = data.items.reset_index(drop=True)
        if isinstance(data, Activations):
            self._add_sentences(data, color)

    def _add_sentences(self, data: Activations, color: Color | None) -> None:
        sentences = data.probes
        conditions = [name for name in sentences if name not in (*_BOOKKEEPING, *self.table)]
        if isinstance(color, str) and color in ("carrier", "sentence", "position"):
            conditions.append(color)
        by_item = sentences.groupby("item")
        varies = any(by_item[name].nunique(dropna=False).max() > 1 for name in conditions)
        is_for_sentences = np.shape(color) == (len(sentences),)  # type: ignore[arg-type]
        # A user's own prompts are no interchangeable carriers.
        if varies or is_for_sentences or data.domain == "texts":
            of_items = self.table.drop(columns=sentences.columns, errors="ignore")
            self.table = sentences.join(of_items, on="item").reset_index(drop=True)
            return
        self.sentences_per_point = data.states.shape[2]
        first = by_item.head(1).filter(["sentence", *conditions]).reset_index(drop=True)
        self.table = self.table.join(first)
        if "n_tokens" in sentences:
            self.table["n_tokens"] = by_item["n_tokens"].max().to_numpy()

    def layer_or_middle(self, layer: int | None) -> int:
        """Check a layer's number. The default is the middle one of those measured."""
        if layer is None:
            return self.layers[len(self.layers) // 2]
        if layer not in self.layers:
            raise InputError(
                f"There is no layer {layer}. Choose from: {', '.join(map(str, self.layers))}."
            )
        return layer

    def activations(self, layer: int) -> Float[np.ndarray, "point width"]:
        """Give each point's activation. An item's is the mean over its sentences."""
        assert not isinstance(self.data, Distances)
        states = self.data.states[self.layers.index(layer)]
        states = states.reshape(len(self.table), self.sentences_per_point, -1)
        return states.mean(axis=1, dtype=np.float64)

    def gram(self, layer: int) -> Float[np.ndarray, "point point"]:
        """Compute the inner products of the centred points."""
        if isinstance(self.data, Distances):
            return inner_products(self.data.euclidean[self.layers.index(layer)].astype(float) ** 2)
        states = self.activations(layer)
        states -= states.mean(axis=0)
        return states @ states.T

    def conditions(self) -> dict[str, pd.Series]:
        """List all that the points can be coloured by, under its name."""
        table = self.table
        named = {}
        if "value" in table:
            named["value"] = table["value"]
            named["last_digit"] = _last_digits(table)
        if "n_tokens" in table:
            named["token_count"] = table["n_tokens"]
        hidden = [*_BOOKKEEPING, "log", "logit", "slot", "part"]
        for column in table:
            name = str(column)
            if (name == "carrier" or name not in hidden) and not name.startswith(BY_SENTENCE):
                named[name.removeprefix(COVARIATE)] = table[column]
        return named

    def colouring(self, color: Color) -> "Colouring":
        """Colour the points by a condition's name, a value for each, or a function of the table."""
        if isinstance(color, str):
            conditions = self.conditions()
            known = {**{str(name): self.table[name] for name in self.table}, **conditions}
            name = color if color in known else re.sub("[ -]", "_", color)
            name = f"{name}{CLASHING}" if f"{name}{CLASHING}" in known else name
            name = _SPELLINGS.get(name, name) if name not in conditions else name
            if name not in known:
                raise unknown("color", color, conditions)
            return colouring_of(name, known[name])
        given = color(self.table.copy()) if callable(color) else color
        if np.ndim(given) != 1 or len(given) != len(self.table):
            raise InputError(
                f"`color` must be a name, or a value for each of the {len(self.table)} points."
            )
        is_reordered = "row" in self.table and not self.table["row"].is_monotonic_increasing
        if is_reordered and not callable(color):
            raise InputError(
                "The activations are sorted by value, and your prompts are not, so the order of "
                "these colours is ambiguous. Give a column's name, or a function of the table, "
                'such as color=lambda table: table["value"] > 20.'
            )
        own = getattr(color, "name" if isinstance(color, pd.Series) else "__name__", None)
        label = own if isinstance(own, str) and own not in ("<lambda>", "value") else "condition"
        return colouring_of(label, pd.Series(list(given)))


def _last_digits(table: pd.DataFrame) -> pd.Series:
    """Find each numeral's last digit. A number word has that of its value in digits."""
    has_units = "unit" in table and table["unit"].nunique() > 1
    if not has_units and (table["value"] % 1 == 0).all():
        return table["value"].abs() % 10
    numerals = table["text"].astype(str).map(numerals_in)
    last = numerals.map(lambda written: float(written[0][-1]) if written else np.nan)
    return last.fillna(last.groupby(table["value"]).transform("first"))


class Colouring(NamedTuple):
    """`values` are numbers on a colour scale or, if there are `levels`, indices into those."""

    name: str
    values: Float[np.ndarray, " point"]
    levels: list[str]
    colours: list[str]
    logarithmic: bool = False

    @property
    def label(self) -> str:
        return self.name.replace("_", " ")


def suits_a_log_axis(values: Float[np.ndarray, " point"]) -> bool:
    """Tell whether some values span a wide range, and crowd at its lower end."""
    low, median, high = np.nanquantile(values, [0, 0.5, 1])
    return bool(high > 30 * low > 0 and median < high / 3)


def can_colour(column: pd.Series) -> bool:
    """Tell whether a condition is numeric, or has few enough categories to tell apart."""
    return is_numeric_dtype(column) or column.astype(str).nunique() <= MOST_CATEGORIES


def colouring_of(name: str, column: pd.Series) -> Colouring:
    """Put a condition on a colour scale or, if it has few levels, give each its own colour."""
    is_number = is_numeric_dtype(column) and not is_bool_dtype(column)
    if is_number and (name == "value" or column.nunique() > 10):
        values = column.to_numpy(float, na_value=np.nan)
        return Colouring(name, values, [], [], suits_a_log_axis(values))
    if not can_colour(column):
        raise InputError(
            f"{name!r} has over {MOST_CATEGORIES} categories, too many to colour. Group them."
        )
    if is_number:
        codes, numbers = pd.factorize(column, sort=True)
        levels = [f"{number:.10g}" for number in numbers]
    else:
        codes, names = pd.factorize(column.dropna().astype(str).reindex(column.index))
        levels = [str(level) or "none" for level in names]
    if name == "last_digit":
        colours = [to_hex(colormaps["tab10"](int(level))) for level in levels]
    elif len(levels) <= len(style.COLOURS):
        colours = list(style.COLOURS[: len(levels)])
    else:
        palette = colormaps["tab10" if len(levels) <= 10 else "tab20"]
        colours = [to_hex(palette(index)) for index in range(len(levels))]
    if (codes < 0).any():
        codes = np.where(codes < 0, len(levels), codes)
        return Colouring(name, codes, [*levels, "missing"], [*colours, "#bbbbbb"])
    return Colouring(name, codes, levels, colours)
