"""`wm.estimation`: Stevens's exponent, and the exponent of the spread.

    ln median = stevens ln value + the wording's offset
    ln (q75 - q25) = spread ln value + the wording's offset

Both are least-squares fits over prompts. The spread is set against the stimulus, and not against
the answer, with which it would grow even in a model that ignores the stimulus.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import linregress, t
from statsmodels.stats.weightstats import DescrStatsW

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.estimates import QUARTILES, Estimates
from weber_mi.core.tabular import Result
from weber_mi.experiments.shared.trials import NEARLY_ALL
from weber_mi.stats import intervals
from weber_mi.stats.quantiles import Values, rounding_step, smooth_quantiles
from weber_mi.stats.within_groups import slope_within_groups

LEAST_STEVENS = 0.5
"""Below this, a model is not taken to be doing its task. Imported answers may be of any sense."""
FEWEST_VALUES = 4
_FEWEST_REPEATS, _PROMPTS_PER_BAND = 4, 8
_LEVELS = np.array(list(QUARTILES.values()))
_REQUIRED = ("domain", "task", "wording", "prompt", "value", "estimate", "weight")
_OPTIONAL = {"right_answer": np.nan, "crossed": "", "crossed_value": np.nan, "control": False}


@dataclass(frozen=True, eq=False)
class Estimation(Result):
    """What `wm.estimation` returns.

    Args:
        table: A row for each task. `help(wm.estimation)` has its columns.
        points: A row for each prompt, with its `value`, `mass`, `median`, `q25` and `q75`.
        groups: If there are several observers, a row for each group of them and task. Each
            exponent is the mean of the observers' own, with a t interval over observers.
        influences: Each value's and wording's part in the exponents' errors, for `compare`.

    Example:
        >>> task = wm.estimation_prompts("numerical", "pages", count=4)
        >>> points = wm.estimation(lm.estimate(task, resolution=0.1)).points
    """

    points: pd.DataFrame = field(repr=False)
    influences: pd.DataFrame = field(repr=False)
    groups: pd.DataFrame = field(repr=False, default_factory=pd.DataFrame)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"estimates": self.table, "estimate_points": self.points}
        if len(self.groups):
            tables["estimate_groups"] = self.groups
        return tables | {"influences": self.influences}


def estimation(estimates: Estimates | Sequence[Estimates] | Mapping[str, Estimates]) -> Estimation:
    """Fit how the answer grows with the stimulus, and how its spread does.

    Both exponents rest on quantiles, so a few wild answers don't move them. With three or more
    wordings, their intervals count how wordings vary.

    Args:
        estimates: From `lm.estimate` or `wm.read_estimates`: of one task, or of several.

    Returns:
        `Estimation`. Its `table` has a row for each `domain` and `task`. `stevens` is the slope of
        ln median on ln value, and `can_estimate` says whether that is clearly above zero and, from
        `lm.estimate`, 0.5 or more. `spread` is the slope of ln interquartile range within a prompt:
        1 is scalar variability, and 0 constant noise. `spread_between` is the same for the scatter
        of the prompts' medians. `stevens_within_decades` and `spread_within_decades` compare only
        values with the same number of digits, and `stevens_crossed` and `spread_crossed` are the
        slopes on whatever is `crossed` with the value. `relative_spread` is the interquartile range
        over the median, and `gain` the median over the right answer. `mass` is the share of replies
        that are numbers, and `not_numbers` counts the others in a sample. `note` says why an
        exponent is missing. An estimate `x` comes with `x_low` and `x_high`.

    Example:
        >>> task = wm.estimation_prompts("numerical", "pages", count=4)
        >>> table = wm.estimation(lm.estimate(task, resolution=0.1)).table[["stevens", "spread"]]
    """
    if isinstance(estimates, Estimates):
        estimates = [estimates]
    rows = []
    points = []
    influences = []
    observers = []
    for given in estimates.values() if isinstance(estimates, Mapping) else estimates:
        if missing := [name for name in _REQUIRED if name not in given.table]:
            raise InputError(f"The estimates lack the columns {missing}. Use wm.read_estimates.")
        defaults = _OPTIONAL | {"sampled": True}
        table = given.table.assign(**{k: v for k, v in defaults.items() if k not in given.table})
        for _, answers in table.groupby(["domain", "task"], sort=False):
            points.append(_points(answers))
            row, parts = _row(answers, points[-1])
            rows.append(row)
            influences.append(parts)
            if "group" in answers and "observer" in answers:
                observers.append(row | {"domain": answers["group"].iloc[0]})
    if not rows:
        raise InputError("There are no estimates to analyse.")
    return Estimation(
        pd.DataFrame(rows),
        pd.concat(points, ignore_index=True),
        pd.concat(influences, ignore_index=True),
        _groups(pd.DataFrame(observers)),
    )


def _groups(observers: pd.DataFrame) -> pd.DataFrame:
    """Average the observers' exponents in each group, with a t interval over observers."""
    groups = []
    for (domain, task), own in (
        observers.groupby(["domain", "task"], sort=False) if len(observers) else ()
    ):
        row = {"domain": domain, "task": task, "observers": int(own["stevens"].count())}
        for name in ("stevens", "spread"):
            exponents = own[name].dropna().to_numpy()
            mean = Estimate.refused("two observers are needed")
            if len(exponents) > 1:
                mean = Estimate(exponents.mean(), *DescrStatsW(exponents).tconfint_mean())
            row |= mean.columns(name)
        groups.append(row)
    return pd.DataFrame(groups)


