"""`wm.explore`: one interactive view of the manifold, the RDM and the spectrum, layer by layer."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from plotly.offline import get_plotlyjs
from scipy.spatial.distance import squareform

from weber_mi.core.activations import METRICS, Activations, Distances, Metric, rdm
from weber_mi.core.arguments import explaining
from weber_mi.core.errors import InputError, unknown
from weber_mi.experiments.scale.accounts import ACCOUNTS, Account, covariate_accounts, predictions
from weber_mi.experiments.views.points import Color, Colouring, Points, can_colour, colouring_of
from weber_mi.figures.cells import short_name
from weber_mi.figures.page import template
from weber_mi.hooks.text.views import framed
from weber_mi.stats.components import Scores, aligned, principal_components
from weber_mi.stats.linked import Pairs
from weber_mi.stats.mantel import spearman
from weber_mi.stats.periodicity import is_evenly_spaced, peaks, spectrum
from weber_mi.stimuli.domain import PAPER_SEED

MOST_POINTS = 2_000
MOST_POINTS_TIMES_LAYERS = 100_000
MOST_IN_RDM = 300
"""An RDM of more items shows this many of them, which is as many as its panel has pixels."""
Measured = Activations | Distances


@explaining
@dataclass(frozen=True, eq=False)
class Explorer:
    """An interactive view of activations, from `wm.explore`. It shows itself in a notebook.

    Args:
        table: A row for each `model`, `layer` and point (`text`, `value`), with its first three
            principal components `pc1` to `pc3`, and the `x`, `y` and `z` at which it is drawn.
        variance: A row for each `model` and `layer`, with the share that each component explains.
        spectrum: A row for each `model`, `layer` and `period`, with its `power`. It is empty
            unless the values are evenly spaced.

    Example:
        >>> view = wm.explore(lm.capture(wm.probes("years")))
        >>> explained = view.variance[["layer", "pc1", "pc2", "pc3"]]
    """

    table: pd.DataFrame = field(repr=False)
    variance: pd.DataFrame = field(repr=False)
    spectrum: pd.DataFrame = field(repr=False)
    _drawn: dict[str, Any] = field(repr=False)

    def html(self) -> str:
        """Draw the view as a page that neither fetches nor sends anything.

        Returns:
            The page's HTML, with plotly's library inside it.

        Example:
            >>> page = wm.explore(lm.capture(wm.probes("years"))).html()
        """
        return template("explorer_page.html").render(title=self._drawn["name"], body=markup([self]))

    def save(self, path: str | Path) -> None:
        """Write the view to one HTML file.

        Args:
            path: The file, which is replaced if it exists.

        Example:
            >>> wm.explore(lm.capture(wm.probes("years"))).save("years.html")
        """
        Path(path).expanduser().write_text(self.html(), "utf-8")

    def _repr_html_(self) -> str:
        return framed(self.html(), 56)


def markup(views: Sequence[Explorer]) -> str:
    """Render some views as part of a page, with a menu if there are several."""
    datasets = [view._drawn for view in views]
    return template("explorer.html").render(datasets=datasets, plotly=get_plotlyjs())


def explore(
    activations: Measured | Sequence[Measured],
    beside: Measured | None = None,
    *,
    baseline: Measured | None = None,
    layer: int | None = None,
    color: Color = "value",
    hypothesis: str | Account | Mapping[str, Account] | None = None,
    metric: Metric = "cosine",
) -> Explorer:
    """Explore how magnitudes are laid out in a model, with a slider over its layers.

    The view has the manifold in its first three principal components, turned at each layer to match
    the last; the RDM beside a hypothesis's; and, for evenly spaced values, the Fourier spectrum.
    A point is an item's mean over its sentences, unless your conditions differ between those.
    It takes up to 2,000 points, and 100,000 points times layers. An RDM shows up to 300 items.

    Args:
        activations: From `lm.capture`, or its distances. A list of two is shown side by side.
        beside: A second model's activations on the same probes. If its layers are others, each of
            the first model's is shown with the one at the same relative depth.
        baseline: The same for a randomly initialised model, from `wm.load(name, untrained=seed)`.
        layer: The layer to open on. By default, the middle one.
        color: What the points are coloured by at first: "value", "last_digit", "token_count",
            "unit" or any column of yours. Or a value for each point, or a function of their table.
        hypothesis: The RDM to open with, such as "log" or "helix". Or your own, as `wm.rivals`
            takes them: one function, or several by name.
        metric: The RDM's distance: "cosine" or "euclidean".

    Returns:
        An `Explorer`, which a notebook displays, and whose `save(path)` writes an HTML file.

    Example:
        >>> numbers = wm.probes(wm.Domain(name="n", items=range(1, 41), carriers=["It is {x}."]))
        >>> untrained = wm.load("gpt2", untrained=0).capture(numbers)
        >>> view = wm.explore(lm.capture(numbers), untrained, color="last_digit")
    """
    given = [activations] if isinstance(activations, Measured) else list(activations)
    models = [Points(data, color) for data in _checked([*given, beside, baseline], metric)]
    first = models[0]
    _require_showable(models)
    start = first.layers.index(first.layer_or_middle(layer))
    colourings = _colourings(first, color)
    rdm_items, shown = _rdm_items(first.data)  # type: ignore[arg-type]
    hypotheses = _hypotheses(rdm_items, hypothesis)

    laid_out: list[_Model] = []
    for points, name in zip(models, _names(models), strict=True):
        rows = _matching_rows(first.layers, points.layers)
        reference = laid_out[0].drawn[start] if laid_out else None
        laid_out.append(_Model(points, name, rows, start, reference))
    drawn = {
        "name": first.data.domain,
        "start": start,
        "metric": metric,
        "hover": _hover_texts(first),
        "colourings": list(map(_colouring_data, colourings)),
        "items": _distinct_labels(rdm_items["text"]),
        "itemCount": len(first.data.in_digits().items),  # type: ignore[union-attr]
        "hypotheses": [{"name": name, **_packed(gaps)} for name, gaps in hypotheses.items()],
        "models": [model.data(shown, metric, list(hypotheses.values())) for model in laid_out],
    }
    tables = zip(*(model.tables() for model in laid_out), strict=True)
    points_table, variance, spectra = (pd.concat(parts, ignore_index=True) for parts in tables)
    return Explorer(points_table, variance, spectra, drawn)


def _checked(given: Sequence[Measured | None], metric: str) -> list[Measured]:
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    models = [data for data in given if data is not None]
    if not 1 <= len(models) <= 2 or not all(isinstance(data, Measured) for data in models):
        raise InputError(
            "wm.explore shows the `Activations` or `Distances` of one model, or two. Get them from "
            "lm.capture(wm.probes(domain)), or from a table of prompts with a column `value`."
        )
    if len(models) == 2 and len(models[0].items) != len(models[1].items):
        # A baseline is often not shown the number words.
        return [data.in_digits() for data in models]
    return models


def _require_showable(models: Sequence[Points]) -> None:
    for points in models:
        count = len(points.table)
        if count > MOST_POINTS or count * len(points.layers) > MOST_POINTS_TIMES_LAYERS:
            raise InputError(
                f"That is {count:,} points at {len(points.layers)} layers. The view takes "
                f"{MOST_POINTS:,} points, and {MOST_POINTS_TIMES_LAYERS:,} points times layers. "
                "Keep some with activations.select(value=..., layer=...)."
            )
        if len(points.data.in_digits().items) < 3:  # type: ignore[union-attr]
            raise InputError("The view needs at least three magnitudes. Capture more.")
        if list(points.table["text"]) != list(models[0].table["text"]):
            raise InputError("The two models were shown different items. Capture the same probes.")


def _names(models: Sequence[Points]) -> list[str]:
    """Name the models as briefly as tells them apart."""
    full = [points.data.model for points in models]
    for names in (list(map(short_name, full)), full):
        if len(set(names)) == len(names):
            return names
    return [f"{short_name(name)} ({number})" for number, name in enumerate(full, 1)]


def _matching_rows(layers: Sequence[int], others: Sequence[int]) -> list[int]:
    """Find the other model's row for each layer: the same layer, or that at the same depth."""
    if list(layers) == list(others):
        return list(range(len(layers)))
    is_a_selection = list(layers) != list(range(len(layers)))
    if is_a_selection and set(layers) <= set(others):
        return [others.index(layer) for layer in layers]
    depths = np.array(layers) / (max(layers) or 1)
    other_depths = np.array(others) / (max(others) or 1)
    return abs(depths[:, None] - other_depths).argmin(axis=1).tolist()


