"""Trials that were run elsewhere: through an API, say, or on people."""

import warnings
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from weber_mi.analyses.trials import clusters
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Trials
from weber_mi.files.numbers import numbers
from weber_mi.files.tables import Table, frame_table, read_table
from weber_mi.stimuli.designs import plain
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.pairs import cells

_NEEDED = {"value_a": (), "value_b": ()}
_APART = ("model", "domain", "condition", "observer")
_OPTIONAL = dict.fromkeys(("logp_a", "logp_b", "text_a", "text_b", "asks", "task", *_APART), ()) | {
    "choice": ("response", "chosen"),
    "observer": [
        name + end for name in ("observer", "subject", "participant") for end in ("", "id")
    ],
}
_CHOICES = {"a": "A", "first": "A", "left": "A", "b": "B", "second": "B", "right": "B"}
_OFTEN = 1 / 3
_NEVER = -30.0
"""The log-probability that stands for an option that was not chosen."""


def read_trials(
    source: str | Path | pd.DataFrame, *, domain: str | Domain = "imported"
) -> dict[str, Trials]:
    """By "domain/task". Each model, domain, condition and observer becomes a domain of its own.

    The columns are value_a, value_b, and either choice (A or B) or logp_a and logp_b. There may be
    those four, task, text_a, text_b, and asks (larger, the default, or smaller). `domain` is a name
    or a `Domain`, whose scales then hold.
    """
    given = (
        frame_table(source, _NEEDED, _OPTIONAL)
        if isinstance(source, pd.DataFrame)
        else read_table(Path(source), _NEEDED, _OPTIONAL)
    )
    a, b = np.reshape(given.numbers(*_NEEDED), (2, -1))
    table = pd.DataFrame({"value_a": a, "value_b": b, **_scores(given)})
    for side in "ab":
        shown = table[f"value_{side}"].map("{:.15g}".format)
        table[f"text_{side}"] = given.texts(f"text_{side}") if f"text_{side}" in given else shown
    table["domain"] = domain if isinstance(domain, str) else domain.name
    for labels in (_labels(given, name) for name in _APART if name in given):
        table["domain"] += [f" {label}" for label in labels] if len(set(labels)) > 1 else ""
    table["favours"] = _coded(given, "asks", {"larger": 1, "smaller": -1}) if "asks" in given else 1
    table["task"] = (
        [x or "comparison" for x in _labels(given, "task")] if "task" in given else "comparison"
    )
    table["task"] += np.where(table["favours"] < 0, " smaller", "")
    if (a == b).all():
        raise InputError("The two values are equal in every trial. Check the columns.")
    if equal := int((a == b).sum()):
        warnings.warn(
            f"{equal} trials with equal values, and so no key, are left out.", stacklevel=2
        )
    ratios = isinstance(domain, str) or "log" in domain.tested
    tasks = (
        table[a != b]
        .sort_values("favours", ascending=False, kind="stable")
        .groupby(["domain", "task"], sort=False)
    )
    return {"/".join(key): _trials(part.reset_index(drop=True), ratios) for key, part in tasks}


def _scores(given: Table) -> dict[str, np.ndarray]:
    first = np.array(_coded(given, "choice", _CHOICES)) == "A" if "choice" in given else None
    if not ("logp_a" in given and "logp_b" in given):
        if first is None:
            raise InputError("The trials have no answers. Add choice, or logp_a and logp_b.")
        return {"logp_a": _NEVER * ~first, "logp_b": _NEVER * first}
    typed = given.columns["logp_a"] + given.columns["logp_b"]
    finite = [
        c._replace(number=-1e4) if c.text.lower() in ("-inf", "-infinity") else c for c in typed
    ]
    a, b = np.reshape(numbers(finite, delimiter=given.delimiter), (2, -1))
    if max(a.max(), b.max()) > 1e-6:
        raise InputError(
            f"{given.places[0]} and on: log-probabilities are never above zero. Take the log of "
            "probabilities, or the log-softmax of logits."
        )
    for place in [] if first is None else np.array(given.places)[(first != (a > b)) & (a != b)]:
        raise InputError(
            f"{place}: the choice is not the likelier option. Keep one kind of column."
        )
    return {"logp_a": a, "logp_b": b}


def _labels(given: Table, column: str) -> list[str]:
    """A slip such as "Ann" for "ann" would split one observer's trials in two."""
    spelt: dict[str, str] = {}
    for text, place in zip(given.texts(column), given.places, strict=True):
        first = spelt.setdefault(normalize("NFKC", plain(text)).casefold().rstrip("."), text)
        if first != text or ("" in spelt and len(spelt) > 1):
            fault = f"{text!r} is nearly {first!r}" if first != text else "some rows have none"
            raise InputError(f"{place}, {column}: {fault}. Write each in one way, in every row.")
    return [text.replace("/", "-") for text in given.texts(column)]


def _coded(given: Table, column: str, codes: dict) -> list:
    for text, place in zip(given.texts(column), given.places, strict=True):
        if text.lower() not in codes:
            raise InputError(
                f"{place}: {text!r} is no {column}. Write one of {', '.join(codes)}, or drop it."
            )
    return [codes[text.lower()] for text in given.texts(column)]


def _trials(table: pd.DataFrame, ratios: bool) -> Trials:
    a, b, says_a = table["value_a"], table["value_b"], table["logp_a"] > table["logp_b"]
    nominal = (
        cells(a, b)
        if ratios and min(a.min(), b.min()) > 0
        else {"baseline": np.nan, "ratio": np.nan}
    )
    # A repeat is new evidence only from an observer who often answers it differently.
    prompts = says_a.groupby([table["text_a"], table["text_b"]])
    noisy = (prompts.nunique() > 1)[prompts.size() > 1].mean() >= _OFTEN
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
