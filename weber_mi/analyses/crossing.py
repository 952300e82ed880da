"""Does one code serve several units, and both digits and number words?"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from weber_mi.analyses.accounts import described, spelling
from weber_mi.analyses.answer import Answer
from weber_mi.analyses.comparison import Comparison
from weber_mi.analyses.summaries import tamed
from weber_mi.core.activations import METRICS
from weber_mi.core.estimate import Estimate
from weber_mi.stats.jackknife import estimate
from weber_mi.stats.linked import PartialRegression, Scale, Terms, power_scale
from weber_mi.stats.scaling import differences
from weber_mi.stats.scatter import inner_products

UNIT_TOLERANCE = 0.4
"""A code crosses units if their sizes' weight is this near 1."""
LEAST_WEIGHT, SMALL_WEIGHT = 0.03, 0.1
"""It doesn't if the weight is below the first, and its interval below the second.

The bars are low because a converted axis that is as strong as the numeral's gives only 0.15-0.35.
"""
LEAST_SHARED = 0.25
"""Two unrelated codes share less than this by chance, in a stream of 64 dimensions or more."""
_FEWEST_OVERLAPPING = 5
_WEIGHTS = np.r_[-0.5, -0.3, -0.2, np.linspace(-0.1, 0.2, 7), 0.3, 0.4, np.linspace(0.55, 1.75, 7)]
"""Those that are tried. The fit changes fastest near zero."""


def crosses_units(comparison: Comparison) -> Answer:
    """Whether "3000 metres" lies where "3 km" does.

    Each item is placed at its numeral times its unit's size to a fitted power, on the scale that
    was found within units. The power is 1 if units are converted, and 0 if they are ignored.

    Args:
        comparison: Of a model with an ordered code.

    Returns:
        The answer, whose effect is that power in Euclidean distance.

    Example:
        >>> answer = crosses_units(Comparison(lm.capture(wm.probes("spatial"))))
    """
    design = comparison.design
    if design.items["unit"].nunique() < 2:
        return Answer("cannot_tell", "All the magnitudes are written in one unit.")
    sizes = design.items["value"].to_numpy() / np.where(design.amounts, design.amounts, np.nan)
    if "log" not in design.scales or not np.ptp(np.log(sizes)) > 0.1:
        return Answer("cannot_tell", "This needs numerals above zero, in units of different sizes.")
    if _overlapping(design.items) < _FEWEST_OVERLAPPING:
        why = "The units' ranges hardly overlap. Add magnitudes such as 3000 metres beside 3 km."
        return Answer("cannot_tell", why)
    regression = PartialRegression(design.controls)
    cosine, euclidean = (_unit_weight(comparison, regression, sizes, each) for each in METRICS)
    return _converted(euclidean, cosine)


def _unit_weight(
    comparison: Comparison, regression: PartialRegression, sizes: Scale, metric: str
) -> Estimate:
    """The weight of a unit's size, on the scale that fits best of those allowed within units.

    Across units the values span so many decades that a small error in the exponent matters.
    """
    observed, within = comparison.views[metric], comparison.fits[metric].exponent

    def places(exponent: float, weight: float) -> Scale:
        return power_scale(comparison.design.amounts * sizes**weight, exponent)

    def misfit(exponent: float) -> float:
        return min(regression.misfit(observed, places(exponent, each))[0] for each in (0, 0.3, 1))

    allowed = [within.low, within.value, within.high] if within.status == "ok" else [within.value]
    exponent = min(np.unique(np.clip(allowed, 0, 1)), key=misfit)
    return regression.profile(observed[None], partial(places, exponent), _WEIGHTS)[0]


