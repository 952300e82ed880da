"""Fit the exponent of the thresholds in noise, and its three controls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices.fit import ErrorExponent, error_exponent, thresholds
from weber_mi.experiments.choices.margins import (
    accuracy,
    influence_rows,
    margins,
    pooled,
    with_sizes,
)
from weber_mi.experiments.shared.trials import scored

QUESTION = "webers_law_in_noise"


def pair_margins(templates: Sequence[Trials]) -> pd.DataFrame:
    """Summarise each template's pairs. A pair has a judgement, over both orders, for each draw."""
    tables = [margins(scored(trials.table)) for trials in templates]
    return with_sizes(pd.concat(tables, ignore_index=True))


def fit_noise(
    noisy: Sequence[Trials], clean: Sequence[Trials], axes: Sequence[Trials] = ()
) -> Tables:
    """Give one layer's row of `noise`, its thresholds, and the influences on its exponent.

    `noisy` and `clean` have the same templates and pairs. `axes` are from `design.along_axes`.
    """
    pairs = pair_margins(noisy)
    clean_pairs = pair_margins(clean)
    exponent = error_exponent(pairs)
    first = noisy[0].table.iloc[0]
    row = {
        "domain": first["domain"],
        "layer": first["layer"],
        **exponent.k.columns("k_noise"),
        "note": exponent.k.reason,
        "level": first["noise"],
        "templates": len(noisy),
        "draws": sum(trials.table["draw"].nunique() for trials in noisy),
        "pairs": len(pairs),
        "smallest": pairs["low"].min(),
        "largest": pairs["high"].max(),
        "clean_error_rate": 1 - accuracy(clean_pairs),
        "error_rate": 1 - accuracy(pairs),
        **_within_digit_counts(pairs).columns("k_within"),
        **_on_clean_margins(noisy, clean_pairs, pairs, exponent),
        **_by_axis(axes),
    }
    tables = {"noise": pd.DataFrame([row])}
    if exponent.k.status == "ok":
        about = {"domain": first["domain"]}
        bands = thresholds(pairs, exponent.k.value)
        tables["noise_thresholds"] = bands.assign(**about, layer=first["layer"])
        tables["influences"] = influence_rows(QUESTION, exponent.influence, pairs).assign(**about)
    return tables


def _within_digit_counts(pairs: pd.DataFrame) -> Estimate:
    """Fit k to pairs with equally many digits, with a scale of its own for each digit count."""
    digits = pairs["text_larger"].str.len()
    are_alike = digits == pairs["text_smaller"].str.len()
    return error_exponent(pairs.assign(group=digits)[are_alike]).k


def _on_clean_margins(
    noisy: Sequence[Trials], clean: pd.DataFrame, pairs: pd.DataFrame, exponent: ErrorExponent
) -> dict[str, float]:
    """Fit k as if Gaussian noise were added to the clean margins, and compare it with k in noise.

    That noise is as large as the real noise's effect on each template's margins. The expected
    accuracies are exact, so nothing is sampled.
    """
    expected = []
    for trials, (_, own) in zip(noisy, clean.groupby("wording", sort=False), strict=True):
        by_draw = [margins(scored(draw))["margin"] for _, draw in trials.table.groupby("draw")]
        changes = np.array(by_draw) - own["margin"].to_numpy()
        expected.append(ndtr(own["margin"].to_numpy() / max(np.sqrt(np.mean(changes**2)), 1e-12)))
    as_if = pairs.assign(correct=np.concatenate(expected))
    control = error_exponent(as_if)
    difference = Estimate(np.nan)
    if exponent.k.status == control.k.status == "ok":
        influence = exponent.influence - control.influence
        difference = pooled(exponent.k.value - control.k.value, influence, pairs)
    return {
        **control.k.columns("k_margins"),
        "margins_error_rate": 1 - accuracy(as_if),
        **difference.columns("beyond_margins"),
    }


def _by_axis(axes: Sequence[Trials]) -> dict[str, Any]:
    """Give the error rate on each kind of axis, and the log axis's lead over shuffled ones."""
    row = dict.fromkeys(["axis_variance", "log_error_rate", "rest_error_rate"], np.nan)
    if not axes:
        return row | {"shuffled_error_rate": np.nan} | Estimate(np.nan).columns("axis_lead")
    by_axis = {}
    for axis in ("log", "rest", "shuffled"):
        parts = [trials.table[trials.table["axis"] == axis] for trials in axes]
        numbered = [part.assign(cluster=part.groupby(["draw", "pair"]).ngroup()) for part in parts]
        by_axis[axis] = pair_margins([Trials(part) for part in numbered])
        row[f"{axis}_error_rate"] = 1 - accuracy(by_axis[axis])
    shares = [trials.table.query("axis == 'log'")["variance_share"].iloc[0] for trials in axes]
    leads = (by_axis["shuffled"]["correct"] - by_axis["log"]["correct"]).to_numpy()
    lead = pooled(leads.mean(), (leads - leads.mean()) / len(leads), by_axis["log"])
    return row | {"axis_variance": float(np.mean(shares))} | lead.columns("axis_lead")
