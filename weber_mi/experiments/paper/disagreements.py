"""Where one of the paper's rules and one of our verdicts disagree, and why that can happen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.causes import causal
from weber_mi.experiments.choices import experiment as choices
from weber_mi.experiments.paper import geometry, hypotheses, precision
from weber_mi.experiments.scale import experiment as code
from weber_mi.runs.experiment import Experiment, Finding
from weber_mi.runs.folder import Run


class _Pairing(NamedTuple):
    ours: str
    why: str


_PAIRINGS = {
    "H1": _Pairing(
        "logarithmic",
        "H1 asks only that the log fit better than a straight line, which counting digits or any "
        "other compression does too. Our verdict controls spelling, frequency and units, and sets "
        "the log against other curves.",
    ),
    "H2": _Pairing(
        "ratio_dependent",
        "H2 reads right and wrong answers on one A/B task. This verdict reads log odds, on the "
        "tasks that the model can do, and must beat heuristics such as the first digit.",
    ),
    "H3": _Pairing(
        "precision per unit",
        "H3 uses the distance between neighbours in a list whose gaps widen, so it falls even "
        "under a linear scale, and may not fall under a log one. We use a fixed step.",
    ),
    "H7": _Pairing(
        "causal",
        "H7 pushes one token at one layer on one A/B task, and sets any change against random "
        "directions. Our verdict uses a task that the model can do, and asks for a share of the "
        "effect of editing the text.",
    ),
}
_RULINGS = {"supported": "yes", "not_supported": "no", "not_evaluable": "cannot_tell"}


def analyse(run: Run, tables: Tables) -> Tables:
    """List each rule and domain on which the two answers differ."""
    ours = {(row.question, row.domain): row.answer for row in rows(tables, "verdicts").itertuples()}
    for row in rows(tables, "fixed_step").itertuples():
        ours["precision per unit", row.domain] = _word(row.falls)
    differing = []
    for rule, domain, papers_answer in _papers_answers(tables):
        question = _PAIRINGS[rule].ours
        our_answer = ours.get((question, domain), papers_answer)
        if our_answer != papers_answer:
            differing.append((rule, domain, papers_answer, question, our_answer))
    columns = ["rule", "domain", "papers_answer", "our_question", "our_answer"]
    table = pd.DataFrame(differing, columns=columns)
    return {"disagreements": table.sort_values("rule", kind="stable", ignore_index=True)}


def _papers_answers(tables: Tables) -> Iterator[tuple[str, Any, Any]]:
    """Yield each of the paper's rules with a domain, and its answer there."""
    for row in rows(tables, "geometry_summary", metric="cosine").itertuples():
        if pd.notna(row.passing):
            yield "H1", row.domain, row.closer_to_log
    for row in rows(tables, "precision_summary").itertuples():
        yield "H3", row.domain, _word(bool(row.falls))
    for row in rows(tables, "hypotheses").itertuples():
        if row.hypothesis in ("H2", "H7"):
            yield str(row.hypothesis), "numerical", _RULINGS[str(row.verdict)]


def _word(holds: bool) -> str:
    return "yes" if holds else "no"


def findings(tables: Tables) -> Iterator[Finding]:
    """Explain each disagreement, unless the paper's rule gives no answer."""
    answered = tables["disagreements"].query("papers_answer != 'cannot_tell'")
    for rule, table in answered.groupby("rule", sort=False):
        answers = table.groupby(["papers_answer", "our_answer"], sort=False)["domain"]
        sentences = [
            f"For {', '.join(domains)}, the paper's rule says {papers.replace('_', ' ')} and we "
            f"say {ours.replace('_', ' ')}."
            for (papers, ours), domains in answers
        ]
        pairing = _PAIRINGS[str(rule)]
        question = "Where its rules and our verdicts differ"
        detail = " ".join([*sentences, pairing.why])
        yield Finding(question, str(rule), pairing.ours.replace("_", " "), detail)


EXPERIMENT = Experiment(
    name="disagreements",
    part="paper",
    needs=tuple(
        module.EXPERIMENT for module in (code, choices, causal, hypotheses, geometry, precision)
    ),
    analyse=analyse,
    tables=("disagreements",),
    findings=findings,
)
