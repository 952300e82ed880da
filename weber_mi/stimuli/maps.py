"""The pairs of a comparison map: a band round the diagonal, far pairs, and perhaps all the rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from weber_mi.core.errors import InputError
from weber_mi.files.numbers import as_text
from weber_mi.stimuli.comparisons import WORD, Comparisons
from weber_mi.stimuli.designs import MOST_PAIRS

Values = Iterable[float] | Mapping[str, float]
Sample = int | Sequence[tuple[float, float]]
FAR = 3
"""A pair is far above this ratio."""
FARTHEST = 50
"""A map's sample goes up to this ratio."""
MOST_VALUES = 1500
_FAR_SHARE = 0.1


def map_operands(task: Comparisons, values: Values | None) -> pd.DataFrame:
    """Return the `text` and `value` of a map's operands, from small to large."""
    if values is None:
        own = task.operands[task.operands["format"] != "decimals"]
        values = dict(zip(own["text"], own["value"], strict=True))
        if own["text"].str.isdigit().all() and np.ptp(own["value"]) < MOST_VALUES:
            values = range(int(own["value"].min()), int(own["value"].max()) + 1)
    limits = f"A map needs 2 to {MOST_VALUES:,} different `values`, all above zero."
    if not isinstance(values, Mapping):
        # A list may repeat its values, so it may be longer than the limit, though not without end.
        listed = list(islice(values, MOST_PAIRS + 1))
        if len(listed) > MOST_PAIRS or len(set(listed)) > MOST_VALUES:
            raise InputError(limits)
        values = {text: float(text) for text in map(as_text, set(listed))}
    if not 2 <= len(values) <= MOST_VALUES or not all(0 < v < np.inf for v in values.values()):
        raise InputError(limits)
    table = pd.DataFrame({"text": list(values), "value": np.array([*values.values()], float)})
    return table.sort_values("value", kind="stable", ignore_index=True)


