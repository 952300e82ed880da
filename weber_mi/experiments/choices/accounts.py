"""Rival accounts of choices: does the magnitude predict held-out margins better than shortcuts?"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pandas as pd
from jaxtyping import Bool

from weber_mi.core.estimate import Estimate
from weber_mi.core.scales import COVARIATE
from weber_mi.experiments.choices.cues import FREQUENCY, ROUNDNESS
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
    "constant": "a shortcut (one margin for all pairs)",
    "length": "a shortcut (the operands' lengths)",
    "first_digit": "a shortcut (the first digit that differs)",
    "numerals": "a shortcut (the numerals as displayed)",
    "unit": "a shortcut (the unit)",
    "covariates": "a shortcut (the covariates)",
    "frequency": "a shortcut (the rarer number is the larger)",
    "roundness": "a shortcut (how round the numbers are)",
    "all_shortcuts": "a mixture of the shortcuts",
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
    """A row for each account that these `margins` can test, and each pair's part in one lead.

    `held_out_r2` is by five-fold cross-validation within each wording. `ratio_lead` is the ratio
    account's R² less this one's. The `winner` is the simplest account that none beats. The parts
    are those in the error of the ratio's lead over the difference.
    """
    errors = pd.concat(map(_held_out_errors, wordings), ignore_index=True)
    # Where a wording's pairs can't set a shortcut against the ratio, the two predict alike.
    errors = errors.apply(lambda column: column.fillna(errors["ratio"]))
    errors = errors[[name for name in _ACCOUNTS if name in errors]] / len(wordings)
    pairs = pd.concat(wordings)
    items, wording = item_numbers(pairs), pairs["wording"].factorize()[0]

    @cache
    def lead(name: str, over: str) -> Estimate:
        own, rival = errors[name].to_numpy(), errors[over].to_numpy()
        return intervals.error_saved(own, rival, items, _LEAST_LEAD, wording)

    def beats(name: str, other: str) -> bool:
        return totals[name] < totals[other] and lead(name, other).low > _LEAST_LEAD

    totals = errors.sum()
    winner = next(name for name in errors if not any(beats(other, name) for other in errors))
    table = pd.DataFrame(
        {"account": name, "held_out_r2": 1 - totals[name]}
        | lead("ratio", name).columns("ratio_lead")
        | {
            "beaten_by_ratio": beats("ratio", name),
            "beats_ratio": beats(name, "ratio"),
            "winner": name == winner,
            "beats_power": beats(name, "power"),
        }
        for name in errors
    )
    saved = (errors["difference"] - errors["ratio"]).to_numpy()
    return table, saved - saved.mean()


def unbeaten_shortcut(accounts: pd.DataFrame) -> str:
    """A clause that names the best shortcut that the ratio has not beaten, if there is one."""
    left = accounts[~accounts["account"].isin(MAGNITUDE) & ~accounts["beaten_by_ratio"]]
    if left.empty:
        return ""
    if left["beats_ratio"].any():
        left = left[left["beats_ratio"]]
    # One shortcut says more than all together, if it does about as well.
    named = left[left["winner"]] if left["winner"].any() else left
    best = named.loc[named["held_out_r2"].idxmax()]
    ratio = accounts.set_index("account").loc["ratio", "held_out_r2"]
    how = "predicts better" if best.beats_ratio else "can't be ruled out"
    return (
        f"{SHORTCUTS_IN_WORDS[best.account]} {how}: its R² on held-out pairs is "
        f"{best.held_out_r2:z.2f}, and the ratio's {ratio:z.2f}"
    )


def _held_out_errors(pairs: pd.DataFrame) -> pd.DataFrame:
    """Each account's squared error on each pair, as a share of the margins' whole variance."""
    arrays = as_arrays(pairs)
    margin, weight = arrays.margin, arrays.weight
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
    """Any rising function of the difference over the size to the power k. None fits k."""
    distance, size = pairs.within_groups(pairs.log_distance), pairs.within_groups(pairs.log_size)
    base, terms = distance - (0.5 if k is None else k) * size, pairs.offsets
    if k is None:
        terms = np.column_stack([size, terms])

    def predict(seen: Bool[np.ndarray, " n"]) -> Vector:
        data = (pairs.margin[seen], base[seen], terms[seen], pairs.weight[seen])
        return fit_index(*data, np.zeros(terms.shape[1])).predict(base, terms)

    return predict


def _of_numerals(pairs: Pairs, numerals: Predictors) -> Account:
    """The ratio account, but of the numerals. It is wrong where the larger value's is smaller."""
    sign, (low, high) = np.sign(numerals[:, 1] - numerals[:, 0]), np.sort(numerals, axis=1).T
    misread = pairs._replace(
        margin=sign * pairs.margin, smaller=low, larger=np.maximum(high, low * 1.001)
    )
    account = _of_magnitudes(misread, 1)
    return lambda seen: sign * account(seen)


def _regression(pairs: Pairs, features: Predictors) -> Account:
    """A light ridge regression on the features and on the pair's group."""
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
    """The features of each shortcut. Words have no digits."""
    longer = pairs["text_larger"].str.len() - pairs["text_smaller"].str.len()
    found = {"length": np.column_stack([_one_hot(np.sign(longer)), longer / 3])}
    if pairs[["numeral_smaller", "numeral_larger"]].notna().any(axis=None):
        more = pairs["digits_larger"].str.len() - pairs["digits_smaller"].str.len()
        found["length"] = np.column_stack([found["length"], _one_hot(more.clip(-2, 2))])
        both = map(first_difference, pairs["digits_larger"], pairs["digits_smaller"])
        place, gap = np.array(list(both)).T
        places = _one_hot(place.clip(max=3))
        by_gap = (np.sign(gap) * np.log1p(abs(gap)))[:, None]
        found["first_digit"] = np.column_stack([places, places * by_gap, gap / 3, np.sign(gap)])
    if pairs["crossed"].any():
        found["unit"] = _categories(pairs["unit_smaller"], pairs["unit_larger"])
    names = [c.removesuffix("_larger") for c in pairs.filter(regex=f"^{COVARIATE}.*_larger$")]
    features = {
        name: _covariate(pairs[f"{name}_smaller"], pairs[f"{name}_larger"]) for name in names
    }
    for name in (FREQUENCY, ROUNDNESS):
        if name in features:
            found[name.removeprefix(COVARIATE)] = features.pop(name)
    if features:
        found["covariates"] = np.column_stack(list(features.values()))
    return found


def _covariate(smaller: pd.Series, larger: pd.Series) -> Predictors:
    """Of a number, the signed gap in it and in its rank, and the gap's sign."""
    if not pd.api.types.is_numeric_dtype(smaller):
        return _categories(smaller, larger)
    both = pd.concat([smaller, larger])
    scaled = np.stack([both / (both.std() or 1), 3 * both.rank(pct=True)], axis=1)
    gaps = scaled[len(smaller) :] - scaled[: len(smaller)]
    return np.nan_to_num(np.column_stack([gaps, np.tanh(2 * gaps), np.sign(gaps[:, 0])]))


def _categories(smaller: pd.Series, larger: pd.Series) -> Predictors:
    """A pull of its own for each category, and whether the two differ."""
    both = _one_hot(pd.concat([smaller, larger]).fillna(""))
    gaps = both[len(smaller) :] - both[: len(smaller)]
    return np.column_stack([gaps, gaps.any(axis=1)])


def _one_hot(labels: pd.Series | np.ndarray) -> Predictors:
    return pd.get_dummies(np.asarray(labels)).to_numpy(float)
