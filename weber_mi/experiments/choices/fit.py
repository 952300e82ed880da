"""Fit the errors: the exponent k with which the threshold grows, and the threshold at each size."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from weber_mi.core.estimate import Estimate
from weber_mi.experiments.choices.margins import (
    accuracy,
    form_in_words,
    has_units,
    pooled,
    token_surplus,
    with_equal_tokens,
    with_sizes,
    within_units,
    without_traps,
)
from weber_mi.experiments.shared.trials import NEARLY_ALL
from weber_mi.stats.exponent import FEWEST_PAIRS
from weber_mi.stats.intervals import Z, wilson
from weber_mi.stats.single_index import Predictors, Vector, influence
from weber_mi.stats.thresholds import ErrorFit, Parameters, fit_errors, largest_fraction

FINE_RATIO = 1.005
"""Pairs that are no further apart than this are among the finest."""
CRITERION = 0.75
CRITERION_OVER_BOTH_ORDERS = 0.9
"""Over both orders, a model is often 75% right even on neighbouring numbers."""
CELLS_PER_DECADE = 4
WIDEST_INTERVAL = 10
"""A Weber fraction whose interval spans more than this factor is not given."""
TOO_WIDE = f"its interval spans more than a factor of {WIDEST_INTERVAL}"
_BELOW_ONE_STEP = "below one step"
_FEWEST_REPEATED_PAIRS = 6
"""One more than the curve has parameters."""
_FEWEST_FINEST = 5
_LEAST_SPREAD = 0.1
"""Of ln size, among pairs of the same difference."""
FEWEST_MIXED_PAIRS = 10
"""A format gets a bias of its own if it meets another format in this many pairs."""
_PLAUSIBLE_K = (0, 3)
_MOST_BANDS = 6
_JUDGEMENTS_PER_BAND = 150


@dataclass(frozen=True, eq=False)
class ErrorExponent:
    """k from errors, with each pair's `influence` on it."""

    k: Estimate
    influence: Vector = field(default_factory=lambda: np.zeros(0))
    lapse: float = np.nan
    steepness: float = np.nan
    from_bias: Vector | float = 0
    """What the biases add to each pair's share of right answers."""


class FormatBias(NamedTuple):
    """A bias that makes the operands in one format seem larger, or smaller, than the others."""

    form: str
    """In words, such as "an arithmetic expression"."""
    favours: bool
    errors: int
    """Those on the pairs on which the bias misleads."""


def fitted_band(pairs: pd.DataFrame) -> pd.DataFrame:
    """Keep the `margins` that show magnitude: no far pairs, traps or unequal token counts."""
    band = pairs[pairs["part"].isin(["band", "threshold"]) & pairs["has_ratio"]]
    return with_equal_tokens(without_traps(band))


