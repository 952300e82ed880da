"""Where one of the paper's rules and one of our verdicts disagree, and why that can happen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.causes import causal
from weber_mi.experiments.choices import experiment as choices
from weber_mi.experiments.paper import geometry, hypotheses, precision
from weber_mi.experiments.scale import experiment as code
from weber_mi.figures.cells import domains_in_words
from weber_mi.runs.experiment import Experiment, Finding
from weber_mi.runs.folder import Run


class _Pairing(NamedTuple):
    ours: str
    subject: str
    why: str


_PAIRINGS = {
    "H1": _Pairing(
        "logarithmic",
        "logarithmic scale",
        "H1 requires only that a log scale fit better than a linear one. Digit count, or any "
        "other compressive scale, would also pass. Our verdict controls for surface form, "
        "frequency and units, and compares the log scale with other curves.",
    ),
    "H2": _Pairing(
        "ratio_dependent",
        "ratio dependence",
        "H2 uses accuracy on one two-alternative task. Our verdict uses log odds on the tasks "
        "that the model can do, and requires the ratio to predict better than heuristics such as "
        "the first digit.",
    ),
    "H3": _Pairing(
        "precision per unit",
        "falling precision",
        "H3 measures precision between neighbours in a list whose gaps widen. That precision "
        "falls even on a linear scale, and may not fall on a log scale. We measure it over a "
        "fixed step instead.",
    ),
    "H7": _Pairing(
        "causal",
        "causal use of magnitude",
        "H7 steers one token at one layer in one task, and compares any change with that from "
        "random directions. Our verdict uses a task that the model can do, and requires a share "
        "of the effect of editing the text.",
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
            f"For {domains_in_words(domains)}, the paper's rule gives "
            f"“{papers.replace('_', ' ')}” and our verdict is “{ours.replace('_', ' ')}”."
            for (papers, ours), domains in answers
        ]
        pairing = _PAIRINGS[str(rule)]
        question = "Where the paper's rules and our verdicts differ"
        detail = " ".join([*sentences, pairing.why])
        yield Finding(question, str(rule), pairing.subject, detail)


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
