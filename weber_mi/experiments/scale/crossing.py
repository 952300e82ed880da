"""Does one code serve several units, and both digits and number words?"""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from weber_mi.core.activations import METRICS
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, cannot_tell, unsettled
from weber_mi.core.scales import NARROW_RANGE
from weber_mi.experiments.scale.accounts import described, spelling
from weber_mi.experiments.scale.fits import FittedCode
from weber_mi.experiments.scale.summaries import noise_normalised
from weber_mi.experiments.shared.wording import worded
from weber_mi.stats.jackknife import estimate
from weber_mi.stats.linked import PartialRegression, Scale, Terms, power_scale
from weber_mi.stats.scaling import differences
from weber_mi.stats.scatter import inner_products

UNIT_TOLERANCE = 0.4
"""A code crosses units if their sizes' weight is this near 1, and not shown to miss it."""
LEAST_WEIGHT, SMALL_WEIGHT = 0.03, 0.1
"""It doesn't if the weight is below the first, and its interval below the second.

The bars are low because a converted axis that is as strong as the numeral's gives only 0.15-0.35.
"""
LEAST_SHARED = 0.25
"""Two unrelated codes share less than this by chance, in a stream of 64 dimensions or more."""
_FEWEST_OVERLAPPING = 5
_WEIGHTS = np.r_[-0.5, -0.3, -0.2, np.linspace(-0.1, 0.2, 7), 0.3, 0.4, np.linspace(0.55, 1.75, 7)]
"""Those that are tried. The fit changes fastest near zero."""


class _Units(NamedTuple):
    """Two units: the larger's name, the smaller's text around a "{n}", and their sizes' ratio."""

    larger: str
    smaller: str
    ratio: float

    def counts_as(self, weight: Estimate) -> str:
        """What a weight comes to, such as "1 km counts as 6 metres [4, 9]"."""
        value, low, high = (
            f"{float(f'{self.ratio**power:.2g}'):,.10g}"
            for power in (weight.value, weight.low, weight.high)
        )
        return f"1 {self.larger} counts as {self.smaller.replace('{n}', value)} [{low}, {high}]"


def crosses_units(code: FittedCode) -> Answer:
    """Whether "3000 metres" lies where "3 km" does.

    Each item is placed at its numeral times its unit's size to a fitted power, on the scale that
    was found within units. The power is 1 if units are converted, and 0 if they are ignored.
    """
    design = code.design
    if design.items["unit"].nunique() < 2:
        return cannot_tell("not_applicable", "All the magnitudes are written in one unit.")
    sizes = design.items["value"].to_numpy() / np.where(design.amounts, design.amounts, np.nan)
    if "log" not in design.scales or not np.ptp(np.log(sizes)) > 0.1:
        return cannot_tell("not_applicable", "It needs positive numerals in units of two sizes.")
    if _overlapping(design.items) < _FEWEST_OVERLAPPING:
        few = cannot_tell("too_few_data", "The units' ranges hardly overlap.")
        return worded(few, "", needs="pairs like 3000 metres and 3 km")
    regression = PartialRegression(design.controls)
    cosine, euclidean = (_unit_weight(code, regression, sizes, each) for each in METRICS)
    return _converted(euclidean, cosine, _smallest_units(design.items.assign(size=sizes)))


def _unit_weight(
    code: FittedCode, regression: PartialRegression, sizes: Scale, metric: str
) -> Estimate:
    """The weight of a unit's size, on the scale that fits best of those allowed within units.

    Across units the values span so many decades that a small error in the exponent matters.
    """
    observed, within = code.views[metric], code.fits[metric].exponent

    def places(exponent: float, weight: float) -> Scale:
        return power_scale(code.design.amounts * sizes**weight, exponent)

    def misfit(exponent: float) -> float:
        return min(regression.misfit(observed, places(exponent, each))[0] for each in (0, 0.3, 1))

    allowed = [within.low, within.value, within.high] if within.status == "ok" else [within.value]
    exponent = min(np.unique(np.clip(allowed, 0, 1)), key=misfit)
    return regression.profile(observed[None], partial(places, exponent), _WEIGHTS)[0]


