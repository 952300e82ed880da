"""Trials that were run elsewhere: through an API, say, or on people."""

from pathlib import Path

import numpy as np
import pandas as pd

from weber_mi.analyses.trials import clusters
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Trials
from weber_mi.files.tables import Table, frame_table, read_table
from weber_mi.stimuli.designs import plain
from weber_mi.stimuli.pairs import cells

_NEEDED = {"value_a": (), "value_b": ()}
_OPTIONAL = dict.fromkeys(("logp_a", "logp_b", "text_a", "text_b", "task", "asks"), ()) | {
    "choice": ("response", "answer"),
    "observer": ("subject", "participant"),
}
_CHOICES = {"a": "A", "first": "A", "left": "A", "b": "B", "second": "B", "right": "B"}
_NEVER = -30.0
"""The log-probability that stands for an option that was not chosen."""


def read_trials(
    source: str | Path | pd.DataFrame, *, domain: str = "imported"
) -> dict[str, Trials]:
    """Each task and observer apart, since neither may be pooled.

    The columns are value_a, value_b, and either choice (A or B) or logp_a and logp_b. There may be
    text_a, text_b, task, observer, and asks (larger, the default, or smaller).
    """
    given = (
        frame_table(source, _NEEDED, _OPTIONAL)
        if isinstance(source, pd.DataFrame)
        else read_table(Path(source), _NEEDED, _OPTIONAL)
    )
    table = pd.DataFrame({name: given.numbers(name) for name in _NEEDED} | _scores(given))
    for place in np.array(given.places)[table["value_a"] == table["value_b"]][:1]:
        raise InputError(f"{place}: the two values are equal, so no answer is right. Drop it.")
    for side in "ab":
        shown = table[f"value_{side}"].map("{:.15g}".format)
        table[f"text_{side}"] = given.texts(f"text_{side}") if f"text_{side}" in given else shown
    labels = [given.texts(name) for name in ("task", "observer") if name in given]
    names = [" ".join(each).strip().replace("/", "-") for each in zip(*labels, strict=True)]
    table["task"] = [plain(name) or "comparison" for name in names] or "comparison"
    table["favours"] = _coded(given, "asks", {"larger": 1, "smaller": -1}) if "asks" in given else 1
    table["task"] += np.where((table["favours"] < 0) & (table["favours"] > 0).any(), " smaller", "")
    tasks = table.assign(domain=domain).groupby("task", sort=False)
    return {name: _trials(part.reset_index(drop=True)) for name, part in tasks}


def _scores(given: Table) -> dict[str, object]:
    if "logp_a" in given and "logp_b" in given:
        scores = {name: np.array(given.numbers(name)) for name in ("logp_a", "logp_b")}
        if max(each.max() for each in scores.values()) > 1e-6:
            raise InputError(
                f"{given.places[0]} and on: log-probabilities are never above zero. Take the log "
                "of probabilities, or the log-softmax of logits."
            )
        return {**scores}
    if "choice" not in given:
        raise InputError("The trials have no answers. Add a column choice, or logp_a and logp_b.")
    first = np.array(_coded(given, "choice", _CHOICES)) == "A"
    return {"logp_a": _NEVER * ~first, "logp_b": _NEVER * first}


def _coded(given: Table, column: str, codes: dict) -> list:
    for text, place in zip(given.texts(column), given.places, strict=True):
        if text.lower() not in codes:
            raise InputError(
                f"{place}: {text!r} is no {column}. Write one of {', '.join(codes)}, or drop it."
            )
    return [codes[text.lower()] for text in given.texts(column)]


def _trials(table: pd.DataFrame) -> Trials:
    a, b, says_a = table["value_a"], table["value_b"], table["logp_a"] > table["logp_b"]
    nominal = cells(a, b) if min(a.min(), b.min()) > 0 else {"baseline": np.nan, "ratio": np.nan}
    # A repeat is new evidence only from an observer who may answer it differently.
    noisy = says_a.groupby([table["text_a"], table["text_b"]]).nunique().max() > 1
    pair = np.arange(len(table)) if noisy else clusters(table)
    unknown = {
        "option_mass": np.nan,
        "entropy": np.nan,
        "valid": pd.array([None] * len(a), "boolean"),
    }
    return Trials(
        table.assign(**nominal, **unknown, pair=pair, cluster=pair, chance=0.5).assign(
            key=np.where(table["favours"] * (a - b) > 0, "A", "B"),
            **dict.fromkeys(("format", "format_a", "format_b"), "as given"),
        )
    )
