"""Hypotheses about choices: does the magnitude predict held-out pairs better than heuristics do?"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pandas as pd
from jaxtyping import Bool

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import COVARIATE
from weber_mi.experiments.choices.kinds import FREQUENCY, ROUNDNESS
from weber_mi.experiments.choices.margins import as_arrays, item_numbers
from weber_mi.stats import intervals
from weber_mi.stats.exponent import Pairs
from weber_mi.stats.single_index import Predictors, Vector, fit_index
from weber_mi.stimuli.cues import first_difference

Account = Callable[[Bool[np.ndarray, " n"]], Vector]
"""From the pairs that it may be fitted on to its prediction of every pair's margin."""
MAGNITUDE = ("ratio", "difference", "power")
_ACCOUNTS = (
    "constant",
    "ratio",
    "difference",
    "length",
    "first_digit",
    "numerals",
    "unit",
    "covariates",
    "frequency",
    "roundness",
    "all_shortcuts",
    "power",
)
"""From the simplest on."""
SHORTCUTS_IN_WORDS = {
    "constant": "a heuristic (the same confidence for all pairs)",
    "length": "a heuristic (the operands' lengths)",
    "first_digit": "a heuristic (the first digit that differs)",
    "numerals": "a heuristic (the numerals as displayed)",
    "unit": "a heuristic (the unit)",
    "covariates": "a heuristic (the covariates)",
    "frequency": "a heuristic (the rarer number is the larger)",
    "roundness": "a heuristic (how round the numbers are)",
    "all_shortcuts": "a mixture of the heuristics",
}
ACCOUNT_COLUMNS = (
    "account",
    "held_out_r2",
    "ratio_lead",
    "ratio_lead_low",
    "ratio_lead_high",
    "beaten_by_ratio",
    "beats_ratio",
    "winner",
    "beats_power",
)
_FOLDS = 5
_RIDGE = 0.1
_LEAST_LEAD = 1e-3
"""In R². Two accounts that both fit exactly differ by less than this, for no reason."""


def compare_accounts(wordings: Sequence[pd.DataFrame]) -> tuple[pd.DataFrame, Vector]:
    """Cross-validate each hypothesis that these `margins` can test, with a row for each.

    `held_out_r2` is by five-fold cross-validation within each template. `ratio_lead` is the ratio's
    R² less this one's. The `winner` is the simplest hypothesis that none beats. The second result
    is each pair's part in the error of the ratio's lead over the difference.
    """
    errors = pd.concat(map(_held_out_errors, wordings), ignore_index=True)
    # Where a template's pairs can't set a heuristic against the ratio, the two predict alike.
    errors = errors.apply(lambda column: column.fillna(errors["ratio"]))
    errors = errors[[name for name in _ACCOUNTS if name in errors]] / len(wordings)
    pairs = pd.concat(wordings)
    items = item_numbers(pairs)
    wording = pairs["wording"].factorize()[0]
    totals = errors.sum()

    @cache
    def lead(name: str, over: str) -> Estimate:
        own = errors[name].to_numpy()
        rival = errors[over].to_numpy()
        return intervals.error_saved(own, rival, items, _LEAST_LEAD, wording)

    def beats(name: str, other: str) -> bool:
        return totals[name] < totals[other] and lead(name, other).low > _LEAST_LEAD

    unbeaten = [name for name in errors if not any(beats(other, name) for other in errors)]
    table = pd.DataFrame(
        {
            "account": name,
            "held_out_r2": 1 - totals[name],
            **lead("ratio", name).columns("ratio_lead"),
            "beaten_by_ratio": beats("ratio", name),
            "beats_ratio": beats(name, "ratio"),
            "winner": name == unbeaten[0],
            "beats_power": beats(name, "power"),
        }
        for name in errors
    )
    saved = (errors["difference"] - errors["ratio"]).to_numpy()
    return table, saved - saved.mean()


