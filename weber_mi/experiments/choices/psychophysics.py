"""`wm.psychophysics`: how errors, and how confidence, depend on a pair's size and difference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.stats import rankdata

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, stack
from weber_mi.core.tabular import Result, Trials
from weber_mi.experiments.choices.accounts import ACCOUNT_COLUMNS, compare_accounts
from weber_mi.experiments.choices.fit import (
    ErrorExponent,
    error_exponent,
    error_map,
    error_row,
    fitted_band,
    fraction_bound,
    near_pairs,
    thresholds,
)
from weber_mi.experiments.choices.kinds import (
    FREQUENCY,
    doubted,
    kinds_table,
    named,
    with_roundness,
)
from weber_mi.experiments.choices.margins import (
    accuracy,
    as_arrays,
    has_units,
    influence_rows,
    margins,
    pooled,
    with_sizes,
    within_units,
    without_traps,
)
from weber_mi.experiments.choices.weber_fraction import (
    NO_RATIOS,
    subjective_equality,
    unbiased_fraction,
)
from weber_mi.experiments.shared.sensitivity import sensitivity
from weber_mi.experiments.shared.trials import NEARLY_ALL, has_choices_only, of_one_task, scored
from weber_mi.stats import intervals
from weber_mi.stats.choices import auc_parts
from weber_mi.stats.exponent import FEWEST_PAIRS, Exponent, fit_exponent
from weber_mi.stats.heterogeneity import variance_between
from weber_mi.stats.intervals import bounded
from weber_mi.stats.single_index import Vector

GUESSES = Estimate.refused("the choices cannot be distinguished from guessing")
_GROUP_MEASURES = {
    "weber_fraction": True,
    "pse": True,
    "pse_ratio": True,
    "k_errors": False,
    "k_confidence": False,
}
"""Whether each is averaged on a log scale."""
_LEAST_SHARE_OF_OBSERVERS = 0.8
_SIZE_BANDS = 3
_POINTS_OF_A_BAND = 5
_POINTS_OF_ALL = 8


@dataclass(frozen=True, eq=False)
class Psychophysics(Result):
    """What `wm.psychophysics` returns.

    `table` has a row for each prompt template. `k_errors` pools them all, and is the exponent of
    Weber's law. `k_confidence` pools those that have one. `accounts` tests the magnitude against
    the heuristics on confidence, and `curves` holds the points of its figure. `tables()` has the
    rest, under a run's names: `kinds`, with the accuracy on each kind of pair, `errors`,
    `thresholds`, `error_map` and `error_accounts`.

    Of several observers, `table` has a row for each, and the table `groups` has their mean. The
    two exponents are then the group's.

    Example:
        >>> fit = wm.psychophysics(lm.choose(wm.comparisons("numerical", "rose_fell").sample(9)))
        >>> print(fit.k_errors)
        not identified: ...
    """

    k_confidence: Estimate
    accounts: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame = field(repr=False)
    k_errors: Estimate = NO_RATIOS
    support: Tables = field(default_factory=dict, repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        every = {
            "psychophysics": self.table,
            "choice_accounts": self.accounts,
            "choice_curves": self.curves,
            **self.support,
        }
        return {name: table for name, table in every.items() if len(table)}


def psychophysics(
    trials: Trials | Sequence[Trials] | Mapping[str, Trials],
    *,
    frequency: pd.DataFrame | None = None,
) -> Psychophysics:
    """Fit the exponent k with which the threshold grows with the size of a pair.

    It is 1 under Weber's law and 0 if a fixed difference is needed. `k_errors` is the exponent for
    equal accuracy, with lapses allowed for. `k_confidence` is the exponent for equal confidence: it
    is fitted to a pair's margin, half the difference of its two orders' log odds, in which a
    position bias cancels. With choices alone, the two are the same.

    `k_errors` is fitted to pairs with equal token counts, and allows for a bias towards a format.
    The table `kinds` counts every pair.

    Args:
        trials: From `lm.comparison_map`, `lm.choose` or `wm.read_trials`. A list holds prompt
            templates of one comparison. With three or more, pooled intervals count how they vary.
            All that `wm.read_trials` gives for a group of observers may be passed together.
        frequency: From `lm.frequency`, for the heuristic that the rarer number is the larger.
            Without it, roundness stands in.

    Returns:
        `Psychophysics`. Its `table` has the columns `domain`, `task`, `pairs`, `auc`,
        `unbiased_accuracy`, `can_compare`, `trend` ("rises", "flat", "falls" or "unclear"), `slope`
        (of the margin on ln |a - b|), `k_confidence`, `note` (why there is none), `within_units`,
        `weber_fraction`, `weber_note`, `k_errors`, `errors_note` and, where there is no
        `k_errors`, `largest_fraction`: a bound on the Weber fraction. With a standard, `pse` is
        the point of subjective equality, and `pse_ratio` is that over the standard. An estimate `x`
        comes with `x_low` and `x_high`.

    Example:
        >>> tasks = [wm.comparisons("numerical", name) for name in ("rose_fell", "up_down")]
        >>> fit = wm.psychophysics([lm.choose(task.sample(40)) for task in tasks])
        >>> table = fit.table[["task", "auc", "k_errors", "k_errors_low", "k_errors_high"]]
    """
    if isinstance(trials, Trials):
        trials = [trials]
    given = list(trials.values() if isinstance(trials, Mapping) else trials)
    by_domain: dict[str, list[pd.DataFrame]] = {}
    for one in given:
        table = _with_frequency(of_one_task(one, at_standard=True), frequency)
        by_domain.setdefault(table["domain"].iloc[0], []).append(table)
    if len(by_domain) == 1:
        return _of_one_observer(*by_domain.values())
    groups = groups_of(given)
    if set(groups) != set(by_domain) or not groups:
        raise InputError(
            "Pass the prompt templates of one domain at a time, or the observers of a table with "
            f"an `observer` column. These are of {sorted(by_domain)}."
        )
    return _of_observers([_of_one_observer(tables) for tables in by_domain.values()], groups)


def _of_one_observer(tables: list[pd.DataFrame]) -> Psychophysics:
    templates = [_fit_template(table) for table in _named_apart(tables)]
    table = pd.DataFrame(template.row for template in templates)
    curves = pd.DataFrame(point for template in templates for point in template.curves)
    k_confidence, accounts, influences = _pool_confidence(templates)
    pairs = pd.concat([template.pairs for template in templates], ignore_index=True)
    kinds = kinds_table(pairs[pairs["part"] != "standard"]) if len(pairs) else pd.DataFrame()
    k_errors, support = _pool_errors(pairs, kinds, _is_above_chance(table).mean() >= 0.5)
    if all(map(has_choices_only, tables)):
        k_confidence = k_errors
        if len(accounts) and "error_accounts" in support:
            accounts = support["error_accounts"].copy()
    support = stack([{"kinds": kinds}, support, {"influences": influences}])
    for part in (accounts, *support.values()):
        part.insert(0, "domain", table["domain"].iloc[0])
    return Psychophysics(table, k_confidence, accounts, curves, k_errors, support)


def groups_of(trials: Sequence[Trials]) -> dict[str, str]:
    """Map the domain of each observer among some imported trials to the name of their group."""
    of_observers = [one.table for one in trials if {"observer", "group"} <= set(one.table)]
    return {table["domain"].iloc[0]: table["group"].iloc[0] for table in of_observers}


def _of_observers(observers: list[Psychophysics], groups: Mapping[str, str]) -> Psychophysics:
    tables = stack(observer.tables() for observer in observers)
    table = tables.pop("psychophysics")
    means = group_table(table, groups)
    k_confidence = k_errors = Estimate.refused("each group and task has its own, in `groups`")
    if len(means) == 1:
        k_confidence = Estimate.of(means.iloc[0], "k_confidence")
        k_errors = Estimate.of(means.iloc[0], "k_errors")
    accounts = tables.pop("choice_accounts", pd.DataFrame(columns=["domain", *ACCOUNT_COLUMNS]))
    curves = tables.pop("choice_curves", pd.DataFrame())
    support = stack([{"groups": means}, tables])
    return Psychophysics(table, k_confidence, accounts, curves, k_errors, support)


def group_table(table: pd.DataFrame, groups: Mapping[str, str]) -> pd.DataFrame:
    """Average the observers' rows of `psychophysics` within each group and task.

    An observer is the unit of sampling, so each interval is Student's over their estimates.
    """
    rows = []
    for (group, task), observers in table.groupby([table["domain"].map(groups), "task"]):
        if len(observers) < 2:
            continue
        row = {"domain": group, "task": task, "observers": len(observers)}
        for name, is_ratio in _GROUP_MEASURES.items():
            row |= _group_mean(observers[name], is_ratio).columns(name)
            row[f"{name}_observers"] = observers[name].count()
        rows.append(row)
    return pd.DataFrame(rows)


def _group_mean(estimates: pd.Series, geometric: bool) -> Estimate:
    known = estimates.dropna().to_numpy(float)
    # Those without an estimate are the keenest or the poorest, so the rest may not be typical.
    if len(known) < max(2, _LEAST_SHARE_OF_OBSERVERS * len(estimates)):
        return Estimate.refused("too few of the observers have an estimate")
    mean = intervals.mean(np.log(known) if geometric else known, np.arange(len(known)))
    return Estimate(*np.exp([mean.value, mean.low, mean.high]).tolist()) if geometric else mean


def _is_above_chance(skill: Any) -> Any:
    """Judge by the AUC or, where the key never varies, by accuracy. `skill` is a row or a table."""
    by_accuracy = pd.isna(skill["auc"]) & (skill["unbiased_accuracy_low"] > 0.5)
    return (skill["auc_low"] > 0.5) | by_accuracy


def _with_frequency(trials: pd.DataFrame, frequency: pd.DataFrame | None) -> pd.DataFrame:
    """Add each operand's frequency as a covariate, which is empty where the table lacks it."""
    if frequency is None:
        return trials
    if "frequency" not in frequency or not {"text", "value"} & set(frequency):
        raise InputError("`frequency` needs the columns `text` and `frequency`, as lm.frequency's.")
    by = "text" if "text" in frequency else "value"
    known = frequency.groupby(by)["frequency"].mean()
    columns = {f"{FREQUENCY}_{side}": trials[f"{by}_{side}"].map(known) for side in "ab"}
    is_known_for_a_pair = pd.DataFrame(columns).notna().all(axis=1).any()
    return trials.assign(**columns) if is_known_for_a_pair else trials


