"""Rival accounts side by side, and the literature's readouts, all on held-out magnitudes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from weber_mi.analyses.accounts import ACCOUNTS, Account, predictions
from weber_mi.analyses.summaries import Summary, mean_rdm, summarise
from weber_mi.core.activations import Activations, Distances, rdm
from weber_mi.core.errors import InputError, require
from weber_mi.core.layers import primary_layers
from weber_mi.core.scales import axis, scales
from weber_mi.core.tabular import Result
from weber_mi.stats import held_out, intervals
from weber_mi.stats.jackknife import estimate, sums_without_each, without_offsets
from weber_mi.stats.linked import Pairs
from weber_mi.stats.scaling import coordinates, standardise


@dataclass(frozen=True, eq=False)
class Rivals(Result):
    """`table` has a row for each account, from the best to the worst.

    `r2` is on held-out magnitudes, and `unique` is what the mixture of all accounts loses without
    this one. No account can be expected to pass the `noise_ceiling`. An account is `tied` unless
    the best one has significantly less error: first as it stands and then, among those left, with
    each item's offset removed. The `winner` is the tied one with the fewest `parameters`, if it
    explains anything.
    `readouts` has a row for each layer, method and scale, and `line` one for each layer and item.
    """

    readouts: pd.DataFrame = field(repr=False)
    line: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"accounts": self.table, "readouts": self.readouts, "number_line": self.line}


def rivals(data: Activations | Distances, accounts: Mapping[str, Account] | None = None) -> Rivals:
    """Score the built-in accounts, and your own `accounts`, on the primary layers' mean RDM.

    An account takes two tables of items and returns their distances, such as
    `{"parity": lambda a, b: a["value"] % 2 != b["value"] % 2}`.
    """
    require(data, Activations | Distances, "the result of lm.capture")
    require(accounts or {}, Mapping, 'the accounts by name, as {"mine": function}')
    for name in set(accounts or {}) & set(ACCOUNTS):
        raise InputError(f"There is a built-in account called {name!r}. Give yours another name.")
    distances = data.distances().in_digits()
    table = score_accounts(summarise(distances), {**ACCOUNTS, **(accounts or {})})
    table.insert(0, "domain", data.domain)
    ceiling = (
        _noise_ceiling(data, len(distances.items)) if isinstance(data, Activations) else np.nan
    )
    return Rivals(table.assign(noise_ceiling=ceiling), *_number_lines(distances))


def score_accounts(summary: Summary, accounts: Mapping[str, Account]) -> pd.DataFrame:
    families = {n: held_out.Family(p) for n, p in predictions(summary.items, accounts).items()}
    y, count = summary.within, len(families)
    total, tests = np.zeros((2 * count + 1, len(y))), np.zeros(len(y))
    for seen, new in held_out.halves(len(summary.items)):
        each = np.array([family.fit(y, seen).predicted for family in families.values()])
        total += np.vstack([each, held_out.together(each, y, seen)]) * new
        tests += new
    r2, joint, without = np.split(held_out.explained(y, total / tests), [count, count + 1], axis=1)
    tied = _unbeaten(errors := y - total[:count] / tests)
    tied[tied] = _unbeaten(without_offsets(errors[tied]))
    table = pd.DataFrame(
        {"account": name, "parameters": family.parameters}
        | {"form": family.fit(y, tests > 0).label if len(family.options) > 1 else ""}
        | estimate(r2[:, i]).columns("r2")
        | estimate(joint[:, 0] - without[:, i]).columns("unique")
        | {"tied": tied[i]}
        for i, (name, family) in enumerate(families.items())
    ).sort_values("r2", ascending=False, ignore_index=True)
    simplest = table["parameters"][table["tied"] & (table["r2_low"] > 0)].nsmallest(1)
    return table.assign(winner=table.index.isin(simplest.index), joint_r2=joint[0, 0])


def _unbeaten(errors: Float[np.ndarray, "account pair"]) -> Bool[np.ndarray, " account"]:
    """Whose squared error is not significantly above the least."""
    sums = sums_without_each(errors**2)
    return np.array([not estimate(each - sums[:, sums[0].argmin()]).low > 0 for each in sums.T])


def joint_winners(accounts: pd.DataFrame) -> pd.Series:
    """The winner, and the accounts that are as simple, explain something and tie with it."""
    simple = accounts["parameters"].isin(accounts["parameters"][accounts["winner"]])
    return simple & accounts["tied"] & (accounts["r2_low"] > 0)


def fitted_gaps(distances: Distances) -> dict[str, Pairs]:
    """How far apart each built-in account puts the pairs, with its weights fitted to them all."""
    summary = summarise(distances)
    every = np.ones(len(summary.within), bool)
    found = predictions(summary.items, ACCOUNTS)
    return {
        name: held_out.Family(each).fit(summary.within, every).gaps for name, each in found.items()
    }


def _noise_ceiling(activations: Activations, items: int) -> float:
    """The reliability of the centroids' RDM, from that of two disjoint halves of the carriers.

    An RDM's noise falls with the number of carriers, or with its square, as is assumed.
    """
    layers = activations.states[primary_layers(activations.n_blocks), :items]
    count = layers.shape[2]
    if not (half := count // 2):
        return np.nan
    first, second = (
        mean_rdm(np.stack([rdm(states.mean(axis=1, dtype=float), "cosine") for states in part]))
        for part in (layers[:, :, : 2 * half : 2], layers[:, :, 1 : 2 * half : 2])
    )
    r, gain = max(0.0, float(standardise(first) @ standardise(second))), (count / half) ** 2
    return gain * r / (1 + (gain - 1) * r)


def _number_lines(distances: Distances) -> tuple[pd.DataFrame, pd.DataFrame]:
    tested, rising = scales(distances.items), axis(distances.items)
    targets, items = np.column_stack(list(tested.values())), np.arange(len(distances.items))
    rows, lines = [], []
    for layer, gaps in enumerate(distances.euclidean):
        if not gaps.any():
            continue
        points, index = coordinates(gaps), {"domain": distances.domain, "layer": layer}
        for method, read in held_out.readouts(points, targets).items():
            for scale, y, guess in zip(tested, targets.T, read.T, strict=True):
                spread = (y - y.mean()) ** 2
                r2 = intervals.ratio(spread - (y - guess) ** 2, spread, items)
                rows.append({**index, "method": method, "scale": scale, **r2.columns("r2")})
        first = np.pad(points, ((0, 0), (0, 3)))[:, :3]
        first = first * np.where(rising @ first < 0, -1, 1)
        components = dict(zip(("pc1", "pc2", "pc3"), first.T, strict=True))
        lines.append(pd.DataFrame({**index, **distances.items[["text", "value"]], **components}))
    return pd.DataFrame(rows), pd.concat(lines, ignore_index=True)
