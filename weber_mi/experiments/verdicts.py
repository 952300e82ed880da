"""The verdicts: every question's answer for every domain, in one table."""

from collections.abc import Iterator

import pandas as pd

from weber_mi.analyses.answer import QUESTIONS, UNMEASURED, answer_table
from weber_mi.analyses.comparison import TOLERANCE
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments import causal, choices, code
from weber_mi.figures import style
from weber_mi.figures.cells import spoken
from weber_mi.runs.experiment import Compared, Experiment, Finding, Section
from weber_mi.runs.folder import Run

_ANSWERED = ("code_verdicts", "choice_verdicts", "causal_verdicts")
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
    for name, question in QUESTIONS.items():
        for row in rows(tables, "verdicts", question=name).itertuples():
            yield Finding(question, row.domain, row.answer.replace("_", " "), row.evidence)


@style.applied()
def verdicts_figure(tables: Tables) -> style.Figure:
    table = tables["verdicts"].dropna(subset="effect")
    groups = table.groupby(["question", "measure"], sort=False)
    figure, axes = style.flow("Verdicts: effects with 95% intervals", max(groups.ngroups, 1))
    axes[0].set_title("no effect could be measured")
    for ax, ((question, measure), part) in zip(axes, groups, strict=False):
        style.forest(ax, part, "effect", list(part["domain"]))
        ax.set(title=question.replace("_", " "), xlabel=measure)
        if "exponent" in measure:
            ax.axvspan(-TOLERANCE, TOLERANCE, color="#f0f0f0", zorder=0, label="as the log")
            ax.axvline(1, color=style.GREY, linewidth=0.8, linestyle="--", label="linear")
    return style.legend_below(figure)


EXPERIMENT = Experiment(
    name="verdicts",
    needs=(code.EXPERIMENT, choices.EXPERIMENT, causal.EXPERIMENT),
    analyse=analyse,
    tables=("verdicts", "verdict_grid"),
    compare=compare,
    findings=findings,
    sections=(
        Section(
            "The verdicts' effects",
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
