"""Five questions that an untrained model, or a planted rival code, fails."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from weber_mi.analyses.answer import QUESTIONS, UNMEASURED, Judgement, answer_table
from weber_mi.analyses.choice_questions import judge_choices
from weber_mi.analyses.code_questions import judge_code
from weber_mi.analyses.effects import judge_cause
from weber_mi.analyses.ratio import ratio_tables
from weber_mi.analyses.used_accounts import judge_use
from weber_mi.core.activations import Activations, Distances
from weber_mi.core.errors import InputError, require
from weber_mi.core.tables import Tables, stack
from weber_mi.core.tabular import Interchanges, Result, Shifts, Trials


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
    wordings: Sequence[Trials] = (),
    interchanges: Interchanges | None = None,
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
    require(interchanges, Interchanges | None, "the result of lm.interchange")
    tables = [each.table for each in (*trials, *wordings, shifts, interchanges) if each]
    domains = {*([data.domain] if data else []), *(d for t in tables for d in set(t["domain"]))}
    if len(domains) != 1:
        raise InputError(f"Verdicts need measurements of one domain, and got {sorted(domains)}.")
    models = {m for t in tables for m in t.get("model", ())} | ({data.model} if data else set())
    if len(models) > 1:
        raise InputError(f"Verdicts need measurements of one model, and got {sorted(models)}.")
    (domain,) = domains
    judgements = []
    if trials or wordings:
        judgements.append(judge_choices([*trials[:1], *wordings], trials[1:]))
        judgements.append(Judgement({}, stack(map(ratio_tables, [*trials, *wordings]))))
    if shifts:
        judgements.append(judge_cause(shifts))
    if interchanges:
        judgements.append(judge_use(interchanges))
    if data:
        judgements.append(judge_code(data, twins))
    answers = dict.fromkeys(QUESTIONS, UNMEASURED)
    for each in judgements:
        answers |= each.answers
    return Verdicts(answer_table(domain, answers), stack(each.tables for each in judgements))
