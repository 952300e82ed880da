"""Rival accounts of the distances between magnitudes. Each is a small function of two tables.

Row by row, `a` and `b` hold the two items of each pair, with the columns text, value, unit,
n_tokens, numeral (the digits of the text's first number), position (in the sorted list) and, where
they are known or tested, frequency (as a log), log and logit. An account returns how far apart it
puts each pair, as

- one array;
- a list of arrays, which get fitted weights of zero or more; or
- a dict of arrays, of which the one that fits best is kept.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist
from scipy.interpolate import BSpline

from weber_mi.core.errors import InputError
from weber_mi.core.scales import axis, scales
from weber_mi.stimuli.items import NUMERAL

Items: TypeAlias = pd.DataFrame
Account = Callable[[Items, Items], Any]
Terms = Float[np.ndarray, "term pair"]
_PLACES = 4


def power(a: Items, b: Items) -> dict[str, Any]:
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
    "digit_count": lambda a, b: abs(_digit_count(a) - _digit_count(b)),
    "token_count": lambda a, b: abs(a["n_tokens"] - b["n_tokens"]),
    "edit_distance": lambda a, b: cpdist(
        list(a["text"]), list(b["text"]), scorer=Levenshtein.distance
    ),
    "unit": lambda a, b: a["unit"] != b["unit"],
    "digits": digits,
    "circles": circles,
    "helix": helix,
}


def paired(items: Items) -> tuple[Items, Items]:
    """The first and the second item of every pair, in the order of an RDM."""
    absent = {name: np.nan for name in ("n_tokens", "frequency") if name not in items}
    absent |= {} if "unit" in items else {"unit": 0}
    items = items.assign(
        numeral=items["text"].map(_numeral),
        position=items["value"].rank(),
        **absent,
        **{name: scales(items).get(name, np.nan) for name in ("log", "logit")},
    )
    a, b = (items.iloc[side].reset_index(drop=True) for side in np.triu_indices(len(items), 1))
    return a, b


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


def surface(items: Items) -> Terms:
    """What the spelling alone predicts. Each pairing of digit counts, or of units, has a level."""
    a, b = paired(items)
    terms = digits(a, b) + [ACCOUNTS[name](a, b) for name in ("token_count", "edit_distance")]
    for kinds in ([_digit_count(a), _digit_count(b)], [a["unit"], b["unit"]]):
        codes = pd.factorize(np.concatenate(kinds), use_na_sentinel=False)[0].reshape(2, -1)
        pairing = codes.min(axis=0) * (codes.max() + 1) + codes.max(axis=0)
        terms += [pairing == level for level in np.unique(pairing)[1:]]
    return _varying("surface", terms, len(a))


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


def _numeral(text: str) -> float:
    found = re.search(NUMERAL, text)
    return float(re.sub(r"\D", "", found[0])[:18]) if found else 0.0


def _digit_count(items: Items) -> Float[np.ndarray, " pair"]:
    return np.floor(np.log10(items["numeral"].to_numpy().clip(1))) + 1


def _digits(items: Items) -> Terms:
    """From the units up, with leading zeros."""
    return items["numeral"].to_numpy(np.int64) // 10 ** np.arange(_PLACES)[:, None] % 10


def _around(gap: Any, period: int) -> Any:
    return 1 - np.cos(2 * np.pi * (gap % period) / period)
