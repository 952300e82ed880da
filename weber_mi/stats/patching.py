"""How much of the gap between clean and corrupt prompts a patch restores, or an ablation costs."""

import numpy as np
import pandas as pd

from weber_mi.core.errors import unknown
from weber_mi.stats import intervals
from weber_mi.stats.choices import auc

# From log odds to each metric, and the smallest gap in it that is worth dividing by.
METRICS = {"logit": (lambda x: x, 0.1), "probability": (lambda x: np.tanh(x / 2), 0.02)}
_PATCH = ["domain", "task", "patch", "component", "layer", "head", "at"]
_OPTIONAL = ["to", "token", "control_for"]


def shares(prompts: pd.DataFrame) -> pd.DataFrame:
    """A row for each patch and method, from a row for each prompt too.

    `change` is the part of the `gap` that the patch restores (or, without `restore`, removes), and
    `effect` is their ratio. It is left empty if the gap is small, or less than twice its own margin
    of error, where the ratio's interval would not hold. A lone prompt is no sample, and has none.
    """
    metric = prompts["metric"].iloc[0]
    convert, smallest = checked_metric(metric)
    clean, corrupt, patched = (convert(prompts[name]) for name in ("clean", "corrupt", "patched"))
    change = np.where(prompts["restore"], patched - corrupt, clean - patched)
    prompts = prompts.assign(gap=clean - corrupt, change=change)
    keys = [*_PATCH, *prompts.columns.intersection(_OPTIONAL), "restore", "metric", "method"]
    rows = []
    for names, part in prompts.groupby(keys, dropna=False, sort=False):
        clusters = pd.factorize(part["cluster"])[0]
        gaps, changes = part["gap"].to_numpy(), part["change"].to_numpy()
        gap = intervals.mean(gaps, clusters)
        usable = gap.value >= smallest and (len(part) == 1 or gap.low > gap.value / 2)
        effect = intervals.ratio(changes, gaps, clusters).columns("effect")
        rows.append(
            dict(zip(keys, names, strict=True))
            | (effect if usable else dict.fromkeys(effect, np.nan))
            | {"status": "ok" if usable else "gap_too_small", "n": len(part)}
            | intervals.mean(changes, clusters).columns("change")
            | gap.columns("gap")
        )
    return pd.DataFrame(rows).astype({"layer": "Int64", "head": "Int64"})


def gap_warning(table: pd.DataFrame) -> list[str]:
    return [
        f"Clean and corrupt prompts differ by only {row.gap:.2g} [{row.gap_low:.2g}, "
        f"{row.gap_high:.2g}] in {row.metric}, which is too small or too uncertain to divide by. "
        "`effect` is left empty, and `change` has the raw changes. Use a task that the model can "
        "do, or more prompts."
        for row in table[table["status"] != "ok"].head(1).itertuples()
    ]


def skill(trials: pd.DataFrame, intact: pd.DataFrame) -> dict[str, float]:
    """Accuracy and AUC, and the change from the intact model in the right answer's log odds."""
    logit, before = ((table["logp_a"] - table["logp_b"]).to_numpy() for table in (trials, intact))
    key_is_a = (trials["key"] == "A").to_numpy()
    clusters = intervals.clusters_of_pairs(trials["text_a"], trials["text_b"])
    return (
        {"n": len(trials)}
        | intervals.proportion(1.0 * ((logit > 0) == key_is_a), clusters).columns("accuracy")
        | auc(logit, key_is_a, clusters).columns("auc")
        | intervals.mean(np.where(key_is_a, 1, -1) * (logit - before), clusters).columns("change")
    )


def checked_metric(name: str) -> tuple:
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    return METRICS[name]
