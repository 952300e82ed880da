"""From the rows of single models to means and intervals over seeds, and the predictions' test."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables
from weber_mi.priors.fits import PREDICTIONS
from weber_mi.stats import intervals
from weber_mi.stats.scaling import FREE_BOUNDS

LEARNED = 0.5
"""The skill that counts as having learned. Reading one operand of a comparison gives 0.28."""
_CELL = ["task", "tokens", "prior", "layer"]
_PREDICTED = [
    "task", "tokens", "measure", "at", "headline",
    "power", "power_low", "power_high", "seeds", "basis", "verdict",
]  # fmt: skip
_MOST_HIDDEN = 0.25
TALLY = "tally"
"""Stands in the column `tokens` for the baseline that has no model."""
Measure = tuple[str, pd.DataFrame, str, Callable[[pd.DataFrame], tuple[pd.Series, str]]]
"""Its name, its rows, the column that says where it is taken, and its estimator."""


def over_seeds(values: pd.Series) -> Estimate:
    """Student's interval, from one value for each seed that has one."""
    known = values.dropna().to_numpy(float)
    if not len(known):
        return Estimate.refused("no seed has a value")
    return intervals.mean(known, np.arange(len(known)))


def means(table: pd.DataFrame, by: list[str], *columns: str) -> pd.DataFrame:
    """Rows of the same seed are averaged first, since they began from the same weights."""
    rows = []
    for key, part in table.groupby(by, sort=False):
        row, seeds = dict(zip(by, key, strict=True)), part.groupby("seed")[list(columns)].mean()
        for column in columns:
            row |= over_seeds(seeds[column]).columns(column)
        rows.append(row)
    return pd.DataFrame(rows)


def summary(priors: pd.DataFrame) -> pd.DataFrame:
    """Each task, tokenisation, prior and layer. Every seed counts, able or not.

    A mean that takes in a fit at the end of its search is only a limit, and gets no interval.
    """
    counts = priors.groupby(_CELL, sort=False).agg(
        headline=("headline", "first"),
        alpha=("alpha", "first"),
        seeds=("seed", "size"),
        learned=("learned", "sum"),
        ordered=("ordered", "sum"),
        exponent_at_bound=("exponent_status", lambda status: (status == "at_bound").sum()),
        power_at_bound=("power_status", lambda status: (status == "at_bound").sum()),
    )
    table = counts.reset_index().merge(means(priors, _CELL, "skill", "order", "exponent", "power"))
    for name in ("exponent", "power"):
        table.loc[table[f"{name}_at_bound"] > 0, [f"{name}_low", f"{name}_high"]] = np.nan
    return table


def predictions(tables: Tables) -> pd.DataFrame:
    """The estimates of the density's power, each made for one seed at a time.

    Those of the models' codes and thresholds come first, then those of their k, then the tally's.
    """
    first = _code_measures(tables["priors"])
    if "thresholds" in tables:
        first.append(("thresholds", tables["thresholds"], "step", _of_thresholds))
    later: list[Measure] = []
    if "choices" in tables:
        later.append(("k_confidence", tables["choices"], "step", _of_k))
    if "tally" in tables:
        # It knows nothing of tokens, so it is the same beside either kind of model.
        tally = tables["tally"].drop_duplicates(["prior", "seed"]).assign(tokens=TALLY)
        later += [*_code_measures(tally), ("k_confidence", tally, "layer", _of_k)]
    table = pd.DataFrame(_predicted(first), columns=_PREDICTED)
    table = table.sort_values(["task", "tokens"], ascending=[True, False], kind="stable")
    return pd.DataFrame([*table.itertuples(index=False), *_predicted(later)], columns=_PREDICTED)


def _code_measures(codes: pd.DataFrame) -> list[Measure]:
    # A prediction on the edge of the search could be missed on one side only.
    laws = codes[1 - codes["alpha"] > FREE_BOUNDS[0]]
    uneven = codes.query("alpha != 0")
    return [
        ("exponent", laws, "layer", partial(_of_code, "exponent", _fall_with_alpha)),
        ("number line", uneven, "layer", partial(_of_code, "power", _mean_power)),
    ]


