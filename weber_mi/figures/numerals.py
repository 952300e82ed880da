"""Draw the distribution of the numeral that a model writes next, and the logit lens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from weber_mi.core.errors import InputError
from weber_mi.core.estimates import NextNumber
from weber_mi.core.lens import Lens
from weber_mi.figures import style
from weber_mi.figures.cells import compact

MOST_TEXTS = 6
"""More prompts than this get their quartiles, and a lens of more texts only its numerals' mass."""
_MOST_POSITIONS = 12
_MOST_BARS = 60
_APART = 10
_FAINT = 0.05
"""Where numerals have less probability than this, their quartiles say little."""
_TAIL = 0.02
"""The share of a distribution that may lie beyond each end of its axis."""


def _ending(text: str, width: int) -> str:
    """Shorten a text from its beginning, since its end is what the model continues."""
    line = " ".join(text.split())
    return line if len(line) <= width else f"\N{HORIZONTAL ELLIPSIS}{line[1 - width :]}"


def _bins(distributions: Sequence[pd.DataFrame]) -> tuple[Float[np.ndarray, " edge"], bool]:
    """Choose bins for the bulk of some distributions, and say whether they are logarithmic.

    Single values would mislead, since an unlikely numeral that was sampled stands for many.
    """
    ends = []
    for table in distributions:
        table = table.sort_values("value")
        if table["probability"].sum() > 0:
            reached = table["probability"].cumsum() / table["probability"].sum()
            places = reached.searchsorted([_TAIL, 1 - _TAIL]).clip(max=len(table) - 1)
            ends += table["value"].iloc[places].tolist()
    low = min(ends, default=0)
    high = max(ends, default=9)
    if high <= 10 and any(end % 1 for end in ends) and high > low:
        return np.linspace(low, high, _MOST_BARS // 2 + 1), False
    if high - low <= _MOST_BARS or high < 20 * low:
        width = np.ceil((high - low + 1) / _MOST_BARS)
        return np.arange(np.floor(low) - 0.5, high + width + 0.5, width), False
    # The edges lie between whole numbers, so that no bin is empty for want of one.
    edges = np.geomspace(max(low, 1), high + 1, _MOST_BARS * 2 // 3)
    return np.unique(np.ceil(edges)) - 0.5, True


def _draw_histogram(
    ax: Axes, table: pd.DataFrame, bins: tuple[np.ndarray, bool], index: int, label: str = ""
) -> None:
    """Draw the `probability` of the `value`s in each bin, as the series of that index."""
    edges, logarithmic = bins
    values = table["value"]
    if logarithmic and edges[0] < 1:
        # Zero has no place on a log axis, so it joins the first bin.
        values = values.clip(lower=1)
    heights, _ = np.histogram(values, edges, weights=table["probability"])
    colour = style.series(index)["color"]
    ax.stairs(heights, edges, fill=True, color=colour, alpha=0.55 if label else 0.9, label=label)
    ax.set(xlabel="next numeral", ylabel="probability")
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    if logarithmic:
        style.log_axis(ax, "x")
    elif np.ptp(edges) > 3 and (edges % 1 == 0.5).all():
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))


