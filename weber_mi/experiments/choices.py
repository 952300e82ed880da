"""Do the model's choices follow the ratio of two magnitudes, or their difference?"""

import pandas as pd

from weber_mi.analyses.answer import answer_table
from weber_mi.analyses.choice_questions import judge_choices
from weber_mi.core.tables import Tables, stack
from weber_mi.experiments.paper import behaviour
from weber_mi.figures.cells import picked, with_task_names
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run


def analyse(run: Run, tables: Tables) -> Tables:
    parts = []
    for domain in run.domains:
        taken, spec = run.keys("trials", domain), run.settings.specs.get(domain)
        listed = [key for key in taken if spec and key.details[0] in spec.tasks]
        if taken:
            answers, support = judge_choices([run[key] for key in listed or taken])
            parts.append({"choice_verdicts": answer_table(domain, answers), **support})
    return stack(parts)


def _shown(formats: pd.DataFrame) -> pd.DataFrame:
    headings = {name: name for name in ("task", "format", "pairs", "accuracy")}
    headings |= {"auc": "AUC", "weber_fraction": "Weber fraction", "note": "why there is none"}
    return picked(with_task_names(formats), headings)


EXPERIMENT = Experiment(
    name="choices",
    stage="behaviour",
    needs=(behaviour.EXPERIMENT,),
    analyse=analyse,
    tables=("choice_verdicts", "ratio", "formats"),
    sections=(
        Section(
            "Each format's sensitivity",
            "AUC is the chance that a trial whose key is A has higher odds for A than one whose "
            "key is B. It shows sensitivity that a bias hides. The Weber fraction is fitted apart "
            "from biases.",
            table="formats",
            show=_shown,
        ),
    ),
)