def unbeaten_shortcut(accounts: pd.DataFrame) -> str:
    """Describe the best heuristic that the ratio has not beaten, if there is one, in a clause."""
    left = accounts[~accounts["account"].isin(MAGNITUDE) & ~accounts["beaten_by_ratio"]]
    if left.empty:
        return ""
    if left["beats_ratio"].any():
        left = left[left["beats_ratio"]]
    # One heuristic says more than all together, if it does about as well.
    named = left[left["winner"]] if left["winner"].any() else left
    best = named.loc[named["held_out_r2"].idxmax()]
    ratio = accounts.set_index("account").loc["ratio", "held_out_r2"]
    how = "predicts better" if best.beats_ratio else "cannot be ruled out"
    return (
        f"{SHORTCUTS_IN_WORDS[best.account]} {how}: its held-out R² is {best.held_out_r2:z.2f}, "
        f"against {ratio:z.2f} for the ratio"
    )


def better_shortcut(accounts: pd.DataFrame) -> str:
    """Name the best single heuristic that beats the magnitude with any k, if there is one."""
    is_single = ~accounts["account"].isin([*MAGNITUDE, "all_shortcuts"])
    better = accounts[is_single & accounts["beats_power"]].sort_values("held_out_r2")
    return SHORTCUTS_IN_WORDS[better["account"].iloc[-1]] if len(better) else ""


