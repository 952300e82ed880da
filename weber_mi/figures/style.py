"""One look for every figure. Nothing here touches pyplot or the user's own settings."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast
from unicodedata import bidirectional

import matplotlib as mpl
import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00")
BLUE, ORANGE, GREEN, PINK, SKY = COLOURS[:5]
GREY = "#6b6b6b"
MARKERS = "osD^vP"
_ANSWERS: dict[str, dict[str, Any]] = {
    "yes": {"color": BLUE, "marker": "o"},
    "no": {"color": ORANGE, "marker": "s"},
    "cannot_tell": {"color": GREY, "marker": "x"},
}
_RC: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    # A fixed height spares measuring every tick label again, each time that a title is drawn.
    "axes.titley": 1.0,
    "figure.titlesize": 12,
    # A bold font and a true minus sign would each be embedded apart, which doubles a PDF's cost.
    "axes.unicode_minus": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    # A stimulus such as "$5 to $10" is no formula.
    "text.parse_math": False,
}
_DPI = 150
_SAVING: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_level": 3}},
}


class Figure(matplotlib.figure.Figure):
    """A matplotlib figure that shows itself in a notebook."""

    def encoded(self, kind: str) -> bytes:
        return encoded(self, kind)

    def _repr_png_(self) -> bytes:
        return encoded(self, "png")


AnyFigure = matplotlib.figure.Figure
"""Ours, or the one that holds a user's own axes."""


def single(width: float, height: float) -> Axes:
    """Make a figure of one panel, with that size in inches."""
    return Figure(figsize=(width, height), layout="constrained").subplots()


def figure_of(ax: Axes) -> AnyFigure:
    """Find the whole figure of some axes, which may lie in a subfigure."""
    return cast(AnyFigure, ax.figure.canvas.figure)


def encoded(figure: matplotlib.figure.Figure, kind: str) -> bytes:
    """A figure as the content of a "png" or "pdf" file."""
    buffer = io.BytesIO()
    with applied():
        figure.savefig(buffer, format=kind, dpi=_DPI, **_SAVING.get(kind, {}))
    return buffer.getvalue()


def settle(figure: matplotlib.figure.Figure) -> None:
    """Lay a figure out for good, which saving would otherwise do again each time."""
    if engine := figure.get_layout_engine():
        # With the PNG's own canvas and resolution, each text is measured once for both.
        FigureCanvasAgg(figure)
        figure.set_dpi(_DPI)
        with applied():
            for axis in (each for ax in figure.axes for each in (ax.xaxis, ax.yaxis)):
                if not axis.get_label_text():
                    # Otherwise every drawing measures the ticks, to place an empty label.
                    axis.set_label_coords(0, 0)
            for text in figure.findobj(lambda artist: hasattr(artist, "set_fontfeatures")):
                # From matplotlib 3.11, a ligature would have the PDF embed its font twice.
                text.set_fontfeatures(["-liga"])  # type: ignore[attr-defined]
            engine.execute(figure)
            figure.set_layout_engine(None)


@contextmanager
def applied() -> Iterator[None]:
    """Draw in our style. It serves as a decorator too."""
    with mpl.rc_context(_RC), warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, and in full in the report's text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def grid(title: str, rows: int, columns: int, **shared: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(3.2 * columns, 5.6), 2.6 * rows + 0.7), layout="constrained")
    figure.suptitle(title)
    return figure, np.asarray(figure.subplots(rows, columns, squeeze=False, **shared))


def flow(title: str, panels: int, columns: int = 3, **shared: Any) -> tuple[Figure, list[Axes]]:
    """That many panels, row by row."""
    figure, axes = grid(title, -(-panels // columns), min(panels, columns), **shared)
    for spare in axes.ravel()[panels:]:
        spare.remove()
    return figure, list(axes.ravel()[:panels])


def legend_below(figure: Figure) -> Figure:
    """One legend for all panels, where it can't cover any data."""
    entries = {
        label: handle
        for ax in figure.axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if entries:
        fit = int(figure.get_figwidth() / (0.7 + 0.07 * max(map(len, entries))))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=max(fit, 1))
    return figure


def legible(text: str) -> bool:
    """Whether it fits a tick label, in a font that has its letters and lays them out rightly."""
    known = get_font(findfont(FontProperties())).get_charmap()
    left_to_right = all(bidirectional(each) not in ("R", "AL") for each in text)
    return len(text) <= 24 and left_to_right and all(ord(each) in known for each in text)


def magnitude_axis(ax: Axes, values: pd.Series) -> None:
    ax.set_xlabel("magnitude")
    if values.min() > 0:
        log_axis(ax, "x")


def series(index: int) -> dict[str, Any]:
    """The colour and marker of a numbered series."""
    turn, place = divmod(index, len(COLOURS))
    return {"color": COLOURS[place], "marker": MARKERS[(place + turn) % len(MARKERS)]}


def band(ax: Axes, table: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """Draw a line within its interval. A single point gets a marker and an error bar."""
    if len(table) == 1:
        ax.errorbar(table[x], table[y], errors(table, y), **{"marker": "o", **style})
        return
    (line,) = ax.plot(table[x], table[y], **style)
    look: dict[str, Any] = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
    ax.fill_between(table[x], table[f"{y}_low"], table[f"{y}_high"], **look)


def errors(table: pd.DataFrame, y: str) -> np.ndarray:
    """The columns `y`_low and `y`_high as matplotlib's error bars."""
    spans = [table[y] - table[f"{y}_low"], table[f"{y}_high"] - table[y]]
    return np.clip(np.array(spans, float), 0, None)


def layer_axis(ax: Axes, primary: Iterable[int] = ()) -> None:
    """Label an axis of layers once its lines are drawn. A line of one layer gets a marker."""
    ax.set_xlabel("layer")
    whole = MaxNLocator(integer=True, nbins=6, steps=[1, 2, 4, 5, 10], min_n_ticks=1)
    ax.xaxis.set_major_locator(whole)
    for line in ax.lines:
        if np.size(line.get_xdata()) == 1 and line.get_marker() in ("None", "", None):
            line.set_marker("o")
    if layers := list(primary):
        span = (min(layers) - 0.5, max(layers) + 0.5)
        ax.axvspan(*span, color="#f0f0f0", zorder=0, label="primary layers")


def log_axis(ax: Axes, which: str, ticks: Sequence[float] | None = None) -> None:
    """A log scale with plain numbers."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    if ticks is not None:
        axis.set_ticks(ticks)
    elif high < 5 * low:
        axis.set_major_locator(MaxNLocator(nbins=4))
    elif high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        axis.set_major_locator(LogLocator(numticks=5))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("e+0", "e")))
    axis.set_minor_locator(NullLocator())


def forest(ax: Axes, table: pd.DataFrame, column: str, labels: list[str]) -> Axes:
    """Values with their intervals, from the top down, by `answer` if the table has one."""
    places = np.arange(len(table))
    answers = table["answer"] if "answer" in table else pd.Series("", table.index)
    for answer in answers.unique():
        at = (answers == answer).to_numpy()
        look = {
            "label": answer.replace("_", " "),
            "linestyle": "",
            **_ANSWERS.get(answer, _ANSWERS["yes"]),
        }
        ax.errorbar(table[column][at], places[at], xerr=errors(table[at], column), **look)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set(yticks=places, yticklabels=labels, ylim=(len(table) - 0.4, -0.6))
    return ax
