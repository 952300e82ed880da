"""The pairs of a comparison map: a band round the diagonal, far pairs, and perhaps all the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from weber_mi.core.errors import InputError
from weber_mi.stimuli.comparisons import WORD, Comparisons
from weber_mi.stimuli.designs import MOST_PAIRS

Values = Iterable[float] | Mapping[str, float]
FAR, FARTHEST = 3, 50
"""A pair is far above the first of these ratios. A sample goes up to the second."""
MOST_VALUES = 1500
_FAR_SHARE = 0.1


def map_operands(task: Comparisons, values: Values | None) -> pd.DataFrame:
    """The `text` and `value` of a map's operands, from small to large."""
    if values is None:
        own = task.operands[task.operands["format"] != "decimals"]
        values = dict(zip(own["text"], own["value"], strict=True))
        if own["text"].str.isdigit().all() and np.ptp(own["value"]) < MOST_VALUES:
            values = range(int(own["value"].min()), int(own["value"].max()) + 1)
    if not isinstance(values, Mapping):
        values = {np.format_float_positional(value, trim="-"): value for value in values}
    if not 2 <= len(values) <= MOST_VALUES or not all(0 < v < np.inf for v in values.values()):
        raise InputError(f"A map needs 2 to {MOST_VALUES:,} different `values`, all above zero.")
    table = pd.DataFrame({"text": list(values), "value": np.array([*values.values()], float)})
    return table.sort_values("value", kind="stable", ignore_index=True)


def ladders(low: int, high: int, count: int, rng: np.random.Generator) -> list[int]:
    """About `count` whole numbers, in groups of four close ones that lie evenly on a log scale.

    A pass over a first operand scores every second one, so pairs that share operands are cheap.
    """
    groups = max(count // 4, 1)
    first = np.floor(low * (high / low) ** ((np.arange(groups) + rng.random(groups)) / groups))
    widest = np.stack([np.ones(groups), 2 + 0.05 * first, 3 + 0.2 * first], axis=1)
    gaps = np.round(widest ** rng.random((groups, 3)))
    values = np.c_[first, first[:, None] + rng.permuted(gaps, axis=1).cumsum(axis=1)]
    return np.unique(values[values <= high]).astype(int).tolist()


def map_pairs(values: Float[np.ndarray, " value"], count: int, seed: int) -> pd.DataFrame:
    """Every pair of rising values, as the indices `smaller` and `larger`, with its `part`.

    `count` of them are a sample that is spread evenly over ln size and ln difference: the "band"
    and, for a tenth, the "far" pairs. The others are the "rest".
    """
    if not 1 <= count <= MOST_PAIRS:
        raise InputError(f"`pairs` must be between 1 and {MOST_PAIRS:,}.")
    smaller, larger = np.triu_indices(len(values), 1)
    pairs = pd.DataFrame({"smaller": smaller, "larger": larger})[values[smaller] < values[larger]]
    pairs = pairs.sample(frac=1, random_state=seed)
    low, high = values[pairs["smaller"]], values[pairs["larger"]]
    cells = [np.floor(np.log2(x)) for x in (np.sqrt(low * high), high - low)]
    turn = pairs.groupby([*cells, high / low > FAR]).cumcount()
    near, beyond = turn[high / low <= FAR], turn[(high / low > FAR) & (high / low <= FARTHEST)]
    far = beyond.nsmallest(max(int(_FAR_SHARE * count), count - len(near)))
    band = near.nsmallest(count - len(far))
    part = np.select(
        [pairs.index.isin(band.index), pairs.index.isin(far.index)], ["band", "far"], "rest"
    )
    return pairs.assign(part=part).sort_index().reset_index(drop=True)


def on_pairs(task: Comparisons, operands: pd.DataFrame, pairs: pd.DataFrame) -> Comparisons:
    """A likelihood task's one template with those pairs of `operands`, each in both orders."""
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
    """What stands before, between and after the two operands."""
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
