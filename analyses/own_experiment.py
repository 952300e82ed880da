"""Add an experiment of your own to a run, and so to its report. Copy this and edit it.

python analyses/own_experiment.py [MODEL]
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from scipy.stats import ttest_1samp

import weber_mi as wm

KEY = wm.Key("scores", "numerical", "roundness")
LIKES_TENS = wm.Question(
    "likes_tens", "Does it favour multiples of ten?", "lead in log-probability"
)


def likelihoods(lm: "wm.LanguageModel", prefix: str, numbers: range) -> pd.DataFrame:
    """The only part that needs the model. Its result is cached: see `help(wm.Measurement)`."""
    logp = lm.score(prefix, [f" {number}." for number in numbers])[0]
    return pd.DataFrame({"value": numbers, "logp": logp})


def measure(run: wm.Run) -> Iterator[wm.Measurement]:
    yield wm.Measurement(KEY, likelihoods, {"prefix": "It was about", "numbers": range(10, 100)})


def analyse(run: wm.Run, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """A table, and under "verdicts" the answer to each question for each domain."""
    if KEY not in run:
        return {}
    scores = run[KEY].table
    by_digit = scores.groupby(scores["value"].rename("last_digit") % 10)[["logp"]].mean()
    # Within each decade, how far its ten leads the other nine numbers.
    decades = scores["logp"].to_numpy().reshape(-1, 10)
    leads = decades[:, 0] - decades[:, 1:].mean(axis=1)
    lead = wm.Estimate(leads.mean(), *ttest_1samp(leads, 0).confidence_interval())
    evidence = f"A ten's log-probability leads that of its decade by {lead:.1f}."
    answer = wm.Answer("cannot_tell", evidence, lead, LIKES_TENS.id, "numerical", "too_few_data")
    if lead.low > 0:
        answer = answer._replace(answer="yes")
    elif lead.high < 0:
        answer = answer._replace(answer="no")
    return {"roundness": by_digit, "verdicts": [answer]}


EXPERIMENT = wm.Experiment(
    name="roundness",
    measure=measure,
    analyse=analyse,
    tables=("roundness",),
    questions=(LIKES_TENS,),
    sections=(wm.Section("Round numbers", "Two-digit numbers after “It was about”.", "roundness"),),
)

if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else "gpt2"
    options = {"domains": ["numerical"], "only": ["precision"]}
    run = wm.run(model, out="runs/roundness", experiments=[EXPERIMENT], **options)
    print(run.table("roundness"))
