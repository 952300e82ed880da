"""`wm.psychophysics`: how errors, and how confidence, depend on a pair's size and difference."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, stack
from weber_mi.core.tabular import Result, Trials
from weber_mi.experiments.choices.accounts import ACCOUNT_COLUMNS, compare_accounts
from weber_mi.experiments.choices.cues import FREQUENCY, cue_table, with_roundness
from weber_mi.experiments.choices.curves import curve_points
from weber_mi.experiments.choices.errors import (
    FARTHER,
    ErrorExponent,
    accuracy,
    error_exponent,
    error_row,
    near_pairs,
)
from weber_mi.experiments.choices.margins import (
    as_arrays,
    has_choices_only,
    has_units,
    influence_rows,
    margins,
    pooled,
    with_sizes,
    within_units,
    without_traps,
)
from weber_mi.experiments.choices.thresholds import error_map, thresholds
from weber_mi.experiments.choices.weber_fraction import unbiased_fraction
from weber_mi.experiments.shared.sensitivity import sensitivity
from weber_mi.experiments.shared.trials import of_one_task
from weber_mi.stats import intervals
from weber_mi.stats.exponent import FEWEST_PAIRS, Exponent, fit_exponent

_NO_RATIOS = Estimate.refused("this task has no ratios")
GUESSES = Estimate.refused("the choices can't be told from guesses")


@dataclass(frozen=True, eq=False)
class Psychophysics(Result):
    """What `wm.psychophysics` returns.

    `table` has a row for each wording. `k_errors` pools them all, and is the exponent of Weber's
    law. `k`, the exponent of confidence, pools those that have one. `accounts` sets the magnitude
    against the shortcuts on confidence, and `curves` holds the points of its figure. `tables()` has
    the rest, under a run's names: `errors`, `thresholds`, `error_map`, `error_accounts` and `cues`.

    Example:
        >>> found = wm.psychophysics(lm.choose(wm.comparisons("numerical", "rose_fell").sample(9)))
        >>> print(found.k)
        not identified: ...
    """

    k: Estimate
    accounts: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame = field(repr=False)
    k_errors: Estimate = _NO_RATIOS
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
    """Fit the power of a pair's size with which the difference that is needed grows.

    It is 1 under Weber's law and 0 if a fixed difference is needed. `k_errors` is the power for
    being right as often, with lapses allowed for. `k` is the power for being as sure: it is fitted
    to a pair's margin, half the difference of its two orders' log odds, in which a bias for one
    option cancels. With choices alone, the two are the same.

    Args:
        trials: From `lm.comparison_map`, `lm.choose` or `wm.read_trials`. A list holds wordings of
            one comparison. With three or more, pooled intervals count how wordings vary.
        frequency: From `lm.frequency`, for the cue that the rarer number is the larger. Without
            it, roundness stands in.

    Returns:
        `Psychophysics`. Its `table` has the columns `domain`, `task`, `pairs`, `auc`,
        `unbiased_accuracy`, `can_compare`, `trend` ("rises", "flat", "falls" or "unclear"), `slope`
        (of the margin on ln |a - b|), `k`, `note` (why there is no k), `within_units`,
        `weber_fraction`, `weber_note`, `k_errors`, `errors_note` and, where there is no
        `k_errors`, `largest_fraction`: a bound on the Weber fraction. An estimate `x` comes with
        `x_low` and `x_high`.

    Example:
        >>> tasks = [wm.comparisons("numerical", name) for name in ("rose_fell", "up_down")]
        >>> found = wm.psychophysics([lm.choose(task.sample(40)) for task in tasks])
        >>> table = found.table[["task", "auc", "k_errors", "k_errors_low", "k_errors_high"]]
    """
    given = [trials] if isinstance(trials, Trials) else trials
    tables = [_with_frequency(of_one_task(wording), frequency) for wording in given]
    domains = sorted({table["domain"].iloc[0] for table in tables})
    if len(domains) != 1:
        raise InputError(f"Pass wordings of one domain at a time. These are of {domains}.")
    wordings = [_fitted(table) for table in _named_apart(tables)]
    table = pd.DataFrame(wording.row for wording in wordings)
    curves = pd.DataFrame(point for wording in wordings for point in wording.curves)
    k, accounts, influences = _confidence(wordings)
    pairs = pd.concat([wording.pairs for wording in wordings], ignore_index=True)
    k_errors, support = _errors(pairs, (table["auc_low"] > 0.5).mean() >= 0.5)
    if all(map(has_choices_only, tables)):
        k = k_errors
        if len(accounts) and "error_accounts" in support:
            accounts = support["error_accounts"].copy()
    support = stack([support, {"influences": influences}])
    for part in (accounts, *support.values()):
        part.insert(0, "domain", domains[0])
    return Psychophysics(table, k, accounts, curves, k_errors, support)


class _Wording(NamedTuple):
    """`pairs` are its `margins`, and `fitted` those of them that the `exponent` is fitted to."""

    row: dict[str, Any]
    pairs: pd.DataFrame
    fitted: pd.DataFrame
    exponent: Exponent
    curves: list[dict[str, object]]


def _fitted(trials: pd.DataFrame) -> _Wording:
    index = trials[["domain", "task"]].iloc[0].to_dict()
    usable = trials[trials["ratio"].notna() & (trials["value_a"] != trials["value_b"])]
    pairs = fitted = pd.DataFrame()
    if "part" in trials:
        trials = trials[trials["part"] != "rest"]
    skill, of_errors = sensitivity(trials), ErrorExponent(_NO_RATIOS)
    exponent = Exponent(_NO_RATIOS, "unclear", _NO_RATIOS, np.zeros(0))
    if len(usable):
        pairs = margins(usable)
        fitted = within_units(pairs[pairs["part"] == "band"])
        exponent, of_errors = exponent._replace(k=GUESSES, slope=GUESSES), ErrorExponent(GUESSES)
    if len(fitted) and skill["auc_low"] > 0.5:
        exponent, of_errors = fit_exponent(as_arrays(fitted)), error_exponent(near_pairs(pairs))
    k = of_errors.k if has_choices_only(trials) else exponent.k
    fraction = unbiased_fraction(_trials_of(fitted, trials) if len(fitted) else trials)
    row = (
        {**index, "pairs": len(pairs) or trials["pair"].nunique(), **skill, "trend": exponent.trend}
        | exponent.slope.columns("slope")
        | k.columns("k")
        | {"note": k.reason, "within_units": len(fitted) > 0 and has_units(fitted)}
        | fraction.columns("weber_fraction")
        | {"weber_note": fraction.reason}
        | of_errors.k.columns("k_errors")
        | {"errors_note": of_errors.k.reason, "largest_fraction": of_errors.bound}
    )
    points = curve_points(fitted) if exponent.slope.status == "ok" else []
    curves = [index | point | {"choices_only": has_choices_only(trials)} for point in points]
    return _Wording(row, pairs, fitted, exponent, curves)


def _confidence(wordings: Sequence[_Wording]) -> tuple[Estimate, pd.DataFrame, pd.DataFrame]:
    """The pooled k, the accounts, and the influences on the ratio's lead."""
    identified = [wording for wording in wordings if wording.exponent.k.status == "ok"]
    if not identified:
        return wordings[0].exponent.k, pd.DataFrame(columns=[*ACCOUNT_COLUMNS]), pd.DataFrame()
    pairs = [wording.pairs.query("part == 'band'") for wording in identified]
    accounts, parts = compare_accounts(pairs)
    return _pooled(identified), accounts, influence_rows("ratio_dependent", parts, pd.concat(pairs))


