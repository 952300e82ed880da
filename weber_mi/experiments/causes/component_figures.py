"""What is lost without some heads or MLPs, and where heads look."""

import numpy as np
import pandas as pd

from weber_mi.core.tables import Tables, task_name
from weber_mi.figures import style

_MOST_ROWS = 16
_MEASURES = {
    "accuracy": "accuracy",
    "auc": "AUC",
    "change": "change in the right answer's log odds",
}
_ROLES = {"first": "first\ntoken", "a": "operand\nA", "b": "operand\nB", "self": "itself"}


@style.applied()
def ablations_figure(tables: Tables) -> style.Figure:
    """The intact model, and the ablations that move the answers most, in the table's order."""
    table = tables["ablations"]
    intact, ablated = table.iloc[0], table.iloc[1:]
    shown = table.loc[[0, *sorted(ablated["change"].abs().nlargest(_MOST_ROWS).index)]]
    measures = [name for name in _MEASURES if table[name].notna().any()]
    title = f"Ablation ({intact['by']}): {task_name(intact['domain'], intact['task'])}"
    figure, panels = style.flow(title, len(measures), sharey=True)
    figure.set_figheight(1.6 + 0.25 * len(shown))
    for ax, measure in zip(panels, measures, strict=True):
        style.forest(ax, shown, measure, [_name(row) for _, row in shown.iterrows()])
        ax.axvline(intact[measure], color=style.GREY, linewidth=0.8, linestyle=":")
        ax.set_xlabel(_MEASURES[measure])
        if measure != "change":
            ax.set_xlim(min(0.5, shown[measure].min()) - 0.05, 1.02)
    return figure


def _name(row: pd.Series) -> str:
    if row["component"] != "set":
        return "intact" if row["component"] == "none" else row["ablated"]
    return f"{'random set' if row['control_for'] else 'set'} of {row['ablated'].count('+') + 1}"


@style.applied()
def attention_figure(tables: Tables) -> style.Figure:
    """A panel for each word. Of many heads, those that look most at the operands."""
    table = tables["attention"]
    first, words = table.iloc[0], table.groupby("word", sort=False)
    at_operands = table[table["role"].isin(["a", "b"])].groupby("head")["attention"].sum()
    most = (
        at_operands.nlargest(_MOST_ROWS).index if len(at_operands) else table["head"][:_MOST_ROWS]
    )
    heads, roles = table["head"][table["head"].isin(most)].unique(), table["role"].unique()
    title = f"Attention from {first['at']!r}: {task_name(first['domain'], first['task'])}"
    figure, panels = style.flow(title, words.ngroups, sharey=True)
    figure.set_size_inches(1.6 + 4 * words.ngroups, 1.6 + 0.3 * len(heads))
    for ax, (word, part) in zip(panels, words, strict=True):
        cells = part.pivot(index="head", columns="role", values="attention").loc[heads, roles]
        ax.imshow(cells, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (y, x), share in np.ndenumerate(cells.to_numpy()):
            colour = "white" if share > 0.6 else "black"
            ax.text(x, y, f"{share:.2f}", ha="center", va="center", color=colour)
        ax.set_xticks(range(len(roles)), [_ROLES.get(role, role) for role in roles])
        ax.set_yticks(range(len(heads)), heads)
        ax.set_title(f"with {word!r}" if word else "")
    return figure
