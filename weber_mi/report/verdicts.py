"""The figures of the verdicts' effects."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.questions import Question
from weber_mi.core.tables import Tables
from weber_mi.figures import style


def effect_beside_control(ax: Axes, question: Question, part: pd.DataFrame) -> Axes:
    """One question's effects by domain, each beside what it was compared with."""
    style.forest(ax, part, "effect", list(part["domain"]))
    part = part.reset_index(drop=True)
    for label, each in part.dropna(subset="control_effect").groupby("compared_with"):
        ax.plot(each["control_effect"], each.index, "k|", markersize=13, label=label)
    if question.band:
        ax.axvspan(*question.band, color="#ececec", zorder=0, label="equivalence range")
    ax.set_xlabel(part["measure"].iloc[0])
    return ax


@style.applied()
def verdicts_figure(questions: Sequence[Question], tables: Tables) -> style.Figure:
    table = tables["verdicts"].dropna(subset="effect")
    by_id = {q.id: q for q in questions}
    groups = table.groupby(["question", "measure"], sort=False)
    figure, axes = style.flow("Verdicts: effects with 95% CIs", max(groups.ngroups, 1))
    figure.set_figheight(figure.get_figheight() * max(1, table["domain"].nunique() / 14))
    axes[0].set_title("no effect could be measured")
    for ax, ((name, _), part) in zip(axes, groups, strict=False):
        controls = part["compared_with"].where(
            part["compared_with"] == "", "control or alternative"
        )
        effect_beside_control(ax, by_id[name], part.assign(compared_with=controls))
        label = by_id[name].label or name.replace("_", " ")
        against = part["compared_with"].iloc[0]
        ax.set_title(label + (f"\nagainst {against}" if against else ""))
    return style.legend_below(figure)
