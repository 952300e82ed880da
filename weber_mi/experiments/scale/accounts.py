"""Rival accounts of the distances between magnitudes. Each is a small function of two tables.

Row by row, `a` and `b` hold the two items of each pair, with the columns text, value, unit,
n_tokens, numeral (the text's first number), leading and second (digits), position (in the sorted
list), `covariate_NAME` for each covariate and, where they are known or tested, frequency (as a
log), log and logit. An account returns how far apart it puts each pair, as

- one array;
- a list of arrays, which get fitted weights of zero or more; or
- a dict of arrays, of which the one that fits best is kept.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api.types import is_numeric_dtype
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist
from scipy.interpolate import BSpline

from weber_mi.core.errors import InputError
from weber_mi.core.scales import COVARIATE, axis, covariates, scales
from weber_mi.files.numbers import numerals_in
from weber_mi.stats.linked import Pairs, Terms, link

Items: TypeAlias = pd.DataFrame
Account = Callable[[Items, Items], Any]
_PLACES, _MOST_CATEGORIES = 4, 12


def power(a: Items, b: Items) -> dict[str, Any]:
    """A power of the value, with its exponent chosen from a grid."""
    exponents = (-0.5, -0.25, 0.25, 0.375, 0.5, 0.625, 0.75, 1.5, 2)
    x, y = (side["value"].where(side["log"].notna()) for side in (a, b))
    return {f"exponent {k:g}": abs(x**k - y**k) for k in exponents}


def signed_log(a: Items, b: Items) -> Any:
    """Compression on both sides of zero, beyond one base unit, for values that have no log."""
    x, y = (np.sign(side["value"]) * np.log1p(abs(side["value"])) for side in (a, b))
    return abs(x - y) * (1 if min(x.min(), y.min()) <= 0 else np.nan)


def spline(a: Items, b: Items) -> list[Any]:
    """Any smooth, rising scale. Every piece rises, so their differences add up."""
    x, y = axis(a), axis(b)
    knots = np.pad(np.quantile(np.union1d(x, y), np.linspace(0, 1, 9)), 2, "edge")
    pieces = BSpline(knots, np.tri(len(knots) - 3)[:, 1:], 2)
    return list(abs(pieces(x) - pieces(y)).T)


def digits(a: Items, b: Items) -> list[Any]:
    """A separate state for each digit in each place."""
    return [x != y for x, y in zip(_digits(a), _digits(b), strict=True)]


def circles(a: Items, b: Items) -> list[Any]:
    """A circle of ten for each place (Levy and Geva)."""
    return [_around(x - y, 10) for x, y in zip(_digits(a), _digits(b), strict=True)]


def helix(a: Items, b: Items) -> list[Any]:
    """A line, and circles of period 2, 5, 10 and 100 (Kantamneni and Tegmark)."""
    gap = a["numeral"] - b["numeral"]
    return [gap**2, *(_around(gap, period) for period in (2, 5, 10, 100))]


ACCOUNTS: dict[str, Account] = {
    "linear": lambda a, b: abs(a["value"] - b["value"]),
    "log": lambda a, b: abs(np.log((a["value"] / b["value"]).where(a["log"].notna()))),
    "logit": lambda a, b: abs(a["logit"] - b["logit"]),
    "signed_log": signed_log,
    "power": power,
    "spline": spline,
    "position": lambda a, b: abs(a["position"] - b["position"]),
    "frequency": lambda a, b: abs(a["frequency"] - b["frequency"]),
    "digit_count": lambda a, b: abs(a["digit_count"] - b["digit_count"]),
    "token_count": lambda a, b: abs(a["n_tokens"] - b["n_tokens"]),
    "edit_distance": lambda a, b: cpdist(
        a["text"].to_numpy(object), b["text"].to_numpy(object), scorer=Levenshtein.distance
    ),
    "unit": lambda a, b: a["unit"] != b["unit"],
    "digits": digits,
    "circles": circles,
    "helix": helix,
}


def described(items: Items) -> Items:
    """The items with every column that an account may read."""
    if "frequency" in items and items["frequency"].notna().any():
        unknown = items["text"][~np.isfinite(items["frequency"].to_numpy(float))]
        if len(unknown):
            raise InputError(
                f"The frequency of {unknown.iloc[0]!r} is missing or infinite. Give every item a "
                "log frequency, such as log(count + 0.5), or leave the column out."
            )
    defaults = {"n_tokens": np.nan, "frequency": np.nan, "unit": ""}
    absent = {name: default for name, default in defaults.items() if name not in items}
    written = items["text"].map(_numeral)
    digit_count, leading, second = np.array(list(map(written_form, items["text"]))).T
    decimals = min(9, written.str.partition(".")[2].str.len().max())
    return items.assign(
        numeral=written.astype(float),
        leading=leading,
        second=second,
        digit_count=digit_count,
        # All the numerals with their decimal points in line, so that their places correspond.
        aligned=(written.astype(float) * 10.0**decimals).round() % 10**_PLACES,
        position=items["value"].rank(),
        **absent,
        **{name: scales(items).get(name, np.nan) for name in ("log", "logit")},
    ).reset_index(drop=True)


def amounts(items: Items) -> Float[np.ndarray, " item"]:
    """Each magnitude in its own unit: 3 for "3 km". With one unit or no numeral, its value."""
    if items["unit"].nunique() < 2:
        return items["value"].to_numpy(float)
    ratios = abs(items["value"] / items["numeral"].where(items["numeral"] > 0))
    sizes = ratios.where(ratios > 0).groupby(items["unit"]).transform("median").fillna(1)
    return (items["value"] / sizes).to_numpy(float)


def paired(items: Items) -> tuple[Items, Items]:
    """The first and the second item of every pair, in the order of an RDM."""
    items = described(items)
    a, b = (items.iloc[side].reset_index(drop=True) for side in np.triu_indices(len(items), 1))
    return a, b


def covariate_accounts(items: Items) -> dict[str, Account]:
    """An account for each covariate: its difference, or whether its category differs."""

    def account(column: str) -> Account:
        if is_numeric_dtype(items[column]):
            return lambda a, b: abs(a[column].astype(float) - b[column].astype(float))
        return lambda a, b: a[column] != b[column]

    return {COVARIATE + name: account(COVARIATE + name) for name in covariates(items)}


def predictions(items: Items, accounts: Mapping[str, Account]) -> dict[str, dict[str, Terms]]:
    """Each account's alternatives. One that says nothing about these items is left out."""
    a, b = paired(items)
    found = {}
    for name, account in accounts.items():
        given = account(a.copy(deep=False), b.copy(deep=False))
        options = given if isinstance(given, Mapping) else {"": given}
        checked = {label: _varying(name, terms, len(a)) for label, terms in options.items()}
        if usable := {label: terms for label, terms in checked.items() if len(terms)}:
            found[name] = usable
    return found


