"""How far a real model's verdicts on the code depend on the seed, beside an untrained twin's.

python benchmarks/calibration_seeds.py MODEL [SEEDS] [DOMAIN]   docs/calibration.md

Each seed has the magnitudes and the twins of `weber-mi run --quick --seed SEED`, with and without
`--untrained`, and nothing else is measured.
"""

import sys
from collections import defaultdict

import pandas as pd

import weber_mi as wm
from weber_mi.experiments.scale.questions import CODE_QUESTIONS, TWINS


def over_seeds(name: str, seeds: int, domain: str) -> pd.DataFrame:
    """The verdicts on the code, with the columns `subject` and `seed`."""
    designs = [wm.probes(domain, dense=True, quick=True, seed=seed) for seed in range(seeds)]
    lm = wm.load(name)
    subjects = {("trained", seed): lm.capture(each) for seed, each in enumerate(designs)}
    twins = defaultdict(list)
    # A run's twins are the draws that follow its seed, so each draw serves several seeds.
    for draw in range(seeds + TWINS):
        lm = wm.load(name, untrained=draw)
        if draw < seeds:
            subjects["untrained", draw] = lm.capture(designs[draw])
        for seed in range(max(0, draw - TWINS), min(seeds, draw)):
            twins[seed].append(lm.capture(designs[seed].in_digits(), frequency=False).distances())
    table = pd.concat(
        wm.verdicts(data, twins=twins[seed]).table.assign(subject=subject, seed=seed)
        for (subject, seed), data in subjects.items()
    )
    return table[table["question"].isin(CODE_QUESTIONS)]


def main(name: str, seeds: str = "8", domain: str = "numerical") -> None:
    table = over_seeds(name, int(seeds), domain).dropna(subset="effect")
    for row in table.itertuples():
        print(row.subject, row.seed, row.question, row.answer, row.evidence, sep=" | ")
    for (subject, question), part in table.groupby(["subject", "question"], sort=False):
        low, high = part["effect"].quantile([0, 1])
        answers = part["answer"].value_counts().to_dict()
        print(f"{subject} {question}: {answers}, with effects from {low:z.2f} to {high:z.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
