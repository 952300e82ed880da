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

from weber_mi.core.activations import Distances
from weber_mi.core.scales import wide
from weber_mi.core.tables import Tables, rows, stack
from weber_mi.core.tabular import Trials
from weber_mi.experiments.paper import behaviour, geometry
from weber_mi.experiments.paper.statistics.behaviour import UNINFORMATIVE
from weber_mi.experiments.scale import experiment as scale
from weber_mi.experiments.shared import listed_probes, listed_tasks
from weber_mi.experiments.shared.trials import pair_weights, scored
from weber_mi.figures.cells import picked, with_task_names
from weber_mi.runs.experiment import Experiment, Section
from weber_mi.runs.folder import Run
from weber_mi.stats.components import inner_products
from weber_mi.stats.heterogeneity import cochrans_q
from weber_mi.stats.jackknife import Kept, half_width, pairs_among
from weber_mi.stats.periodicity import FEWEST_VALUES, best_period, is_evenly_spaced
from weber_mi.stats.scaling import FREE_BOUNDS, fit_power

HUMAN_RANGE = (0.10, 0.25)
_LONGEST_PERIOD = 50
_FEWEST_CYCLES = 4
"""A slower wave can't be told from the trend, nor from the likeness of neighbouring numerals."""
_PERIOD_PERMUTATIONS = 199


def analyse(run: Run, tables: Tables) -> Tables:
    parts: list[Tables] = [of_choices(run[key], tables) for key in run.keys("trials")]
    for domain in listed_probes.probed_domains(run):
        listed = run.representations(domain).distances()
        has_dense = run.has_representations(f"{domain}/dense")
        data = run.representations(f"{domain}/dense").in_digits() if has_dense else listed
        fits = rows(tables, "geometry", domain=domain)
        periods = periodicity(data.distances(), fits, seed=run.settings.seed)
        parts.append({"exponents": exponents(listed), "periodicity": periods})
    made = stack(parts)
    if "periodicity" in made:
        made["periodicity_summary"] = _strongest_periods(made["periodicity"])
    return made


def exponents(distances: Distances) -> pd.DataFrame:
    """E2: Stevens' exponent at each layer, and a Box-Cox one that is free to pass through zero."""
    values = distances.values
    cosine = distances.cosine
    if not wide(distances.items):
        return pd.DataFrame()

    def free_exponent(kept: Kept) -> Float[np.ndarray, " layer"]:
        return fit_power(cosine[:, pairs_among(kept)], values[kept], FREE_BOUNDS).exponent

    stevens = fit_power(cosine, values)
    free = fit_power(cosine, values, FREE_BOUNDS)
    half = np.where(free.at_bound, np.nan, half_width(free_exponent, len(values)))
    return pd.DataFrame(
        {
            "domain": distances.domain,
            "layer": distances.layer_numbers,
            "primary": np.isin(range(len(cosine)), distances.primary),
            "stevens": stevens.exponent,
            "stevens_at_bound": stevens.at_bound,
            "box_cox": free.exponent,
            "box_cox_low": free.exponent - half,
            "box_cox_high": free.exponent + half,
            "box_cox_at_bound": free.at_bound,
        }
    )


