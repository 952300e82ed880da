"""Weber's law in the errors: how the difference that can be told apart grows with size."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.experiments.choices.margins import (
    has_units,
    pooled,
    with_sizes,
    within_units,
    without_traps,
)
from weber_mi.experiments.shared.trials import NEARLY_ALL
from weber_mi.stats.exponent import FEWEST_PAIRS
from weber_mi.stats.intervals import Z
from weber_mi.stats.single_index import Predictors, Vector, influence
from weber_mi.stats.thresholds import ErrorFit, Parameters, fit_errors, largest_fraction

FINE_RATIO, FARTHER = 1.005, 20
"""The ratios of the finest pairs, and of those whose accuracy is `far_accuracy`."""
_FEWEST_REPEATED_PAIRS = 6
"""One more than the curve has parameters."""
_LEAST_SPREAD = 0.1
"""Of ln size, among pairs of the same difference."""


@dataclass(frozen=True, eq=False)
class ErrorExponent:
    """k from errors with each pair's `influence`, or else a `bound` on the Weber fraction."""

    k: Estimate
    influence: Vector = field(default_factory=lambda: np.zeros(0))
    lapse: float = np.nan
    steepness: float = np.nan
    bound: float = np.nan
    lean: Vector | float = 0
    """What a bias for one place adds to each pair's share of right answers."""


def near_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """The `margins` that a threshold is fitted to: no far pairs, traps or crossed units."""
    near = without_traps(pairs[pairs["part"] == "band"])
    return with_sizes(within_units(near))


def error_exponent(pairs: pd.DataFrame) -> ErrorExponent:
    """There is a k only if there are errors, and they grow rarer with distance."""
    if why := _why_no_exponent(pairs):
        return ErrorExponent(Estimate.refused(why), bound=_bound(pairs))
    fit = fitted(pairs, np.c_[_centred_size(pairs), _offsets(pairs)])
    first = np.eye(len(fit.parameters))[0]
    k = interval(fit.parameters[0], first, fit, pairs)
    return ErrorExponent(k, fit.influence[:, 0], fit.lapse, fit.steepness, lean=fit.lean)


def _bound(pairs: pd.DataFrame) -> float:
    """The largest Weber fraction that the answers allow, if it is within the tested ratios."""
    if len(pairs) < _FEWEST_REPEATED_PAIRS:
        return np.nan
    ratios = pairs["ratio"].to_numpy()
    bound = largest_fraction(pairs["correct"].to_numpy(), _judgements(pairs), np.log(ratios))
    return bound if 1 + bound < ratios.max() or is_faultless(pairs) else np.nan


def _why_no_exponent(pairs: pd.DataFrame) -> str:
    repeated = len(pairs) >= _FEWEST_REPEATED_PAIRS and _judgements(pairs).sum() >= 4 * FEWEST_PAIRS
    if len(pairs) < FEWEST_PAIRS and not repeated:
        return (
            f"there are only {len(pairs)} pairs: it takes {FEWEST_PAIRS}, or "
            f"{_FEWEST_REPEATED_PAIRS} that are answered many times"
        )
    if is_faultless(pairs):
        return "it makes next to no errors, even on the closest pairs"
    others = np.c_[np.log(pairs["difference"]), _offsets(pairs)]
    size = _centred_size(pairs)
    operands = pd.concat([pairs["low"], pairs["high"]])
    one_standard = operands.value_counts().max() >= NEARLY_ALL * len(pairs)
    if one_standard or np.std(size - others @ np.linalg.lstsq(others, size)[0]) < _LEAST_SPREAD:
        return "size hardly varies apart from difference: it takes several baselines"
    if not effect_of_doubling(pairs, "difference", "size").low > 0:
        return "its errors are not shown to grow rarer with distance"
    return ""


def is_faultless(pairs: pd.DataFrame) -> bool:
    """Whether nearly all are right, even of the closest tenth: by ratio, and by difference."""
    closest = (pairs[pairs[name] <= pairs[name].quantile(0.1)] for name in ("ratio", "difference"))
    return all(accuracy(some) >= NEARLY_ALL for some in (pairs, *closest))


def is_finest(pairs: pd.DataFrame) -> pd.Series:
    """Which pairs are of neighbouring whole numbers, or no further apart than `FINE_RATIO`."""
    return (pairs["ratio"] <= FINE_RATIO) | ((pairs["difference"] == 1) & (step(pairs) == 1))


def step(pairs: pd.DataFrame) -> float:
    """The least difference that could have been asked: 1 if all are whole numbers."""
    return 1.0 if (pairs[["low", "high"]] % 1 == 0).all(axis=None) else np.nan


def accuracy(pairs: pd.DataFrame) -> float:
    return float(np.average(pairs["correct"], weights=_judgements(pairs))) if len(pairs) else np.nan


def effect_of_doubling(pairs: pd.DataFrame, varied: str, held: str) -> Estimate:
    """The change in accuracy when the difference doubles at one size, or the other way round."""
    correct, root = pairs["correct"].to_numpy(), np.sqrt(_judgements(pairs))
    side = np.where(
        pairs["both_orders"], 0, 2 * pairs["first_judgements"] / pairs["judgements"] - 1
    )
    design = np.c_[np.log2(pairs[[varied, held]]), side, _offsets(pairs)] * root[:, None]
    inverse = np.linalg.pinv(design)
    slopes = inverse @ (correct * root)
    if len(pairs) < FEWEST_PAIRS:
        return _normal(slopes[0], inverse[0] ** 2 @ (correct * (1 - correct)))
    return pooled(slopes[0], influence(design, correct * root - design @ slopes), pairs)


