"""How often the model expects each magnitude."""

import pandas as pd

from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.hooks.text.scoring import Query, score


def frequency(executor: Executor, encoder: Encoder, items: pd.DataFrame) -> pd.DataFrame:
    """Each item's `text`, `value` and `frequency`."""
    options = [[f" {text}."] for text in items["text"]]
    query = Query.encode(encoder, encoder.encode("It was about"), options)
    return items[["text", "value"]].assign(frequency=score(executor, [query]).logp[0])
