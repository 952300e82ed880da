"""Frequency as a control: the sentences in which it is estimated, and the tables that hold it."""

from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd
from jaxtyping import Float

OPENINGS = (
    "It was about", "We need", "The answer is", "Only", "She found",
    "Up to", "The total was", "They have", "More than", "That makes",
)  # fmt: skip
"""Each favours some magnitudes for reasons of its own, so one alone is a poor estimate."""
FEW_OPENINGS = OPENINGS[:4]
"""Those of a quick run, and of the estimate that comes with captured activations."""
CONTEXTS = (
    *OPENINGS, "We ordered", "The price went up by", "He waited", "A group of", "The team scored",
    "The report, which came out on Monday, lists", "When I looked the next morning, there were",
    "It weighs", "Nobody expected the bill to come to", "The village lies within", "It lasted",
    "Yesterday was a long day. I read", "Our estimate is between that and", "The recipe calls for",
    "In the end they sold",
)  # fmt: skip
"""Varied beginnings, from which a linear probe learns to ignore what precedes a magnitude."""
BY_SENTENCE = "frequency_in_"
"""Begins the name of each column that holds one sentence's log-probabilities."""


def with_frequencies(items: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of a `frequency_table` to some items. An item that it lacks gets none."""
    known = table.drop_duplicates("text").set_index("text")
    columns = ["frequency", *known.filter(like=BY_SENTENCE)]
    own = items.drop(columns=items.filter(like=BY_SENTENCE).columns)
    return own.assign(**{name: items["text"].map(known[name]) for name in columns})


def frequency_table(items: pd.DataFrame, logp: Float[np.ndarray, "sentence item"]) -> pd.DataFrame:
    """Tabulate each item's `text`, `value`, mean `frequency` and frequency in each sentence."""
    by_sentence = {f"{BY_SENTENCE}{number}": row for number, row in enumerate(logp, 1)}
    return items.filter(["text", "value"]).assign(frequency=logp.mean(axis=0), **by_sentence)


def has_frequencies(items: pd.DataFrame) -> bool:
    return "frequency" in items and bool(items["frequency"].notna().any())


def shipped_frequencies(texts: pd.Series) -> pd.DataFrame | None:
    """Look up GPT-2's `frequency_table` of plain numerals, or None if any text is not in it."""
    known = _numeral_frequencies()
    numerals = texts.str.replace("1,000", "1000")
    if not numerals.isin(known.index).all():
        return None
    return frequency_table(texts.to_frame("text"), known.loc[numerals].to_numpy().T)


@cache
def _numeral_frequencies() -> pd.DataFrame:
    """Read the log-probabilities of 0 to 1000, which benchmarks/numeral_frequencies.py writes."""
    with files("weber_mi.stimuli").joinpath("numeral_frequencies.csv").open() as file:
        return pd.read_csv(file, dtype={"text": str}).set_index("text")
