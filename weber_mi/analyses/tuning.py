"""E1: a base model against its instruction-tuned sibling."""

import numpy as np

from weber_mi.analyses.tables import Tables, rows
from weber_mi.analyses.trials import clusters, scored
from weber_mi.core.estimate import Estimate
from weber_mi.core.tabular import Trials
from weber_mi.stats import intervals


def peak_geometry(base: Tables, instruct: Tables) -> list[dict]:
    """The best cosine fit of the log account among the primary layers, for numbers."""
    which = {"domain": "numerical", "metric": "cosine", "account": "log", "primary": True}
    before, after = rows(base, "geometry", **which), rows(instruct, "geometry", **which)
    return [
        _row(f"peak log {column}", before[column].max(), after[column].max())
        for column in ("rho", "r2")
        if len(before) and len(after)
    ]


def paired_accuracy(base: Trials, instruct: Trials) -> dict:
    """Only on prompts that both were asked, word for word and without a chat template."""
    before, after = scored(base.table), scored(instruct.table)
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
