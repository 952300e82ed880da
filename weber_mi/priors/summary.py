"""From the rows of single models to means and intervals over seeds, and the predictions' test."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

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


class Measure(NamedTuple):
    """One way to estimate the density's power."""

    name: str
    table: pd.DataFrame
    taken_at: str
    """The column, such as `layer`, each of whose values gets an estimate of its own."""
    estimator: Callable[[pd.DataFrame], tuple[pd.Series, str]]
    """From some models' rows to each seed's estimate, and a few words on what it rests on."""


def over_seeds(values: pd.Series) -> Estimate:
    """Average one value for each seed that has one, with Student's interval."""
    known = values.dropna().to_numpy(float)
    if not len(known):
        return Estimate.refused("no seed has a value")
    return intervals.mean(known, np.arange(len(known)))


def means(table: pd.DataFrame, by: list[str], *columns: str) -> pd.DataFrame:
    """Average columns over seeds. One seed's rows count once, since they began alike."""
    rows = []
    for key, part in table.groupby(by, sort=False):
        row = dict(zip(by, key, strict=True))
        seeds = part.groupby("seed")[list(columns)].mean()
        for column in columns:
            row |= over_seeds(seeds[column]).columns(column)
        rows.append(row)
    return pd.DataFrame(rows)


def summary(priors: pd.DataFrame) -> pd.DataFrame:
    """Summarise each task, tokenisation, prior and layer. Every seed counts, able or not.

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
    """Estimate the density's power in each way that the tables allow, for one seed at a time."""
    measures = _code_measures(tables["priors"])
    if "thresholds" in tables:
        measures.append(Measure("thresholds", tables["thresholds"], "step", _of_thresholds))
    if "choices" in tables:
        measures.append(Measure("k_confidence", tables["choices"], "step", _of_k))
    if "tally" in tables:
        # It knows nothing of tokens, so it is the same beside either kind of model.
        tally = tables["tally"].drop_duplicates(["prior", "seed"]).assign(tokens=TALLY)
        measures += [*_code_measures(tally), Measure("k_confidence", tally, "layer", _of_k)]
    table = pd.DataFrame(
        [row for measure in measures for row in _predicted(measure)], columns=_PREDICTED
    )
    by_task = table.sort_values(["task", "tokens"], ascending=[True, False], kind="stable")
    return by_task.reset_index(drop=True)


def _code_measures(codes: pd.DataFrame) -> list[Measure]:
    # A prediction on the edge of the search could be missed on one side only.
    laws = codes[1 - codes["alpha"] > FREE_BOUNDS[0]]
    uneven = codes.query("alpha != 0")
    return [
        Measure("exponent", laws, "layer", partial(_of_code, "exponent", _fall_with_alpha)),
        Measure("number line", uneven, "layer", partial(_of_code, "power", _mean_power)),
    ]


def _predicted(measure: Measure) -> Iterator[dict[str, object]]:
    cells = measure.table.groupby(["task", "tokens", measure.taken_at], sort=False)
    for (task, tokens, place), models in cells:
        powers, basis = measure.estimator(models)
        power = over_seeds(powers)
        verdict = "the task's null result" if tokens == TALLY else _verdict(power)
        if task == "compare" and verdict.startswith("fits efficient coding"):
            verdict += "; a tally gives 1 too"
        yield {
            "task": task,
            "tokens": tokens,
            "measure": measure.name,
            "at": "no training" if tokens == TALLY else f"{measure.taken_at} {place}",
            "headline": measure.taken_at == "step" or models["headline"].all(),
            **power.columns("power"),
            "seeds": powers.count(),
            "basis": basis,
            "verdict": verdict,
        }


def cautions(tables: Tables) -> Iterator[str]:
    """Yield the sentences that should make the study's reader careful."""
    final = tables["priors"].query("headline")
    if len(failed := final[~final["learned"]]):
        names = (f"{row.model} (skill {row.skill:z.2f})" for row in failed.itertuples())
        yield (
            f"{len(failed)} of {len(final)} models did not learn their task. They are still "
            f"included in every table and mean: {', '.join(names)}."
        )
    if len(ordered := final.query("task == 'identity' and ordered")):
        yield (
            f"{len(ordered)} of {(final['task'] == 'identity').sum()} models of the identity "
            "control have an ordered representation, so frequency alone can give one. Their order "
            f"is {ordered['order'].mean():.2f} on average. Their priors: "
            f"{', '.join(ordered['prior'].unique())}."
        )
    if "tally" in tables:
        yield (
            "In the comparison task, a plain tally of each number's wins also follows the prior's "
            "cumulative curve. A power of 1 there is the null result, and no sign of efficiency."
        )
    if len(thin := final[final["items"] < final["probes"]]):
        yield (
            "Numbers that are too rare in training are excluded from the fits for: "
            f"{', '.join(thin['prior'].unique())}."
        )


def _of_code(
    column: str, statistic: Callable[[pd.DataFrame], float], table: pd.DataFrame
) -> tuple[pd.Series, str]:
    """Apply a statistic to each seed, on only the priors at which every seed has a fit."""
    whole = (table[f"{column}_status"] == "ok").groupby(table["prior"]).transform("all")
    powers = pd.Series([statistic(part) for _, part in table[whole].groupby("seed")], dtype=float)
    return powers, f"{table['prior'][whole].nunique()} of {table['prior'].nunique()} priors"


def _mean_power(table: pd.DataFrame) -> float:
    return table["power"].mean()


def _fall_with_alpha(table: pd.DataFrame) -> float:
    return -np.polyfit(table["alpha"], table["exponent"], 1)[0] if len(table) > 1 else np.nan


def _of_k(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Estimate the power from k of confidence, which under a power law is the power times alpha."""
    laws = table.dropna(subset="alpha")
    status = np.where(laws["k_confidence"].notna(), "ok", "not_identified")
    return _of_code("k_confidence", _rise_with_alpha, laws.assign(k_confidence_status=status))


def _rise_with_alpha(table: pd.DataFrame) -> float:
    return np.polyfit(table["alpha"], table["k_confidence"], 1)[0] if len(table) > 1 else np.nan


def _of_thresholds(table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Estimate the power by regressing the log threshold on the log density.

    Each baseline and each prior has a level of its own, so magnitude can't pass for density. The
    thresholds that lie outside the tested ratios are the extreme ones, so few may be missing.
    """
    known = table.dropna(subset="threshold")
    powers = []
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
    inside = [name for name, value in PREDICTIONS.items() if power.low <= value <= power.high]
    if inside:
        return "cannot tell" if len(inside) == len(PREDICTIONS) else f"fits {' or '.join(inside)}"
    nearest = min(PREDICTIONS, key=lambda name: abs(PREDICTIONS[name] - power.value))
    return f"fits none; nearest is {nearest}"
