"""The distances between magnitudes that each hypothesis predicts, and those of the controls.

A hypothesis is best written as features of one table of items, as `stimuli/features.py` explains.
It then predicts the Euclidean distance between their features. Here the table also has the columns
unit, n_tokens, digit_count, leading and second (digits), position (in the sorted list),
`covariate_NAME` for each covariate and, where known or tested, frequency (a log), log and logit.

A hypothesis that has no features, such as edit distance, is a function of two such tables. Row by
row, they hold the two items of each pair. It returns how far apart it puts each pair, as

- one array;
- a list of arrays, which get fitted weights of zero or more; or
- a dict of arrays, of which the one that fits best is kept.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api.types import is_numeric_dtype
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist
from scipy.interpolate import BSpline
from scipy.spatial.distance import pdist

from weber_mi.core.errors import InputError
from weber_mi.core.scales import COVARIATE, axis, covariates, scales
from weber_mi.files.numbers import numerals_in
from weber_mi.stats.linked import Pairs, Scale, Terms, link
from weber_mi.stats.scaling import differences
from weber_mi.stimuli import features
from weber_mi.stimuli.features import Block, Features, checked_block, takes_pairs
from weber_mi.stimuli.openings import has_frequencies

Items: TypeAlias = pd.DataFrame
Account: TypeAlias = Features | Callable[[Items, Items], Any]
_PLACES = 4
"""Digits are compared in this many decimal places, from the units up."""
_MOST_CATEGORIES = 12
_POWERS = (-0.5, -0.25, 0.25, 0.375, 0.5, 0.625, 0.75, 1.5, 2)


def _column(name: str, items: Items) -> pd.Series | None:
    """Use one column as the only feature, unless it is empty."""
    return items[name] if items[name].notna().any() else None


def _lowest_places(by_place: Features, items: Items) -> dict[int, Block]:
    return {place: block for place, block in by_place(items).items() if place < _PLACES}


def signed_log(items: Items) -> pd.Series | None:
    """Compression on both sides of zero, beyond one base unit, for values that have no log."""
    values = items["value"]
    return np.sign(values) * np.log1p(abs(values)) if values.min() <= 0 else None


def power(a: Items, b: Items) -> dict[str, pd.Series]:
    """A power of the value, with its exponent chosen from a grid."""
    if a["log"].isna().all():
        return {}
    return {f"exponent {k:g}": abs(a["value"] ** k - b["value"] ** k) for k in _POWERS}


def spline(a: Items, b: Items) -> list[Pairs]:
    """Any smooth, rising scale. Every piece rises, so their differences add up."""
    first = axis(a)
    second = axis(b)
    knots = np.pad(np.quantile(np.union1d(first, second), np.linspace(0, 1, 9)), 2, "edge")
    pieces = BSpline(knots, np.tri(len(knots) - 3)[:, 1:], 2)
    return list(abs(pieces(first) - pieces(second)).T)


def edit_distance(a: Items, b: Items) -> Pairs:
    """The Levenshtein distance between the two texts."""
    return cpdist(
        a["text"].to_numpy(object), b["text"].to_numpy(object), scorer=Levenshtein.distance
    )


def _differs(column: str, a: Items, b: Items) -> pd.Series:
    return a[column] != b[column]


ACCOUNTS: dict[str, Account] = {
    "linear": features.linear,
    "log": features.log,
    "logit": partial(_column, "logit"),
    "signed_log": signed_log,
    "power": power,
    "spline": spline,
    "position": partial(_column, "position"),
    "frequency": partial(_column, "frequency"),
    "digit_count": partial(_column, "digit_count"),
    "token_count": partial(_column, "n_tokens"),
    "edit_distance": edit_distance,
    "unit": partial(_differs, "unit"),
    "digits": partial(_lowest_places, features.digits),
    "circles": partial(_lowest_places, features.circles),
    "helix": features.helix,
}


def covariate_accounts(items: Items) -> dict[str, Account]:
    """Make a hypothesis of each covariate: its value, or whether its category differs."""
    return {
        COVARIATE + name: partial(
            _column if is_numeric_dtype(column) else _differs, COVARIATE + name
        )
        for name, column in covariates(items).items()
    }


def annotated(items: Items) -> Items:
    """Add every column that a hypothesis may read."""
    if has_frequencies(items):
        unknown = items["text"][~np.isfinite(items["frequency"].to_numpy(float))]
        if len(unknown):
            raise InputError(
                f"The frequency of {unknown.iloc[0]!r} is missing or infinite. Give every item a "
                "log frequency, such as log(count + 0.5), or leave the column out."
            )
    defaults = {"n_tokens": np.nan, "frequency": np.nan, "unit": ""}
    absent = {name: default for name, default in defaults.items() if name not in items}
    written = items["text"].map(_numeral)
    numeral = written.replace("", "0").astype(float)
    # With their decimal points in line, so that the numerals' places correspond.
    decimals = min(9, written.str.partition(".")[2].str.len().max())
    aligned = (numeral * 10.0**decimals).map("{:.0f}".format)
    digit_count, leading, second = np.array(list(map(written_form, items["text"]))).T
    tested = scales(items)
    return items.assign(
        numeral=numeral,
        digits=aligned.where(written != "", ""),
        leading=leading,
        second=second,
        digit_count=digit_count,
        position=items["value"].rank(),
        axis=tested.get("log", items["value"]),
        log=tested.get("log", np.nan),
        logit=tested.get("logit", np.nan),
        **absent,
    ).reset_index(drop=True)


@cache
def written_form(text: str) -> tuple[int, int, int]:
    """Give a numeral's number of digits, and its first and second significant digits."""
    numeral = _numeral(text) or "0"
    scientific = f"{float(numeral):e}"
    return sum(map(str.isdigit, numeral)), int(scientific[0]), int(scientific[2])