def near_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Keep the `margins` that a threshold is fitted to: the `fitted_band`, within a unit."""
    return with_sizes(within_units(fitted_band(pairs)))


def error_exponent(pairs: pd.DataFrame) -> ErrorExponent:
    """Fit k to some `near_pairs`, if there are errors and they grow rarer with distance."""
    if why := _why_no_exponent(pairs):
        return ErrorExponent(Estimate.refused(why))
    fit = fitted(pairs, np.c_[_centred_size(pairs), _offsets(pairs)])
    gradient = np.eye(len(fit.parameters))[0]
    k = interval(fit.parameters[0], gradient, fit, pairs)
    return ErrorExponent(k, fit.influence[:, 0], fit.lapse, fit.steepness, fit.from_bias)


def _why_no_exponent(pairs: pd.DataFrame) -> str:
    are_repeated = pairs["judgements"].sum() >= 4 * FEWEST_PAIRS
    if len(pairs) < (_FEWEST_REPEATED_PAIRS if are_repeated else FEWEST_PAIRS):
        return (
            f"there are only {len(pairs)} pairs: the fit needs {FEWEST_PAIRS}, or "
            f"{_FEWEST_REPEATED_PAIRS} that are answered many times"
        )
    if is_faultless(pairs):
        return "there are almost no errors, even on the closest pairs"
    if bias := format_bias(pairs):
        way = "towards" if bias.favours else "against"
        return f"a bias {way} the operand that is {bias.form} explains most of the errors"
    operands = pd.concat([pairs["low"], pairs["high"]])
    has_one_standard = operands.value_counts().max() >= NEARLY_ALL * len(pairs)
    size = _centred_size(pairs)
    others = np.c_[np.log(pairs["difference"]), _offsets(pairs)]
    size_beyond_difference = size - others @ np.linalg.lstsq(others, size)[0]
    if has_one_standard or np.std(size_beyond_difference) < _LEAST_SPREAD:
        return (
            "magnitude hardly varies independently of difference: the fit needs several baselines"
        )
    if not effect_of_doubling(pairs, varied="difference", held="size").low > 0:
        return "the error rate does not fall significantly as the difference grows"
    return ""


def format_bias(pairs: pd.DataFrame) -> FormatBias | None:
    """Find a bias towards one format that explains the errors, if there is one.

    The pairs on which it misleads must hold most of the errors, at twice the rate of those on which
    it helps. It misleads in both orders, so averaging over them doesn't cancel it.
    """
    if (pairs["form_smaller"] == pairs["form_larger"]).all():
        return None
    smaller = pairs["form_smaller"].map(form_in_words)
    larger = pairs["form_larger"].map(form_in_words)
    all_errors = pairs["judgements"] @ (1 - pairs["correct"])
    biases = []
    for form in sorted({*smaller, *larger} - {form_in_words("")}):
        as_smaller = pairs[(smaller == form) & (larger != form)]
        as_larger = pairs[(smaller != form) & (larger == form)]
        if min(len(as_smaller), len(as_larger)) < FEWEST_MIXED_PAIRS / 2:
            continue
        misled, helped = sorted([as_smaller, as_larger], key=accuracy)
        where_misled = wilson(accuracy(misled), misled["judgements"].sum())
        where_helped = wilson(accuracy(helped), helped["judgements"].sum())
        errors = misled["judgements"] @ (1 - misled["correct"])
        is_clear = where_misled.high < where_helped.low
        doubles_errors = 1 - where_misled.value >= 2 * (1 - where_helped.value)
        if is_clear and doubles_errors and errors > all_errors / 2:
            biases.append(FormatBias(form, misled is as_smaller, round(errors)))
    return max(biases, key=lambda bias: bias.errors, default=None)


def fraction_bound(pairs: pd.DataFrame) -> float:
    """Return the largest Weber fraction that all these `margins` allow, if it is a tested ratio."""
    near = near_pairs(pairs)
    if len(near) < _FEWEST_REPEATED_PAIRS and near["judgements"].sum() < FEWEST_PAIRS:
        return np.nan
    used = pd.concat([near, pairs[pairs["part"] == "standard"].assign(ratio=1.0)])
    rows = _by_order(used)
    log_ratio = np.log(used["ratio"].to_numpy(float))[rows.pair]
    bound = largest_fraction(rows.right, rows.trials, log_ratio, rows.side)
    return bound if 1 + bound < near["ratio"].max() or is_faultless(near) else np.nan


def is_faultless(pairs: pd.DataFrame) -> bool:
    """Whether nearly all are right, even of the closest tenth: by ratio, and by difference."""
    closest_ratios = pairs[pairs["ratio"] <= pairs["ratio"].quantile(0.1)]
    closest_differences = pairs[pairs["difference"] <= pairs["difference"].quantile(0.1)]
    return min(map(accuracy, (pairs, closest_ratios, closest_differences))) >= NEARLY_ALL


def _finest(pairs: pd.DataFrame) -> pd.DataFrame:
    """Keep the neighbours, and pairs within `FINE_RATIO`, among the largest third of the sizes."""
    are_neighbours = (pairs["difference"] == 1) & (step(pairs) == 1)
    are_large = pairs["size"] >= pairs["size"].quantile(2 / 3)
    return pairs[(are_neighbours | (pairs["ratio"] <= FINE_RATIO)) & are_large]


def step(pairs: pd.DataFrame) -> float:
    """Return the least difference that could have been asked: 1 if all are whole numbers."""
    return 1.0 if (pairs[["low", "high"]] % 1 == 0).all(axis=None) else np.nan


def effect_of_doubling(pairs: pd.DataFrame, varied: str, held: str) -> Estimate:
    """Estimate the change in accuracy when the difference doubles at one size, or vice versa."""
    correct = pairs["correct"].to_numpy()
    root_weights = np.sqrt(pairs["judgements"].to_numpy(float))
    share_first = pairs["first_judgements"] / pairs["judgements"]
    side = np.where(pairs["both_orders"], 0, 2 * share_first - 1)
    design = np.c_[np.log2(pairs[[varied, held]]), side, _offsets(pairs)] * root_weights[:, None]
    inverse = np.linalg.pinv(design)
    slopes = inverse @ (correct * root_weights)
    if len(pairs) < FEWEST_PAIRS:
        return normal_interval(slopes[0], inverse[0] ** 2 @ (correct * (1 - correct)))
    residuals = correct * root_weights - design @ slopes
    return pooled(slopes[0], influence(design, residuals), pairs)


def error_row(pairs: pd.DataFrame, exponent: ErrorExponent) -> dict[str, Any]:
    """Make the row of `errors.csv` for the `near_pairs` of one or more prompt templates."""
    judgements = pairs["judgements"].to_numpy(float)
    finest = _finest(pairs)
    faultless = len(pairs) >= _FEWEST_REPEATED_PAIRS and is_faultless(pairs)
    bias = format_bias(pairs) or FormatBias("", False, 0)
    row = {
        "wordings": pairs["wording"].nunique(),
        "pairs": len(pairs),
        "smallest": pairs["low"].min(),
        "largest": pairs["high"].max(),
        "of_numerals": has_units(pairs),
        "both_orders": pairs["both_orders"].all(),
        "judgements": int(judgements.sum()),
        "errors": round(judgements @ (1 - pairs["correct"].to_numpy())),
        "equal_tokens": (pairs["n_tokens_larger"] == pairs["n_tokens_smaller"]).all(),
        "finest_accuracy": accuracy(finest),
        "finest_single_accuracy": accuracy(finest.assign(correct=finest["right"])),
        "biased_format": bias.form,
        "favours_format": bias.favours,
        "format_errors": bias.errors,
        "faultless": faultless,
        "no_threshold": faultless
        and len(finest) >= _FEWEST_FINEST
        and accuracy(finest) >= NEARLY_ALL,
        **exponent.k.columns("k_errors"),
        "note": exponent.k.reason,
        "lapse": exponent.lapse,
        "steepness": exponent.steepness,
        "middle": _middle(pairs),
    }
    names = ("k_small", "k_large", "bend", "distance_effect", "size_effect")
    estimates = dict.fromkeys(names, Estimate(np.nan))
    if exponent.k.status == "ok":
        estimates |= _halves(pairs)
        estimates["distance_effect"] = effect_of_doubling(pairs, varied="difference", held="size")
        estimates["size_effect"] = effect_of_doubling(pairs, varied="size", held="difference")
    for name, estimate in estimates.items():
        row |= estimate.columns(name)
    return row


def _halves(pairs: pd.DataFrame) -> dict[str, Estimate]:
    """Fit k below the middle size and k above it. The `bend` is the second less the first."""
    size = np.log(pairs["size"].to_numpy() / _middle(pairs))
    fit = fitted(pairs, np.c_[size.clip(max=0), size.clip(min=0), _offsets(pairs)])
    small, large = np.eye(len(fit.parameters))[:2]
    gradients = {"k_small": small, "k_large": large, "bend": large - small}
    return {
        name: interval(fit.parameters @ gradient, gradient, fit, pairs)
        for name, gradient in gradients.items()
    }


def _middle(pairs: pd.DataFrame) -> float:
    """Return the size midway, on a log scale, along those at which the errors lie."""
    sizes = pairs["size"][pairs["correct"] < 1]
    return float(np.sqrt(sizes.quantile(0.05) * sizes.quantile(0.95)))


class _Rows(NamedTuple):
    """Shares of right answers. `side` is 1 with the larger first, -1 second, and 0 over both."""

    pair: Int[np.ndarray, " row"]
    right: Vector
    trials: Vector
    side: Vector


def _by_order(pairs: pd.DataFrame) -> _Rows:
    """Give a pair one row if both orders were judged together, and otherwise one for each order."""
    is_single = ~pairs["both_orders"].to_numpy(bool)
    judgements = pairs["judgements"].to_numpy(float)
    first = is_single * pairs["first_judgements"].to_numpy(float)
    right = judgements * pairs["correct"].to_numpy()
    first_right = is_single * pairs["first_right"].to_numpy()

    trials = np.r_[first, judgements - first]
    counts = np.r_[first_right, right - first_right]
    has_side = is_single & ~pairs["order_unknown"].to_numpy(bool)
    side = np.r_[has_side, -1.0 * has_side]
    (asked,) = trials.nonzero()
    shares = (counts[asked] / trials[asked]).clip(0, 1)
    return _Rows(asked % len(pairs), shares, trials[asked], side[asked])


def fitted(pairs: pd.DataFrame, predictors: Predictors, offset: Vector | float = 0) -> ErrorFit:
    """Fit the psychometric function to pairs. `offset` is a known part of ln scale.

    Single trials are fitted by order, to find the position bias. The result is by pair again.
    """
    rows = _by_order(pairs)
    log_difference = np.log(pairs["difference"].to_numpy()) - offset
    sides = np.c_[rows.side, _operand_biases(pairs)[rows.pair]]
    fit = fit_errors(
        rows.right, rows.trials, log_difference[rows.pair], predictors[rows.pair], sides
    )
    shares = rows.trials / pairs["judgements"].to_numpy(float)[rows.pair]
    return replace(
        fit,
        influence=pd.DataFrame(fit.influence).groupby(rows.pair).sum().to_numpy(),
        expected=np.bincount(rows.pair, shares * fit.expected),
        from_bias=np.bincount(rows.pair, shares * fit.from_bias),
    )


def _operand_biases(pairs: pd.DataFrame) -> Predictors:
    """Make columns for the biases towards a format, and towards the operand with more tokens.

    Such a bias may count for more at some sizes than at others, so each is a parabola in ln size.
    """
    mixed = pairs[pairs["form_smaller"] != pairs["form_larger"]]
    counts = pd.concat([mixed["form_smaller"], mixed["form_larger"]]).value_counts()
    # The commonest format is the one that the others are biased against.
    forms = counts.index[counts >= FEWEST_MIXED_PAIRS][1:]
    signs = [1.0 * (pairs["form_larger"] == f) - (pairs["form_smaller"] == f) for f in forms]
    if (token_surplus(pairs) != 0).sum() >= FEWEST_MIXED_PAIRS:
        signs.append(np.sign(token_surplus(pairs)))
    parabola = np.vander(_centred_size(pairs), 3)
    columns = [sign.to_numpy()[:, None] * parabola for sign in signs]
    return np.column_stack([np.zeros((len(pairs), 0)), *columns])


def expected_accuracy(pairs: pd.DataFrame) -> Vector:
    """Predict each pair's accuracy from its size and difference alone, by a fit to all of them."""
    smaller = pairs["value_smaller"].to_numpy()
    larger = pairs["value_larger"].to_numpy()
    # Unlike the geometric mean, this size exists at zero and below.
    log_size = np.log(abs(smaller) + abs(larger))
    rows = _by_order(pairs)
    places = np.c_[np.log(larger - smaller), log_size - log_size.mean()][rows.pair]
    # Alike pairs are pooled, since a whole map has half a million.
    cells, cell_of_row = np.unique(np.c_[places.round(1), rows.side], axis=0, return_inverse=True)
    log_difference, size, side = cells.T
    trials = np.bincount(cell_of_row, rows.trials)
    right = np.bincount(cell_of_row, rows.trials * rows.right) / trials
    intercept = np.ones((len(cells), 1))
    fit = fit_errors(right, trials, log_difference, np.c_[size, intercept], side)
    k = np.clip(fit.parameters[0], *_PLAUSIBLE_K)
    if k != fit.parameters[0]:
        # Such a k would explain away a failure on all the large values, or on all the small ones.
        fit = fit_errors(right, trials, log_difference - k * size, intercept, side)
    expected = np.bincount(rows.pair, rows.trials * fit.expected[cell_of_row])
    return expected / pairs["judgements"].to_numpy(float)


