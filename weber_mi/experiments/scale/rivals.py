"""Compare hypotheses about the representation, and linear probes of it, on held-out magnitudes."""

from collections.abc import Iterator, Mapping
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
from weber_mi.experiments.scale.fits import Representation, mean_rdm
from weber_mi.stats import held_out, intervals
from weber_mi.stats.jackknife import estimate, sums_without_each, without_offsets
from weber_mi.stats.linked import Pairs
from weber_mi.stats.scaling import coordinates, standardise


@dataclass(frozen=True, eq=False)
class Rivals(Result):
    """What `wm.rivals` returns: how well each hypothesis, and each linear probe, fits.

    An estimate `x` comes with its 95% interval, `x_low` and `x_high`.

    Args:
        table: A row for each hypothesis: the winner, the scales as the verdicts rank them, and
            the rest by `r2`. `wm.rivals` describes its columns.
        readouts: A row for each `layer`, `method` (ridge, pca or pls) and `scale` (linear, log or
            logit), with the `r2` of decoding held-out magnitudes.
        line: A row for each `layer` and item (`text`, `value`), with its first three principal
            components, `pc1` to `pc3`.
        support: If distances follow magnitude, the tables `scales` (each scale's fit under each
            distance metric) and `scale_line` (each item's place on the fitted number line).

    Example:
        >>> found = wm.rivals(lm.capture(wm.probes("numerical")))
        >>> winner = found.table.query("winner")
        >>> probe = found.readouts.query("method == 'ridge' and scale == 'log'")
    """

    readouts: pd.DataFrame = field(repr=False)
    line: pd.DataFrame = field(repr=False)
    support: Tables = field(default_factory=dict, repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Give every table, by the name under which a run saves it."""
        own = {"accounts": self.table, "readouts": self.readouts, "number_line": self.line}
        return {**own, **self.support}


def rivals(data: Activations | Distances, accounts: Mapping[str, Account] | None = None) -> Rivals:
    """Find which hypothesis best predicts the distances between magnitudes' activations.

    The hypotheses are scales of magnitude (linear, log, a power, a spline, rank order), surface
    form, frequency, your covariates, and any of your own. They are scored on the layers that the
    verdicts judge, and the scales by the verdicts' own fits, so the two can't disagree.

    Args:
        data: The result of `lm.capture`, or its distances, with ten or more magnitudes. The
            hypothesis `frequency` uses the column of that name, a log, in its `items`.
        accounts: Your own hypotheses, by name. Each is a function from a table of items (`text`,
            `value`, `numeral`, `digits`, `unit` ...) to a number or a row of features for each,
            and predicts the distances between those. `lm.interchange` takes the same function.
            One without features takes two such tables, whose rows are the two items of each pair,
            and returns their distances.

    Returns:
        `Rivals`. Its `table` has a row for each hypothesis that tells these items apart. An
        estimate `x` comes with `x_low` and `x_high`.

        - `domain`, `account`, and the `layers` that are judged.
        - `parameters`: how many it fits. `form`: its best alternative, if it has several.
        - `r2`: its own R² on the cosine distances of held-out magnitudes.
        - `joint_r2`: that of a mixture of them all. `unique`: what that loses without it.
        - `noise_ceiling`: the most that can be expected of an R². It needs two carrier sentences.
        - `partial_r2`: a scale's share of what the controls leave, within units.
        - `shortfall`: the share that it misses of what the best scale explains, in its worst
            metric. Both are empty for other hypotheses, and if distances show no order.
        - `tied`: no other hypothesis clearly beats it.
        - `winner`: the tied one with the fewest parameters. There may be none.

    Example:
        >>> parity = lambda items: items["value"] % 2
        >>> found = wm.rivals(lm.capture(wm.probes("numerical")), {"parity": parity})
        >>> scores = found.table.set_index("account")[["r2", "r2_low", "r2_high", "winner"]]
        >>> "parity" in scores.index
        True
    """
    if taken := sorted(set(accounts or {}) & set(ACCOUNTS)):
        raise InputError(f"There is a built-in hypothesis called {taken[0]!r}. Rename yours.")
    return compared_rivals(Representation(data), accounts or {})


def compared_rivals(fitted: Representation, accounts: Mapping[str, Account]) -> Rivals:
    """Compare the hypotheses on a representation that is already fitted, as `rivals` does."""
    items = fitted.distances.items
    # The cosine distances as they were measured, which the noise ceiling is about too.
    observed = mean_rdm(fitted.distances.cosine[fitted.rows])
    table = _held_out_scores(observed, items, {**ACCOUNTS, **covariate_accounts(items), **accounts})
    table = _ranked(table, fitted).assign(
        noise_ceiling=_noise_ceiling(fitted), layers=fitted.layers
    )
    table.insert(0, "domain", fitted.data.domain)
    readouts, line = _probes_and_components(fitted.distances)
    return Rivals(table, readouts, line, fitted.tables())


def _held_out_scores(
    observed: Pairs, items: pd.DataFrame, accounts: Mapping[str, Account]
) -> pd.DataFrame:
    """Score each hypothesis alone, and a mixture with and without it, on held-out magnitudes."""
    families = {name: held_out.Family(own) for name, own in predictions(items, accounts).items()}
    count = len(families)
    # The rows are each hypothesis, the mixture of all, and the mixture without each.
    predicted = np.zeros((2 * count + 1, len(observed)))
    baseline = np.zeros(len(observed))
    times_tested = np.zeros(len(observed))
    for seen, tested in held_out.halves(len(items)):
        alone = np.array([family.fit(observed, seen).predicted for family in families.values()])
        predicted += np.vstack([alone, held_out.together(alone, observed, seen)]) * tested
        baseline += observed[seen].mean() * tested
        times_tested += tested
    predicted /= times_tested
    baseline /= times_tested

    scores = held_out.explained(observed, predicted, baseline)
    r2, joint_r2, r2_without = np.split(scores, [count, count + 1], axis=1)
    errors = observed - predicted[:count]
    tied = _unbeaten(errors)
    # A tie must also hold once each item may lie further from all the others.
    tied[tied] = _unbeaten(without_offsets(errors[tied]))
    every_pair = np.ones(len(observed), bool)
    table = pd.DataFrame(
        {
            "account": name,
            "parameters": family.parameters,
            "form": family.fit(observed, every_pair).label if len(family.options) > 1 else "",
            **intervals.bounded(estimate(r2[:, column]), most=1).columns("r2"),
            **estimate(joint_r2[:, 0] - r2_without[:, column]).columns("unique"),
            "joint_r2": joint_r2[0, 0],
            "tied": tied[column],
        }
        for column, (name, family) in enumerate(families.items())
    )
    return table.sort_values("r2", ascending=False, ignore_index=True)


def _unbeaten(errors: Float[np.ndarray, "account pair"]) -> Bool[np.ndarray, " account"]:
    """Find the hypotheses whose squared error is not significantly above the least."""
    squared = sums_without_each(errors**2).T
    least = squared[squared[:, 0].argmin()]
    return np.array([not estimate(samples - least).low > 0 for samples in squared])


def _ranked(table: pd.DataFrame, fitted: Representation) -> pd.DataFrame:
    """Add the scales' fits from the verdicts, choose the winner, and put it first."""
    table = table.assign(partial_r2=np.nan, shortfall=np.nan)
    eligible = table["tied"] & (table["r2_low"] > 0)
    if fitted.ordered:
        fits = fitted.table().groupby("account", sort=False)
        is_scale = table["account"].isin(fits.groups)
        # A control wins only by beating every scale. Among the scales, the verdicts' fits decide.
        a_control_leads = (eligible & ~is_scale).any() and not (table["tied"] & is_scale).any()
        table["partial_r2"] = table["account"].map(fits["partial_r2"].first())
        table["shortfall"] = table["account"].map(fits["shortfall"].max())
        table.loc[is_scale, "tied"] = ~table["account"][is_scale].map(fits["rejected"].any())
        eligible = eligible & ~is_scale if a_control_leads else table["tied"] & is_scale

    candidates = table[eligible].sort_values(["parameters", "shortfall"], kind="stable")
    table["winner"] = table.index.isin(candidates.index[:1])
    # Of the scales that nothing beats, the simplest comes first.
    is_unbeaten_scale = table["tied"] & table["shortfall"].notna()
    keys = pd.DataFrame(
        {
            "loser": ~table["winner"],
            "parameters": table["parameters"].where(is_unbeaten_scale),
            "shortfall": table["shortfall"],
        }
    )
    return table.loc[keys.sort_values(list(keys), kind="stable").index].reset_index(drop=True)


def joint_winners(accounts: pd.DataFrame) -> pd.Series:
    """Mark the winner, and the hypotheses of its kind that are as simple and tie with it."""
    winner = accounts["winner"]
    is_scale = accounts["shortfall"].notna()
    as_simple = accounts["parameters"].isin(accounts["parameters"][winner])
    same_kind = is_scale.isin(is_scale[winner])
    return as_simple & same_kind & accounts["tied"] & (is_scale | (accounts["r2_low"] > 0))


def _noise_ceiling(fitted: Representation) -> float:
    """Estimate the reliability of the centroids' RDM, from two disjoint halves of the carriers.

    This is Spearman and Brown's formula with the gain squared, which makes it an upper bound.
    """
    if not isinstance(fitted.data, Activations) or fitted.data.states.shape[2] < 2:
        return np.nan
    layers = fitted.data.states[fitted.rows, : len(fitted.distances.items)]
    carriers = layers.shape[2]
    half = carriers // 2

    def rdm_of(first_carrier: int) -> Pairs:
        centroids = layers[:, :, first_carrier : 2 * half : 2].mean(axis=2, dtype=float)
        return mean_rdm(np.stack([rdm(layer, "cosine") for layer in centroids]))

    r = max(0.0, float(standardise(rdm_of(0)) @ standardise(rdm_of(1))))
    gain = (carriers / half) ** 2
    return gain * r / (1 + (gain - 1) * r)


def _probes_and_components(distances: Distances) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate each layer's linear probes, and the items on its first principal components."""
    probes = []
    lines = []
    for layer, euclidean in zip(distances.layer_numbers, distances.euclidean, strict=True):
        if not euclidean.any():
            continue
        points = coordinates(euclidean)
        place = {"domain": distances.domain, "layer": layer}
        probes += [place | score for score in _probe_scores(points, distances.items)]
        leading = np.pad(points, ((0, 0), (0, 3)))[:, :3]
        # A component's sign is arbitrary, so each is made to rise with the magnitude.
        leading *= np.where(axis(distances.items) @ leading < 0, -1, 1)
        components = dict(zip(("pc1", "pc2", "pc3"), leading.T, strict=True))
        lines.append(pd.DataFrame({**place, **distances.items[["text", "value"]], **components}))
    return pd.DataFrame(probes), pd.concat(lines, ignore_index=True)


def _probe_scores(points: Float[np.ndarray, "item width"], items: pd.DataFrame) -> Iterator[dict]:
    """Score each kind of linear probe on each scale, by its held-out R²."""
    tested = scales(items)
    targets = np.column_stack(list(tested.values()))
    for method, decoded in held_out.readouts(points, targets).items():
        for scale, truth, guess in zip(tested, targets.T, decoded.T, strict=True):
            total = (truth - truth.mean()) ** 2
            r2 = intervals.ratio(total - (truth - guess) ** 2, total, np.arange(len(items)))
            yield {"method": method, "scale": scale, **intervals.bounded(r2, most=1).columns("r2")}
