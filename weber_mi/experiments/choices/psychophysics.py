"""Psychophysics on log odds, or on choices alone: the exponent k and the rival accounts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.tabular import Result, Trials
from weber_mi.experiments.choices.accounts import ACCOUNT_COLUMNS, compare_accounts
from weber_mi.experiments.choices.margins import (
    as_arrays,
    has_choices_only,
    item_numbers,
    margins,
    within_units,
)
from weber_mi.experiments.choices.weber_fraction import unbiased_fraction
from weber_mi.experiments.shared.sensitivity import sensitivity
from weber_mi.experiments.shared.trials import of_one_task
from weber_mi.stats import intervals
from weber_mi.stats.exponent import Exponent, fit_exponent

_SIZES, _BINS = 3, 5


@dataclass(frozen=True, eq=False)
class Psychophysics(Result):
    """What `wm.psychophysics` returns.

    `table` has a row for each wording. `k` pools those that have one, and `accounts` sets the
    magnitude against the shortcuts on them. `curves` holds the points of the figure.

    Example:
        >>> found = wm.psychophysics(lm.choose(wm.comparisons("numerical", "rose_fell").sample(9)))
        >>> print(found.k)
        not identified: ...
    """

    k: Estimate
    accounts: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        every = {
            "psychophysics": self.table,
            "choice_accounts": self.accounts,
            "choice_curves": self.curves,
        }
        return {name: table for name, table in every.items() if len(table)}


def psychophysics(trials: Trials | Sequence[Trials]) -> Psychophysics:
    """Fit k, the power of its size that a pair's difference must grow with to keep its margin.

    k is 1 under Weber's law and 0 if a fixed difference is needed. A pair's margin is half the
    difference of its two orders' log odds, so a bias for one option cancels. Choices without log
    odds serve too: a margin is then the share of right answers less that of wrong ones.
    There is no k unless the margins rise with the distance between the operands.

    Args:
        trials: From `lm.choose` or `wm.read_trials`. A list holds wordings of one comparison,
            each of which is fitted apart.

    Returns:
        `Psychophysics`. Its `table` has the columns `domain`, `task`, `pairs`, `auc`,
        `unbiased_accuracy`, `can_compare`, `trend` ("rises", "flat", "falls" or "unclear"), `slope`
        (of the margin on ln |a - b|), `k`, `note` (why there is no k), `within_units`,
        `weber_fraction` and `weber_note`. An estimate `x` comes with `x_low` and `x_high`.

    Example:
        >>> tasks = [wm.comparisons("numerical", name) for name in ("rose_fell", "up_down")]
        >>> found = wm.psychophysics([lm.choose(task.sample(40)) for task in tasks])
        >>> table = found.table[["task", "auc", "trend", "k", "k_low", "k_high"]]
    """
    wordings = [of_one_task(each) for each in ([trials] if isinstance(trials, Trials) else trials)]
    domains = sorted({each["domain"].iloc[0] for each in wordings})
    if len(domains) != 1:
        raise InputError(f"Pass wordings of one domain at a time. These are of {domains}.")
    rows, curves, identified = [], [], []
    for table in _named_apart(wordings):
        index, skill = table[["domain", "task"]].iloc[0].to_dict(), sensitivity(table)
        usable = table[table["ratio"].notna() & (table["value_a"] != table["value_b"])]
        pairs = margins(usable) if len(usable) else pd.DataFrame()
        fitted = within_units(pairs) if len(pairs) else pairs
        found = _exponent(fitted, skill["auc_low"] > 0.5)
        fraction = unbiased_fraction(_trials_of(fitted, table) if len(pairs) else table)
        rows.append(
            {**index, "pairs": len(pairs) or table["pair"].nunique(), **skill, "trend": found.trend}
            | found.slope.columns("slope")
            | found.k.columns("k")
            | {"note": found.k.reason, "within_units": len(pairs) > 0 and _has_units(fitted)}
            | fraction.columns("weber_fraction")
            | {"weber_note": fraction.reason}
        )
        if found.slope.status == "ok":
            kind = {"choices_only": has_choices_only(table)}
            curves.append(pd.DataFrame(index | point | kind for point in _curves(fitted)))
        if found.k.status == "ok":
            identified.append((found, fitted, pairs))
    k = Estimate.refused(str(rows[0]["note"]))
    accounts = pd.DataFrame(columns=["domain", *ACCOUNT_COLUMNS])
    if identified:
        exponents, fitted_pairs, all_pairs = zip(*identified, strict=True)
        k, accounts = _pooled(exponents, fitted_pairs), compare_accounts(all_pairs)
        accounts.insert(0, "domain", domains[0])
    points = pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()
    return Psychophysics(pd.DataFrame(rows), k, accounts, points)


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


def _exponent(pairs: pd.DataFrame, above_chance: bool) -> Exponent:
    if len(pairs) and above_chance:
        return fit_exponent(as_arrays(pairs))
    why = "the choices can't be told from guesses" if len(pairs) else "this task has no ratios"
    return Exponent(Estimate.refused(why), "unclear", Estimate.refused(why), np.zeros(0))


def _has_units(pairs: pd.DataFrame) -> bool:
    return not pairs["crossed"].any() and pairs["unit_larger"].nunique() > 1


def _pooled(exponents: Sequence[Exponent], pairs: Sequence[pd.DataFrame]) -> Estimate:
    """The mean weighted by precision. Its interval allows for wordings that share their pairs."""
    precision = np.array([1 / max(each.k.high - each.k.low, 1e-9) ** 2 for each in exponents])
    shares = precision / precision.sum()
    parts = np.concatenate([s * each.influence for s, each in zip(shares, exponents, strict=True)])
    value = shares @ [each.k.value for each in exponents]
    return intervals.dyadic(value, parts, item_numbers(pd.concat(pairs)), uneven=True)


def _curves(pairs: pd.DataFrame) -> list[dict[str, object]]:
    """The mean margin and accuracy in bins of ratio and of difference: by size, and for "all"."""
    # The decimals are there to trap a shortcut, and would pass for the smallest sizes.
    pairs = pairs[pairs["group"] != "decimals"]
    columns = ["numeral_smaller", "numeral_larger"] if _has_units(pairs) else []
    low, high = pairs[columns or ["value_smaller", "value_larger"]].to_numpy().T
    pairs = pairs.assign(size=np.sqrt(low * high), ratio=high / low, difference=high - low)
    bands = {}
    for _, band in pairs.groupby(pd.qcut(pairs["size"], _SIZES, False, duplicates="drop")):
        ends = (f"{float(f'{end:.2g}'):g}" for end in band["size"].agg(["min", "max"]))
        bands[" to ".join(ends)] = band
    points: list[dict[str, object]] = []
    for axis, (sizes, band) in product(("ratio", "difference"), (bands | {"all": pairs}).items()):
        count = min(_BINS + 3 * (sizes == "all"), len(band) // 6 + 1)
        for _, part in band.groupby(pd.qcut(band[axis].rank(), count, False, duplicates="drop")):
            each = np.arange(len(part))
            points.append(
                {"sizes": sizes, "axis": axis, "x": part[axis].median(), "pairs": len(part)}
                | intervals.mean(part["margin"].to_numpy(), each).columns("margin")
                | intervals.proportion(part["right"].to_numpy(), each).columns("accuracy")
            )
    return points