@cache
def _numeral(text: str) -> str:
    """Find a text's first number, with a decimal point and no separators. Words have none."""
    return next(iter(numerals_in(text)), "")


def amounts(items: Items) -> Float[np.ndarray, " item"]:
    """Express each magnitude in its own unit: 3 for "3 km". With one unit, that is its value."""
    if items["unit"].nunique() < 2:
        return items["value"].to_numpy(float)
    ratios = abs(items["value"] / items["numeral"].where(items["numeral"] > 0))
    sizes = ratios.where(ratios > 0).groupby(items["unit"]).transform("median").fillna(1)
    return (items["value"] / sizes).to_numpy(float)


def paired(items: Items) -> tuple[Items, Items]:
    """List the first and the second item of every pair, in the order of an RDM."""
    items = annotated(items)
    first, second = np.triu_indices(len(items), 1)
    return items.iloc[first].reset_index(drop=True), items.iloc[second].reset_index(drop=True)


def predictions(items: Items, accounts: Mapping[str, Account]) -> dict[str, dict[str, Terms]]:
    """Predict each hypothesis's distances, as terms to be weighted, for each of its alternatives.

    A hypothesis that tells none of these items apart is left out.
    """
    items = annotated(items)
    a, b = paired(items)
    predicted = {}
    for name, account in accounts.items():
        function: Callable[..., Any] = account
        if takes_pairs(function):
            distances = function(a.copy(deep=False), b.copy(deep=False))
        else:
            distances = _feature_distances(name, function(items.copy()), len(items))
        alternatives = distances if isinstance(distances, Mapping) else {"": distances}
        checked = {label: _varying(name, terms, len(a)) for label, terms in alternatives.items()}
        if usable := {label: terms for label, terms in checked.items() if len(terms)}:
            predicted[name] = usable
    return predicted


