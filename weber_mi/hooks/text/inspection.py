"""What `lm.inspect` returns, and its page. figures/templates/inspection.html has the markup."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.arguments import explaining
from weber_mi.core.estimates import NextNumber
from weber_mi.core.lens import Lens
from weber_mi.figures.cells import amount, compact, short_name, visible
from weber_mi.figures.page import template
from weber_mi.hooks.text import views
from weber_mi.hooks.text.probing import MagnitudeProbes

_INFORMATIVE = 0.75
"""A decoded magnitude is coloured only if the probe's error is below this share of guessing's."""
_MOST_NUMERALS = 5


@explaining
@dataclass(frozen=True, eq=False)
class Inspection:
    """What happens inside a model on one text or two. It shows itself in a notebook, offline.

    Args:
        layer: The layer that the page opens on, where the probe's held-out error is least.
        magnitudes: A row for each `text`, magnitude in it and `layer`. It is `written` so, has that
            `value`, and is read at its last token's `position`. `decoded` is the linear probe's
            reading, in the variable's base unit. `error` is the probe's median held-out error on
            magnitudes of that form, and `guessing` that of a constant answer. They are factors or,
            on a narrow range such as years, differences. Where that error would not apply,
            `decoded` is empty and `not_decoded` says why.
        errors: Those errors for each `layer` and `form` of magnitude, on `n` sentences.
        lens: The logit lens of the texts.
        next_number: The distribution of the numeral that follows each text.
        text: The first text, which the fields below are about.
        tokens: Its tokens.
        read: The position at which its first magnitude is read, and would be steered.
        projection: Every token's reading on the probe's scale, less the fitted magnitudes' mean.
            It means something only at the tokens that `magnitudes` decodes.
        attention: The attention patterns. They are NaN for a block that has none.
        blocks: Those whose attention is drawn.
        second: The inspection of the second text, if there is one.

    Example:
        >>> seen = lm.inspect("It happened in 1750.", "years")
        >>> at_best = seen.magnitudes.query("layer == @seen.layer")[["decoded", "error"]]
    """

    layer: int
    magnitudes: pd.DataFrame = field(repr=False)
    errors: pd.DataFrame = field(repr=False)
    lens: Lens = field(repr=False)
    next_number: NextNumber = field(repr=False)
    text: str
    tokens: list[str]
    read: int | None
    projection: Float[np.ndarray, "token layer"] = field(repr=False)
    attention: Float[np.ndarray, "block head query key"] = field(repr=False)
    blocks: Sequence[int] = field(repr=False)
    second: "Inspection | None" = field(repr=False)
    _probes: MagnitudeProbes = field(repr=False)
    _model: str = field(repr=False)

    @property
    def logarithmic(self) -> bool:
        """Whether the probes read the log of the magnitude, so that their errors are factors."""
        return self._probes.logarithmic

    @property
    def table(self) -> pd.DataFrame:
        """The decoded magnitudes by token and layer. A token that is no magnitude has none."""
        own = self.magnitudes[self.magnitudes["text"] == self.text]
        decoded = np.full(self.projection.shape, np.nan)
        decoded[own["position"].astype(int), own["layer"].astype(int)] = own["decoded"]
        index = pd.MultiIndex.from_tuples(enumerate(self.tokens), names=["position", "token"])
        return pd.DataFrame(decoded, index).rename_axis(columns="layer")

    def html(self) -> str:
        """Draw the view as a page that needs no network.

        Returns:
            The page's HTML.

        Example:
            >>> page = lm.inspect("It happened in 1750.", "years").html()
        """
        return _page(self, self._probes, self._model)

    def save(self, path: str | Path) -> None:
        """Write the view to an HTML file.

        Args:
            path: The file, which is replaced if it exists.

        Example:
            >>> lm.inspect("It happened in 1750.", "years").save("inspection.html")
        """
        Path(path).expanduser().write_text(self.html(), "utf-8")

    def _repr_html_(self) -> str:
        return views.framed(self.html(), 56)


class _Cell(NamedTuple):
    """One token at one layer. `decoded` is empty unless the token ends a decoded magnitude."""

    prediction: str
    probability: float
    tooltip: str
    decoded: str = ""
    colour: str = ""
    is_dark: bool = False


def _page(seen: Inspection, probes: MagnitudeProbes, model: str) -> str:
    """Render the page of one text, or of two side by side."""
    texts = [seen, seen.second] if seen.second else [seen]
    attention = views.Embedded()
    values = probes.items["value"]
    return template("inspection.html").render(
        model=short_name(model),
        opening=seen.layer,
        layers=range(seen.projection.shape[1]),
        texts=[_of_text(one, probes, attention) for one in texts],
        errors=_errors_by_layer(probes),
        probe={
            "values": values.nunique(),
            "low": amount(values.min()),
            "high": amount(values.max()),
            "unit": probes.base_unit,
            "held_out": probes.held_out,
            "gradient": ", ".join(_colour(share) for share in np.linspace(0, 1, 9)),
        },
        lens_note=seen.lens.note,
        first_digit_only=seen.lens.first_digit_only,
        next_number=b64encode(_next_number_picture(seen)).decode(),
        library=attention.library,
    )


def _next_number_picture(seen: Inspection) -> bytes:
    # Imported here, so that loading a model doesn't load matplotlib.
    from weber_mi.figures import style
    from weber_mi.figures.numerals import next_number_figure

    return style.encoded(next_number_figure(seen.next_number), "png")


def _of_text(seen: Inspection, probes: MagnitudeProbes, attention: views.Embedded) -> dict:
    lens = {name: table[table["text"] == seen.text] for name, table in seen.lens.tables().items()}
    magnitudes = seen.magnitudes[seen.magnitudes["text"] == seen.text]
    decoded = magnitudes.dropna(subset="decoded")
    last = lens["lens"].query("layer == layer.max() and position == position.max()")
    return {
        "text": seen.text,
        "tokens": list(map(compact, seen.tokens)),
        "magnitude_positions": set(decoded["position"]),
        "cells": _cells(lens["lens"], decoded, probes),
        "answer": list(zip(map(visible, last["token"]), last["probability"], strict=True)),
        "mass": lens["lens_mass"]["mass"].tolist(),
        "numerals": _likeliest_numerals(lens["lens_numerals"]),
        "readings": _readings(decoded, probes),
        "not_decoded": magnitudes.query("not_decoded != ''").drop_duplicates("position"),
        "attention": list(_attention(seen, attention)),
    }


def _cells(
    predictions: pd.DataFrame, decoded: pd.DataFrame, probes: MagnitudeProbes
) -> dict[tuple[int, int], _Cell]:
    """Fill the grid, by layer and position."""
    tops: dict[tuple[int, int], list[tuple[str, float]]] = {}
    for row in predictions.itertuples():
        tops.setdefault((row.layer, row.position), []).append((row.token, row.probability))
    cells = {}
    for place, top in tops.items():
        tooltip = "\n".join(f"{probability:.1%}  {visible(token)}" for token, probability in top)
        token, probability = top[0]
        cells[place] = _Cell(compact(token), probability, tooltip)

    on_scale = np.log if probes.logarithmic else np.asarray
    low, high = on_scale(probes.items["value"].agg(["min", "max"]).to_numpy(float))
    for row in decoded.itertuples():
        cell = cells[row.layer, row.position]._replace(decoded=amount(row.decoded))
        if on_scale(row.error) < _INFORMATIVE * on_scale(row.guessing):
            share = float(np.clip((on_scale(row.decoded) - low) / (high - low), 0, 1))
            cell = cell._replace(colour=_colour(share), is_dark=share < 0.6)
        cells[row.layer, row.position] = cell
    return cells


def _colour(share: float) -> str:
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    return to_hex(colormaps["viridis"](share))


def _error_text(error: float, probes: MagnitudeProbes) -> str:
    if np.isnan(error):
        return "unknown"
    return f"\N{MULTIPLICATION SIGN}{error:.2f}" if probes.logarithmic else f"±{amount(error)}"


def _errors_by_layer(probes: MagnitudeProbes) -> dict[int, str]:
    overall = probes.errors[probes.errors["form"] == "all"]
    return {row.layer: _error_text(row.error, probes) for row in overall.itertuples()}


def _readings(decoded: pd.DataFrame, probes: MagnitudeProbes) -> dict[int, list[dict[str, str]]]:
    """Word each layer's decoded magnitudes, with their errors."""
    by_layer: dict[int, list[dict[str, str]]] = {}
    for row in decoded.itertuples():
        reading = {
            "written": row.written,
            "decoded": f"{amount(row.decoded)} {probes.base_unit}".strip(),
            "error": _error_text(row.error, probes),
            "guessing": _error_text(row.guessing, probes),
        }
        by_layer.setdefault(row.layer, []).append(reading)
    return by_layer


def _likeliest_numerals(numerals: pd.DataFrame) -> dict[int, list[tuple[str, float]]]:
    """List each layer's likeliest numerals, with their shares of all numerals' probability."""
    by_layer = {}
    for layer, distribution in numerals.groupby("layer"):
        top = distribution.nlargest(_MOST_NUMERALS, "probability")
        shares = top["probability"] / (distribution["probability"].sum() or 1)
        by_layer[layer] = list(zip(top["value"].map("{:.0f}".format), shares, strict=True))
    return by_layer


def _attention(seen: Inspection, embedded: views.Embedded) -> Iterator[dict[str, Any]]:
    """Draw each chosen block's patterns. The one nearest the opening layer is open."""
    from circuitsvis.attention import attention_patterns

    labels = views.labels(seen.tokens)
    nearest = min(seen.blocks, key=lambda block: abs(block - seen.layer), default=None)
    for block in seen.blocks:
        heads = np.nan_to_num(seen.attention[block].astype(float)).round(3)
        markup = embedded.markup(attention_patterns(labels, heads))
        yield {"block": block, "markup": markup, "open": block == nearest}