class _Model:
    """One model's components and spectra. `rows` has its row for each step of the slider."""

    def __init__(
        self, points: Points, name: str, rows: list[int], start: int, reference: Scores | None
    ) -> None:
        self.points = points
        self.name = name
        self.rows = rows
        values = points.table["value"].to_numpy(float)
        in_digits = np.arange(len(values))
        if "format" in points.table and (points.table["format"] == "digits").any():
            in_digits = np.flatnonzero(points.table["format"] == "digits")
        # Points with one value are averaged for the spectrum.
        distinct, value_of = np.unique(values[in_digits], return_inverse=True)
        self.components = []
        self.spectra = []
        for layer in points.layers:
            gram = points.gram(layer)
            self.components.append(principal_components(gram, 3, values))
            if is_evenly_spaced(distinct):
                by_value = _mean_by_group(gram[np.ix_(in_digits, in_digits)], value_of)
                self.spectra.append(spectrum(by_value, distinct))
        self.drawn = aligned([part.scores for part in self.components], rows[start], reference)

    def data(self, shown: Int[np.ndarray, " item"], metric: Metric, gaps: list[Pairs]) -> dict:
        """Gather what the page's script draws of this model."""
        layers = []
        for row, layer in enumerate(self.points.layers):
            distances = _distances(self.points.data, row, shown, metric)  # type: ignore[arg-type]
            rho = spearman(distances, np.array(gaps)) if gaps else np.empty(0)
            layers.append(
                {
                    "number": layer,
                    "xyz": self.drawn[row].T.round(3).tolist(),
                    "reach": float(abs(self.drawn[row]).max()) or 1,
                    "shares": self.components[row].shares.round(4).tolist(),
                    "rdm": _packed(distances),
                    "rho": [f"{r:z.2f}" if np.isfinite(r) else "undefined" for r in rho],
                }
            )
            if self.spectra:
                layers[-1]["power"] = self.spectra[row].power.round(5).tolist()
                layers[-1]["peaks"] = peaks(self.spectra[row])
        frequency = self.spectra[0].frequency.tolist() if self.spectra else []
        return {"name": self.name, "rows": self.rows, "layers": layers, "frequency": frequency}

    def tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Make this model's rows of the `Explorer`'s three tables."""
        names = ["pc1", "pc2", "pc3"]
        labels = self.points.table[["text", "value"]]
        points = []
        variance = []
        spectra = [pd.DataFrame(columns=["model", "layer", "period", "power"])]
        for row, layer in enumerate(self.points.layers):
            place = {"model": self.name, "layer": layer}
            scores, shares = self.components[row]
            coordinates = zip([*names, "x", "y", "z"], [*scores.T, *self.drawn[row].T], strict=True)
            points.append(pd.DataFrame({**place, **labels, **dict(coordinates)}))
            variance.append(place | dict(zip(names, shares, strict=True)))
            if self.spectra:
                frequency, power = self.spectra[row]
                spectra.append(pd.DataFrame({**place, "period": 1 / frequency, "power": power}))
        return pd.concat(points), pd.DataFrame(variance), pd.concat(spectra[1:] or spectra)


def _mean_by_group(
    gram: Float[np.ndarray, "point point"], groups: Int[np.ndarray, " point"]
) -> Float[np.ndarray, "group group"]:
    """Turn points' inner products into those of their groups' means."""
    by_rows = pd.DataFrame(gram).groupby(groups).mean()
    return by_rows.T.groupby(groups).mean().to_numpy()


def _rdm_items(data: Measured) -> tuple[pd.DataFrame, Int[np.ndarray, " item"]]:
    """Choose the RDM's items in rising order, with their numbers. Number words are left out.

    Of too many, one is drawn from each run of neighbours. Every nth would alias a period.
    """
    items = data.in_digits().items.reset_index(drop=True)
    if isinstance(data, Activations) and "n_tokens" in data.probes:
        items = items.assign(n_tokens=data.probes.groupby("item")["n_tokens"].max())
    rising = items["value"].to_numpy().argsort(kind="stable")
    if len(rising) > MOST_IN_RDM:
        rng = np.random.default_rng(PAPER_SEED)
        rising = np.array([rng.choice(run) for run in np.array_split(rising, MOST_IN_RDM)])
    return items.iloc[rising].reset_index(drop=True), rising


def _distances(data: Measured, row: int, shown: Int[np.ndarray, " item"], metric: Metric) -> Pairs:
    """Measure the RDM of the items that are shown. A cosine with a zero vector is NaN."""
    if isinstance(data, Distances):
        matrix = squareform(data.by(metric)[row], checks=False)
        return squareform(matrix[np.ix_(shown, shown)], checks=False)
    with np.errstate(invalid="ignore"):
        return rdm(data.states[row, shown].mean(axis=1, dtype=np.float64), metric)


def _hypotheses(
    items: pd.DataFrame, chosen: str | Account | Mapping[str, Account] | None
) -> dict[str, Pairs]:
    """Predict each hypothesis's RDM, with the chosen one first. Several terms weigh alike."""
    own: Mapping[str, Account] = {}
    if isinstance(chosen, Mapping):
        own = chosen
    elif callable(chosen):
        own = {getattr(chosen, "__name__", "yours").replace("<lambda>", "yours"): chosen}
    # A power and a spline are nothing until they are fitted, which `wm.rivals` does.
    built_in = {name: ACCOUNTS[name] for name in ACCOUNTS if name not in ("power", "spline", *own)}
    rdms = {}
    every = {**own, **built_in, **covariate_accounts(items)}
    for name, alternatives in predictions(items, every).items():
        for label, terms in alternatives.items():
            scaled = terms / terms.max(axis=1, keepdims=True)
            rdms[f"{name} {label}".strip()] = terms[0] if len(terms) == 1 else scaled.mean(axis=0)
    if isinstance(chosen, str) and chosen not in rdms:
        raise unknown("hypothesis", chosen, rdms)
    first = chosen if isinstance(chosen, str) else "log"
    return {first: rdms[first], **rdms} if first in rdms and not own else rdms


