"""Can the model compare at all? The pilot picks the tasks, and other pairs have the last word."""

from typing import Any

import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Results
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.choices import experiment as choices
from weber_mi.experiments.choices.summary import CAN_COMPARE
from weber_mi.experiments.shared import pilot
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run

_SKILL = ["task", "pairs", "auc", "auc_low", "auc_high", "unbiased_accuracy"]


def analyse(run: Run, tables: Tables) -> Results:
    if "pilot" not in tables:
        return {}
    by_domain = tables["pilot"].groupby("domain", sort=False)
    judged = (
        _judged(tried, rows(tables, "psychophysics", domain=name)) for name, tried in by_domain
    )
    table = pd.DataFrame(judged).astype(dict.fromkeys(["auc", "auc_low", "auc_high"], float))
    answers = [
        Answer(
            row.answer,
            row.evidence,
            Estimate.of(row, "auc"),
            CAN_COMPARE.id,
            row.domain,
            "too_few_data",
        )
        for _, row in table.iterrows()
    ]
    return {"ability": table, "verdicts": answers}


def _judged(tried: pd.DataFrame, held_out: pd.DataFrame) -> dict[str, Any]:
    """The best of several tasks can pass a pilot by luck, so a yes must hold on other pairs."""
    chosen = tried.dropna(subset="rank").sort_values("rank")
    failed = ", ".join(tried["task"][~tried["can_compare"]])
    row = {"domain": tried["domain"].iloc[0], "answer": "no"}
    if chosen.empty:
        return row | dict.fromkeys(_SKILL) | {"evidence": f"It failed the pilot of {failed}."}
    # A task without ratios, such as the years, has only its pilot.
    measured, where = (held_out, "other") if len(held_out) else (chosen, "pilot")
    best = measured.sort_values("can_compare", ascending=False, kind="stable").iloc[0]
    skill = f"{best.unbiased_accuracy:.0%} right on {best.pairs} {where} pairs"
    if pd.notna(best.auc):
        skill += f" once its bias is removed, AUC {Estimate.of(best, 'auc'):.2f}"
    row["answer"], evidence = "yes", f"The pilot chose {best.task}: {skill}."
    if not best.can_compare:
        row["answer"] = "cannot_tell"
        evidence = f"It passed the pilot of {best.task}, but that did not hold up: {skill}."
    if failed:
        evidence += f" It failed the pilot of {failed}."
    return row | best[_SKILL].to_dict() | {"evidence": evidence}


EXPERIMENT = Experiment(
    name="ability",
    needs=(pilot.EXPERIMENT, choices.EXPERIMENT),
    analyse=analyse,
    tables=("ability",),
    questions=(CAN_COMPARE,),
)
