"""Paradigm A: which scale of magnitude do the distances between representations follow?"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from weber_mi.core.activations import METRICS, Activations, Distances, rdm
from weber_mi.core.errors import InputError
from weber_mi.core.limits import PERMUTATIONS, require_resamples
from weber_mi.core.scales import axis, scales
from weber_mi.core.tabular import Result
from weber_mi.experiments.scale.accounts import ACCOUNTS, Account, fixed
from weber_mi.stats.mantel import icc, mantel, spearman, spearman_interval
from weber_mi.stats.scaling import differences, fit_power, information, r_squared
from weber_mi.stimuli.domain import PAPER_SEED

PAPERS_ACCOUNTS = ("linear", "log", "power")


@dataclass(frozen=True, eq=False)
class Geometry(Result):
    """What `wm.geometry` returns: how well each account of magnitude predicts the distances.

    Args:
        table: A row for each metric, layer and account. `help(wm.geometry)` has its columns.
        rdm: A row for each pair of items, with its `ratio` and its `cosine` distance at the peak
            layer.
        peak_layer: The primary layer at which cosine distance follows log distance best.

    Example:
        >>> result = wm.geometry(lm.capture(wm.probes("years")), permutations=99)
        >>> at_peak = result.table[result.table["layer"] == result.peak_layer]
    """

    rdm: pd.DataFrame = field(repr=False)
    peak_layer: int

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"geometry": self.table, "rdm": self.rdm}


def geometry(
    data: Activations | Distances,
    *,
    rivals: Mapping[str, Account] = ACCOUNTS,
    permutations: int = PERMUTATIONS,
    seed: int = PAPER_SEED,
) -> Geometry:
    """Compare the distances between states with those on a linear, a log and a power scale.

    This is the paper's Paradigm A: representational similarity analysis with Mantel tests, at every
    layer. An untrained model can pass it, so rest a claim on `wm.verdicts`. A dense design's number
    words are left out, and a variable without a log scale has no log or power account.

    Args:
        data: The result of `lm.capture`, or its distances.
        rivals: Further accounts by name, of which those with no weights to fit are scored. By
            default they are the built-in ones. `wm.rivals` scores the rest too.
        permutations: For each Mantel test.
        seed: Of the permutations.

    Returns:
        `Geometry`. Its `table` has a row for each `domain`, `metric`, `layer` and `account`.
        `primary` marks the layers that decide the paper's rules. `rho` is Spearman's correlation,
        from `rho_low` to `rho_high`, and `p` its Mantel test. `r2`, `aic` and `bic` are of a
        straight line. For the power account, rho uses the paper's exponent of 0.5 and the line the
        fitted `exponent`, which may be `at_bound`. `carrier_icc` is how well the carrier sentences
        agree, and is empty if only distances were given.

    Example:
        >>> table = wm.geometry(lm.capture(wm.probes("numerical")), permutations=99).table
        >>> rho = table.query("primary and metric == 'cosine'").groupby("account")["rho"].mean()
    """
    require_resamples("permutations", permutations)
    data = data.in_digits()
    distances = data.distances()
    values = distances.values
    layers = distances.layer_numbers
    if len(np.unique(values)) < 4:
        raise InputError("Geometry needs at least 4 different magnitudes.")
    observed = np.concatenate([distances.by(metric) for metric in METRICS])
    index = {
        "domain": distances.domain,
        "metric": np.repeat(METRICS, len(layers)),
        "layer": np.tile(layers, len(METRICS)),
        "primary": np.tile(np.isin(layers, layers[distances.primary]), len(METRICS)),
    }
    agreement = _carrier_agreement(data) if isinstance(data, Activations) else np.nan

    parts = []
    tested = scales(distances.items)
    tested |= {"power": values**0.5} if "log" in tested else {}
    papers = {name: differences(scale) for name, scale in tested.items()}
    accounts = papers | fixed(distances.items, rivals) | papers
    lows, highs = spearman_interval(observed, np.stack(list(accounts.values())))
    for (account, predicted), low, high in zip(accounts.items(), lows.T, highs.T, strict=True):
        rng = np.random.default_rng(seed)
        rho, p = mantel(observed, predicted, permutations=permutations, rng=rng)
        if account == "power":
            exponent, r2, at_bound = fit_power(observed, values)
        else:
            r2 = r_squared(observed, predicted)
            exponent = np.full_like(r2, np.nan)
            at_bound = np.zeros_like(r2, bool)
        aic, bic = information(observed, r2, 3 if account == "power" else 2)
        fit = {
            "rho": rho,
            "rho_low": low,
            "rho_high": high,
            "p": p,
            "r2": r2,
            "aic": aic,
            "bic": bic,
        }
        extras = {"exponent": exponent, "at_bound": at_bound, "carrier_icc": agreement}
        parts.append(pd.DataFrame({**index, "account": account, **fit, **extras}))
    table = pd.concat(parts).sort_values(["metric", "layer"], kind="stable", ignore_index=True)

    peak = peak_layer(distances)
    return Geometry(table, _pairs(distances, peak), peak)


def peak_layer(distances: Distances) -> int:
    """The primary layer at which cosine distance follows log distance best."""
    rho = spearman(distances.cosine[distances.primary], differences(axis(distances.items)))
    return int(distances.layer_numbers[distances.primary][np.nan_to_num(rho, nan=-1).argmax()])


def _carrier_agreement(activations: Activations) -> list[float]:
    """The intraclass correlation of the carriers' RDMs, for each metric and layer."""
    return [
        icc(np.column_stack([rdm(states, metric) for states in layer.swapaxes(0, 1)]))
        for metric in METRICS
        for layer in activations.states
    ]


def _pairs(distances: Distances, layer: int) -> pd.DataFrame:
    first, second = np.triu_indices(len(distances.items), 1)
    texts = distances.items["text"].to_numpy()
    values = distances.values
    return pd.DataFrame(
        {
            "domain": distances.domain,
            "layer": layer,
            "text_a": texts[first],
            "text_b": texts[second],
            "value_a": values[first],
            "value_b": values[second],
            "ratio": np.exp(differences(scales(distances.items).get("log", values * np.nan))),
            "cosine": distances.cosine[distances.layer_numbers == layer][0],
        }
    )