def _errors(pairs: pd.DataFrame, above_chance: bool) -> tuple[Estimate, Tables]:
    """The pooled k from errors, and its tables."""
    if pairs.empty or (near := near_pairs(pairs)).empty:
        return _NO_RATIOS, {}
    exponent = error_exponent(near) if above_chance else ErrorExponent(GUESSES)
    far = pairs[(pairs["value_larger"] > FARTHER * pairs["value_smaller"]) & ~pairs["crossed"]]
    row = error_row(near, exponent) | {"far_pairs": len(far), "far_accuracy": accuracy(far)}
    tables = {
        "errors": pd.DataFrame([{"stimuli": "core"} | row]),
        "cues": cue_table(with_roundness(pairs[pairs["part"] != "rest"])),
        "error_map": error_map(with_sizes(within_units(without_traps(pairs)))),
    }
    if exponent.k.status == "ok" or row["faultless"]:
        tables["thresholds"] = thresholds(near, np.nan_to_num(exponent.k.value, nan=1))
    if exponent.k.status == "ok":
        band = with_roundness(without_traps(pairs[pairs["part"] == "band"]))
        lean = pd.Series(exponent.lean, near.index).reindex(band.index, fill_value=0)
        as_margins = band.assign(margin=2 * (band["correct"] - lean) - 1, weight=band["judgements"])
        tables["error_accounts"], _ = compare_accounts([as_margins])
        if len(near) >= FEWEST_PAIRS:
            tables["influences"] = influence_rows("webers_law", exponent.influence, near)
    return exponent.k, tables


