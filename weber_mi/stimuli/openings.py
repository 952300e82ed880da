"""The sentences in which a model's own frequency of each magnitude is measured."""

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
BY_SENTENCE = "frequency_in_"
"""Begins the name of each column that holds one sentence's log-probabilities."""


def endings(items: pd.DataFrame) -> list[str]:
    """What follows an opening. The full stop keeps "1" from counting all that begins with it."""
    return [f" {text}." for text in items["text"]]


def with_frequencies(items: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """The items with the columns of a `frequency_table`. An item that it lacks gets none."""
    known = table.drop_duplicates("text").set_index("text")
    columns = ["frequency", *known.filter(like=BY_SENTENCE)]
    own = items.drop(columns=items.filter(like=BY_SENTENCE).columns)
    return own.assign(**{name: items["text"].map(known[name]) for name in columns})


def frequency_table(items: pd.DataFrame, logp: Float[np.ndarray, "sentence item"]) -> pd.DataFrame:
    """Each item's `text`, `value` and mean `frequency`, and then its frequency in each sentence."""
    by_sentence = {f"{BY_SENTENCE}{number}": row for number, row in enumerate(logp, 1)}
    return items.filter(["text", "value"]).assign(frequency=logp.mean(axis=0), **by_sentence)
