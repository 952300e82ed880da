"""The paper's E1: a base model against its instruction-tuned sibling."""

from itertools import permutations

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows
from weber_mi.core.tabular import Trials
from weber_mi.experiments.paper import behaviour, geometry
from weber_mi.experiments.shared import listed_tasks
from weber_mi.experiments.shared.trials import clusters, scored
from weber_mi.runs.experiment import Compared, Experiment, Section
from weber_mi.stats import intervals


def compare(compared: Compared) -> Tables:
    comparisons = []
    for (base_name, base), (name, tuned) in permutations(compared.runs.items(), 2):
        a = base.manifest.model
        b = tuned.manifest.model
        if a.architecture != b.architecture or a.chat_template or not b.chat_template:
            continue
        measures = peak_geometry(compared.tables, base_name, name)
        task = "trials/numerical/cross_format"
        if task in base and task in tuned:
            plain = f"{task}_plain" if f"{task}_plain" in tuned else task
            measures.append(paired_accuracy(base[task], tuned[plain]))
        comparisons += [
            {"base_model": base_name, "instruct_model": name, **row} for row in measures
        ]
    return {"tuning": pd.DataFrame(comparisons)}


def peak_geometry(tables: Tables, base: str, instruct: str) -> list[dict]:
    """The best cosine fit of the log account among the primary layers, for numbers."""
    which = {"domain": "numerical", "metric": "cosine", "account": "log", "primary": True}
    before, after = (rows(tables, "geometry", model=name, **which) for name in (base, instruct))
    return [
        _row(f"peak log {column}", before[column].max(), after[column].max())
        for column in ("rho", "r2")
        if len(before) and len(after)
    ]


def paired_accuracy(base: Trials, instruct: Trials) -> dict:
    """Only on prompts that both were asked, word for word and without a chat template."""
    before = scored(base.table)
    after = scored(instruct.table)
    key = ["pair", "order", "prompt", "chat"]
    both = before.merge(after[[*key, "correct"]], on=key, suffixes=("", "_instruct"))
    if both.empty:
        note = "The models were not given identical prompts, so accuracy can't be compared."
        return _row("cross-format accuracy", np.nan, np.nan, note=note)
    gain = intervals.mean((both["correct_instruct"] - both["correct"]).to_numpy(), clusters(both))
    means = both["correct"].mean(), both["correct_instruct"].mean()
    return _row("cross-format accuracy", *means, gain, f"On {len(both)} identical prompts.")


def _row(
    measure: str, base: float, instruct: float, gain: Estimate | None = None, note: str = ""
) -> dict:
    difference = (gain or Estimate(instruct - base)).columns("difference")
    return {"measure": measure, "base": base, "instruct": instruct, **difference, "note": note}


EXPERIMENT = Experiment(
    name="paper_tuning",
    part="paper",
    needs=(geometry.EXPERIMENT, behaviour.EXPERIMENT, listed_tasks.EXPERIMENT),
    tables=("tuning",),
    compare=compare,
    sections=(
        Section(
            "Base and instruction-tuned models (the paper's E1)",
            "Each pair has the same architecture and size. The model with a chat template counts "
            "as instruction-tuned.",
            table="tuning",
            by_model=True,
        ),
    ),
)