def fixed(items: Items, accounts: Mapping[str, Account]) -> dict[str, Float[np.ndarray, " pair"]]:
    """The distances of those accounts that have nothing to fit."""
    found = predictions(items, accounts)
    return {name: each[""][0] for name, each in found.items() if len(each.get("", ())) == 1}


def spelling(items: Items) -> Terms:
    """What the spelling alone predicts. Each pairing of digit counts, or of units, has a level."""
    return _spelling(*paired(items))


def _spelling(a: Items, b: Items) -> Terms:
    terms = digits(a, b) + [ACCOUNTS[name](a, b) for name in ("token_count", "edit_distance")]
    terms += [*_pairings(a, b, "digit_count"), *_pairings(a, b, "unit")]
    return _varying("spelling", terms, len(a))


def controls(items: Items, *, frequency: bool = True) -> Terms:
    """The terms of every account that is not a scale of magnitude, and of the user's covariates."""
    a, b = paired(items)
    terms = [*_spelling(a, b), *circles(a, b), *helix(a, b)[1:]]
    terms += _from_the_left(a, b)
    terms.append((a["n_tokens"] - b["n_tokens"]) ** 2)
    for column in [*(["frequency"] if frequency else []), *covariate_accounts(items)]:
        if not is_numeric_dtype(a[column]):
            terms += _pairings(a, b, column)
        elif a[column].notna().all() and b[column].notna().all():
            terms += _any_curve(a[column].to_numpy(float), b[column].to_numpy(float))
    return _varying("controls", terms, len(a))


def _from_the_left(a: Items, b: Items) -> list[Any]:
    """A code of the first two digits, each on axes of its own, by its identity or by its size.

    A size may be the digit, its log or any blend of the two. What is left for a scale to explain is
    how the places combine: that 99 lies beside 100, and 190 beside 200.
    """
    terms = []
    for place in ("leading", "second"):
        step, log_step = a[place] - b[place], np.log1p(a[place]) - np.log1p(b[place])
        terms += [step != 0, step**2, log_step**2, step * log_step]
    return terms


def _any_curve(x: Pairs, y: Pairs) -> list[Pairs]:
    """The distances of a code of one number, which may saturate, or bend as a parabola does."""
    centre, spread = np.r_[x, y].mean(), np.r_[x, y].std() or 1
    x, y = (x - centre) / spread, (y - centre) / spread
    return [*link(abs(x - y)), (x**2 - y**2) ** 2, (x**2 + x - y**2 - y) ** 2]


def _pairings(a: Items, b: Items, column: str) -> list[Any]:
    """A level for each pairing of categories or, of many, one for sharing a category."""
    codes, names = pd.concat([a[column], b[column]]).factorize(use_na_sentinel=False)
    first, second = codes.reshape(2, -1)
    if len(names) > _MOST_CATEGORIES:
        return [first != second]
    pairing = np.minimum(first, second) * len(names) + np.maximum(first, second)
    return [pairing == level for level in np.unique(pairing)[1:]]


def _varying(name: str, given: Any, pairs: int) -> Terms:
    terms = np.atleast_2d(np.asarray(given, float))
    if terms.shape[1:] != (pairs,) or (terms < 0).any() or _broken(terms):
        raise InputError(
            f"The account {name!r} must give a distance for each of the {pairs} pairs, finite "
            "and not negative. Return, for example, abs(f(a) - f(b))."
        )
    return terms[np.ptp(terms, axis=1) > 0]


def _broken(terms: Terms) -> bool:
    """A term that is missing throughout merely doesn't apply."""
    return bool(np.isinf(terms).any() or np.ptp(1 * np.isnan(terms), axis=1).any())


@cache
def written_form(text: str) -> tuple[int, int, int]:
    """The numeral's number of digits, and its first and second significant ones."""
    numeral = _numeral(text)
    scientific = f"{float(numeral):e}"
    return sum(map(str.isdigit, numeral)), int(scientific[0]), int(scientific[2])


@cache
def _numeral(text: str) -> str:
    """The first number, with a decimal point and no separators."""
    return next(iter(numerals_in(text)), "0")


def _digits(items: Items) -> Terms:
    """From the units up, with leading zeros."""
    return items["aligned"].to_numpy(np.int64) // 10 ** np.arange(_PLACES)[:, None] % 10


def _around(gap: Any, period: int) -> Any:
    return 1 - np.cos(2 * np.pi * (gap % period) / period)