def _with_frequency(trials: pd.DataFrame, frequency: pd.DataFrame | None) -> pd.DataFrame:
    """With each operand's frequency as a covariate, which is empty where the table lacks it."""
    if frequency is None:
        return trials
    if "frequency" not in frequency or not {"text", "value"} & set(frequency):
        raise InputError("`frequency` needs the columns `text` and `frequency`, as lm.frequency's.")
    by = "text" if "text" in frequency else "value"
    known = frequency.groupby(by)["frequency"].mean()
    columns = {f"{FREQUENCY}_{side}": trials[f"{by}_{side}"].map(known) for side in "ab"}
    return trials.assign(**columns) if pd.DataFrame(columns).notna().all(axis=1).any() else trials


def _named_apart(wordings: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Wordings of one name, as a user's own tasks are, get numbers: own_1, own_2."""
    names = pd.Series([each["task"].iloc[0] for each in wordings])
    numbers = names.groupby(names).cumcount() + 1
    names = names.mask(names.duplicated(keep=False), names + "_" + numbers.astype(str))
    return [each.assign(task=name) for each, name in zip(wordings, names, strict=True)]


def _trials_of(pairs: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """The trials of those pairs, so that the fraction is of the same ones as k and the figure."""
    kept = set(map(frozenset, zip(pairs["text_smaller"], pairs["text_larger"], strict=True)))
    asked = map(frozenset, zip(trials["text_a"], trials["text_b"], strict=True))
    return trials[[pair in kept for pair in asked]]


def _pooled(wordings: Sequence[_Wording]) -> Estimate:
    """The mean of the wordings' k, weighted by precision.

    With enough wordings, each one's variance includes the variance between them (DerSimonian and
    Laird's), and its departure from the mean is part of the error.
    """
    ks = np.array([wording.exponent.k.value for wording in wordings])
    halves = np.array([wording.exponent.k.high for wording in wordings]) - ks
    precision = (intervals.Z / halves.clip(1e-9)) ** 2
    departures = np.zeros(len(ks))
    if len(ks) >= intervals.FEWEST_WORDINGS:
        excess = precision @ (ks - np.average(ks, weights=precision)) ** 2 - (len(ks) - 1)
        between = max(excess, 0) / (precision.sum() - precision @ precision / precision.sum())
        precision = 1 / (1 / precision + between)
        departures = ks - np.average(ks, weights=precision)
    shares = precision / precision.sum()
    parts = [
        share * (wording.exponent.influence + departure / len(wording.fitted))
        for share, departure, wording in zip(shares, departures, wordings, strict=True)
    ]
    return pooled(shares @ ks, np.concatenate(parts), pd.concat(w.fitted for w in wordings))