def threshold_function(pairs: pd.DataFrame, criterion: float) -> Callable[[Vector], Vector]:
    """Fit the threshold as a function of size to `near_pairs`: by their k, or else Weber's law."""
    fitted_k = error_exponent(pairs).k
    k = np.clip(fitted_k.value, *_PLAUSIBLE_K) if fitted_k.status == "ok" else 1
    fit = fitted(pairs, np.ones((len(pairs), 1)), k * np.log(pairs["size"].to_numpy()))
    reachable = min(criterion, 0.5 + 0.4 * (1 - fit.lapse))
    log_threshold, _ = fit.log_threshold(np.ones(1), reachable)
    return lambda sizes: np.exp(log_threshold) * sizes**k


def interval(value: float, gradient: Parameters, fit: ErrorFit, pairs: pd.DataFrame) -> Estimate:
    """Give a function of the parameters its interval, by the delta method.

    A few pairs are no sample of operands, so only their trials' noise counts. With few errors a
    sandwich interval can be far too narrow, so it is never narrower than the model's own.
    """
    own = normal_interval(value, gradient @ fit.covariance @ gradient)
    if len(pairs) < FEWEST_PAIRS:
        return own
    sandwich = pooled(value, fit.influence @ gradient, pairs)
    return sandwich if sandwich.high > own.high else own