@style.applied()
def next_number_figure(result: NextNumber, ax: Axes | None = None) -> style.AnyFigure:
    """Draw each prompt's distribution in a panel of its own, or all of them in the user's `ax`."""
    prompts = result.table.reset_index(drop=True)
    tables = [result.distribution[result.distribution["prompt"] == row] for row in prompts.index]
    if len(prompts) > MOST_TEXTS:
        return _quartiles_figure(prompts, ax)
    bins = _bins(tables)
    if ax is not None:
        for index, row in enumerate(prompts.itertuples()):
            label = f"{_ending(row.prompt, 40)} ({row.mass:.0%} numerals)"
            _draw_histogram(ax, tables[index], bins, index, f" {label}")
        ax.legend(fontsize=8)
        return style.figure_of(ax)
    figure = style.Figure(figsize=(6.4, 1.7 * len(prompts) + 0.6), layout="constrained")
    # Prompts whose answers are of another order of size would squeeze each other into one bar.
    shares_axis = not prompts["q25"].max() > _APART * max(prompts["q75"].min(), 1)
    axes = figure.subplots(len(prompts), squeeze=False, sharex=shares_axis)[:, 0]
    for index, (panel, row) in enumerate(zip(axes, prompts.itertuples(), strict=True)):
        own_bins = bins if shares_axis else _bins([tables[index]])
        _draw_histogram(panel, tables[index], own_bins, index)
        summary = f"P(numeral) = {row.mass:.1%}"
        if row.mass > 0:
            panel.axvspan(row.q25, row.q75, color="#ececec", zorder=0)
            summary += f", median {row.median:.10g}, quartiles {row.q25:.10g} and {row.q75:.10g}"
        panel.set_title(f"{_ending(row.prompt, 80)}\n{summary}", loc="left")
        if shares_axis:
            panel.label_outer()
    return figure


def _quartiles_figure(prompts: pd.DataFrame, ax: Axes | None) -> style.AnyFigure:
    ax = ax or style.single(6.4, min(0.22 * len(prompts), 12) + 0.8)
    below = prompts["median"] - prompts["q25"]
    above = prompts["q75"] - prompts["median"]
    ax.errorbar(prompts["median"], prompts.index, xerr=[below, above], ls="", **style.series(0))
    ax.set(xlabel="next numeral: median and quartiles", ylim=(len(prompts) - 0.5, -0.5))
    if len(prompts) <= 60:
        labels = [f"{_ending(row.prompt, 44)} ({row.mass:.0%})" for row in prompts.itertuples()]
        ax.set_yticks(prompts.index, labels, fontsize=8, parse_math=False)
    ax.set_ylabel("prompt (probability of a numeral)" if len(prompts) <= 60 else "prompt")
    if prompts["q75"].max() > 30 * prompts["q25"].min() > 0:
        style.log_axis(ax, "x")
    return style.figure_of(ax)


@style.applied()
def lens_figure(lens: Lens, layer: int | None = None, ax: Axes | None = None) -> style.AnyFigure:
    """Draw the top predictions and the numerals' mass by layer, or one `layer`'s numerals."""
    texts = list(lens.table["text"].unique())
    if layer is not None:
        return _numerals_at(lens, texts, layer, ax or style.single(6.4, 2.8))
    if len(texts) > (1 if ax else MOST_TEXTS):
        ax = ax or style.single(4.5, 3)
        for index, text in enumerate(texts):
            mass = lens.mass[lens.mass["text"] == text]
            ax.plot(mass["layer"], mass["mass"], label=_ending(text, 40), **style.series(index))
        ax.set_ylabel("probability of a numeral")
        style.layer_axis(ax)
        if len(texts) <= MOST_TEXTS:
            ax.legend(fontsize=8)
        return style.figure_of(ax)
    if ax is not None:
        _draw_predictions(ax, lens.table)
        return style.figure_of(ax)

    positions = min(lens.table["position"].max() + 1, _MOST_POSITIONS)
    height = 0.19 * lens.table["layer"].nunique() + 1.1
    widths = [0.72 * positions + 0.9, 1.2, 2]
    figure = style.Figure(figsize=(sum(widths) + 0.8, height * len(texts)), layout="constrained")
    axes = figure.subplots(len(texts), 3, squeeze=False, sharey=True, width_ratios=widths)
    for text, (left, middle, right) in zip(texts, axes, strict=True):
        _draw_predictions(left, lens.table[lens.table["text"] == text])
        mass = lens.mass[lens.mass["text"] == text]
        middle.barh(mass["layer"], mass["mass"], color=style.BLUE)
        middle.set(xlabel="P(numeral next)", xlim=(0, 1))
        _draw_numerals(right, lens, text)
    return figure


