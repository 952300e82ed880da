"""The paper's six controls, and its planned checks. Each asks what else could explain H1."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform
from scipy.stats import rankdata

from weber_mi.core.activations import Distances
from weber_mi.core.layers import primary_layers
from weber_mi.experiments.paper.geometry import h1_layers
from weber_mi.experiments.paper.statistics.geometry import Geometry
from weber_mi.stats.jackknife import Kept, half_width, pairs_among
from weber_mi.stats.mantel import spearman, spearman_interval, unit_ranks
from weber_mi.stats.scaling import differences, joint_r_squared, r_squared, standardise

ByLayer = Float[np.ndarray, " layer"]
Status = Literal["passed", "flagged", "inconclusive", "not_applicable"]

RATIO_TOLERANCE = 1.1
MIN_SINGLE_TOKENS = 12
NOUN_GATE = 0.85


@dataclass(frozen=True, eq=False)
class Control:
    """`layers` has a row for each measure and layer, with a 95% interval where there is one."""

    status: Status
    evidence: str
    layers: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)


def digit_boundary(numbers: Distances) -> Control:
    """Are two numbers further apart when their digit counts differ, at the same ratio?"""
    log_ratio = _log(numbers)
    digit_gap = differences(numbers.items["text"].str.len().to_numpy(float))
    # Each pair that crosses a boundary is matched with the pair of nearest ratio that doesn't.
    crossing = np.flatnonzero(digit_gap > 0)
    within = np.flatnonzero(digit_gap == 0)
    nearest = within[abs(log_ratio[crossing, None] - log_ratio[within]).round(12).argmin(axis=1)]
    is_close = abs(log_ratio[crossing] - log_ratio[nearest]) <= np.log(RATIO_TOLERANCE) + 1e-12
    across = numbers.euclidean[:, crossing[is_close]]
    matched = numbers.euclidean[:, nearest[is_close]]
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled_sd = np.sqrt((across.var(axis=1) + matched.var(axis=1)) / 2)
        cohens_d = (across - matched).mean(axis=1) / pooled_sd

    def shares(kept: Kept) -> Float[np.ndarray, "measure layer"]:
        """Compute the unique R² of the log and of digit count, and then their partial R²."""
        pairs = pairs_among(kept)
        observed = numbers.cosine[:, pairs]
        terms = np.stack([log_ratio, digit_gap])[:, pairs]
        of_the_other = np.stack([r_squared(observed, term) for term in terms[::-1]])
        unique = joint_r_squared(observed, terms) - of_the_other
        return np.vstack([unique, unique / np.maximum(1 - of_the_other, 1e-12)])

    count = len(numbers.items)
    estimates = shares(np.ones(count, bool))
    half = half_width(shares, count)
    bounded = np.stack([estimates, (estimates - half).clip(0), (estimates + half).clip(max=1)], 1)
    names = ["unique_r2_log", "unique_r2_digits", "partial_r2_log", "partial_r2_digits"]
    median_d = float(np.median(_primary(cohens_d)))
    unique_log, unique_digits, partial_log, partial_digits = _primary(estimates.T).mean(axis=0)
    return Control(
        _graded(median_d, passes=0.2, flags=0.5),
        f"Crossing a digit boundary increases distance by Cohen's d = {median_d:z.2f}. This uses "
        f"the {is_close.sum()} of {len(is_close)} pairs that have a control pair within 10% in "
        f"ratio. Log distance uniquely explains {unique_log:.0%} of the variance, and digit count "
        f"{unique_digits:.0%}. Their partial R² are {partial_log:.0%} and {partial_digits:.0%}.",
        _layers(cohens_d=cohens_d, **dict(zip(names, bounded, strict=True))),
    )


def single_token(numbers: Distances) -> Control:
    """Does the log fit change without the numbers that take several tokens?"""
    single = numbers.items["n_tokens"].to_numpy() == 1
    if single.all():
        return Control("not_applicable", "Every number is one token, so there is none to drop.")
    if single.sum() < MIN_SINGLE_TOKENS:
        count = f"{single.sum()} of {len(single)}"
        return Control("not_applicable", f"Only {count} numbers are one token: too few to refit.")
    pairs = pairs_among(single)
    log = _log(numbers)
    every = r_squared(numbers.cosine, log)
    kept = r_squared(numbers.cosine[:, pairs], log[pairs])
    change = float(np.abs(_primary(kept - every)).mean())
    return Control(
        _graded(change, passes=0.05, flags=0.1),
        f"On the {single.sum()} of {len(single)} numbers that are one token, the R² of the log "
        f"scale changes by {change:.3f}.",
        _layers(r2_all=every, r2_single_token=kept, r2_change=kept - every),
    )


def unit_boundary(at_unit: Distances, at_end: Distances) -> Control:
    """Is "120 seconds" nearer to "2 minutes" than to "60 seconds"?

    At the unit's own token the second pair shares a word and the first doesn't, so the full stop,
    which all share, decides.
    """
    n = len(at_unit.items) // 2
    measures: dict[str, ByLayer] = {}
    for place, distances in {"unit": at_unit, "end": at_end}.items():
        similar = 1 - np.stack([squareform(layer) for layer in distances.cosine])
        same = np.eye(n, dtype=bool)
        measures |= {
            f"equivalent_at_{place}": similar[:, :n, n:][:, same].mean(axis=1),
            f"same_unit_at_{place}": similar[:, :n, :n][:, ~same].mean(axis=1),
            f"neither_at_{place}": similar[:, :n, n:][:, ~same].mean(axis=1),
        }
    mean = {name: _primary(values).mean() for name, values in measures.items()}
    return Control(
        "passed" if mean["equivalent_at_end"] > mean["same_unit_at_end"] else "flagged",
        f"At the sentence's final token, cosine similarity is {mean['equivalent_at_end']:.3f} for "
        f"the same magnitude in different units. It is {mean['same_unit_at_end']:.3f} for "
        f"different magnitudes in the same unit, and {mean['neither_at_end']:.3f} where both "
        f"differ. At the unit's token, the three values are {mean['equivalent_at_unit']:.3f}, "
        f"{mean['same_unit_at_unit']:.3f} and {mean['neither_at_unit']:.3f}.",
        _layers(**measures),
    )


def dtype_agreement(fp16: Distances, bf16: Distances) -> Control:
    """Do FP16 and BF16 give the same RDMs?"""
    pearson = (standardise(fp16.cosine) * standardise(bf16.cosine)).sum(axis=1)
    rank = (unit_ranks(fp16.cosine) * unit_ranks(bf16.cosine)).sum(axis=1)
    worst_pearson = _primary(pearson).min()
    worst_rank = _primary(rank).min()
    return Control(
        "passed" if worst_pearson > 0.99 and worst_rank > 0.99 else "flagged",
        "At the worst primary layer, the FP16 and BF16 distance matrices correlate at Pearson r = "
        f"{worst_pearson:.4f} and Spearman rho = {worst_rank:.4f}. Both must be above 0.99.",
        _layers(pearson=pearson, spearman=rank),
    )


def match_nouns(frequencies: pd.DataFrame) -> pd.DataFrame:
    """Give each number its own noun, as near as can be in log-probability (Hungarian method).

    `frequencies` has text, logp and value, which is missing for a noun.
    """
    is_noun = frequencies["value"].isna()
    numbers = frequencies[~is_noun]
    nouns = frequencies[is_noun]
    gaps = np.abs(numbers["logp"].to_numpy()[:, None] - nouns["logp"].to_numpy())
    # Absolute gaps tie between orders of the same nouns. The tiny square prefers the sorted one.
    matched = nouns.iloc[linear_sum_assignment(gaps + 1e-6 * gaps**2)[1]].reset_index(drop=True)
    return matched.assign(value=numbers["value"].to_numpy(), number_logp=numbers["logp"].to_numpy())


def matched_nouns(nouns: Distances, numbers: Distances) -> Control:
    """Would words of the same frequencies show the same geometry?"""
    logp = nouns.items["logp"].to_numpy()
    wanted = nouns.items["number_logp"].to_numpy()
    match = float(spearman(logp, wanted))
    ours = _rho(nouns.cosine, _log(nouns))
    theirs = _rho(numbers.cosine, _log(numbers))
    meaning = _rho(nouns.cosine, nouns.cosine[0])
    frequency = _rho(nouns.cosine, differences(rankdata(logp)))
    noun_rho, _, noun_high = _primary(ours.T).mean(axis=0)
    number_rho, number_low, _ = _primary(theirs.T).mean(axis=0)
    evidence = (
        f"Nouns matched in frequency (Spearman {match:.2f}, mean gap "
        f"{np.abs(logp - wanted).mean():.2f} nats) correlate with the log scale at rho = "
        f"{noun_rho:z.2f}, against {number_rho:z.2f} for the numbers. The nouns' distances "
        f"correlate with meaning at rho = {_primary(meaning[0]).mean():z.2f} and with frequency "
        f"at rho = {_primary(frequency[0]).mean():z.2f}."
    )
    layers = _layers(nouns=ours, numbers=theirs, meaning=meaning, frequency=frequency)
    if not match > NOUN_GATE:
        return Control(
            "inconclusive",
            f"The frequency match is below the criterion of {NOUN_GATE}. {evidence}",
            layers,
        )
    return Control("passed" if noun_high < number_low else "flagged", evidence, layers)


def shuffled_magnitudes(shuffled: Distances) -> Control:
    """In new sentences, does geometry follow the number that is read, or the one before it?"""
    inserted = _rho(shuffled.cosine, _log(shuffled))
    slot = _rho(shuffled.cosine, differences(np.log(shuffled.items["slot_value"].to_numpy())))
    wins = _primary((inserted[0] > slot[0]) & (inserted[1] > 0))
    return Control(
        "passed" if wins.mean() > 0.5 else "flagged",
        "Numbers were shuffled across held-out sentences. The log scale has rho = "
        f"{_primary(inserted[0]).mean():z.2f} for the inserted number and "
        f"{_primary(slot[0]).mean():z.2f} for the number that it replaced. The inserted number "
        f"fits significantly better at {wins.sum()} of {len(wins)} primary layers.",
        _layers(inserted=inserted, slot=slot),
    )


def h1_again(geometry: Geometry) -> Control:
    """Does H1's rule hold for another spelling, or at another token?"""
    count = h1_layers(geometry.table).xs("cosine", level="metric").iloc[0]
    cosine = geometry.table.query("metric == 'cosine'")
    log, linear = (
        cosine.loc[cosine["account"] == account, ["rho", "rho_low", "rho_high"]].to_numpy().T
        for account in ("log", "linear")
    )
    return Control(
        "passed" if count["passing"] > count["layers"] / 2 else "flagged",
        f"A log scale fits better than a linear one at {count['passing']} of {count['layers']} "
        f"primary layers. Mean rho is {_primary(log[0]).mean():z.2f} for log and "
        f"{_primary(linear[0]).mean():z.2f} for linear.",
        _layers(log=log, linear=linear),
    )