def _feature_distances(name: str, given: Any, count: int) -> list[Pairs]:
    """Measure the distances between items' features. Blocks' are squared, so that they add up."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [pdist(checked_block(name, block, count), "sqeuclidean") for block in given.values()]
    return [pdist(checked_block(name, given, count))]


def _varying(name: str, distances: Any, pairs: int) -> Terms:
    """Check a hypothesis's terms, and drop those that are constant or missing throughout."""
    terms = np.atleast_2d(np.asarray(distances, float))
    if not terms.size:
        return np.empty((0, pairs))
    missing = np.isnan(terms)
    partly_missing = (missing.any(axis=1) & ~missing.all(axis=1)).any()
    if terms.shape[1:] != (pairs,) or (terms < 0).any() or np.isinf(terms).any() or partly_missing:
        raise InputError(
            f"The hypothesis {name!r} must give a distance for each of the {pairs} pairs, finite "
            "and not negative. Return, for example, abs(f(a) - f(b))."
        )
    return terms[np.ptp(terms, axis=1) > 0]


def fixed(items: Items, accounts: Mapping[str, Account]) -> dict[str, Pairs]:
    """Predict the distances of those hypotheses that have no free parameter."""
    return {
        name: alternatives[""][0]
        for name, alternatives in predictions(items, accounts).items()
        if len(alternatives.get("", ())) == 1
    }


def spelling(items: Items) -> Terms:
    """List the distances that surface form predicts: digits, length, edit distance and unit."""
    items = annotated(items)
    terms = [
        *_terms_of(items, "digits", "token_count", "edit_distance"),
        *_category_pairings(items["digit_count"]),
        *_category_pairings(items["unit"]),
    ]
    return _varying("spelling", terms, _pair_count(items))


def controls(items: Items, *, frequency: bool = True) -> Terms:
    """List the distances of every hypothesis that is no scale of magnitude, and of covariates."""
    items = annotated(items)
    periodic = features.helix(items) or {}
    periodic.pop("line", None)
    terms = [
        *spelling(items),
        *_terms_of(items, "circles"),
        *_feature_distances("helix", periodic, len(items)),
        *_leading_digit_terms(items),
        differences(items["n_tokens"].to_numpy(float)) ** 2,
    ]
    columns = list(covariate_accounts(items))
    if frequency:
        columns.insert(0, "frequency")
    for column in columns:
        if not is_numeric_dtype(items[column]):
            terms += _category_pairings(items[column])
        elif items[column].notna().all():
            terms += _any_curve(items[column].to_numpy(float))
    return _varying("controls", terms, _pair_count(items))


def _pair_count(items: Items) -> int:
    return len(items) * (len(items) - 1) // 2


def _terms_of(items: Items, *names: str) -> list[Pairs]:
    """Gather the terms of some built-in hypotheses."""
    predicted = predictions(items, {name: ACCOUNTS[name] for name in names})
    return [term for alternatives in predicted.values() for term in alternatives[""]]


def _leading_digit_terms(items: Items) -> list[Pairs]:
    """Predict distances from the first two digits, each on its own axes, by identity or by size.

    A size may be the digit, its log or any blend of the two. What is left for a scale to explain is
    how the places combine: that 99 lies beside 100, and 190 beside 200.
    """
    terms = []
    for place in ("leading", "second"):
        digit = items[place].to_numpy(float)
        step = differences(digit)
        log_step = differences(np.log1p(digit))
        terms += [step != 0, step**2, log_step**2, step * log_step]
    return terms


def _any_curve(covariate: Scale) -> list[Pairs]:
    """Predict distances from a numeric covariate whose representation may saturate or bend."""
    z = (covariate - covariate.mean()) / (covariate.std() or 1)
    return [*link(differences(z)), differences(z**2) ** 2, differences(z**2 + z) ** 2]


def _category_pairings(column: pd.Series) -> list[Pairs]:
    """Make a dummy for each pairing of categories or, of many, one for differing in category."""
    codes, names = column.factorize(use_na_sentinel=False)
    first, second = codes[np.array(np.triu_indices(len(codes), 1))]
    if len(names) > _MOST_CATEGORIES:
        return [first != second]
    pairing = np.minimum(first, second) * len(names) + np.maximum(first, second)
    return [pairing == level for level in np.unique(pairing)[1:]]
