"""Rival accounts side by side, and the literature's readouts, all on held-out magnitudes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from weber_mi.core.activations import Activations, Distances, rdm
from weber_mi.core.errors import InputError
from weber_mi.core.scales import axis, scales
from weber_mi.core.tables import Tables
from weber_mi.core.tabular import Result
from weber_mi.experiments.scale.accounts import ACCOUNTS, Account, covariate_accounts, predictions
from weber_mi.experiments.scale.fits import FittedCode
from weber_mi.experiments.scale.summaries import mean_rdm
from weber_mi.stats import held_out, intervals
from weber_mi.stats.jackknife import estimate, sums_without_each, without_offsets
from weber_mi.stats.linked import Pairs
from weber_mi.stats.scaling import coordinates, standardise


@dataclass(frozen=True, eq=False)
class Rivals(Result):
    """What `wm.rivals` returns: rival accounts of a code, and readouts of its magnitude.

    An estimate `x` comes with its 95% interval, `x_low` and `x_high`.

    Args:
        table: A row for each account: the winner, then the scales as the verdicts rank them, then
            the rest by `r2`. `wm.rivals` describes its columns.
        readouts: A row for each `layer`, `method` (ridge, pca or pls) and `scale` (linear, log or
            logit), with the `r2` of reading held-out magnitudes from the states.
        line: A row for each `layer` and item (`text`, `value`), with its first three principal
            components, `pc1` to `pc3`.
        support: If there is an ordered code, the tables `scales` (each scale's fit in each way of
            measuring distance) and `scale_line` (each item's place on the fitted number line).

    Example:
        >>> found = wm.rivals(lm.capture(wm.probes("numerical")))
        >>> winner = found.table.query("winner")
        >>> probe = found.readouts.query("method == 'ridge' and scale == 'log'")
    """

    readouts: pd.DataFrame = field(repr=False)
    line: pd.DataFrame = field(repr=False)
    support: Tables = field(default_factory=dict, repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by the name under which a run saves it.

        Returns:
            `accounts`, `readouts`, `number_line`, and those of `support`.

        Example:
            >>> tables = wm.rivals(lm.capture(wm.probes("numerical"))).tables()
            >>> list(tables)[:3]
            ['accounts', 'readouts', 'number_line']
        """
        own = {"accounts": self.table, "readouts": self.readouts, "number_line": self.line}
        return {**own, **self.support}


def rivals(data: Activations | Distances, accounts: Mapping[str, Account] | None = None) -> Rivals:
    """Find which account best explains the distances between magnitudes' states.

    The accounts are scales of magnitude (linear, log, a power, a spline, mere order), accounts of
    spelling and frequency, your covariates, and any of your own. They are scored on the layers that
    the verdicts judge, and the scales by the verdicts' own fits, so the two can't disagree.

    Args:
        data: The result of `lm.capture`, or its distances, with ten or more magnitudes. The
            account `frequency` needs a column of that name, a log, in its `items`.
        accounts: Your own, by name. Each takes two tables, whose rows are the two items of each
            pair (`text`, `value`, `unit`, `n_tokens`, `numeral` ...), and returns their distances.

    Returns:
        `Rivals`. Its `table` has a row for each account that says anything about these items. An
        estimate `x` comes with `x_low` and `x_high`.

        - `domain`, `account`, and the `layers` that are judged.
        - `parameters`: how many the account fits. `form`: its best alternative, if it has several.
        - `r2`: its own R² on the cosine distances of held-out magnitudes.
        - `joint_r2`: that of a mixture of all the accounts. `unique`: what that loses without it.
        - `noise_ceiling`: the most that can be expected of an R². It needs two carrier sentences.
        - `partial_r2`: a scale's share of what the other accounts leave, within units.
        - `shortfall`: the share that it misses of what the best scale explains, in its worst
            metric. Both are empty for other accounts, and if the code shows no order.
        - `tied`: no other account clearly beats it.
        - `winner`: the tied one with the fewest parameters. There may be none.

    Example:
        >>> parity = lambda a, b: a["value"] % 2 != b["value"] % 2
        >>> found = wm.rivals(lm.capture(wm.probes("numerical")), {"parity": parity})
        >>> scores = found.table.set_index("account")[["r2", "r2_low", "r2_high", "winner"]]
        >>> "parity" in scores.index
        True
    """
    if taken := sorted(set(accounts or {}) & set(ACCOUNTS)):
        raise InputError(f"There is a built-in account called {taken[0]!r}. Rename yours.")
    return compared_rivals(FittedCode(data), accounts or {})


def compared_rivals(code: FittedCode, accounts: Mapping[str, Account]) -> Rivals:
    """As `rivals`, from a code that is already fitted."""
    table = score_accounts(code, accounts)
    table.insert(0, "domain", code.data.domain)
    table.insert(table.columns.get_loc("joint_r2") + 1, "noise_ceiling", _noise_ceiling(code))
    return Rivals(table, *_number_lines(code.distances), code.tables())


def score_accounts(code: FittedCode, accounts: Mapping[str, Account]) -> pd.DataFrame:
    """The table of `Rivals`, without the domain and the noise ceiling."""
    items = code.distances.items
    table = _held_out_scores(
        _observed(code), items, {**ACCOUNTS, **covariate_accounts(items), **accounts}
    )
    table["partial_r2"] = table["shortfall"] = np.nan
    eligible = table["tied"] & (table["r2_low"] > 0)
    if code.ordered:
        # Among the scales, the verdicts' fits decide. A control wins only by beating them all.
        scores = code.table().groupby("account", sort=False)
        scale = table["account"].isin(scores.groups)
        scale_leads = (table["tied"] & scale).any()
        table["partial_r2"] = table["account"].map(scores["partial_r2"].first())
        table["shortfall"] = table["account"].map(scores["shortfall"].max())
        table.loc[scale, "tied"] = ~table["account"][scale].map(scores["rejected"].any())
        scale_leads = scale_leads or not (eligible & ~scale).any()
        eligible = table["tied"] & scale if scale_leads else eligible & ~scale
    by_fit = table.sort_values("shortfall", kind="stable")
    simplest = by_fit["parameters"][eligible].nsmallest(1)
    table.insert(table.columns.get_loc("tied") + 1, "winner", table.index.isin(simplest.index))
    # Of the scales that nothing beats, the simplest comes first.
    unbeaten = table["parameters"].where(table["tied"] & table["shortfall"].notna())
    ranked = table.assign(loser=~table["winner"], unbeaten=unbeaten)
    ranked = ranked.sort_values(["loser", "unbeaten", "shortfall"], kind="stable")
    return table.loc[ranked.index].reset_index(drop=True).assign(layers=code.layers)


def _observed(code: FittedCode) -> Pairs:
    """The cosine distances as they were measured, which the noise ceiling is about too."""
    return mean_rdm(code.distances.cosine[code.rows])


def _held_out_scores(
    y: Pairs, items: pd.DataFrame, accounts: Mapping[str, Account]
) -> pd.DataFrame:
    families = {n: held_out.Family(p) for n, p in predictions(items, accounts).items()}
    count = len(families)
    total, (level, tests) = np.zeros((2 * count + 1, len(y))), np.zeros((2, len(y)))
    for seen, new in held_out.halves(len(items)):
        each = np.array([family.fit(y, seen).predicted for family in families.values()])
        total += np.vstack([each, held_out.together(each, y, seen)]) * new
        level += y[seen].mean() * new
        tests += new
    scores = held_out.explained(y, total / tests, level / tests)
    r2, joint, without = np.split(scores, [count, count + 1], axis=1)
    tied = _unbeaten(errors := y - total[:count] / tests)
    tied[tied] = _unbeaten(without_offsets(errors[tied]))
    return pd.DataFrame(
        {"account": name, "parameters": family.parameters}
        | {"form": family.fit(y, tests > 0).label if len(family.options) > 1 else ""}
        | estimate(r2[:, i]).columns("r2")
        | estimate(joint[:, 0] - without[:, i]).columns("unique")
        | {"tied": tied[i], "joint_r2": joint[0, 0]}
        for i, (name, family) in enumerate(families.items())
    ).sort_values("r2", ascending=False, ignore_index=True)


def _unbeaten(errors: Float[np.ndarray, "account pair"]) -> Bool[np.ndarray, " account"]:
    """Whose squared error is not significantly above the least."""
    sums = sums_without_each(errors**2)
    return np.array([not estimate(each - sums[:, sums[0].argmin()]).low > 0 for each in sums.T])


def joint_winners(accounts: pd.DataFrame) -> pd.Series:
    """The winner, and the accounts of its kind that are as simple and tie with it."""
    winner, judged = accounts["winner"], accounts["shortfall"].notna()
    alike = accounts["parameters"].isin(accounts["parameters"][winner]) & judged.isin(
        judged[winner]
    )
    return alike & accounts["tied"] & (judged | (accounts["r2_low"] > 0))


def fitted_gaps(code: FittedCode) -> dict[str, Pairs]:
    """How far apart each built-in account puts the pairs, with its weights fitted to them all."""
    observed, found = _observed(code), predictions(code.distances.items, ACCOUNTS)
    every = np.ones(len(observed), bool)
    return {name: held_out.Family(each).fit(observed, every).gaps for name, each in found.items()}


def _noise_ceiling(code: FittedCode) -> float:
    """The reliability of the centroids' RDM, from that of two disjoint halves of the carriers.

    This is Spearman and Brown's formula with the gain squared, which makes it an upper bound.
    """
    if not isinstance(code.data, Activations):
        return np.nan
    layers = code.data.states[code.rows, : len(code.distances.items)]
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
    for layer, gaps in zip(distances.layer_numbers, distances.euclidean, strict=True):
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