def ladders(low: int, high: int, count: int, rng: np.random.Generator) -> list[int]:
    """Draw about `count` whole numbers, in groups of four close ones that lie evenly in ln size.

    A pass over a first operand scores all the second ones, so pairs that share operands are cheap.
    """
    groups = max(count // 4, 1)
    first = np.floor(low * (high / low) ** ((np.arange(groups) + rng.random(groups)) / groups))
    # A group's three gaps are log-uniform: 1, up to about 5%, and up to about 20%.
    widest = np.stack([np.ones(groups), 2 + 0.05 * first, 3 + 0.2 * first], axis=1)
    gaps = np.round(widest ** rng.random((groups, 3)))
    values = np.c_[first, first[:, None] + rng.permuted(gaps, axis=1).cumsum(axis=1)]
    return np.unique(values[values <= high]).astype(int).tolist()


def map_pairs(values: Float[np.ndarray, " value"], sample: Sample, seed: int) -> pd.DataFrame:
    """List every pair of rising values, as the indices `smaller` and `larger`, with its `part`.

    The `sample` is a count of pairs, which are spread evenly over ln size and ln difference, or the
    pairs themselves. Its part is "band" or, above a ratio of `FAR`, "far". Others are the "rest".
    """
    smaller, larger = np.triu_indices(len(values), 1)
    pairs = pd.DataFrame({"smaller": smaller, "larger": larger})[values[smaller] < values[larger]]
    pairs = pairs.assign(low=values[pairs["smaller"]], high=values[pairs["larger"]])
    if isinstance(sample, Integral):
        sampled = _spread_evenly(pairs, int(sample), seed)
    else:
        sampled = _listed(pairs, sample)
    part = np.where(pairs["high"] / pairs["low"] > FAR, "far", "band")
    part = np.where(pairs.index.isin(sampled), part, "rest")
    return pairs[["smaller", "larger"]].assign(part=part).reset_index(drop=True)


def _spread_evenly(pairs: pd.DataFrame, count: int, seed: int) -> pd.Index:
    """Take pairs from each octave of size and of difference in turn. A tenth are far ones."""
    if not 1 <= count <= MOST_PAIRS:
        raise InputError(f"`pairs` must be between 1 and {MOST_PAIRS:,}.")
    pairs = pairs.sample(frac=1, random_state=seed)
    ratio = pairs["high"] / pairs["low"]
    if not (ratio <= FARTHEST).any():
        raise InputError(
            f"A map samples pairs up to a ratio of {FARTHEST}, and these `values` have none. Give "
            "closer values, or list the pairs themselves as `pairs`."
        )
    size_octave = np.floor(np.log2(np.sqrt(pairs["low"] * pairs["high"])))
    difference_octave = np.floor(np.log2(pairs["high"] - pairs["low"]))
    # A pair's turn is its rank within its cell, so taking the lowest turns goes round the cells.
    turn = pairs.groupby([size_octave, difference_octave, ratio > FAR]).cumcount()
    near = turn[ratio <= FAR]
    beyond = turn[(ratio > FAR) & (ratio <= FARTHEST)]
    far = beyond.nsmallest(max(int(_FAR_SHARE * count), count - len(near)))
    return far.index.union(near.nsmallest(count - len(far)).index)


def _listed(pairs: pd.DataFrame, listed: Any) -> pd.Index:
    """Find pairs of values, given in either order, among all the pairs."""
    try:
        wanted = {(float(as_text(min(a, b))), float(as_text(max(a, b)))) for a, b in listed}
    except (TypeError, ValueError):
        raise InputError("`pairs` must be a whole number, or a list of pairs of values.") from None
    if not 1 <= len(wanted) <= MOST_PAIRS:
        raise InputError(f"`pairs` must list between 1 and {MOST_PAIRS:,} pairs.")
    written = {value: float(as_text(value)) for value in {*pairs["low"], *pairs["high"]}}
    known = pd.MultiIndex.from_arrays([pairs["low"].map(written), pairs["high"].map(written)])
    is_wanted = known.isin(wanted)
    if strays := sorted(wanted - set(known[is_wanted])):
        raise InputError(f"The pair {strays[0]} is not of two different `values`. Add or drop it.")
    return pairs.index[is_wanted]


def on_pairs(task: Comparisons, operands: pd.DataFrame, pairs: pd.DataFrame) -> Comparisons:
    """Fill a likelihood task's one template with those pairs of `operands`, each in both orders."""
    before, between, after = _template(task)
    both: Int[np.ndarray, "pair 2"] = pairs[["smaller", "larger"]].to_numpy()
    a, b = (operands.iloc[i.ravel()].reset_index(drop=True) for i in (both, both[:, ::-1]))
    smaller = np.minimum(a["value"], b["value"])
    end = len(before) + a["text"].str.len()
    word_at = before.index(WORD) if WORD in before else end + between.index(WORD)
    first = task.table.iloc[np.zeros(len(a), int)].reset_index(drop=True)
    table = first.drop(columns=list(first.filter(like="covariate_"))).assign(
        pair=np.arange(len(a)) // 2,
        order=np.arange(len(a)) % 2,
        baseline=smaller,
        ratio=np.maximum(a["value"], b["value"]) / smaller,
        **dict.fromkeys(["format", "format_a", "format_b"], "digits"),
        text_a=a["text"],
        value_a=a["value"],
        text_b=b["text"],
        value_b=b["value"],
        prompt=before + a["text"] + between + b["text"] + after,
        start=len(before),
        end=end,
        start_b=end + len(between),
        end_b=end + len(between) + b["text"].str.len(),
        word_at=word_at,
        key=np.where(a["value"] > b["value"], "A", "B"),
        part=pairs["part"].to_numpy().repeat(2),
    )
    return replace(task, table=table, operands=operands.assign(format="digits"))


def _template(task: Comparisons) -> tuple[str, str, str]:
    """Return what stands before, between and after the two operands."""
    if not task.likelihood:
        raise InputError(
            "A map needs a likelihood task, whose template has a {word}. For any other kind, "
            "use lm.choose."
        )
    templates = {
        (row.prompt[: row.start], row.prompt[row.end : row.start_b], row.prompt[row.end_b :])
        for row in task.table.itertuples()
    }
    if len(templates) != 1:
        raise InputError(f"A map is of one template, and this task has {len(templates)}. Keep one.")
    return templates.pop()
