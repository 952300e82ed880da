"""Paradigm A: which scale of magnitude do the distances between representations follow?"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from weber_mi.analyses.accounts import ACCOUNTS, Account, fixed
from weber_mi.core.activations import METRICS, Activations, Distances, rdm
from weber_mi.core.errors import InputError
from weber_mi.core.scales import axis, scales
from weber_mi.core.tabular import Result
from weber_mi.stats.mantel import mantel, spearman, spearman_interval
from weber_mi.stats.reliability import icc
from weber_mi.stats.scaling import differences, fit_power, information, r_squared
from weber_mi.stimuli.domain import PAPER_SEED

PERMUTATIONS = 10_000
PAPERS_ACCOUNTS = ("linear", "log", "power")


@dataclass(frozen=True, eq=False)
class Geometry(Result):
    """`table` has a row for each metric, layer and account.

    For the power account, rho and p use the paper's fixed exponent of 0.5, while r2, aic and bic
    use the fitted `exponent`. `carrier_icc` is missing where only distances were given.
    `rdm` holds the cosine distances at the peak layer, a row for each pair. A variable without
    a log scale has no log or power account, and no ratios.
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
    """RSA with Mantel tests, and the linear, log and power fits, at every layer.

    So too for those of the `rivals` that have no weights to fit: by default the built-in accounts.
    `wm.rivals` scores them all. A dense design's number words are left out.
    """
    data = data.in_digits()
    distances = data.distances()
    values, layers = distances.values, distances.layer_numbers
    if len(np.unique(values)) < 4:
        raise InputError("Geometry needs at least 4 different magnitudes.")
    if permutations < 1:
        raise InputError("A Mantel test needs at least one permutation.")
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
            exponent, at_bound = np.full_like(r2, np.nan), np.zeros_like(r2, bool)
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
    return [
        icc(np.column_stack([rdm(states, metric) for states in layer.swapaxes(0, 1)]))
        for metric in METRICS
        for layer in activations.states
    ]


def _pairs(distances: Distances, layer: int) -> pd.DataFrame:
    first, second = np.triu_indices(len(distances.items), 1)
    texts, values = distances.items["text"].to_numpy(), distances.values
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
