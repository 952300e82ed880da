"""Five questions that an untrained model, or a planted rival code, fails."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from weber_mi.analyses.answer import QUESTIONS, Answer
from weber_mi.analyses.code_questions import code_answers
from weber_mi.analyses.effects import causal_answer, effects
from weber_mi.analyses.fixed_step import fixed_step
from weber_mi.analyses.ratio import ratio_answer, ratio_tables
from weber_mi.analyses.summaries import FEWEST_ITEMS, Summary, summarise
from weber_mi.analyses.tables import Tables, stack
from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError, require
from weber_mi.core.tabular import Result, Shifts, Trials

_UNMEASURED = Answer("cannot_tell", "What this needs was not measured.")


@dataclass(frozen=True, eq=False)
class Verdicts(Result):
    """`table` has a row for each question. `support` holds the tables behind the answers."""

    support: Tables = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"verdicts": self.table, **self.support}


def verdicts(
    data: Activations | Distances | None = None,
    *,
    twins: Iterable[Activations | Distances] = (),
    trials: Trials | Sequence[Trials] = (),
    shifts: Shifts | None = None,
) -> Verdicts:
    """The verdicts on one domain. A question whose measurement is not given gets cannot_tell.

    `data` is best captured from `probes(domain, dense=True)`, and `twins` from the same probes in
    three or more untrained models. The first of `trials` decides whether choices follow the ratio.
    `shifts` comes from `lm.shift(task, direction)`.
    """
    trials = [trials] if isinstance(trials, Trials) else trials
    require(data, Activations | Distances | None, "the result of lm.capture, and trials= by name")
    require(twins, Iterable, "the twins in a list")
    require(shifts, Shifts | None, "the result of lm.shift")
    tables = [each.table for each in (*trials, *([shifts] if shifts else []))]
    domains = {*([data.domain] if data else []), *(d for t in tables for d in set(t["domain"]))}
    if len(domains) != 1:
        raise InputError(f"Verdicts need measurements of one domain, and got {sorted(domains)}.")
    (domain,), answers = domains, dict.fromkeys(QUESTIONS, _UNMEASURED)
    support = stack([*map(ratio_tables, trials), effects(shifts).tables() if shifts else {}])
    if data and len(set(data.values)) < FEWEST_ITEMS:
        few = Answer("cannot_tell", f"This needs at least {FEWEST_ITEMS} different magnitudes.")
        answers |= dict.fromkeys(("learned", "compressive", "logarithmic"), few)
    elif data:
        subject = summarise(data.distances())
        others = [_twin(each, subject) for each in twins]
        if len({each.across.tobytes() for each in others}) < len(others):
            raise InputError("Two of the twins are the same model. Give each its own seed.")
        answers |= code_answers(subject, others)
        support |= fixed_step(subject, domain)
    if "ratio" in support:
        answers["ratio_dependent"] = ratio_answer(support["ratio"])
    elif trials:
        answers["ratio_dependent"] = Answer("cannot_tell", "This domain's task has no ratios.")
    if shifts:
        answers["causal"] = causal_answer(support["shifts"])
    rows = [
        {"domain": domain, "question": question, "answer": each.answer, "measure": each.measure}
        | each.effect.columns("effect")
        | {"evidence": each.evidence}
        for question, each in answers.items()
    ]
    return Verdicts(pd.DataFrame(rows), support)


def _twin(data: Activations | Distances, subject: Summary) -> Summary:
    twin = summarise(data.distances())
    if (
        list(twin.items["text"]) != list(subject.items["text"])
        or twin.has_words != subject.has_words
    ):
        raise InputError("A twin was shown other items than the model. Capture the same probes.")
    return twin
