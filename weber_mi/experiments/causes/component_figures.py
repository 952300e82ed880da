"""Figures of ablations, of attention, and of any result by condition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.errors import InputError
from weber_mi.core.tables import Tables
from weber_mi.core.tabular import Ablations, Patching, Shifts, Trials
from weber_mi.figures import style
from weber_mi.figures.cells import task_title
from weber_mi.stats.conditions import By

_MOST_ROWS = 16
_MOST_LEVELS = 60
_MOST_SERIES = 12
_MEASURES = {
    "accuracy": "accuracy",
    "auc": "AUC",
    "logit_difference": "logit difference (right - wrong)",
    "change": "change in the logit difference",
}
_ROLES = {"first": "first\ntoken", "self": "itself"}
_OF_AN_EDIT = ["patch", "ablated", "at", "method", "control_for", "direction", "layer", "dose"]
_NO_SPANS = ["first", "word", "self", "other", "sink"]


def title_of(what: str, row: pd.Series) -> str:
    """Name a figure after its task. A user's own prompts have no name."""
    is_own = (row["domain"], row["task"]) == ("texts", "own")
    return what if is_own else f"{what}: {task_title(row['domain'], row['task'])}"


def component_names(table: pd.DataFrame) -> list[str]:
    """Label each row of a table of patches or ablations."""
    names = []
    for row in table.to_dict("records"):
        name = row.get("patch") or row["ablated"]
        if row["component"] == "set":
            kind = "random set" if row.get("control_for") else "set"
            name = f"{kind} of {name.count('+') + 1}"
        elif row["component"] == "none":
            name = "intact"
        names.append(f"{name} (screen)" if row.get("method") == "attribution" else name)
    return names


@style.applied()
def ablations_figure(tables: Tables) -> style.Figure:
    """Draw the intact model, and the ablations that move the answers most."""
    table = tables["ablations"]
    intact = table.iloc[0]
    shown = table.loc[[0, *sorted(table["change"][1:].abs().nlargest(_MOST_ROWS).index)]]
    measures = [name for name in ("accuracy", "auc", "change") if table[name].notna().any()]
    title = title_of(f"Ablation ({intact['by']})", intact)
    figure, panels = style.flow(title, len(measures), sharey=True)
    figure.set_figheight(1.6 + 0.25 * len(shown))
    for ax, measure in zip(panels, measures, strict=True):
        style.forest(ax, shown, measure, component_names(shown))
        ax.axvline(intact[measure], color=style.GREY, linewidth=0.8, linestyle=":")
        ax.set_xlabel(_MEASURES[measure])
        if measure != "change":
            ax.set_xlim(min(0.5, shown[f"{measure}_low"].min()) - 0.05, 1.02)
    return figure


@style.applied()
def attention_figure(tables: Tables) -> style.Figure:
    """Draw attention by head and role, with a panel for each word of a likelihood task."""
    table = tables["attention"]
    return _attention_panels(table, table["word"].map(lambda word: word and f"with {word!r}"))