def _points(answers: pd.DataFrame) -> pd.DataFrame:
    """Give each prompt's share of numbers, and their quartiles."""
    numbers = answers[answers["estimate"].notna() & (answers["weight"] > 0)]
    sampled = bool(answers["sampled"].all())
    estimates = numbers["estimate"].to_numpy(float)
    weights = numbers["weight"].to_numpy(float)
    quartiles = {
        prompt: _quartiles(estimates[own], weights[own], sampled=sampled)
        for prompt, own in numbers.groupby("prompt").indices.items()
    }
    total = answers.groupby("prompt")["weight"].sum()
    mass = numbers.groupby("prompt")["weight"].sum().reindex(total.index, fill_value=0) / total
    about = answers.groupby("prompt")[["domain", "task", "wording", "value", *_OPTIONAL]].first()
    located = pd.DataFrame.from_dict(quartiles, "index", float, list(QUARTILES))
    return about.assign(mass=mass).join(located).reset_index(drop=True)


def _quartiles(estimates: Values, weights: Values, *, sampled: bool) -> ArrayLike:
    """Give one prompt's median and quartiles, from its own answers alone."""
    if sampled and weights.sum() < _FEWEST_REPEATS:
        return [np.median(estimates), np.nan, np.nan]
    mostly_whole = not sampled and weights[estimates % 1 == 0].sum() > weights.sum() / 2
    if mostly_whole:
        # A model gives a little probability to decimals, which must not narrow whole numbers' bins.
        estimates = np.where(abs(estimates) > 1, estimates.round(), estimates)
    answers, which = np.unique(estimates, return_inverse=True)
    weights = np.bincount(which, weights)
    if weights.max() >= NEARLY_ALL * weights.sum():
        return [answers[weights.argmax()]] * len(QUARTILES)
    step = 1.0 if mostly_whole else rounding_step(answers, weights)
    return smooth_quantiles(answers, weights, step, _LEVELS, sampled=sampled)


def _row(answers: pd.DataFrame, points: pd.DataFrame) -> tuple[dict[str, Any], pd.DataFrame]:
    """A task's row of the table, and its influences."""
    measures = {"stevens": points["median"], "spread": points["q75"] - points["q25"]}
    slopes = {name: _slope(points, y) for name, y in measures.items()}
    stevens = slopes["stevens"]
    least = 0 if answers["sampled"].all() else LEAST_STEVENS
    row = points[["domain", "task", "control", "crossed"]].iloc[0].to_dict() | {
        "wordings": points["wording"].nunique(),
        "prompts": len(points),
        "smallest": points["value"].min(),
        "largest": points["value"].max(),
        "can_estimate": bool(stevens.value >= least and stevens.low > 0),
    }
    slopes["spread_between"] = _spread_between(points, stevens)
    for name, y in measures.items():
        slopes[f"{name}_within_decades"] = _slope(points, y, within_decades=True)
        slopes[f"{name}_crossed"] = _slope(points, y, of="crossed_value")
    for name, slope in slopes.items():
        row |= slope.columns(name)
    failed = answers["weight"][answers["estimate"].isna()].sum()
    notes = [f"{name}: {slopes[name].reason}" for name in measures if slopes[name].reason]
    row |= {
        "relative_spread": (measures["spread"] / points["median"]).median(),
        "gain": (points["median"] / points["right_answer"]).median(),
        "mass": 1 - failed / answers["weight"].sum(),
        "not_numbers": failed if answers["sampled"].all() else np.nan,
        "note": "; ".join(notes),
    }
    return row, pd.concat(_influences(points, name, slopes[name]) for name in measures)


