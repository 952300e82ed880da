"""The verdicts: every question's answer for every domain, in one table."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from weber_mi.analyses import choice_questions
from weber_mi.analyses.answer import QUESTIONS, UNMEASURED, answer_table
from weber_mi.analyses.code_questions import CODE_QUESTIONS
from weber_mi.analyses.comparison import TOLERANCE
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments import causal, choices, code
from weber_mi.figures import style
from weber_mi.figures.cells import spoken
from weber_mi.runs.experiment import Compared, Experiment, Finding, Section
from weber_mi.runs.folder import Run

_ANSWERED = ("code_verdicts", "choice_verdicts", "causal_verdicts")
_BANDS = {
    "logarithmic": (-TOLERANCE, TOLERANCE),
    "webers_law": (1 - choice_questions.TOLERANCE, 1 + choice_questions.TOLERANCE),
}
_FIRST_QUESTIONS = ("learned", "compressive", "logarithmic", "ratio_dependent", "causal")


def analyse(run: Run, tables: Tables) -> Tables:
    answered = [tables[name] for name in _ANSWERED if name in tables]
    domains = [d for d in run.settings.specs if any(d in set(t["domain"]) for t in answered)]
    domains = list(dict.fromkeys([*domains, *(d for t in answered for d in t["domain"])]))
    if not domains:
        return {}
    blank = pd.concat(answer_table(each, dict.fromkeys(QUESTIONS, UNMEASURED)) for each in domains)
    # Programs may count on the places of the first five questions' rows, so the others follow them.
    blank = blank.sort_values("question", key=lambda q: ~q.isin(_FIRST_QUESTIONS), kind="stable")
    which = ["domain", "question"]
    return {"verdicts": blank[which].merge(pd.concat([*answered, blank]).drop_duplicates(which))}


def compare(compared: Compared) -> Tables:
    if "verdicts" not in compared.tables:
        return {}
    table = spoken(compared.tables["verdicts"])
    wide = table.pivot_table("answer", ["model", "domain"], "question", "first", sort=False)
    return {"verdict_grid": wide.reset_index()}


def findings(tables: Tables) -> Iterator[Finding]:
    """The code first, then the choices, then the cause. What was not measured is left out."""
    for name in sorted(QUESTIONS, key=lambda name: (name not in CODE_QUESTIONS, name == "causal")):
        for row in rows(tables, "verdicts", question=name).itertuples():
            if row.evidence != UNMEASURED.evidence:
                short = row.answer.replace("_", " ")
                yield Finding(QUESTIONS[name], row.domain, short, row.evidence, verdict=name)


def effect_beside_control(ax: Axes, part: pd.DataFrame) -> Axes:
    """One question's effects by domain, each beside what it was compared with."""
    style.forest(ax, part, "effect", list(part["domain"]))
    question, part = part["question"].iloc[0], part.reset_index(drop=True)
    for label, each in part.dropna(subset="control_effect").groupby("compared_with"):
        ax.plot(each["control_effect"], each.index, "k|", markersize=13, label=label)
    if question in _BANDS:
        ax.axvspan(*_BANDS[question], color="#ececec", zorder=0, label="close enough for a yes")
    ax.set_xlabel(part["measure"].iloc[0])
    return ax


@style.applied()
def question_figure(question: str, tables: Tables) -> style.Figure | None:
    part = rows(tables, "verdicts", question=question).dropna(subset="effect")
    if part.empty:
        return None
    figure = style.Figure(figsize=(7, 1.1 + 0.2 * len(part)), layout="constrained")
    effect_beside_control(figure.subplots(), part)
    return style.legend_below(figure)


@style.applied()
def verdicts_figure(tables: Tables) -> style.Figure:
    table = tables["verdicts"].dropna(subset="effect")
    groups = table.groupby(["question", "measure"], sort=False)
    figure, axes = style.flow("Verdicts: effects with 95% intervals", max(groups.ngroups, 1))
    figure.set_figheight(figure.get_figheight() * max(1, table["domain"].nunique() / 14))
    axes[0].set_title("no effect could be measured")
    for ax, ((question, _), part) in zip(axes, groups, strict=False):
        controls = part["compared_with"].where(part["compared_with"] == "", "control or rival")
        effect_beside_control(ax, part.assign(compared_with=controls))
        against = part["compared_with"].iloc[0]
        ax.set_title(question.replace("_", " ") + (f"\nagainst {against}" if against else ""))
    return style.legend_below(figure)


def _effect_section(question: str) -> Section:
    return Section(
        "The effect",
        "Each domain's, with its 95% interval. A black tick marks what it was compared with.",
        table="verdicts",
        show=None,
        draw=partial(question_figure, question),
        figure=f"verdict_{question}",
        evidence_for=(question,),
    )


EXPERIMENT = Experiment(
    name="verdicts",
    needs=(code.EXPERIMENT, choices.EXPERIMENT, causal.EXPERIMENT),
    analyse=analyse,
    tables=("verdicts", "verdict_grid"),
    compare=compare,
    findings=findings,
    sections=(
        *map(_effect_section, QUESTIONS),
        Section(
            "All the verdicts' effects",
            "Each with its 95% interval.",
            table="verdicts",
            show=None,
            draw=verdicts_figure,
        ),
        Section(
            "Verdicts", "Each run's own report gives the evidence.", "verdict_grid", by_model=True
        ),
    ),
)