def _converted(euclidean: Estimate, cosine: Estimate) -> Answer:
    """Cosine distance biases the weight by bending the code, so there its value has to do."""
    if euclidean.status == "at_bound":
        why = "No weight of a unit's size puts the units on one line: each may have its own axis."
        return Answer("cannot_tell", why)
    found = (
        f"A unit's size counts with a weight of {euclidean:z.2f} (by cosine, {cosine.value:z.2f}), "
        "where 1 converts units in full and 0 reads only the numeral."
    )
    answer = Answer("cannot_tell", found, "weight of the unit's size", euclidean)
    near_one = euclidean.low > 1 - UNIT_TOLERANCE and euclidean.high < 1 + UNIT_TOLERANCE
    near_zero = euclidean.value < LEAST_WEIGHT and euclidean.high < SMALL_WEIGHT
    if near_one and cosine.value > 0.5:
        answer = answer._replace(answer="yes")
    elif near_zero and cosine.value < 2 * SMALL_WEIGHT:
        answer = answer._replace(answer="no")
    elif euclidean.low > 0 and euclidean.high < 1:
        partly = "Conversion is partial at best: a converted code may lie beside the numeral's."
        answer = answer._replace(evidence=f"{found} {partly}")
    return answer._replace(control_effect=0.0, compared_with="the numeral alone")


def _overlapping(items: pd.DataFrame) -> int:
    """How many items lie within the range of another unit."""
    ranges = items.groupby("unit")["value"].agg(["min", "max"])
    inside = [
        items["value"].between(low, high) & (items["unit"] != unit)
        for unit, low, high in ranges.itertuples()
    ]
    return int(np.any(inside, axis=0).sum())


def crosses_formats(comparison: Comparison) -> Answer:
    """Whether "forty" and "seventy" differ along the same directions as "40" and "70".

    Args:
        comparison: Of a model with an ordered code.

    Returns:
        The answer. Its effect is the code's strength from digits to words, as a share of its mean
        strength within the two formats: 1 for one code, and 0 for unrelated codes or none in words.

    Example:
        >>> answer = crosses_formats(Comparison(lm.capture(wm.probes("numerical"))))
    """
    design, both = comparison.design, comparison.data.distances()
    count = len(design.items)
    words = both.items[count:]
    if list(words["value"]) != list(design.items["value"]):
        return Answer("cannot_tell", "The magnitudes were not also shown in words.")
    squares = tamed(both.euclidean[comparison.rows] ** 2, both.items)
    grams = np.mean([inner_products(each / (each.mean() or 1)) for each in squares], axis=0)
    digits, across, spelt = grams[:count, :count], grams[:count, count:], grams[count:, count:]
    # With an offset for each item, minus an inner product is as good as a squared distance.
    observed = -np.stack(
        [squareform(each, checks=False) for each in (across + across.T, digits + spelt)]
    )
    line = comparison.fits["euclidean"].line.smooth
    predicted = design.regression.predict(comparison.views["euclidean"], line)
    covariates = np.vstack([design.controls, _word_controls(design.items, described(words), line)])
    between, within = PartialRegression(covariates, design.groups).products(observed, predicted)
    if not estimate(within).low > 0:
        return Answer("cannot_tell", "The words' spelling and length could account for the order.")
    return _shared(estimate(between / within))


def _word_controls(digits: pd.DataFrame, words: pd.DataFrame, line: np.ndarray) -> Terms:
    """The words' spelling, and their length as it lines up with the digits' length or magnitude."""
    first, second = np.triu_indices(len(words), 1)
    lengths = [each["n_tokens"].fillna(0).to_numpy(float) for each in (words, digits)]
    steps = [each[first] - each[second] for each in (*lengths, line)]
    letters = differences(words["text"].str.len().to_numpy(float))
    return np.vstack([spelling(words), letters, *(steps[0] * each for each in steps)])


def _shared(share: Estimate) -> Answer:
    found = (
        f"From digits to words the code has {share:z.2f} of its strength within a format, where 1 "
        f"is one code and unrelated codes stay below {LEAST_SHARED}."
    )
    answer = Answer("cannot_tell", found, "share of the code that crosses", share)
    if share.low > LEAST_SHARED:
        answer = answer._replace(answer="yes")
    elif share.high < LEAST_SHARED:
        answer = answer._replace(answer="no")
    return answer._replace(control_effect=LEAST_SHARED, compared_with="unrelated codes, at most")