def _predicted(measures: list[Measure]) -> Iterator[tuple]:
    for measure, table, where, estimator in measures:
        for (task, tokens, place), part in table.groupby(["task", "tokens", where], sort=False):
            powers, basis = estimator(part)
            power, headline = over_seeds(powers), where == "step" or part["headline"].all()
            verdict = "the task's null result" if tokens == TALLY else _verdict(power)
            if task == "compare" and verdict.startswith("fits efficient coding"):
                verdict += "; a tally gives 1 too"
            found = power.value, power.low, power.high, powers.count(), basis, verdict
            at = "no training" if tokens == TALLY else f"{where} {place}"
            yield (task, tokens, measure, at, headline, *found)


def cautions(tables: Tables) -> Iterator[str]:
    """Sentences that should make the study's reader careful."""
    final = tables["priors"].query("headline")
    if len(failed := final[~final["learned"]]):
        names = (f"{row.model} (skill {row.skill:z.2f})" for row in failed.itertuples())
        yield (
            f"{len(failed)} of {len(final)} models did not learn their task. They are in every "
            f"table and mean all the same: {', '.join(names)}."
        )
    if len(ordered := final.query("task == 'identity' and ordered")):
        yield (
            f"{len(ordered)} of {(final['task'] == 'identity').sum()} models of the identity "
            "control have an ordered code, so frequency alone can give one. Their order is "
            f"{ordered['order'].mean():.2f} on average. Their priors: "
            f"{', '.join(ordered['prior'].unique())}."
        )
    if "tally" in tables:
        yield (
            "In the comparison task, a plain tally of each number's wins also follows the prior's "
            "cumulative curve. A power of 1 there is the null result, and no sign of efficiency."
        )
    if len(thin := final[final["items"] < final["probes"]]):
        yield (
            "Numbers that training shows too seldom are left out of the fits for: "
            f"{', '.join(thin['prior'].unique())}."
        )


def _of_code(
    column: str, statistic: Callable[[pd.DataFrame], float], table: pd.DataFrame
) -> tuple[pd.Series, str]:
    """Only priors at which every seed has a fit, so that the seeds estimate the same thing."""
    whole = (table[f"{column}_status"] == "ok").groupby(table["prior"]).transform("all")
    powers = pd.Series([statistic(part) for _, part in table[whole].groupby("seed")], dtype=float)
    return powers, f"{table['prior'][whole].nunique()} of {table['prior'].nunique()} priors"


def _mean_power(table: pd.DataFrame) -> float:
    return table["power"].mean()


def _fall_with_alpha(table: pd.DataFrame) -> float:
    return -np.polyfit(table["alpha"], table["exponent"], 1)[0] if len(table) > 1 else np.nan


def _of_k(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Under a power law, the choices' exponent k is the power times alpha."""
    laws = table.dropna(subset="alpha")
    status = np.where(laws["k_confidence"].notna(), "ok", "not_identified")
    return _of_code("k_confidence", _rise_with_alpha, laws.assign(k_confidence_status=status))


def _rise_with_alpha(table: pd.DataFrame) -> float:
    return np.polyfit(table["alpha"], table["k_confidence"], 1)[0] if len(table) > 1 else np.nan


def _of_thresholds(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Each baseline and each prior has a level of its own, so magnitude can't pass for density.

    The thresholds that lie outside the tested ratios are the extreme ones, so few may be missing.
    """
    known, powers = table.dropna(subset="threshold"), []
    enough = len(known) >= (1 - _MOST_HIDDEN) * len(table)
    for _, part in known.groupby("seed") if enough else ():
        levels = pd.get_dummies(part[["baseline", "prior"]].astype(str)).to_numpy(float)
        design = np.column_stack([-np.log(part["density"]), levels])
        weights, _, rank, _ = np.linalg.lstsq(design, np.log(part["threshold"]))
        powers.append(weights[0] if rank > np.linalg.matrix_rank(levels) else np.nan)
    return pd.Series(powers, dtype=float), f"{len(known)} of {len(table)} thresholds"


def _verdict(power: Estimate) -> str:
    if np.isnan(power.low):
        return "cannot tell"
    inside = [name for name, each in PREDICTIONS.items() if power.low <= each <= power.high]
    if inside:
        return "cannot tell" if len(inside) == len(PREDICTIONS) else f"fits {' or '.join(inside)}"
    nearest = min(PREDICTIONS, key=lambda name: abs(PREDICTIONS[name] - power.value))
    return f"fits none; nearest is {nearest}"