def _log(distances: Distances) -> Float[np.ndarray, " pair"]:
    return differences(np.log(distances.values))


def _rho(
    observed: Float[np.ndarray, "layer pair"], predicted: Float[np.ndarray, " pair"]
) -> Float[np.ndarray, "3 layer"]:
    """Compute each layer's Spearman rho, and the low and the high end of its interval."""
    return np.stack([spearman(observed, predicted), *spearman_interval(observed, predicted)])


def _primary(by_layer: Float[np.ndarray, "layer *rest"]) -> Float[np.ndarray, "primary *rest"]:
    return by_layer[primary_layers(len(by_layer) - 1)]


def _graded(value: float, *, passes: float, flags: float) -> Status:
    if value < passes:
        return "passed"
    return "flagged" if value > flags else "inconclusive"


def _layers(**measures: ByLayer | Float[np.ndarray, "3 layer"]) -> pd.DataFrame:
    parts = []
    for name, values in measures.items():
        table = pd.DataFrame(np.atleast_2d(values).T).reindex(columns=range(3))
        table.columns = ["value", "value_low", "value_high"]
        table.insert(0, "primary", table.index.isin(primary_layers(len(table) - 1)))
        parts.append(table.rename_axis("layer").reset_index().assign(measure=name))
    return pd.concat(parts, ignore_index=True)