def _packed(distances: Pairs) -> dict[str, Any]:
    """Round distances to a byte each, which is all that a picture needs. 255 stands for none."""
    known = distances[np.isfinite(distances)]
    low = float(known.min()) if len(known) else 0.0
    step = float(np.ptp(known)) / 254 if len(known) else 0.0
    levels = np.nan_to_num(np.rint((distances - low) / (step or 1)), nan=255).astype(np.uint8)
    return {"low": low, "step": step, "bytes": b64encode(levels.tobytes()).decode()}


def _colourings(points: Points, color: Color) -> list[Colouring]:
    """List the chosen colouring, and then every condition that tells some points apart."""
    chosen = points.colouring(color)
    others = [
        colouring_of(name, column)
        for name, column in points.conditions().items()
        if name != chosen.name and can_colour(column) and _is_worth_offering(name, column)
    ]
    return [chosen, *others]


def _is_worth_offering(name: str, column: pd.Series) -> bool:
    known = column.dropna().astype(str)
    return known.nunique() > 1 or (name in ("token_count", "unit") and bool((known != "").any()))


def _colouring_data(colouring: Colouring) -> dict[str, Any]:
    values = np.log10(colouring.values) if colouring.logarithmic else colouring.values
    return {
        "name": colouring.name,
        "label": colouring.label,
        "values": [value if np.isfinite(value) else None for value in values.tolist()],
        "levels": colouring.levels,
        "colours": colouring.colours,
        "logarithmic": colouring.logarithmic,
    }


def _hover_texts(points: Points) -> list[str]:
    """Write each point's label in plotly's markup, in which the user's text is escaped."""
    texts = []
    for row in points.table.to_dict("records"):
        lines = [f"<b>{_plain(row['text'], 60)}</b>"]
        if isinstance(sentence := row.get("sentence"), str):
            lines += [_plain(line, 60) for line in wrap(sentence, 60)[-8:]]
        if points.sentences_per_point > 1:
            lines.append(f"<i>the mean of {points.sentences_per_point} sentences</i>")
        texts.append("<br>".join(lines))
    return texts


def _distinct_labels(texts: pd.Series) -> list[str]:
    """Label the RDM's rows. plotly would merge two rows that have one label."""
    labels = texts.map(lambda text: _plain(text, 24))
    repeats = labels.groupby(labels).cumcount()
    return [f"{x} ({n + 1})" if n else x for x, n in zip(labels, repeats, strict=True)]


def _plain(text: object, width: int) -> str:
    line = str(text)
    shortened = line if len(line) <= width else f"{line[: width - 1]}\N{HORIZONTAL ELLIPSIS}"
    return escape(shortened, quote=False)