def _influences(points: pd.DataFrame, name: str, slope: Estimate) -> pd.DataFrame:
    parts = pd.Series(slope.influence or np.nan, points.index).dropna()
    units = parts.groupby(points["value"].map("value {:.12g}".format)).sum()
    wordings, labels = points["wording"][parts.index].factorize()
    if len(labels) >= intervals.FEWEST_WORDINGS:
        by_wording = intervals.of_clusters(parts.to_numpy(), wordings)
        units = pd.concat([units, pd.Series(by_wording, [f"wording {label}" for label in labels])])
    about = {"domain": points["domain"].iloc[0], "question": f"{name} in {points['task'].iloc[0]}"}
    return pd.DataFrame(about | {"unit": units.index, "influence": units.to_numpy()})


def _slope(
    points: pd.DataFrame, y: pd.Series, of: str = "value", *, within_decades: bool = False
) -> Estimate:
    """Of ln y on the log of the value or of what is crossed with it, the other held constant."""
    usable = (y > 0) & (points["value"] > 0)
    if y.isna().all():
        return Estimate.refused(
            f"the fit needs numeric answers, and {_FEWEST_REPEATS} per stimulus for a spread"
        )
    if usable.sum() < y.notna().sum() / 2:
        return Estimate.refused("it is zero for most stimuli, or their values are")
    left_out = (~usable).sum()
    points = points[usable]
    y = np.log(y[usable].to_numpy())
    varied = [name for name in ("value", "crossed_value") if points[name].nunique() > 1]
    if points["value"].nunique() < FEWEST_VALUES or of not in varied:
        return Estimate.refused(f"the fit needs {FEWEST_VALUES} different values")
    terms = np.log(points[[of, *(name for name in varied if name != of)]]).to_numpy()
    if within_decades:
        terms = np.column_stack([terms, pd.get_dummies(np.floor(np.log10(points["value"])))])
    wordings = points["wording"].factorize()[0]
    if (fitted := slope_within_groups(terms, y, wordings)) is None:
        return Estimate.refused("the values don't vary within a prompt template")
    coefficient, parts = fitted
    # Prompts with the same value may be alike in every wording.
    values = points["value"].factorize()[0]
    items = np.c_[values, values.max() + 1 + np.arange(len(y))]
    slope = intervals.dyadic(coefficient, parts, items, wordings=wordings)
    reason = f"{left_out} prompts without a positive one are left out" if left_out else ""
    of_prompts = pd.Series(parts, points.index).reindex(usable.index).tolist()
    return Estimate(slope.value, slope.low, slope.high, reason=reason, influence=of_prompts)


def _spread_between(points: pd.DataFrame, stevens: Estimate) -> Estimate:
    """From the interquartile range of the medians about the power law, in bands of values."""
    points = points[points["value"] > 0].dropna(subset="median").sort_values("value")
    count = min(len(points) // _PROMPTS_PER_BAND, points["value"].nunique())
    if count < FEWEST_VALUES or stevens.status != "ok":
        return Estimate.refused("there are too few prompts")
    trend = points["value"] ** stevens.value
    bands = pd.DataFrame(
        {"value": points["value"], "trend": trend, "share": points["median"] / trend}
    )
    bands = bands.groupby(pd.qcut(points["value"], count, labels=False, duplicates="drop"))
    shares = bands["share"]
    centres = bands.median()
    ranges = (shares.quantile(0.75) - shares.quantile(0.25)) * centres["trend"]
    if len(ranges) < FEWEST_VALUES or not (ranges > 1e-9 * centres["trend"]).all():
        return Estimate.refused("the medians don't scatter")
    line = linregress(np.log(centres["value"]), np.log(ranges))
    half = t.ppf(0.975, len(ranges) - 2) * line.stderr
    return Estimate(float(line.slope), float(line.slope - half), float(line.slope + half))
