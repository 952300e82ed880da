"""The verdict `crosses_units`: does the representation convert between units?"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import (
    Answer,
    Question,
    Rule,
    cannot_tell,
    first_that_holds,
    grid_only,
    unsettled,
)
from weber_mi.core.scales import NARROW_RANGE
from weber_mi.experiments.scale.fits import (
    Representation,
)
from weber_mi.experiments.scale.rules.scope import (
    MORE,
    decide,
)
from weber_mi.experiments.shared.wording import Wording
from weber_mi.stats.linked import PartialRegression, Scale, power_scale

UNIT_TOLERANCE = 0.4
"""Units are converted if their sizes' weight is this near 1, and not shown to miss it."""
LEAST_WEIGHT = 0.03
SMALL_WEIGHT = 0.1
"""They are not if the weight is below `LEAST_WEIGHT`, and its interval below this.

Both are low because a converted axis that is as strong as the numeral's gives only 0.15-0.35.
"""
_FEWEST_OVERLAPPING = 5
_WEIGHTS = np.r_[-0.5, -0.3, -0.2, np.linspace(-0.1, 0.2, 7), 0.3, 0.4, np.linspace(0.55, 1.75, 7)]
"""The weights of a unit's size that are tried. The fit changes fastest near zero."""

CROSSES_UNITS = Question(
    "crosses_units",
    "Does the representation convert between units?",
    "weight of the unit's size",
    summary=grid_only,
    label="conversion of units",
    background="If the model converts units, then “3 km” lies where “3000 metres” does on its "
    "number line. We fit the conversion factor that best predicts the distances between "
    "activations.",
)


def crosses_units(fitted: Representation) -> Answer:
    """Judge whether "3000 metres" lies where "3 km" does.

    Each item is placed at its numeral times its unit's size to a fitted power, on the scale that
    was found within units. That weight is 1 if units are converted, and 0 if they are ignored.
    """
    design = fitted.design
    if not design.has_units:
        return cannot_tell("not_applicable", "All the magnitudes are written in one unit.")
    numerals = np.where(design.amounts != 0, design.amounts, np.nan)
    unit_sizes = design.items["value"].to_numpy() / numerals
    if "log" not in design.scales or not np.ptp(np.log(unit_sizes)) > 0.1:
        return cannot_tell(
            "not_applicable", "This test needs positive numerals in two units of different size."
        )
    if _overlapping(design.items) < _FEWEST_OVERLAPPING:
        wording = Wording("", needs="pairs like 3000 metres and 3 km")
        says = "The units' ranges hardly overlap."
        return first_that_holds([wording.rule(True, "cannot_tell", says, reason="too_few_data")])

    all_pairs = PartialRegression(design.controls)
    weight = _unit_weight(fitted, all_pairs, unit_sizes, "euclidean")
    if weight.status == "at_bound":
        says = (
            "No conversion factor puts the units on one number line. Each unit may have its own "
            "axis."
        )
        return Answer("cannot_tell", says, reason="rival", in_words="no shared number line")
    cosine_weight = _unit_weight(fitted, all_pairs, unit_sizes, "cosine")
    rate, true_ratio = _rate_of_exchange(design.items.assign(size=unit_sizes), weight)
    measured = (
        f"the fit implies that {rate}. That factor would be {true_ratio:,.6g} if the model "
        "converted units, and 1 if it ignored them."
    )
    rules = _unit_rules(weight, cosine_weight, true_ratio, rate)
    return decide(fitted, rules, measured, weight, 0.0, "the numeral alone")


def _unit_rules(weight: Estimate, cosine: Estimate, true_ratio: float, rate: str) -> Iterator[Rule]:
    """Judge whether units are converted. The cosine weight is biased, so only its value is used."""
    wording = Wording(f"{rate}, instead of {true_ratio:,.6g}", needs=MORE)
    largest_miss = max(1 - weight.low, weight.high - 1)
    # However precise it is, a rate that is right within a factor of two is right.
    is_right = weight.low <= 1 <= weight.high or true_ratio**largest_miss < NARROW_RANGE
    yield wording.rule(
        is_right and largest_miss < UNIT_TOLERANCE and cosine.value > 0.5,
        "yes",
        "",
    )
    is_near_zero = weight.value < LEAST_WEIGHT and weight.high < SMALL_WEIGHT
    yield wording.rule(is_near_zero and cosine.value < 2 * SMALL_WEIGHT, "no", "")
    yield replace(wording, between="partly").rule(
        weight.low > 0 and weight.high < 1,
        "cannot_tell",
        "Conversion is at best partial. The model may represent both the numeral and the "
        "converted magnitude, along different directions.",
        reason="in_between",
    )
    reason = unsettled(weight, UNIT_TOLERANCE)
    yield wording.rule(True, "cannot_tell", "", reason=reason)


def _unit_weight(
    fitted: Representation, regression: PartialRegression, unit_sizes: Scale, metric: str
) -> Estimate:
    """Fit the weight of a unit's size, on the best of the scales that are allowed within units.

    Across units the values span so many decades that a small error in the exponent matters.
    """
    observed = fitted.views[metric]

    def scale(exponent: float, weight: float) -> Scale:
        return power_scale(fitted.design.amounts * unit_sizes**weight, exponent)

    def least_misfit(exponent: float) -> float:
        return min(regression.misfit(observed, scale(exponent, w))[0] for w in (0, 0.3, 1))

    within_units = fitted.fits[metric].exponent
    allowed = [within_units.value]
    if within_units.status == "ok":
        allowed += [within_units.low, within_units.high]
    exponent = min(np.unique(np.clip(allowed, 0, 1)), key=least_misfit)
    (weight,) = regression.profile(observed[None], partial(scale, exponent), _WEIGHTS)
    return weight


def _rate_of_exchange(items: pd.DataFrame, weight: Estimate) -> tuple[str, float]:
    """Word a weight for the two smallest units, as "1 km is represented like 6 metres".

    The true ratio of their sizes comes second.
    """
    one_of_each_unit = items.sort_values("value").drop_duplicates("unit", keep="last")
    small, *larger = one_of_each_unit.sort_values("size").itertuples()
    large = next(unit for unit in larger if not np.isclose(unit.size, small.size))
    true_ratio = large.size / small.size

    def count(power: float) -> str:
        to_two_digits = float(f"{true_ratio**power:.2g}")
        return f"{to_two_digits:,.10g}"

    amount, has_numeral = re.subn(r"\d([\d,.]*\d)?", count(weight.value), small.text, count=1)
    if not has_numeral:
        amount = f"{count(weight.value)} {small.unit}"
    interval = f"[{count(weight.low)}, {count(weight.high)}]"
    return f"1 {large.unit} is represented like {amount} {interval}", true_ratio


def _overlapping(items: pd.DataFrame) -> int:
    """Count the items that lie within the range of another unit."""
    inside_another = pd.Series(False, items.index)
    for unit, values in items.groupby("unit")["value"]:
        inside_another |= items["value"].between(values.min(), values.max()) & (
            items["unit"] != unit
        )
    return int(inside_another.sum())