def _draw_predictions(ax: Axes, table: pd.DataFrame) -> None:
    """Draw one text's top prediction in each cell of its last tokens by layers."""
    top = table[
        (table["rank"] == 1) & (table["position"] > table["position"].max() - _MOST_POSITIONS)
    ]
    probability = top.pivot(index="layer", columns="position", values="probability")
    image = ax.imshow(probability, cmap="Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
    first = top["position"].min()
    for row in top.itertuples():
        ink = "white" if row.probability > 0.6 else "black"
        look: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "fontsize": 7,
            "color": ink,
            "in_layout": False,
        }
        ax.text(row.position - first, row.layer, _token(row.token), **look)
    inputs = top.drop_duplicates("position")["input"].map(_token)
    ax.set_xticks(range(len(inputs)), inputs, fontsize=8, parse_math=False)
    ax.set(xlabel="input token", ylabel="layer")
    ax.set_yticks(probability.index[:: 1 + len(probability) // 17])
    ax.set_title(_ending(table["text"].iloc[0], 8 * len(inputs) + 10), loc="left")
    ax.figure.colorbar(image, ax=ax, label="probability of the top prediction", pad=0.02)


def _token(token: str) -> str:
    text = compact(token)
    text = text if style.legible(text[:10]) else ascii(text)[1:-1]
    return text if len(text) <= 10 else f"{text[:9]}\N{HORIZONTAL ELLIPSIS}"


def _draw_numerals(ax: Axes, lens: Lens, text: str) -> None:
    """Draw each layer's quartiles of the next numeral or, with digit tokens, its first digit."""
    mass = lens.mass[lens.mass["text"] == text]
    if lens.first_digit_only:
        numerals = lens.numerals[lens.numerals["text"] == text]
        total = numerals.groupby("layer")["probability"].transform("sum").clip(lower=1e-300)
        sizes = 70 * numerals["probability"] / total
        ax.scatter(numerals["value"], numerals["layer"], sizes, color=style.BLUE, linewidths=0)
        ax.set(xlabel="first digit only (area: share)", xticks=range(10))
        return
    for row in mass.itertuples():
        look: dict[str, Any] = {"color": style.BLUE, "alpha": 1 if row.mass >= _FAINT else 0.3}
        ax.plot([row.q25, row.q75], [row.layer] * 2, **look)
        ax.plot(row.median, row.layer, "o", **look)
    ax.set_xlabel(f"median and quartiles\n(faint: P < {_FAINT:.0%})")
    telling = mass[mass["mass"] >= _FAINT]
    if len(telling):
        margin = 0.1 * (telling["q75"].max() - telling["q25"].min()) or 1
        ax.set_xlim(telling["q25"].min() - margin, telling["q75"].max() + margin)


def _numerals_at(lens: Lens, texts: list[str], layer: int, ax: Axes) -> style.AnyFigure:
    if layer not in set(lens.mass["layer"]):
        raise InputError(f"There is no layer {layer}. Choose from 0 to {lens.mass['layer'].max()}.")
    if len(texts) > MOST_TEXTS:
        raise InputError(f"One panel holds the numerals of {MOST_TEXTS} texts. Give lm.lens fewer.")
    at_layer = lens.numerals[lens.numerals["layer"] == layer]
    tables = [at_layer[at_layer["text"] == text] for text in texts]
    bins = (np.arange(11) - 0.5, False) if lens.first_digit_only else _bins(tables)
    for index, (text, table) in enumerate(zip(texts, tables, strict=True)):
        label = f" {_ending(text, 40)} ({table['probability'].sum():.1%} numerals)"
        _draw_histogram(ax, table, bins, index, label)
    if lens.first_digit_only:
        ax.set(xlabel="first digit of the next numeral", xticks=np.arange(10))
    ax.set_title(f"Logit lens at layer {layer}")
    ax.set_ylim(top=ax.get_ylim()[1] * (1 + 0.12 * len(texts)))
    ax.legend(fontsize=8)
    return style.figure_of(ax)
