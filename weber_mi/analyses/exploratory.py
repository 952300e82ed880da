"""The paper's secondary and exploratory analyses: E2, E3, E4, H6 and Cochran's Q."""

import warnings

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import ndtri
from scipy.stats import chi2
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from weber_mi.analyses.behaviour import UNINFORMATIVE, Behaviour
from weber_mi.analyses.geometry import Geometry
from weber_mi.analyses.tables import Tables
from weber_mi.analyses.trials import pair_weights, scored
from weber_mi.core.activations import Distances
from weber_mi.core.layers import primary_layers
from weber_mi.core.scales import scales, wide
from weber_mi.core.tabular import Trials
from weber_mi.stats.heterogeneity import cochrans_q
from weber_mi.stats.jackknife import Kept, half_width, pairs_among
from weber_mi.stats.periodicity import best_period
from weber_mi.stats.scaling import FREE_BOUNDS, coordinates, fit_power

HUMAN_RANGE = (0.10, 0.25)
_LONGEST_PERIOD = 100
_PERIOD_PERMUTATIONS = 999


def exponents(distances: Distances) -> pd.DataFrame:
    """E2: Stevens' exponent at each layer, and a Box-Cox one that is free to pass through zero."""
    values, cosine = distances.values, distances.cosine
    if not wide(distances.items):
        return pd.DataFrame()

    def free_exponent(kept: Kept) -> Float[np.ndarray, " layer"]:
        return fit_power(cosine[:, pairs_among(kept)], values[kept], FREE_BOUNDS).exponent

    stevens, free = fit_power(cosine, values), fit_power(cosine, values, FREE_BOUNDS)
    half = np.where(free.at_bound, np.nan, half_width(free_exponent, len(values)))
    return pd.DataFrame(
        {
            "domain": distances.domain,
            "layer": range(len(cosine)),
            "primary": np.isin(range(len(cosine)), primary_layers(distances.n_blocks)),
            "stevens": stevens.exponent,
            "stevens_at_bound": stevens.at_bound,
            "box_cox": free.exponent,
            "box_cox_low": free.exponent - half,
            "box_cox_high": free.exponent + half,
            "box_cox_at_bound": free.at_bound,
        }
    )


def periodicity(distances: Distances, geometry: Geometry, *, seed: int) -> pd.DataFrame:
    """E4: the whole-number period that best explains what magnitude leaves, by primary layer.

    `triggered` is the paper's condition for running it: a best R2 below 0.2 at most of them.
    """
    values = distances.values
    # With few items, the smooth functions alone would fit them all.
    enough = len(values) >= 14 and "log" in scales(distances.items)
    if not (enough and distances.items["text"].str.isdigit().all()):
        return pd.DataFrame()
    # A period shorter than two steps can't be told from its alias.
    shortest = np.ceil(2 * np.diff(np.unique(values)).min())
    periods = np.arange(max(shortest, 2), min(_LONGEST_PERIOD, np.ptp(values) / 2) + 1)
    best = geometry.table.query("metric == 'cosine' and primary").groupby("layer")["r2"].max()
    rng, rows = np.random.default_rng(seed), []
    for layer in best.index if len(periods) else ():
        # Cosine distance is half the squared distance between unit vectors.
        points = coordinates(np.sqrt(2 * distances.cosine[layer]))
        found = best_period(points, values, periods, permutations=_PERIOD_PERMUTATIONS, rng=rng)
        rows.append({"domain": distances.domain, "layer": layer, **found._asdict()})
    return pd.DataFrame(rows).assign(triggered=(best < 0.2).mean() > 0.5)


def of_choices(trials: Trials, behaviour: Behaviour) -> Tables:
    """E3, constancy and H6's effects, for a task with ratios on which the model shows skill."""
    table = scored(trials.table)
    if behaviour.status in UNINFORMATIVE or table["ratio"].isna().any():
        return {}
    index = table[["domain", "task"]].iloc[0].to_dict()
    cells = table.groupby(["domain", "task", "baseline", "ratio"], as_index=False).agg(
        n=("correct", "size"), accuracy=("correct", "mean")
    )
    cells["d_prime"] = np.sqrt(2) * ndtri(cells["accuracy"].clip(0.001, 0.999))
    by_ratio = cells.groupby("ratio")["d_prime"]
    variation = (by_ratio.std(ddof=0) / by_ratio.mean().where(by_ratio.mean() > 0)).to_numpy()

    fits = behaviour.fits.query("baseline != 'all'") if len(behaviour.fits) else pd.DataFrame()
    count, q, p = same_weber_fraction(fits)
    fraction = behaviour.weber_fraction.value
    constancy = {
        "d_prime_cv": variation.mean(),
        "baselines": table["baseline"].nunique(),
        "identified": count,
        "q": q,
        "q_p": p,
        "human_range": np.nan
        if np.isnan(fraction)
        else HUMAN_RANGE[0] <= fraction <= HUMAN_RANGE[1],
    }
    return {
        "d_prime": cells,
        "constancy": pd.DataFrame([index | constancy]),
        "effects": pd.DataFrame([index | _effects(table)]),
    }


def same_weber_fraction(fits: pd.DataFrame) -> tuple[int, float, float]:
    """How many rows have a Weber fraction with a finite interval, and Cochran's Q and p for them.

    They are compared as log ratios, the scale on which they are fitted.
    """
    columns = ["weber_fraction", "weber_fraction_low", "weber_fraction_high"]
    with np.errstate(divide="ignore"):
        logs = np.log1p(fits.reindex(columns=columns).to_numpy(float))
    logs = logs[np.isfinite(logs).all(axis=1) & (logs[:, 2] > logs[:, 1])]
    return len(logs), *cochrans_q(*logs.T)


def _effects(table: pd.DataFrame) -> dict[str, float]:
    """H6's three nested logistic models, on nominal values."""
    baseline, ratio = table["baseline"], table["ratio"]
    distance = baseline * (ratio - 1)
    terms = np.column_stack([distance, np.log(baseline * (1 + ratio) / 2), distance * baseline])
    design = np.column_stack([np.ones(len(terms)), terms / terms.mean(axis=0)])
    if table["correct"].nunique() < 2 or np.linalg.matrix_rank(design) < 4:
        return dict.fromkeys(["distance_p", "size_deviance", "size_p", "interaction_p"], np.nan)
    with warnings.catch_warnings():
        # Under separation the Wald p goes to 1, which is the cautious answer.
        warnings.simplefilter("ignore", PerfectSeparationWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        first, second, third = (
            GLM(table["correct"], design[:, :k], Binomial(), var_weights=pair_weights(table)).fit()
            for k in (2, 3, 4)
        )
        gain = first.deviance - second.deviance
        return {
            "distance_p": first.pvalues.iloc[1],
            "size_deviance": gain,
            "size_p": chi2.sf(gain, 1),
            "interaction_p": third.pvalues.iloc[3],
        }
