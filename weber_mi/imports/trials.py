"""Trials that were run elsewhere: through an API, say, or on people."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from math import isfinite
from pathlib import Path

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Trials
from weber_mi.experiments.shared.trials import REQUIRED, clusters
from weber_mi.files.columns import Stored, Table
from weber_mi.files.headers import key
from weber_mi.files.options import TableOptions
from weber_mi.imports import observers
from weber_mi.imports.answers import LOGP, Keys, scores, unanswered
from weber_mi.imports.exported import exported
from weber_mi.imports.pooling import require_one_population
from weber_mi.imports.tallies import COUNTS, expand_counts, require_no_tally
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.items import agreement
from weber_mi.stimuli.pairs import cells
from weber_mi.stimuli.phrasing import mentions_smaller

_STANDARD = "(standard|reference)(value)?"
_VALUES = {"value_a": (_STANDARD,), "value_b": ("(comparison|test)(value)?",)}
_BESIDE_STANDARD = {"value_b": ("(comparison|test|stimulus)(value)?|value",)}
_TOKEN_COUNTS = ("n_tokens_a", "n_tokens_b")
_OPTIONAL = {
    **dict.fromkeys((*LOGP, "text_a", "text_b", *_TOKEN_COUNTS), ()),
    "asks": ("favours",),
    "task": (),
    **observers.APART,
    **COUNTS,
    "choice": (r"response|chosen|.+\.keys|keypress|resp",),
    "correct": (r"(is)?correct|corr|acc|accuracy|.+\.corr",),
}
COLUMNS = (*_VALUES, *_OPTIONAL)
_OWN_NUMBERS = (*_VALUES, *LOGP, "baseline", "ratio", "chance", "favours")
_FAVOURS = {"larger": 1, "smaller": -1, "1": 1, "-1": -1}
_OFTEN, _FEWEST_CLOSEST = 1 / 3, 6


def read_trials(
    source: str | Path | pd.DataFrame,
    *,
    domain: str | Path | Domain = "imported",
    columns: Mapping[str, str | None] | None = None,
    keys: Keys | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    standard: float | None = None,
    pool: str | Sequence[str] = (),
) -> dict[str, Trials]:
    """Read two-alternative comparisons, as PsychoPy, jsPsych or your own script saved them.

    Rows without values, such as instructions, and rows without a response are left out. A warning
    counts them. A table is refused if an unused column may tell observers or conditions apart.

    Args:
        source: A CSV, TSV, .xlsx or JSON lines file, or a DataFrame. Its columns are value_a and
            value_b (or standard and comparison), and choice, or correct, or logp_a and logp_b. It
            may have observer, condition, model, domain, task, text_a, text_b, and asks ("larger",
            the default, or "smaller"). A row may stand for several trials: `n_responses` of
            one kind, or `n_trials` of which `n_correct` were right, `n_b` chose B or `n_larger`
            called the comparison larger. The `table` of our own `Trials` reads back whole.
        domain: A name for the magnitudes; or a `Domain` or its file, whose scales then hold.
        columns: The table's own headers for those columns, such as {"choice": "key_resp.keys"}.
        keys: What the responses mean, such as {"f": "A", "j": "B"}. By default A is "a", "first",
            "left", "arrowleft" or the magnitude itself. A key that means None leaves its rows out.
        encoding: The file's, if it is not UTF-8, UTF-16 or Windows-1252.
        decimal: "." or ",", for numbers such as 1.250 that could be thousands.
        standard: The fixed magnitude with which a table's one column of values was compared.
        pool: Other columns that divide the rows into groups, over which they are to be pooled.

    Returns:
        `Trials` by "domain/task". Each model, domain, condition and observer is a domain of its
        own. The column `choices_only` says that `logp_a` and `logp_b` merely code a choice.

    Example:
        >>> table = pd.DataFrame({"value_a": [10, 30], "value_b": [12, 20], "key": ["j", "f"]})
        >>> found = wm.read_trials(table, columns={"choice": "key"}, keys={"f": "A", "j": "B"})
        >>> list(found)
        ['imported/comparison']
    """
    options = TableOptions(encoding=encoding, decimal=decimal, columns=columns or {})
    options.check_columns(COLUMNS)
    domain = observers.name_or_domain(domain)
    needed = _VALUES if standard is None else _BESIDE_STANDARD
    optional = _VALUES | _OPTIONAL | needed
    given = observers.table_of(source, needed, optional, options)
    whole = exported(source, given, options, REQUIRED, _OWN_NUMBERS) if standard is None else None
    if whole is not None:
        whole = whole.assign(domain=observers.domains(given, domain))
        whole = whole.assign(task=observers.tasks(given, "comparison"))
        whole["choices_only"] = whole.get("choices_only", False)
        return {name: Trials(part) for name, part in observers.by_task(whole)}
    given.skip(given.lacking(*needed), "with no values, such as instructions")
    are_counts = expand_counts(given)
    given.skip(unanswered(given, keys), "with no response")
    # Without the option, a column named "standard" or "reference" shows such a design.
    has_standard = standard is not None or bool(
        "value_a" not in options.columns and re.match(_STANDARD, key(given.headers["value_a"]))
    )
    table = _answered(given, _stimuli(given, standard), keys, has_standard, options)
    table = table.assign(**observers.whose(given, domain))
    table = _without_ties(given, table)
    chose_larger = (table["logp_a"] > table["logp_b"]) == (table["value_a"] > table["value_b"])
    if not are_counts and "n_responses" not in options.columns:
        require_no_tally(given, table[["domain", "task", "text_a", "text_b"]], pool)
    require_one_population(given, table.assign(score=chose_larger), ["text_a", "text_b"], pool)
    given.tell()

    ratios = isinstance(domain, str) or "log" in domain.tested
    ordered = table.sort_values("favours", ascending=False, kind="stable")
    psychometric = are_counts or has_standard
    return {name: _trials(part, ratios, psychometric) for name, part in observers.by_task(ordered)}


def _answered(
    given: Table,
    stimuli: dict[str, np.ndarray],
    keys: Keys | None,
    has_standard: bool,
    options: TableOptions,
) -> pd.DataFrame:
    """Make a row for each trial that has an answer, with its stimuli, its task and its scores."""
    tasks = observers.tasks(given, "comparison")
    trials = stimuli | {"favours": _favours(given, tasks, options)}
    answers = scores(given, trials, keys, has_standard, options.columns)
    table = pd.DataFrame(trials | answers).assign(task=tasks, standard=has_standard)
    if "asks" in given:
        table["task"] += np.where(table["favours"] < 0, " smaller", "")
    for name in _TOKEN_COUNTS:
        if name in given:
            table[name] = np.array(given.numbers(name, whole=True), int)
    # If the larger value is always in one column, and only right or wrong was recorded, then the
    # order in which the two were shown is unknown.
    one_sided = np.sign(table["value_a"] - table["value_b"]).nunique() == 1
    table["order_unknown"] = one_sided and "correct" in given and not has_standard
    unread = table["logp_a"].isna()
    given.skip(unread, "with neither a known choice nor a log-probability")
    return table[~unread]


def _without_ties(given: Table, table: pd.DataFrame) -> pd.DataFrame:
    """Leave out trials of equal values, unless they are responses at a standard.

    Those have no right answer either, but show where the two seem equal.
    """
    if table["standard"].all() and "correct" not in given:
        return table
    are_equal = table["value_a"] == table["value_b"]
    given.skip(are_equal, "with equal values, and so no key")
    return table[~are_equal]


def _stimuli(given: Table, standard: float | None) -> dict[str, np.ndarray]:
    """Both operands' values and texts."""
    if standard is not None:
        if "value_a" in given or not isfinite(standard):
            raise InputError(
                "A standard is one number, for a table without value_a. Drop it for "
                f"{given.source}."
            )
        given.columns["value_a"] = [Stored(f"{standard:.15g}", standard)] * len(given.rows)
    shown = {side: given.texts(f"text_{side}") for side in "ab" if f"text_{side}" in given}
    support = partial(agreement, shown["a"] + shown["b"]) if len(shown) == 2 else None
    a, b = np.reshape(given.numbers(*_VALUES, support=support), (2, -1))
    stimuli = {"value_a": a, "value_b": b}
    for side, values in (("a", a), ("b", b)):
        texts = shown.get(side) or [f"{value:.15g}" for value in values]
        stimuli[f"text_{side}"] = np.array(texts, object)
    return stimuli


