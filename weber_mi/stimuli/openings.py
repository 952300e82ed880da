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
_STORY = (
    "The committee met in the old library, and went through the accounts line by line.",
    "Last spring it had paid for 35 chairs, six tables and two hundred and forty books.",
    "Some members thought that this was too much, and asked the treasurer to explain.",
    "She said that prices had risen by 12 percent, and that 700 readers had joined since then.",
    "After a long debate, which ran on well into the evening, they agreed on a new budget.",
    "The minutes list ninety items, then three more, then 518 letters from the public.",
)
_ENDINGS = ("The total came to", "Then they counted", "One of them said:", "That leaves", "and")
CONTEXTS = (
    *OPENINGS, "We ordered", "The price went up by", "He waited", "A group of", "The team scored",
    "The report, which came out on Monday, lists", "When I looked the next morning, there were",
    "It weighs", "Nobody expected the bill to come to", "The village lies within", "It lasted",
    "Yesterday was a long day. I read", "Our estimate is between that and", "The recipe calls for",
    "In the end they sold",
    # A model mixes earlier numbers into a later one's activation, so these have some of each size.
    "It went from 3 to", "The rate moved from 640 to", "Between twelve and", "Either 85 or",
    "We had two hundred, and later", "He bought seven pens and", "Of the 450 guests, just",
    "The scores were 9, 17, 31,", "I counted 820, then 310, then 95, then",
    "They caught sixty fish, then eight hundred and two fish, then", "Compare 26 with",
    "In 1987 the school had 150 pupils and", "One box held five, the next twenty-one, the last",
    "Add 4 to 2 and then", "It was nine hundred and ten last year and is now",
    # An activation also changes with its position, so these run to about 120 tokens.
    *(
        f"{' '.join(_STORY[start:end])} {_ENDINGS[(start + end) % len(_ENDINGS)]}"
        for start, end in ((0, 1), (1, 2), (0, 2), (3, 5), (1, 4), (3, 6), (0, 4), (1, 6), (0, 6))
    ),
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