def periodicity(distances: Distances, fits: pd.DataFrame, *, seed: int) -> pd.DataFrame:
    """E4: find the whole-number periods that explain what magnitude leaves, by primary layer.

    It takes evenly spaced numerals, or a dense design's. Among round numbers, such as the paper's
    26, the leading digit is also the remainder by 9 and would pass for that period.

    `fits` are the domain's rows of the table `geometry`. `triggered` is the paper's condition for
    running this: a best R2 below 0.2 at most primary layers.
    """
    items = distances.items
    values = distances.values
    is_dense = "part" in items and len(values) >= FEWEST_VALUES
    if not (items["text"].str.isdigit().all() and (is_dense or is_evenly_spaced(values))):
        return pd.DataFrame()
    # A period shorter than two steps can't be told from its alias.
    step = np.gcd.reduce(np.diff(np.unique(values)).round().astype(int))
    periods = np.arange(
        2 * max(step, 1), min(_LONGEST_PERIOD, np.ptp(values) // _FEWEST_CYCLES) + 1
    )
    if not len(periods):
        return pd.DataFrame()
    best_r2 = fits.query("metric == 'cosine' and primary").groupby("layer")["r2"].max()
    rng = np.random.default_rng(seed)
    by_layer = []
    for layer in best_r2.index:
        gram = inner_products(distances.euclidean[distances.layer_numbers == layer][0] ** 2)
        best = best_period(gram, values, periods, permutations=_PERIOD_PERMUTATIONS, rng=rng)
        by_layer.append({"domain": distances.domain, "layer": layer, **best._asdict()})
    return pd.DataFrame(by_layer).assign(triggered=(best_r2 < 0.2).mean() > 0.5)


def of_choices(trials: Trials, tables: Tables) -> Tables:
    """E3, constancy and H6's effects, for a task with ratios on which the model shows skill."""
    table = scored(trials.table)
    index = table[["domain", "task"]].iloc[0].to_dict()
    result = rows(tables, "behaviour", **index).iloc[0]
    if result["status"] in UNINFORMATIVE or table["ratio"].isna().any():
        return {}
    cells = table.groupby(["domain", "task", "baseline", "ratio"], as_index=False).agg(
        n=("correct", "size"), accuracy=("correct", "mean")
    )
    cells["d_prime"] = np.sqrt(2) * ndtri(cells["accuracy"].clip(0.001, 0.999))
    by_ratio = cells.groupby("ratio")["d_prime"]
    variation = (by_ratio.std(ddof=0) / by_ratio.mean().where(by_ratio.mean() > 0)).to_numpy()

    fits = rows(tables, "psychometric", **index)
    count, q, p = same_weber_fraction(fits.query("baseline != 'all'") if len(fits) else fits)
    fraction = result["weber_fraction"]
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
    baseline = table["baseline"]
    ratio = table["ratio"]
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


def _strongest_periods(periods: pd.DataFrame) -> pd.DataFrame:
    """Pick each domain's strongest layer, and count its layers with a significant period."""
    is_significant = periods["p"] < 0.05
    counts = is_significant.groupby(periods["domain"]).agg(layers_with_a_period="sum", of="size")
    strongest = periods.sort_values(["p", "share"], ascending=[True, False])
    return strongest.drop_duplicates("domain").join(counts, on="domain")


def _constancy_shown(constancy: pd.DataFrame) -> pd.DataFrame:
    headings = {
        "task": "task",
        "d_prime_cv": "coefficient of variation of d-prime",
        "identified": "baselines with a Weber fraction",
        "baselines": "baselines tested",
        "q": "Cochran's Q",
        "q_p": "p",
    }
    return picked(with_task_names(constancy), headings)


def _periods_shown(summary: pd.DataFrame) -> pd.DataFrame:
    headings = {name: name for name in ("domain", "layers_with_a_period")} | {
        "of": "layers tested",
        "period": "strongest period",
        "layer": "at layer",
        "share": "share of the detrended variance",
        "significant": "strongest significant periods",
    }
    return picked(summary, headings)


EXPERIMENT = Experiment(
    name="paper_exploratory",
    part="paper",
    needs=(
        listed_probes.EXPERIMENT,
        scale.EXPERIMENT,
        geometry.EXPERIMENT,
        behaviour.EXPERIMENT,
        listed_tasks.EXPERIMENT,
    ),
    analyse=analyse,
    by_domain=True,
    tables=("exponents", "periodicity", "periodicity_summary", "d_prime", "constancy", "effects"),
    sections=(
        Section(
            "Is sensitivity the same at every magnitude? (the paper's E3)",
            "Under Weber's law, d-prime at a given ratio does not vary with the baseline "
            "magnitude. Cochran's Q compares only the baselines that have a Weber fraction of "
            "their own.",
            table="constancy",
            show=_constancy_shown,
        ),
        Section(
            "Do the activations have periodic structure? (the paper's E4)",
            "We remove the smooth trend with magnitude from the activations, and test the "
            "residuals for integer periods.",
            table="periodicity_summary",
            show=_periods_shown,
        ),
    ),
)