def _smallest_units(items: pd.DataFrame) -> _Units:
    """The two smallest units of different sizes."""
    largest_items = items.sort_values("value").drop_duplicates("unit", keep="last")
    small, *larger = largest_items.sort_values("size").itertuples()
    large = next(unit for unit in larger if not np.isclose(unit.size, small.size))
    written, has_numeral = re.subn(r"\d([\d,.]*\d)?", "{n}", small.text, count=1)
    smaller = written if has_numeral else f"{{n}} {small.unit}"
    return _Units(large.unit, smaller, large.size / small.size)


def _converted(euclidean: Estimate, cosine: Estimate, units: _Units) -> Answer:
    """Cosine distance biases the weight by bending the code, so there its value has to do."""
    if euclidean.status == "at_bound":
        why = "No rate of exchange puts the units on one line: each may have its own axis."
        return cannot_tell("rival", why)._replace(in_words="no one line holds the units")
    counts = units.counts_as(euclidean)
    evidence = (
        f"{counts} on the model's number line. That would be {units.ratio:,.6g} if it converted "
        "units, and 1 if it read only the numeral."
    )
    is_partial = euclidean.low > 0 and euclidean.high < 1
    reason = "in_between" if is_partial else unsettled(euclidean, UNIT_TOLERANCE)
    answer = cannot_tell(reason, evidence, euclidean)
    miss = max(1 - euclidean.low, euclidean.high - 1)
    # However precise it is, a rate that is right within a factor of two is right.
    is_right = euclidean.low <= 1 <= euclidean.high or units.ratio**miss < NARROW_RANGE
    near_zero = euclidean.value < LEAST_WEIGHT and euclidean.high < SMALL_WEIGHT
    if is_right and miss < UNIT_TOLERANCE and cosine.value > 0.5:
        answer = answer._replace(answer="yes")
    elif near_zero and cosine.value < 2 * SMALL_WEIGHT:
        answer = answer._replace(answer="no")
    elif is_partial:
        partly = "Conversion is partial at best: a converted code may lie beside the numeral's."
        answer = answer._replace(evidence=f"{evidence} {partly}")
    answer = worded(answer, counts, between="partly" if is_partial else "", needs="more magnitudes")
    return answer._replace(control_effect=0.0, compared_with="the numeral alone")


def _overlapping(items: pd.DataFrame) -> int:
    """How many items lie within the range of another unit."""
    ranges = items.groupby("unit")["value"].agg(["min", "max"])
    inside = [
        items["value"].between(low, high) & (items["unit"] != unit)
        for unit, low, high in ranges.itertuples()
    ]
    return int(np.any(inside, axis=0).sum())


def crosses_formats(code: FittedCode) -> Answer:
    """Whether "forty" and "seventy" differ along the same directions as "40" and "70"."""
    design, both = code.design, code.data.distances()
    count = len(design.items)
    words = both.items[count:]
    if list(words["value"]) != list(design.items["value"]):
        return cannot_tell("not_applicable", "The magnitudes were not also shown in words.")
    squares = noise_normalised(both.euclidean[code.rows] ** 2, both.items)
    grams = np.mean([inner_products(each / (each.mean() or 1)) for each in squares], axis=0)
    digits, across, spelt = grams[:count, :count], grams[:count, count:], grams[count:, count:]
    # With an offset for each item, minus an inner product is as good as a squared distance.
    observed = -np.stack(
        [squareform(each, checks=False) for each in (across + across.T, digits + spelt)]
    )
    line = code.fits["euclidean"].line.smooth
    predicted = design.regression.predict(code.views["euclidean"], line)[0]
    covariates = np.vstack([design.controls, _word_controls(design.items, described(words), line)])
    between, within = PartialRegression(covariates, design.groups).products(observed, predicted)
    if not estimate(within).low > 0:
        return cannot_tell("rival", "The words' spelling and length could account for the order.")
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
        f"digits and number words share {share:z.0%} of their code. One code would give 100%, and "
        f"unrelated codes stay below {LEAST_SHARED:.0%}."
    )
    answer = cannot_tell(unsettled(share, LEAST_SHARED), found, share)
    if share.low > LEAST_SHARED:
        answer = answer._replace(answer="yes")
    elif share.high < LEAST_SHARED:
        answer = answer._replace(answer="no")
    answer = worded(answer, f"{share:z.0%} shared", needs="more magnitudes")
    return answer._replace(control_effect=LEAST_SHARED, compared_with="unrelated codes, at most")
