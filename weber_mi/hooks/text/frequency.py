"""Estimate word frequencies from a model's own probabilities."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.text.encoding import Encoder
from weber_mi.hooks.text.scoring import Query, score
from weber_mi.stimuli.openings import FEW_OPENINGS, OPENINGS, frequency_table, with_frequencies


def frequency(
    executor: Executor,
    encoder: Encoder,
    items: pd.DataFrame,
    openings: Sequence[str] = OPENINGS,
    ending: str = ".",
) -> pd.DataFrame:
    """Score each item's log-probability after each opening, and average over the openings.

    The `ending` keeps "1" from being credited with every numeral that begins with it.
    """
    options = [[f" {text}{ending}"] for text in items["text"]]
    queries = [Query.encode(encoder, encoder.encode(opening), options) for opening in openings]
    return frequency_table(items, score(executor, queries).logp)


def with_own_frequencies(executor: Executor, encoder: Encoder, items: pd.DataFrame) -> pd.DataFrame:
    """Add the model's own frequency estimates to captured items, as the default control.

    Items stay as they are if they have a `frequency`, or if this model can't estimate one. Number
    words get none, since their scale is not judged.
    """
    if "frequency" in items or executor.kind != "decoder":
        return items
    judged = items[items["format"] == "digits"] if "format" in items else items
    try:
        table = frequency(executor, encoder, judged, FEW_OPENINGS)
    except InputError:
        # The tokenizer or the context window of a toy model may not hold the openings.
        return items
    return with_frequencies(items, table) if np.isfinite(table["frequency"]).all() else items
