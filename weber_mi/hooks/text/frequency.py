"""How often the model expects each magnitude."""

import pandas as pd

from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.hooks.text.scoring import Query, score
from weber_mi.stimuli.openings import OPENINGS, endings, frequency_table


def frequency(executor: Executor, encoder: Encoder, items: pd.DataFrame) -> pd.DataFrame:
    """Each item's log-probability after each of the `OPENINGS`, and the mean of those."""
    options = [[ending] for ending in endings(items)]
    queries = [Query.encode(encoder, encoder.encode(opening), options) for opening in OPENINGS]
    return frequency_table(items, score(executor, queries).logp)