def error_row(pairs: pd.DataFrame, exponent: ErrorExponent) -> dict[str, Any]:
    """The row of `errors.csv` for the `near_pairs` of one or more wordings."""
    correct, judgements = pairs["correct"].to_numpy(), _judgements(pairs)
    largest_third = pairs["size"] >= pairs["size"].quantile(2 / 3)
    finest = pairs[is_finest(pairs) & largest_third]
    row = {
        "wordings": pairs["wording"].nunique(),
        "pairs": len(pairs),
        "smallest": pairs["low"].min(),
        "largest": pairs["high"].max(),
        "of_numerals": has_units(pairs),
        "both_orders": pairs["both_orders"].all(),
        "judgements": int(judgements.sum()),
        "errors": round(judgements @ (1 - correct)),
        "finest_accuracy": accuracy(finest),
        "faultless": len(pairs) >= _FEWEST_REPEATED_PAIRS and is_faultless(pairs),
    }
    row["exact"] = row["faultless"] and row["finest_accuracy"] >= NEARLY_ALL and len(finest) >= 5
    row["largest_fraction"] = exponent.bound
    row |= exponent.k.columns("k_errors") | {"note": exponent.k.reason}
    row |= {"lapse": exponent.lapse, "steepness": exponent.steepness}
    names = ("k_small", "k_large", "bend", "distance_effect", "size_effect")
    estimates = [Estimate(np.nan)] * len(names)
    if exponent.k.status == "ok":
        effects = [effect_of_doubling(pairs, *both) for both in _DISTANCE_AND_SIZE]
        estimates = [*_halves(pairs), *effects]
    for name, estimate in zip(names, estimates, strict=True):
        row |= estimate.columns(name)
    return row | {"middle": _middle(pairs)}


_DISTANCE_AND_SIZE = (("difference", "size"), ("size", "difference"))


def _halves(pairs: pd.DataFrame) -> list[Estimate]:
    """k below the middle size, k above it, and the second less the first."""
    size = np.log(pairs["size"].to_numpy() / _middle(pairs))
    fit = fitted(pairs, np.c_[size.clip(max=0), size.clip(min=0), _offsets(pairs)])
    small, large = np.eye(len(fit.parameters))[:2]
    return [interval(fit.parameters @ w, w, fit, pairs) for w in (small, large, large - small)]


def _middle(pairs: pd.DataFrame) -> float:
    """Midway, on a log scale, along the sizes at which the errors lie."""
    wrong = pairs["size"][pairs["correct"] < 1]
    return float(np.sqrt(wrong.quantile(0.05) * wrong.quantile(0.95)))


def fitted(pairs: pd.DataFrame, predictors: Predictors, offset: Vector | float = 0) -> ErrorFit:
    """`offset` is a known part of ln scale. Single trials are fitted by order, to find the bias."""
    difference, judgements = np.log(pairs["difference"].to_numpy()) - offset, _judgements(pairs)
    correct = pairs["correct"].to_numpy()
    if pairs["both_orders"].all():
        return fit_errors(correct, judgements, difference, predictors, np.zeros(len(pairs)))
    single = ~pairs["both_orders"].to_numpy(bool)
    first, first_right = (
        single * pairs[name].to_numpy() for name in ("first_judgements", "first_right")
    )
    trials, right = (
        np.r_[first, judgements - first],
        np.r_[first_right, judgements * correct - first_right],
    )
    (rows,) = trials.nonzero()
    pair, side = rows % len(pairs), np.r_[single, -1.0 * single][rows]
    share = (right[rows] / trials[rows]).clip(0, 1)
    fit = fit_errors(share, trials[rows], difference[pair], predictors[pair], side)
    of_pairs = pd.DataFrame(fit.influence).groupby(pair).sum().to_numpy()
    return replace(
        fit, influence=of_pairs, lean=np.bincount(pair, fit.lean * trials[rows]) / judgements
    )


def interval(value: float, gradient: Parameters, fit: ErrorFit, pairs: pd.DataFrame) -> Estimate:
    """Of a function of the parameters. A few pairs are no sample, so their trials' noise counts.

    With few errors a sandwich can be far too narrow, so it is never less than the model's own.
    """
    own = _normal(value, gradient @ fit.covariance @ gradient)
    if len(pairs) < FEWEST_PAIRS:
        return own
    return max(pooled(value, fit.influence @ gradient, pairs), own, key=lambda both: both.high)


def _normal(value: float, variance: float) -> Estimate:
    return Estimate(*(value + Z * np.sqrt(variance) * np.array([0, -1, 1])).tolist())


def _judgements(pairs: pd.DataFrame) -> Vector:
    return pairs["judgements"].to_numpy(float)


def _centred_size(pairs: pd.DataFrame) -> Vector:
    size = np.log(pairs["size"].to_numpy())
    return size - size.mean()


def _offsets(pairs: pd.DataFrame) -> Predictors:
    """A column for each wording, and for each further unit or format: some are harder."""
    groups = pd.get_dummies(pairs["group"], drop_first=True)
    return np.c_[pd.get_dummies(pairs["wording"]).to_numpy(float), groups.to_numpy(float)]