def _attention_panels(table: pd.DataFrame, panel_of: pd.Series) -> style.Figure:
    """Of many heads, draw those that attend most to the operands or slots."""
    at_spans = table["attention"].where(~table["role"].isin(_NO_SPANS), 0)
    most = at_spans.groupby(table["head"], sort=False).sum().nlargest(_MOST_ROWS).index
    heads = table["head"][table["head"].isin(most)].unique()
    roles = table["role"].unique()
    first = table.iloc[0]
    names = (
        _ROLES if first["domain"] == "texts" else _ROLES | {"a": "operand\nA", "b": "operand\nB"}
    )

    parts = table.groupby(panel_of, sort=False)
    title = title_of(f"Attention from {first['at']!r}", first)
    figure, panels = style.flow(title, parts.ngroups, sharey=True)
    rows_of_panels = -(-parts.ngroups // 3)
    width = max(4, 0.65 * len(roles)) * min(parts.ngroups, 3)
    figure.set_size_inches(1.6 + width, 0.6 + rows_of_panels * (1 + 0.3 * len(heads)))
    for ax, (name, part) in zip(panels, parts, strict=True):
        cells = part.pivot(index="head", columns="role", values="attention").loc[heads, roles]
        ax.imshow(cells, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (y, x), share in np.ndenumerate(cells.to_numpy()):
            colour = "white" if share > 0.6 else "black"
            ax.text(x, y, f"{share:.2f}", ha="center", va="center", color=colour)
        ax.set_xticks(range(len(roles)), [names.get(role, role) for role in roles])
        ax.set_yticks(range(len(heads)), heads)
        ax.set_title(name)
    return figure


@style.applied()
def conditions_figure(result: Any, by: By) -> style.Figure:
    """Draw a result's `summary(by=)`: each condition's estimates, with their n and intervals."""
    if not callable(getattr(result, "summary", None)):
        raise InputError(
            f"{type(result).__name__} has no conditions to draw. `by` is for what lm.choose, "
            "lm.patch, lm.ablate_components, lm.attention and lm.intervene return."
        )
    summary = result.summary(by)
    columns = [by] if isinstance(by, str) else list(dict.fromkeys(by or ()))
    levels = _level_names(summary, len(columns))
    most = _MOST_LEVELS if isinstance(result, Trials) else _MOST_SERIES
    if (count := summary.iloc[:, : len(columns)].drop_duplicates().shape[0]) > most and columns:
        raise InputError(
            f"{by!r} has {count:,} levels, and this figure shows up to {most}. Group them, or read "
            "the table from summary(by=...)."
        )
    suffix = f" by {' and '.join(columns)}" if columns else ""
    if isinstance(result, Trials):
        return _trials_by_condition(summary, levels, f"Answers{suffix}")
    if isinstance(result, Patching):
        measure = "effect" if summary["effect"].notna().all() else "change"
        label = "share of the clean-corrupt gap" if measure == "effect" else "change in the metric"
        names = component_names(summary)
        if "token" in summary:
            names = [f"{row.patch} at {row.token!r}" for row in summary.itertuples()]
        return _series(summary, levels, names, {measure: label}, f"Patching{suffix}", measure)
    measures = {name: _MEASURES[name] for name in ("accuracy", "logit_difference")}
    if isinstance(result, Ablations):
        names = component_names(summary)
        return _series(summary, levels, names, measures, f"Ablation{suffix}", "change")
    if isinstance(result, Shifts):
        names = [f"{row.direction}, layer {row.layer}, {row.dose}" for row in summary.itertuples()]
        measures = {name: _MEASURES[name] for name in ("accuracy", "change")}
        return _series(summary, levels, names, measures, f"Edits{suffix}", "change")
    return _attention_panels(summary, (summary["word"] + " " + levels).str.strip())


def _level_names(summary: pd.DataFrame, count: int) -> pd.Series:
    """Name each row's condition, from the summary's first `count` columns, with its n."""
    texts = [
        ", ".join(" ".join(str(level).split()) for level in levels) or "all"
        for levels in summary.iloc[:, :count].to_numpy(object)
    ]
    names = pd.Series(texts, summary.index)
    # A dose may leave some of a condition's prompts out.
    return names + summary["n"].groupby(names).transform("max").map(" (n = {:,})".format)


def _trials_by_condition(summary: pd.DataFrame, levels: pd.Series, title: str) -> style.Figure:
    measures = [name for name in ("accuracy", "logit_difference") if summary[name].notna().any()]
    figure, panels = style.flow(title, len(measures), sharey=True)
    margin = 0.065 * levels.str.len().max()
    figure.set_size_inches(2.8 * len(measures) + 0.6 + margin, 1.5 + 0.3 * len(summary))
    for ax, measure in zip(panels, measures, strict=True):
        style.forest(ax, summary, measure, list(levels))
        _label_axis(ax, measure, _MEASURES[measure])
    return figure


def _series(
    summary: pd.DataFrame,
    levels: pd.Series,
    names: Sequence[str],
    measures: dict[str, str],
    title: str,
    strength: str,
) -> style.Figure:
    """Draw a row for each of the strongest edits, with a point for each condition."""
    identity = list(summary.columns.intersection(_OF_AN_EDIT))
    edit_of = summary.groupby(identity, sort=False, dropna=False).ngroup()
    name_of = pd.Series(names, summary.index).groupby(edit_of).first()
    sizes = summary[strength].abs().groupby(edit_of).max().mask(name_of == "intact", np.inf)
    shown = sorted(sizes.nlargest(_MOST_SERIES).index)
    conditions = summary[edit_of.isin(shown)].groupby(levels, sort=False)

    figure, panels = style.flow(title, len(measures), sharey=True)
    row_height = 0.15 + 0.1 * conditions.ngroups
    figure.set_size_inches(2.8 + 2.8 * len(measures), 1.7 + row_height * len(shown))
    for ax, (measure, label) in zip(panels, measures.items(), strict=True):
        for index, (level, rows) in enumerate(conditions):
            offset = 0.7 * ((index + 0.5) / conditions.ngroups - 0.5)
            heights = np.searchsorted(shown, edit_of[rows.index]) + offset
            look: dict[str, Any] = style.series(index) | {"linestyle": "", "label": level}
            ax.errorbar(rows[measure], heights, xerr=style.errors(rows, measure), **look)
        ax.set_yticks(range(len(shown)), name_of[shown])
        ax.set_ylim(len(shown) - 0.5, -0.5)
        ax.axvline(0, color=style.GREY, linewidth=0.8)
        _label_axis(ax, measure, label)
    return style.legend_below(figure)


def _label_axis(ax: Axes, measure: str, label: str) -> None:
    ax.set_xlabel(f"{label}, 95% CI")
    if measure == "accuracy":
        ax.axvline(0.5, color=style.GREY, linewidth=0.8, linestyle=":")
        ax.set_xlim(-0.03, 1.03)