def _named_apart(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Number the templates that share a name, as a user's own tasks do: own_1, own_2."""
    names = pd.Series([table["task"].iloc[0] for table in tables])
    numbers = names.groupby(names).cumcount() + 1
    names = names.mask(names.duplicated(keep=False), names + "_" + numbers.astype(str))
    return [table.assign(task=name) for table, name in zip(tables, names, strict=True)]


class _Template(NamedTuple):
    """One prompt template's results. `pairs` are its `margins`."""

    row: dict[str, Any]
    pairs: pd.DataFrame
    confidence_pairs: pd.DataFrame
    """Those that `confidence` is fitted to."""
    confidence: Exponent
    curves: list[dict[str, object]]


def _fit_template(trials: pd.DataFrame) -> _Template:
    task = trials[["domain", "task"]].iloc[0].to_dict()
    choices_only = has_choices_only(trials)
    sample = _shared_sample(trials)
    skill = sensitivity(sample)
    of_pairs = trials[trials["value_b"].notna()]
    pairs = margins(of_pairs) if len(of_pairs) else pd.DataFrame()
    near = near_pairs(pairs) if len(pairs) else pairs

    confidence_pairs = pd.DataFrame()
    confidence = Exponent(NO_RATIOS, "unclear", NO_RATIOS, np.zeros(0))
    k_errors = fraction = NO_RATIOS
    bound = np.nan
    if len(near):
        confidence_pairs = within_units(_confidence_band(pairs))
        fraction = unbiased_fraction(_trials_of(near, of_pairs))
        confidence = confidence._replace(k=GUESSES, slope=GUESSES)
        k_errors = GUESSES
    if len(near) and _is_above_chance(skill):
        k_errors = error_exponent(near).k
        bound = np.nan if k_errors.status == "ok" else fraction_bound(pairs)
        if len(confidence_pairs):
            confidence = fit_exponent(as_arrays(confidence_pairs))
    k_confidence = k_errors if choices_only else confidence.k

    row = {
        **task,
        "pairs": len(pairs.query("part != 'standard'")) if len(pairs) else sample["pair"].nunique(),
        **skill,
        "trend": confidence.trend,
        **confidence.slope.columns("slope"),
        **k_confidence.columns("k_confidence"),
        "note": k_confidence.reason,
        "within_units": len(confidence_pairs) > 0 and has_units(confidence_pairs),
        **fraction.columns("weber_fraction"),
        "weber_note": fraction.reason,
        **k_errors.columns("k_errors"),
        "errors_note": k_errors.reason,
        "largest_fraction": bound,
    }
    for name, estimate in subjective_equality(trials).items():
        row |= estimate.columns(name)
    points = _curve_points(confidence_pairs) if confidence.slope.status == "ok" else []
    curves = [task | point | {"choices_only": choices_only} for point in points]
    return _Template(row, pairs, confidence_pairs, confidence, curves)


def _shared_sample(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the trials that the AUC is of: the seeded sample, which all models are asked."""
    is_sampled = trials["part"].isin(["band", "far", "trap"]) if "part" in trials else True
    return trials[is_sampled & (trials["value_a"] != trials["value_b"])]


def _confidence_band(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs[(pairs["part"] == "band") & pairs["has_ratio"] & pairs["has_confidence"]]


def _trials_of(pairs: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the trials of those pairs, and any at a standard."""
    kept = set(map(frozenset, pairs[["text_smaller", "text_larger"]].to_numpy().tolist()))
    asked = map(frozenset, trials[["text_a", "text_b"]].to_numpy().tolist())
    is_kept = np.array([pair in kept for pair in asked])
    return trials[is_kept | (trials["value_a"] == trials["value_b"])]


def mean_auc(wordings: Sequence[Trials], table: pd.DataFrame) -> tuple[Estimate, pd.DataFrame]:
    """Average the templates' AUCs, and give the influences on that mean. `table` has their rows."""
    if table["auc"].isna().any():
        return Estimate.refused("the correct answer is always the same option"), pd.DataFrame()
    if len(table) == 1 and table["pairs"].item() < FEWEST_PAIRS:
        # A few pairs are no sample of operands, so only their trials' noise counts.
        return Estimate.of(table.iloc[0], "auc"), pd.DataFrame()
    mean = table["auc"].mean()
    parts = []
    for name, wording in zip(table["task"], wordings, strict=True):
        trials = _shared_sample(scored(wording.table))
        values = auc_parts(trials["logit"].to_numpy(), (trials["key"] == "A").to_numpy())
        influence = (values - mean) / len(values) / len(wordings)
        texts = {"text_smaller": trials["text_a"], "text_larger": trials["text_b"]}
        parts.append(pd.DataFrame(texts).assign(wording=name, influence=influence))
    pairs = pd.concat(parts)
    influence = pairs["influence"].to_numpy()
    area = bounded(pooled(mean, influence, pairs), 0, 1)
    return area, influence_rows("can_compare", influence, pairs)


def _pool_errors(
    pairs: pd.DataFrame, kinds: pd.DataFrame, above_chance: bool
) -> tuple[Estimate, Tables]:
    """Fit k to the errors of all the templates together, and make the tables that go with it."""
    if pairs.empty or (near := near_pairs(pairs)).empty:
        return NO_RATIOS, {}
    exponent = error_exponent(near) if above_chance else ErrorExponent(GUESSES)
    has_exponent = exponent.k.status == "ok"
    row: dict[str, Any] = {"stimuli": "core", **error_row(near, exponent)}
    row["largest_fraction"] = fraction_bound(pairs) if above_chance and not has_exponent else np.nan
    row["exact"] = (
        row["no_threshold"]
        and row["finest_single_accuracy"] >= NEARLY_ALL
        and accuracy(pairs[pairs["part"] != "standard"]) >= NEARLY_ALL
        and named(kinds).empty
        and doubted(kinds).empty
    )
    mapped = pairs[pairs["has_ratio"] & ~pairs["part"].isin(["standard", "longer"])]
    tables = {
        "errors": pd.DataFrame([row]),
        "error_map": error_map(with_sizes(within_units(without_traps(mapped)))),
    }
    if has_exponent or row["faultless"]:
        tables["thresholds"] = thresholds(near, exponent.k.value if has_exponent else 1)
    if has_exponent:
        band = with_roundness(fitted_band(pairs))
        from_bias = pd.Series(exponent.from_bias, near.index).reindex(band.index, fill_value=0)
        margin = 2 * (band["correct"] - from_bias) - 1
        as_margins = band.assign(margin=margin, weight=band["judgements"])
        tables["error_accounts"], _ = compare_accounts([as_margins])
        if len(near) >= FEWEST_PAIRS:
            tables["influences"] = influence_rows("webers_law", exponent.influence, near)
    return exponent.k, tables


def _pool_confidence(templates: Sequence[_Template]) -> tuple[Estimate, pd.DataFrame, pd.DataFrame]:
    """Return the pooled k of confidence, the hypotheses, and the influences on the ratio's lead."""
    identified = [template for template in templates if template.confidence.k.status == "ok"]
    if not identified:
        return templates[0].confidence.k, pd.DataFrame(columns=[*ACCOUNT_COLUMNS]), pd.DataFrame()
    bands = [_confidence_band(template.pairs) for template in identified]
    accounts, influence = compare_accounts(bands)
    influences = influence_rows("ratio_dependent", influence, pd.concat(bands))
    return _mean_exponent(identified), accounts, influences


def _mean_exponent(templates: Sequence[_Template]) -> Estimate:
    """Average the templates' k of confidence by their precision.

    With enough templates this is a random-effects mean: each one's variance includes the variance
    between them, and its departure from the mean is part of the error.
    """
    ks = np.array([template.confidence.k.value for template in templates])
    half_widths = np.array([template.confidence.k.high for template in templates]) - ks
    variances = (half_widths.clip(1e-6) / intervals.Z) ** 2
    are_a_sample = len(ks) >= intervals.FEWEST_WORDINGS
    if are_a_sample:
        variances += variance_between(ks, variances)
    shares = (1 / variances) / (1 / variances).sum()
    mean = shares @ ks
    parts = []
    for share, k, template in zip(shares, ks, templates, strict=True):
        departure = (k - mean) / len(template.confidence_pairs) if are_a_sample else 0
        parts.append(share * (template.confidence.influence + departure))
    pairs = pd.concat(template.confidence_pairs for template in templates)
    return pooled(mean, np.concatenate(parts), pairs)


def _curve_points(pairs: pd.DataFrame) -> list[dict[str, object]]:
    """Average margin and accuracy in bins of ratio and of difference: by size, and for "all"."""
    # Decimals would pass for the smallest sizes.
    pairs = with_sizes(pairs[pairs["group"] != "decimals"])
    bands = {}
    for members in _bins(pairs["size"].to_numpy(), _SIZE_BANDS):
        band = pairs.iloc[members]
        least, most = (float(f"{end:.2g}") for end in band["size"].agg(["min", "max"]))
        bands[f"{least:g} to {most:g}"] = band
    bands["all"] = pairs

    points: list[dict[str, object]] = []
    for axis, (sizes, band) in product(("ratio", "difference"), bands.items()):
        x, margin_of_pair, right_of_pair = band[[axis, "margin", "right"]].to_numpy(float).T
        most_points = _POINTS_OF_ALL if sizes == "all" else _POINTS_OF_A_BAND
        for members in _bins(rankdata(x), min(most_points, len(band) // 6 + 1)):
            independent = np.arange(len(members))
            margin = intervals.mean(margin_of_pair[members], independent)
            right = intervals.proportion(right_of_pair[members], independent)
            place = {
                "sizes": sizes,
                "axis": axis,
                "x": np.median(x[members]),
                "pairs": len(members),
            }
            points.append(place | margin.columns("margin") | right.columns("accuracy"))
    return points


def _bins(x: Vector, count: int) -> list[Int[np.ndarray, " member"]]:
    """Return the indices in each of up to that many quantiles. Equal values stay together."""
    edges = np.unique(np.quantile(x, np.linspace(0, 1, count + 1))) if len(x) else x
    numbers = np.searchsorted(edges[1:-1], x)
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
