"""`wm.psychophysics`: how errors, and how confidence, depend on a pair's size and difference."""

from collections.abc import Sequence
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
from weber_mi.experiments.choices.cues import FREQUENCY, cue_table, with_roundness
from weber_mi.experiments.choices.fit import (
    FARTHER,
    ErrorExponent,
    error_exponent,
    error_map,
    error_row,
    fraction_bound,
    near_pairs,
    thresholds,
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
from weber_mi.experiments.shared.trials import has_choices_only, of_one_task, scored
from weber_mi.stats import intervals
from weber_mi.stats.choices import auc_parts
from weber_mi.stats.exponent import FEWEST_PAIRS, Exponent, fit_exponent
from weber_mi.stats.heterogeneity import variance_between
from weber_mi.stats.single_index import Vector

GUESSES = Estimate.refused("the choices can't be told from guesses")
_SIZE_BANDS = 3
_POINTS_OF_A_BAND = 5
_POINTS_OF_ALL = 8


@dataclass(frozen=True, eq=False)
class Psychophysics(Result):
    """What `wm.psychophysics` returns.

    `table` has a row for each prompt template. `k_errors` pools them all, and is the exponent of
    Weber's law. `k_confidence` pools those that have one. `accounts` tests the magnitude against
    the heuristics on confidence, and `curves` holds the points of its figure. `tables()` has the
    rest, under a run's names: `errors`, `thresholds`, `error_map`, `error_accounts` and `cues`.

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
    trials: Trials | Sequence[Trials], *, frequency: pd.DataFrame | None = None
) -> Psychophysics:
    """Fit the exponent k with which the threshold grows with the size of a pair.

    It is 1 under Weber's law and 0 if a fixed difference is needed. `k_errors` is the exponent for
    equal accuracy, with lapses allowed for. `k_confidence` is the exponent for equal confidence: it
    is fitted to a pair's margin, half the difference of its two orders' log odds, in which a
    position bias cancels. With choices alone, the two are the same.

    Args:
        trials: From `lm.comparison_map`, `lm.choose` or `wm.read_trials`. A list holds prompt
            templates of one comparison. With three or more, pooled intervals count how they vary.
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
    given = [trials] if isinstance(trials, Trials) else trials
    tables = [_with_frequency(of_one_task(one, at_standard=True), frequency) for one in given]
    domains = sorted({table["domain"].iloc[0] for table in tables})
    if len(domains) != 1:
        raise InputError(f"Pass prompt templates of one domain at a time. These are of {domains}.")
    templates = [_fit_template(table) for table in _named_apart(tables)]
    table = pd.DataFrame(template.row for template in templates)
    curves = pd.DataFrame(point for template in templates for point in template.curves)
    k_confidence, accounts, influences = _pool_confidence(templates)
    pairs = pd.concat([template.pairs for template in templates], ignore_index=True)
    k_errors, support = _pool_errors(pairs, (table["auc_low"] > 0.5).mean() >= 0.5)
    if all(map(has_choices_only, tables)):
        k_confidence = k_errors
        if len(accounts) and "error_accounts" in support:
            accounts = support["error_accounts"].copy()
    support = stack([support, {"influences": influences}])
    for part in (accounts, *support.values()):
        part.insert(0, "domain", domains[0])
    return Psychophysics(table, k_confidence, accounts, curves, k_errors, support)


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
    with_ratios = trials[trials["ratio"].notna()]

    pairs = confidence_pairs = pd.DataFrame()
    confidence = Exponent(NO_RATIOS, "unclear", NO_RATIOS, np.zeros(0))
    k_errors = fraction = NO_RATIOS
    bound = np.nan
    if len(with_ratios):
        pairs = margins(with_ratios)
        confidence_pairs = within_units(_confidence_band(pairs))
        fraction = unbiased_fraction(_trials_of(pairs, confidence_pairs, with_ratios))
        confidence = confidence._replace(k=GUESSES, slope=GUESSES)
        k_errors = GUESSES
    if len(confidence_pairs) and skill["auc_low"] > 0.5:
        confidence = fit_exponent(as_arrays(confidence_pairs))
        k_errors = error_exponent(near_pairs(pairs)).k
        bound = np.nan if k_errors.status == "ok" else fraction_bound(pairs)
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
    is_sampled = trials["part"] != "rest" if "part" in trials else True
    return trials[is_sampled & (trials["value_a"] != trials["value_b"])]


def _confidence_band(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs[(pairs["part"] == "band") & pairs["has_confidence"]]


def _trials_of(pairs: pd.DataFrame, kept: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Return the trials of the `kept` pairs, and those at a standard."""
    kept = pd.concat([kept, pairs[pairs["part"] == "standard"]])
    texts = set(map(frozenset, zip(kept["text_smaller"], kept["text_larger"], strict=True)))
    asked = map(frozenset, zip(trials["text_a"], trials["text_b"], strict=True))
    return trials[[pair in texts for pair in asked]]


def mean_auc(wordings: Sequence[Trials], table: pd.DataFrame) -> tuple[Estimate, pd.DataFrame]:
    """Average the templates' AUCs, and give the influences on that mean. `table` has their rows."""
    if table["auc"].isna().any():
        return Estimate.refused("the key never varies"), pd.DataFrame()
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
    area = pooled(mean, influence, pairs)
    area = Estimate(area.value, max(area.low, 0), min(area.high, 1))
    return area, influence_rows("can_compare", influence, pairs)


def _pool_errors(pairs: pd.DataFrame, above_chance: bool) -> tuple[Estimate, Tables]:
    """Fit k to the errors of all the templates together, and make the tables that go with it."""
    if pairs.empty or (near := near_pairs(pairs)).empty:
        return NO_RATIOS, {}
    exponent = error_exponent(near) if above_chance else ErrorExponent(GUESSES)
    has_exponent = exponent.k.status == "ok"
    row = {"stimuli": "core"} | error_row(near, exponent)
    row["largest_fraction"] = fraction_bound(pairs) if above_chance and not has_exponent else np.nan
    pairs = pairs[pairs["part"] != "standard"]
    far = pairs[(pairs["value_larger"] > FARTHER * pairs["value_smaller"]) & ~pairs["crossed"]]
    row |= {"far_pairs": len(far), "far_accuracy": accuracy(far)}
    tables = {
        "errors": pd.DataFrame([row]),
        "cues": cue_table(with_roundness(pairs[pairs["part"] != "rest"])),
        "error_map": error_map(with_sizes(within_units(without_traps(pairs)))),
    }
    if has_exponent or row["faultless"]:
        tables["thresholds"] = thresholds(near, exponent.k.value if has_exponent else 1)
    if has_exponent:
        band = with_roundness(without_traps(pairs[pairs["part"] == "band"]))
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
        x = band[axis].to_numpy()
        most_points = _POINTS_OF_ALL if sizes == "all" else _POINTS_OF_A_BAND
        for members in _bins(rankdata(x), min(most_points, len(band) // 6 + 1)):
            independent = np.arange(len(members))
            margin = intervals.mean(band["margin"].to_numpy()[members], independent)
            right = intervals.proportion(band["right"].to_numpy()[members], independent)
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
