"""The effects of patches, ablations and edits on a model's answers, for each condition."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.stats import conditions
from weber_mi.stats.choices import auc
from weber_mi.stats.conditions import By, Sampling, Values, logit_difference, tables_by_condition

INTACT = "none"
"""What is ablated in the intact model."""
OPTIONAL_COLUMNS = ["neuron", "to", "token", "control_for"]
"""The columns that tell patches apart, where a result has them."""
_PATCH = ["domain", "task", "patch", "component", "layer", "head", "at"]
_SMALLEST_GAP = {"logit": 0.1, "probability": 0.02, "kl": 0.001}
"""The smallest gap in each metric that is worth dividing by."""
_SMALLEST_SHARE = 0.001
"""The same for a user's own metric, as a share of its size."""
_ABLATION = ["domain", "task", "ablated", "component", "layer", "head", "neuron", "by", "at"]


def shares(prompts: pd.DataFrame, by: By = None) -> pd.DataFrame:
    """Summarise a row for each prompt and patch into a row for each patch and method.

    `change` is the part of the `gap` that the patch restores (or, without `restore`, removes), and
    `effect` is their ratio. A lone prompt is no sample, and has no intervals.
    """
    return tables_by_condition(prompts, by, _shares)


def _shares(prompts: pd.DataFrame) -> pd.DataFrame:
    metric = prompts["metric"].iloc[0]
    values = prompts[["clean", "corrupt", "patched"]].to_numpy(float).T
    # From log odds to the difference between the two options' shares of the probability.
    clean, corrupt, patched = np.tanh(values / 2) if metric == "probability" else values
    gaps = clean - corrupt
    changes = np.where(prompts["restore"], patched - corrupt, clean - patched)
    smallest = _SMALLEST_GAP.get(metric, _SMALLEST_SHARE * np.abs([clean, corrupt]).mean())

    keys = [*_PATCH, *prompts.columns.intersection(OPTIONAL_COLUMNS), "restore", "metric", "method"]
    patch_of = prompts.groupby(keys, dropna=False, sort=False).ngroup().to_numpy()
    units = prompts.filter(["cluster", "template", "task"])
    rows = []
    for _, members in sorted(pd.Series(patch_of).groupby(patch_of).indices.items()):
        sampling = Sampling.of(units.iloc[members])
        rows.append(_effect(changes[members], gaps[members], sampling, smallest))
    labels = prompts[keys].drop_duplicates().reset_index(drop=True)
    return labels.join(pd.DataFrame(rows)).astype({"layer": "Int64", "head": "Int64"})


def _effect(changes: Values, gaps: Values, sampling: Sampling, smallest: float) -> dict[str, Any]:
    """Estimate one patch's share of the gap, with an interval by the delta method.

    The gap may have either sign. It is not divided by if it is small, or if it is what is left of
    gaps that largely cancel, unless its interval shows that it is known well enough.
    """
    gap = conditions.mean(gaps, sampling)
    size = abs(gap.value)
    consistent = size >= 0.8 * np.abs(gaps).mean()
    precise = gap.high - gap.low < size
    effect = Estimate.refused("the gap is too small")
    if size > 0 and size >= smallest and (consistent or precise):
        share = changes.mean() / gap.value
        effect = conditions.mean(share + (changes - share * gaps) / gap.value, sampling)
    return {
        **effect.columns("effect"),
        "status": "ok" if effect.status == "ok" else "gap_too_small",
        "n": len(gaps),
        **conditions.mean(changes, sampling).columns("change"),
        **gap.columns("gap"),
    }


def gap_warning(table: pd.DataFrame) -> list[str]:
    """Return the sentences, if any are due, that say why `effect` is empty."""
    refused = table[table["status"] != "ok"]
    if refused.empty:
        return []
    row = refused.iloc[0]
    return [
        f"Clean and corrupt prompts differ by only {Estimate.of(row, 'gap'):.2g} on average in the "
        f"metric {row['metric']!r}, which is too small to divide by, or what is left of gaps of "
        "both signs. `effect` is left empty, and `change` has the raw changes. Use a task that the "
        "model can do or more prompts, or separate the conditions with summary(by=...)."
    ]


def ablations_by(labels: pd.DataFrame, trials: Mapping[str, pd.DataFrame], by: By) -> pd.DataFrame:
    """Tabulate each ablation's accuracy by condition. `labels` has a row for each ablation."""
    labels = labels.filter([*_ABLATION, "control_for"]).reset_index(drop=True)
    trials = {name: table.reset_index(drop=True) for name, table in trials.items()}

    def summarise(intact: pd.DataFrame) -> pd.DataFrame:
        skills = [_skill(trials[name].loc[intact.index], intact) for name in labels["ablated"]]
        return labels.join(pd.DataFrame(skills))

    return tables_by_condition(trials[INTACT], by, summarise)


def _skill(trials: pd.DataFrame, intact: pd.DataFrame) -> dict[str, float]:
    """Compute accuracy and AUC, and the change from the intact model's logit difference."""
    sampling = Sampling.of(intact)
    log_odds = (trials["logp_a"] - trials["logp_b"]).to_numpy()
    key_is_a = (trials["key"] == "A").to_numpy()
    correct = ((log_odds > 0) == key_is_a).astype(float)
    difference = logit_difference(trials)
    return {
        "n": len(trials),
        **conditions.proportion(correct, sampling).columns("accuracy"),
        **auc(log_odds, key_is_a, sampling.stimuli).columns("auc"),
        **conditions.mean(difference, sampling).columns("logit_difference"),
        **conditions.mean(difference - logit_difference(intact), sampling).columns("change"),
    }


def edits_by(shifts: pd.DataFrame, by: By) -> pd.DataFrame:
    """Tabulate accuracy and the logit difference under each edit of `Shifts`, by condition."""
    if "key" not in shifts:
        raise InputError("A written number has no right answer. Pass these shifts to wm.effects.")

    def summarise(rows: pd.DataFrame) -> pd.DataFrame:
        summary = []
        keys = ["domain", "task", "direction", "layer", "dose"]
        for labels, edited in rows.groupby(keys, sort=False):
            sampling = Sampling.of(edited)
            key_is_a = (edited["key"] == "A").to_numpy()
            correct = ((edited["logit"] > 0) == key_is_a).to_numpy(float)
            after = np.where(key_is_a, 1, -1) * edited["logit"].to_numpy()
            before = np.where(key_is_a, 1, -1) * edited["logit_before"].to_numpy()
            summary.append(
                {
                    **dict(zip(keys, labels, strict=True)),
                    "n": len(edited),
                    **conditions.proportion(correct, sampling).columns("accuracy"),
                    **conditions.mean(after, sampling).columns("logit_difference"),
                    **conditions.mean(after - before, sampling).columns("change"),
                }
            )
        return pd.DataFrame(summary)

    return tables_by_condition(shifts[shifts["kind"] == "fitted"], by, summarise)
