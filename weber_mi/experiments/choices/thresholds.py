"""The threshold at each size, and the map of accuracy by size and ratio."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from weber_mi.core.estimate import Estimate
from weber_mi.experiments.choices.errors import accuracy, fitted, interval, is_faultless, step
from weber_mi.experiments.choices.weber_fraction import WIDEST_INTERVAL
from weber_mi.stats.single_index import Vector

CRITERIA = (0.75, 0.85, 0.9, 0.95)
_MOST_BANDS, _JUDGEMENTS_PER_BAND = 6, 150
CELLS_PER_DECADE = 4
_BELOW_ONE_STEP = "below one step"
_TOO_WIDE = f"its interval spans more than a factor of {WIDEST_INTERVAL}"


def thresholds(pairs: pd.DataFrame, k: float) -> pd.DataFrame:
    """A row for each band of sizes among some `near_pairs`.

    The bands share the psychometric function's steepness and lapses, and each has a scale of its
    own, which grows within it by the power `k`. The `criterion` is the lowest that the most bands
    cross among their tested differences.
    """
    size = np.log(pairs["size"].to_numpy())
    band = _bands(
        size, min(int(pairs["judgements"].sum()) // _JUDGEMENTS_PER_BAND, len(pairs) // 2)
    )
    bands = [part for _, part in pairs.groupby(band)]
    table = pd.DataFrame(
        {"size": np.exp(np.log(part["size"]).mean())}
        | {"size_from": part["size"].min(), "size_to": part["size"].max()}
        | {"pairs": len(part), "accuracy": accuracy(part)}
        for part in bands
    )
    within = size - np.log(table["size"].to_numpy())[band]
    centres = np.eye(len(bands))
    fit = fitted(pairs, centres[band], k * within)
    least, most = (pairs.groupby(band)["difference"].agg(end).to_numpy() for end in ("min", "max"))

    def crossings(criterion: float) -> int:
        differences = np.exp([fit.log_threshold(at, criterion)[0] for at in centres])
        return int(np.sum((least <= differences) & (differences <= most)))

    reached = [level for level in CRITERIA if level < 1 - fit.lapse / 2]
    if not reached:
        return pd.DataFrame()
    criterion = CRITERIA[0] if is_faultless(pairs) else max(reached, key=crossings)
    rows = []
    for at, part, size_there in zip(centres, bands, table["size"], strict=True):
        logs = interval(*fit.log_threshold(at, criterion), fit, pairs)
        threshold, note = _within_the_data(logs, part)
        fraction = Estimate(
            *np.divide([threshold.value, threshold.low, threshold.high], size_there)
        )
        if fraction.high > WIDEST_INTERVAL * fraction.low:
            fraction, note = Estimate(np.nan), _TOO_WIDE
        rows.append(
            threshold.columns("threshold")
            | fraction.columns("fraction")
            | {"below_one_step": note == _BELOW_ONE_STEP, "note": note}
        )
    return table.assign(criterion=criterion).join(pd.DataFrame(rows))


def _bands(size: Vector, count: int) -> Int[np.ndarray, " n"]:
    """Each pair's band: its cluster, as about a lab's standard, or else an even share."""
    rising = np.unique(size)
    starts = rising[1:][np.diff(rising) > np.ptp(size) / (2 * _MOST_BANDS)]
    if not 2 <= len(starts) < _MOST_BANDS:
        starts = np.linspace(rising[0], rising[-1], min(max(count, 2), _MOST_BANDS) + 1)[1:-1]
    return np.unique(np.searchsorted(starts, size, "right"), return_inverse=True)[1]


def _within_the_data(logs: Estimate, pairs: pd.DataFrame) -> tuple[Estimate, str]:
    """A band's threshold as a difference, unless it is extrapolated or too vague to draw."""
    least, most, none = pairs["difference"].min(), pairs["difference"].max(), Estimate(np.nan)
    if logs.value < np.log(least) or accuracy(pairs) == 1:
        return none, _BELOW_ONE_STEP if least == step(pairs) else "below the tested differences"
    if logs.value > np.log(most):
        return none, "above the tested differences"
    if not logs.high - logs.low < np.log(WIDEST_INTERVAL**2):
        return none, _TOO_WIDE
    return Estimate(*np.exp([logs.value, logs.low, logs.high]).tolist()), ""


def error_map(pairs: pd.DataFrame) -> pd.DataFrame:
    """Accuracy in cells of the `smaller` value and of how much larger the other is, in `percent`.

    Each cell is named by its lower edges, which lie evenly on log scales.
    """
    edges = {"smaller": pairs["low"], "percent": 100 * (pairs["ratio"] - 1)}
    for name, values in edges.items():
        edges[name] = 10 ** (
            np.floor(CELLS_PER_DECADE * np.log10(values) + 1e-9) / CELLS_PER_DECADE
        )
    counts = pd.DataFrame(edges).assign(
        judgements=pairs["judgements"], accuracy=pairs["judgements"] * pairs["correct"]
    )
    cells = counts.groupby(list(edges), as_index=False).sum()
    return cells.assign(accuracy=cells["accuracy"] / cells["judgements"])