def _held_out_errors(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return each hypothesis's squared error on each pair, as a share of the total variance."""
    arrays = as_arrays(pairs)
    margin = arrays.margin
    weight = arrays.weight
    total = weight @ (margin - np.average(margin, weights=weight)) ** 2
    # Dealt in order of group and ratio, so that every fold has some of each.
    order = np.lexsort((arrays.larger, arrays.larger / arrays.smaller, arrays.group))
    folds = np.argsort(order) % _FOLDS
    errors = {}
    for name, account in _accounts(pairs, arrays).items():
        predictions = np.stack([account(folds != fold) for fold in range(_FOLDS)])
        held_out = predictions[folds, np.arange(len(folds))]
        errors[name] = weight * (margin - held_out) ** 2 / max(total, 1e-12)
    return pd.DataFrame(errors)


def _accounts(pairs: pd.DataFrame, arrays: Pairs) -> dict[str, Account]:
    accounts = {
        "constant": _regression(arrays, np.zeros((len(pairs), 0))),
        "ratio": _of_magnitudes(arrays, 1),
        "difference": _of_magnitudes(arrays, 0),
        "power": _of_magnitudes(arrays, None),
    }
    shortcuts = {name: x for name, x in _shortcuts(pairs).items() if np.ptp(x, axis=0).any()}
    if len(shortcuts) > 1:
        shortcuts["all_shortcuts"] = np.column_stack(list(shortcuts.values()))
    accounts |= {name: _regression(arrays, features) for name, features in shortcuts.items()}
    shown = pairs[["numeral_smaller", "numeral_larger"]].to_numpy()
    numerals = np.where(
        (shown > 0).all(axis=1)[:, None], shown, np.c_[arrays.smaller, arrays.larger]
    )
    if not np.allclose(numerals[:, 1] / numerals[:, 0], arrays.larger / arrays.smaller, rtol=1e-3):
        accounts["numerals"] = _of_numerals(arrays, numerals)
    return accounts


def _of_magnitudes(pairs: Pairs, k: float | None) -> Account:
    """Predict by any rising function of the difference over size to the power k. None fits k."""
    distance = pairs.within_groups(pairs.log_distance)
    size = pairs.within_groups(pairs.log_size)
    if k is None:
        # The search for k starts midway between the difference and the ratio.
        base = distance - 0.5 * size
        terms = np.column_stack([size, pairs.offsets])
    else:
        base = distance - k * size
        terms = pairs.offsets

    def predict(seen: Bool[np.ndarray, " n"]) -> Vector:
        data = (pairs.margin[seen], base[seen], terms[seen], pairs.weight[seen])
        return fit_index(*data, np.zeros(terms.shape[1])).predict(base, terms)

    return predict


def _of_numerals(pairs: Pairs, numerals: Predictors) -> Account:
    """Predict by the numerals' ratio, which errs where the larger value has the smaller numeral."""
    sign = np.sign(numerals[:, 1] - numerals[:, 0])
    low, high = np.sort(numerals, axis=1).T
    misread = pairs._replace(
        margin=sign * pairs.margin, smaller=low, larger=np.maximum(high, low * 1.001)
    )
    account = _of_magnitudes(misread, 1)
    return lambda seen: sign * account(seen)


def _regression(pairs: Pairs, features: Predictors) -> Account:
    """Predict by a light ridge regression on the features and on the pair's group."""
    design = np.column_stack([features, pairs.offsets])

    def predict(seen: Bool[np.ndarray, " n"]) -> Vector:
        weight = pairs.weight[seen] / pairs.weight.mean()
        x = design - np.average(design[seen], axis=0, weights=weight)
        weighted = x[seen].T * weight
        gram = weighted @ x[seen] + _RIDGE * np.eye(x.shape[1])
        slopes = np.linalg.solve(gram, weighted @ pairs.margin[seen])
        return np.average(pairs.margin[seen], weights=weight) + x @ slopes

    return predict


def _shortcuts(pairs: pd.DataFrame) -> dict[str, Predictors]:
    """Make the features of each heuristic."""
    more_characters = pairs["text_larger"].str.len() - pairs["text_smaller"].str.len()
    heuristics = {"length": np.c_[_one_hot(np.sign(more_characters)), more_characters / 3]}
    # Words have no digits.
    if pairs[["numeral_smaller", "numeral_larger"]].notna().any(axis=None):
        more_digits = pairs["digits_larger"].str.len() - pairs["digits_smaller"].str.len()
        heuristics["length"] = np.c_[heuristics["length"], _one_hot(more_digits.clip(-2, 2))]
        heuristics["first_digit"] = _first_digit(pairs)
    if pairs["crossed"].any():
        heuristics["unit"] = _categories(pairs["unit_smaller"], pairs["unit_larger"])
    users_own = []
    for column in pairs.filter(regex=f"^{COVARIATE}.*_larger$"):
        name = column.removesuffix("_larger")
        features = _covariate(pairs[f"{name}_smaller"], pairs[column])
        if name in (FREQUENCY, ROUNDNESS):
            heuristics[name.removeprefix(COVARIATE)] = features
        else:
            users_own.append(features)
    if users_own:
        heuristics["covariates"] = np.column_stack(users_own)
    return heuristics


def _first_digit(pairs: pd.DataFrame) -> Predictors:
    """Make features of the first digit that differs: its place, and the gap there."""
    differences = map(first_difference, pairs["digits_larger"], pairs["digits_smaller"])
    place, gap = np.array(list(differences)).T
    places = _one_hot(place.clip(max=3))
    log_gap = np.sign(gap) * np.log1p(abs(gap))
    return np.column_stack([places, places * log_gap[:, None], gap / 3, np.sign(gap)])


def _covariate(smaller: pd.Series, larger: pd.Series) -> Predictors:
    """Make a covariate's features: the signed gap in it and in its rank, and the gap's sign."""
    if not pd.api.types.is_numeric_dtype(smaller):
        return _categories(smaller, larger)
    both = pd.concat([smaller, larger])
    scaled = np.stack([both / (both.std() or 1), 3 * both.rank(pct=True)], axis=1)
    gaps = scaled[len(smaller) :] - scaled[: len(smaller)]
    return np.nan_to_num(np.column_stack([gaps, np.tanh(2 * gaps), np.sign(gaps[:, 0])]))


def _categories(smaller: pd.Series, larger: pd.Series) -> Predictors:
    """Make a category's features: a bias for each level, and whether the two differ."""
    both = _one_hot(pd.concat([smaller, larger]).fillna(""))
    gaps = both[len(smaller) :] - both[: len(smaller)]
    return np.column_stack([gaps, gaps.any(axis=1)])


def _one_hot(labels: pd.Series | np.ndarray) -> Predictors:
    return pd.get_dummies(np.asarray(labels)).to_numpy(float)
