"""Add an experiment of your own to a run, and so to its report. Copy this and edit it.

python analyses/own_experiment.py [MODEL]
"""

import sys
from collections.abc import Iterator, Mapping

import pandas as pd

import weber_mi as wm

KEY = wm.Key("scores", "numerical", "roundness")


def likelihoods(lm: "wm.LanguageModel", prefix: str, numbers: range) -> pd.DataFrame:
    """The only part that needs the model. Its result is cached until it or its arguments change."""
    logp = lm.score(prefix, [f" {number}." for number in numbers])[0]
    return pd.DataFrame({"value": numbers, "logp": logp})


def measure(run: wm.Run) -> Iterator[wm.Measurement]:
    yield wm.Measurement(KEY, likelihoods, {"prefix": "It was about", "numbers": range(10, 100)})


def analyse(run: wm.Run, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    if KEY not in run:
        return {}
    scores = run[KEY].table
    means = scores.groupby(scores["value"].rename("last_digit") % 10)["logp"].mean().reset_index()
    return {"roundness": means.assign(likeliest=means["logp"] == means["logp"].max())}


def findings(tables: Mapping[str, pd.DataFrame]) -> Iterator[wm.Finding]:
    for row in tables["roundness"].query("likeliest").itertuples():
        detail = f"Such numbers have a mean log-probability of {row.logp:.1f}."
        yield wm.Finding("Which last digit is likeliest?", "numerical", str(row.last_digit), detail)


EXPERIMENT = wm.Experiment(
    name="roundness",
    measure=measure,
    analyse=analyse,
    tables=("roundness",),
    findings=findings,
    sections=(wm.Section("Round numbers", "Two-digit numbers after “It was about”.", "roundness"),),
)

if __name__ == "__main__":
    model = sys.argv[1] if len(sys.argv) > 1 else "gpt2"
    options = {"domains": ["numerical"], "only": ["precision"]}
    run = wm.run(model, out="runs/roundness", experiments=[EXPERIMENT], **options)
    print(run.table("roundness"))