def normal_interval(value: float, variance: float) -> Estimate:
    half = float(Z * np.sqrt(variance))
    return Estimate(float(value), float(value - half), float(value + half))


def _centred_size(pairs: pd.DataFrame) -> Vector:
    size = np.log(pairs["size"].to_numpy())
    return size - size.mean()


def _offsets(pairs: pd.DataFrame) -> Predictors:
    """Make a column for each template, and for each further unit or format: some are harder."""
    groups = pd.get_dummies(pairs["group"], drop_first=True)
    return np.c_[pd.get_dummies(pairs["wording"]).to_numpy(float), groups.to_numpy(float)]


def thresholds(pairs: pd.DataFrame, k: float) -> pd.DataFrame:
    """Estimate the threshold in each band of sizes among some `near_pairs`.

    The bands share the psychometric function's steepness and lapses, and each has a scale of its
    own, which grows within it by the power `k`. The `criterion` depends on how pairs are
    judged, so that models' thresholds can be compared.
    """
    log_size = np.log(pairs["size"].to_numpy())
    count = min(int(pairs["judgements"].sum()) // _JUDGEMENTS_PER_BAND, len(pairs) // 2)
    band_of_pair = _bands(log_size, count)
    bands = [band for _, band in pairs.groupby(band_of_pair)]
    centres = np.array([np.log(band["size"]).mean() for band in bands])
    indicators = np.eye(len(bands))
    fit = fitted(pairs, indicators[band_of_pair], k * (log_size - centres[band_of_pair]))
    ceiling = 1 - fit.lapse / 2
    if ceiling <= CRITERION:
        return pd.DataFrame()
    criterion = CRITERION
    if pairs["both_orders"].all() and ceiling > CRITERION_OVER_BOTH_ORDERS:
        criterion = CRITERION_OVER_BOTH_ORDERS
    rows = []
    for indicator, band, size in zip(indicators, bands, np.exp(centres), strict=True):
        log_threshold = interval(*fit.log_threshold(indicator, criterion), fit, pairs)
        rows.append(_band_row(band, size, criterion, log_threshold))
    return pd.DataFrame(rows)


def _bands(log_size: Vector, count: int) -> Int[np.ndarray, " n"]:
    """Number each pair's band: its cluster, as about a lab's standard, or else an even share."""
    rising = np.unique(log_size)
    starts = rising[1:][np.diff(rising) > np.ptp(log_size) / (2 * _MOST_BANDS)]
    if not 2 <= len(starts) < _MOST_BANDS:
        count = min(max(count, 2), _MOST_BANDS)
        starts = np.linspace(rising[0], rising[-1], count + 1)[1:-1]
    return np.unique(np.searchsorted(starts, log_size, "right"), return_inverse=True)[1]


def _band_row(
    band: pd.DataFrame, size: float, criterion: float, log_threshold: Estimate
) -> dict[str, Any]:
    threshold, note = _within_the_data(log_threshold, band)
    fraction = Estimate(threshold.value / size, threshold.low / size, threshold.high / size)
    if fraction.high > WIDEST_INTERVAL * fraction.low:
        fraction = Estimate(np.nan)
        note = TOO_WIDE
    return {
        "size": size,
        "size_from": band["size"].min(),
        "size_to": band["size"].max(),
        "pairs": len(band),
        "accuracy": accuracy(band),
        "criterion": criterion,
        **threshold.columns("threshold"),
        **fraction.columns("fraction"),
        "below_one_step": note == _BELOW_ONE_STEP,
        "note": note,
    }


def _within_the_data(logs: Estimate, band: pd.DataFrame) -> tuple[Estimate, str]:
    """Return a band's threshold as a difference, unless it is extrapolated or too vague to draw."""
    none = Estimate(np.nan)
    least = band["difference"].min()
    if logs.value < np.log(least) or accuracy(band) == 1:
        return none, _BELOW_ONE_STEP if least == step(band) else "below the tested differences"
    if logs.value > np.log(band["difference"].max()):
        return none, "above the tested differences"
    if not logs.high - logs.low < np.log(WIDEST_INTERVAL**2):
        return none, TOO_WIDE
    return Estimate(*np.exp([logs.value, logs.low, logs.high]).tolist()), ""


def error_map(pairs: pd.DataFrame) -> pd.DataFrame:
    """Give accuracy in cells of the `smaller` value and of how much larger the other is.

    Each cell is named by its lower edges, which lie evenly on log scales.
    """
    counts = pd.DataFrame(
        {
            "smaller": _lower_edge(pairs["low"]),
            "percent": _lower_edge(100 * (pairs["ratio"] - 1)),
            "judgements": pairs["judgements"],
            "right": pairs["judgements"] * pairs["correct"],
        }
    )
    cells = counts.groupby(["smaller", "percent"], as_index=False).sum()
    return cells.assign(accuracy=cells["right"] / cells["judgements"]).drop(columns="right")


def _lower_edge(values: pd.Series) -> pd.Series:
    return 10 ** (np.floor(CELLS_PER_DECADE * np.log10(values) + 1e-9) / CELLS_PER_DECADE)