def _favours(given: Table, tasks: list[str], options: TableOptions) -> np.ndarray:
    """For each row, 1 if it asks for the larger and -1 if it asks for the smaller."""
    asks = ["larger"] * len(tasks)
    if "asks" in given:
        asks = given.texts("asks")
    elif "asks" not in options.columns:
        conditions = given.texts("condition") if "condition" in given else []
        asks = ["smaller" if task.lower() == "smaller" else "larger" for task in tasks]
        for label in dict.fromkeys(tasks + conditions):
            is_ours = label in tasks and label.lower() == "smaller"
            if mentions_smaller(label) and not is_ours:
                raise InputError(
                    f"{given.source}: the trials labelled {label!r} may ask for the smaller value. "
                    "Say which each trial asks for, larger or smaller, in a column `asks`. If all "
                    'ask for the larger, say --column asks= (in Python, columns={"asks": ""}).'
                )
        if "smaller" in asks:
            given.remarks.append("The task 'smaller' asks for the smaller value.")
    for index, text in enumerate(asks):
        if text.lower() not in _FAVOURS:
            raise InputError(f"{given.place(index)}: it asks {text!r}. Write larger or smaller.")
    return np.array([_FAVOURS[text.lower()] for text in asks])


def _trials(table: pd.DataFrame, ratios: bool, psychometric: bool) -> Trials:
    """Give one task's rows the columns that `lm.choose` would have given them."""
    a = table["value_a"]
    b = table["value_b"]
    keyed = a != b
    table = table.assign(baseline=np.nan, ratio=np.nan)
    if ratios and min(a.min(), b.min()) > 0:
        table = table.assign(baseline=a, ratio=1.0)
        for name, column in cells(a[keyed], b[keyed]).items() if keyed.any() else ():
            table.loc[keyed, name] = np.asarray(column)
    pair = np.arange(len(table)) if _repeats_count(table, psychometric) else clusters(table)
    right = np.where(table["favours"] * (a - b) > 0, "A", "B")
    return Trials(
        table.assign(
            pair=pair,
            cluster=pair,
            key=np.where(keyed, right, ""),
            chance=0.5,
            option_mass=np.nan,
            entropy=np.nan,
            valid=pd.array([None] * len(table), "boolean"),
            **dict.fromkeys(("format", "format_a", "format_b"), "as given"),
        )
    )


def _repeats_count(table: pd.DataFrame, psychometric: bool) -> bool:
    """Say whether a repeated prompt is new evidence, as it is from a person or a sampled model.

    A `psychometric` design, with a standard or with counts, is repeated for that very purpose.
    """
    if psychometric and table["choices_only"].all():
        return True
    prompts = table.assign(
        says_a=table["logp_a"] > table["logp_b"],
        gap=abs(table["value_a"] - table["value_b"])
        / (abs(table["value_a"]) + abs(table["value_b"])),
    ).groupby(["text_a", "text_b"])
    repeated = prompts.agg(answers=("says_a", "nunique"), gap=("gap", "first"))[prompts.size() > 1]
    if (repeated["answers"] > 1).sum() < 2:
        return False
    if table["choices_only"].all():
        return True
    # An accurate observer wavers only on the closest pairs.
    closest = repeated.nsmallest(max(len(repeated) // 10, _FEWEST_CLOSEST), "gap")
    return max((some["answers"] > 1).mean() for some in (repeated, closest)) >= _OFTEN
