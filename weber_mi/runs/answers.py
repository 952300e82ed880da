"""How the experiments' answers become verdicts.csv."""

from collections.abc import Iterable, Sequence
from typing import get_args

import pandas as pd

from weber_mi.core.errors import InputError, unknown
from weber_mi.core.questions import UNMEASURED, Answer, Question, Reason, answer_table
from weber_mi.core.tables import Tables
from weber_mi.runs.experiment import Experiment

_ANSWERS = ("yes", "no", "cannot_tell")


def checked_answers(experiment: Experiment, answers: Iterable[Answer]) -> pd.DataFrame:
    """An experiment's answers as a table, unless one of them could be lost or misread."""
    who = f"The experiment {experiment.name!r}"
    answers = list(answers)
    declared = [question.id for question in experiment.questions]
    for answer in answers:
        if not isinstance(answer, Answer):
            raise InputError(f'{who} must give a list of wm.Answer under "verdicts".')
        if answer.question not in declared:
            raise InputError(
                f"{who} answered the question {answer.question!r}, but declares only {declared}. "
                "Correct the answer's `question`, or add a wm.Question to `questions`."
            )
        if not answer.domain:
            raise InputError(f"{who} answered {answer.question!r} of no domain. Give `domain`.")
        if answer.answer not in _ANSWERS:
            raise unknown(f"answer to {answer.question}:", str(answer.answer), _ANSWERS)
        if answer.answer == "cannot_tell" and answer.reason not in get_args(Reason):
            kind = f"`reason` for cannot_tell to {answer.question}:"
            raise unknown(kind, str(answer.reason), get_args(Reason))
    if len({(answer.question, answer.domain) for answer in answers}) < len(answers):
        raise InputError(f"{who} answered one question twice for one domain. Keep one answer.")
    return answer_table(answers, experiment.questions)


def gathered(
    parts: Iterable[Tables], questions: Sequence[Question], domains: Sequence[str]
) -> Tables:
    """`verdicts`: a row for each question, and for each domain of which any was answered."""
    answered = [tables["verdicts"] for tables in parts if "verdicts" in tables]
    if not answered:
        return {}
    named = list(pd.concat(answered)["domain"])
    domains = list(dict.fromkeys([*(name for name in domains if name in named), *named]))
    blanks = [
        UNMEASURED._replace(question=question.id, domain=domain)
        for domain in domains
        for question in questions
    ]
    blank = answer_table(blanks, questions)
    which = ["domain", "question"]
    return {"verdicts": blank[which].merge(pd.concat([*answered, blank]).drop_duplicates(which))}
