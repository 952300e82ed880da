"""Several runs' effects against training step or model size."""

from collections.abc import Mapping
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from weber_mi.core.tables import Tables, rows
from weber_mi.figures import style
from weber_mi.figures.cells import domains_in_words, spoken
from weber_mi.report.models import in_training_order

_AXES = {"step": "training step", "parameters": "parameters"}
_ORDER = "checkpoint"
"""The axis where steps start again in each stage of training, and so can't be one."""
_MOST_PANELS, _MOST_NAMED = 24, 12


def verdict_grid(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The answers of several models, with a column for each question."""
    table = spoken(verdicts)
    return table.pivot_table(
        "answer", ["model", "domain"], "question", "first", sort=False
    ).reset_index()


def axis_of(models: pd.DataFrame) -> str | None:
    """The step if every run has one and they differ, or else the size if that does."""
    usable = (name for name in _AXES if models[name].notna().all() and models[name].nunique() > 1)
    return next(usable, None)


def count_in_words(count: float) -> str:
    """Such as "124M" or "1.7B"."""
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if count >= size:
            return f"{count / size:.{0 if count >= 10 * size else 1}f}".removesuffix(".0") + letter
    return f"{count:g}"


@style.applied()
def figure(tables: Tables, bands: Mapping[str, tuple[float, float] | None]) -> style.Figure | None:
    """A panel for each effect and domain. `bands` has each question's range for a yes."""
    models = tables["models"]
    axis = axis_of(tables["models"])
    models = _placed(models, axis)
    if axis == "step" and models["stage"].nunique() > 1:
        axis = _ORDER
    effects = rows(tables, "model_effects").merge(models, on="model")
    panels = []
    for domain, of_domain in effects.groupby("domain", sort=False):
        for question, part in of_domain.groupby("question", sort=False):
            if part["effect"].notna().any():
                panels.append(((domain, question), part))
    domains = {domain for (domain, _), _ in panels}
    panels = panels[:_MOST_PANELS]
    if not panels:
        return None
    title = f"Effects against {_AXES.get(axis, axis)}" if axis else "Effects by model"
    figure, axes = style.flow(title, len(panels), 3 if len(panels) <= 9 else 4)
    for ax, ((domain, question), part) in zip(axes, panels, strict=True):
        _panel(ax, part, by_line=models["series"].duplicated().any())
        _model_axis(ax, models, axis)
        if band := bands.get(question):
            ax.axhspan(*band, color="#ececec", zorder=0, label="equivalence range")
        where = f": {domains_in_words([domain])}" if len(domains) > 1 else ""
        ax.set_title(fill(part["label"].iloc[0] + where, 34))
    return style.legend_below(figure)


def _placed(models: pd.DataFrame, axis: str | None) -> pd.DataFrame:
    """Give each run its place `x`, the `line` that joins it to others, and its `series`."""
    models = models.assign(x=models[axis] if axis else models.index, line=models["family"])
    if axis == "step":
        models["line"] = models["lineage"]
        if models["stage"].nunique() > 1:
            ordered = in_training_order(models)
            models["x"] = ordered.groupby(["stage", "step"], sort=False, dropna=False).ngroup() + 1
    by_line = axis == "step" or len(models) > _MOST_NAMED
    return models.assign(series=models["line"].factorize()[0] if by_line else models.index)


def _panel(ax: Axes, effects: pd.DataFrame, *, by_line: bool) -> None:
    """Models that have an answer but no effect, as exact ones have, are counted in a note."""
    known = effects.dropna(subset="effect")
    measure = known["measure"].mode()[0]
    known = known[known["measure"] == measure]
    for _, line in known.groupby("line"):
        ax.plot(line.groupby("x")["effect"].mean(), color=style.GREY, linewidth=0.8, zorder=1)
    for series, part in known.groupby("series"):
        label = part["line" if by_line else "model"].iloc[0]
        bars = style.errors(part, "effect")
        look = style.series(series)
        ax.errorbar(
            part["x"], part["effect"], bars, linestyle="", elinewidth=1, label=label, **look
        )
    worded = effects[
        effects["effect"].isna() & effects["in_words"].notna() & (effects["in_words"] != "")
    ]
    notes = [
        fill(f"{len(part)} not drawn: {words}", 36) for words, part in worded.groupby("in_words")
    ]
    ax.text(1, 1, "\n".join(notes[:2]), transform=ax.transAxes, ha="right", va="top", fontsize=7.5)
    ax.set_ylabel(fill(measure, 30))


def _model_axis(ax: Axes, models: pd.DataFrame, axis: str | None) -> None:
    """With a tick at each model, as far as their labels fit."""
    places = np.unique(models["x"].astype(float))
    if axis is None:
        ax.set(xticks=[], xlim=(-0.6, len(models) - 0.4), xlabel="model, in the legend's order")
        return
    if axis == _ORDER:
        ax.set(xlabel="checkpoint, in training order", xlim=(0.5, places.max() + 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        return
    ax.set_xscale("symlog", linthresh=places[places > 0].min(), linscale=0.5)
    spaced = ax.xaxis.get_transform().transform(places)
    ticks = [0]
    for index, place in enumerate(spaced):
        if place - spaced[ticks[-1]] > np.ptp(spaced) / 6:
            ticks.append(index)
    ax.set_xticks(places[ticks], map(count_in_words, places[ticks]))
    ax.xaxis.set_minor_locator(NullLocator())
    ends = spaced[[0, -1]] + np.ptp(spaced) * np.array([-0.08, 0.08])
    ax.set(xlabel=_AXES[axis], xlim=ax.xaxis.get_transform().inverted().transform(ends))
