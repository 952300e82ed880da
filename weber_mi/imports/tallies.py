"""Tables in which a row stands for many trials or replies, such as psignifit's counts."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.files.columns import Table, column_option
from weber_mi.files.numbers import readings
from weber_mi.files.tables import MOST_ROWS

_NUMBER_OF = r"(n|num|count)\.?"
COUNTS = {
    "n_trials": (rf"{_NUMBER_OF}(trials|total)|total(trials)?|trials|n",),
    "n_correct": (rf"{_NUMBER_OF}(correct|right)",),
    "n_b": (rf"{_NUMBER_OF}(b|comparison|test)",),
    "n_larger": (rf"{_NUMBER_OF}(larger|longer|long|more|greater|higher|heavier|bigger)",),
    "n_responses": (),
}
"""The columns of counts. The last is how often a row's own response was given."""
_RESPONSES = {
    "n_correct": ("correct", "1", "0"),
    "n_b": ("choice", "B", "A"),
    "n_larger": ("choice", "larger", "smaller"),
}
"""For a count of trials: the column that it fills, what they answered, and what the others did."""
_TALLY = re.compile(
    r"\b(n|num|number|counts?|freq|frequency|size|len|tally|times|total|occurrences|votes|weights?"
    r"|wt|p|prob|probability|prop|proportion|share|percent|pct)\b|^0$"
)
"""What pandas, R and people call a column that says how often a row's response was given."""


def expand_counts(given: Table) -> bool:
    """Give a table of counts a row for each trial, and say whether it was one."""
    counted = [name for name in _RESPONSES if name in given]
    has_responses = any(name in given for name in ("choice", "correct", "logp_a"))
    if has_responses:
        # Beside responses, such columns are an experiment's running totals.
        for name in [*counted, *(["n_trials"] if "n_trials" in given else [])]:
            given.set_aside(name)
        return expand_responses(given)
    if not counted:
        return False
    if "n_trials" not in given or len(counted) > 1:
        raise InputError(
            f"{given.source} has counts, which need the column n_trials and one of "
            f"{', '.join(_RESPONSES)}. Keep one, and {column_option('n_trials')}."
        )
    totals = _counts(given, "n_trials")
    hits = _counts(given, counted[0])
    if (hits > totals).any():
        raise InputError(
            f"{given.place(int((hits > totals).argmax()))}: {counted[0]} is above n_trials. Give "
            "the number of all trials as n_trials."
        )
    column, hit, miss = _RESPONSES[counted[0]]
    given.repeat(totals)
    given.headers[column] = given.headers.pop(counted[0])
    given.columns[column] = []
    for count, total in zip(hits, totals, strict=True):
        given.columns[column] += [hit] * count + [miss] * (total - count)
    return True


def expand_responses(given: Table) -> bool:
    """Repeat each row as often as its response was given, and say whether the table says that."""
    if "n_responses" in given:
        given.repeat(_counts(given, "n_responses"))
    return "n_responses" in given


def require_no_tally(given: Table, stimuli: pd.DataFrame, pool: str | Collection[str]) -> None:
    """Refuse a table in which an unused column may say how often each response was given.

    Read as one response for each row, a rare answer would count as much as the usual one.

    Args:
        given: The table, read with its other columns.
        stimuli: For each of its rows, `domain`, `task` and whatever tells the stimuli apart.
        pool: The headers over which the user has asked to pool.
    """
    pool = [pool] if isinstance(pool, str) else pool
    stimuli = stimuli.reset_index(drop=True)
    tasks = stimuli.groupby(["domain", "task"]).ngroup()
    stimulus = stimuli.groupby(list(stimuli)).ngroup()
    used = [given.columns[name] for name in given.headers]
    for header, cells in given.unused():
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", header).lower()
        if not _TALLY.search(words):
            continue
        numbers = pd.Series([max(readings(cell).values(), default=np.nan) for cell in cells])
        if not (numbers >= 0).all() or numbers.groupby(stimulus).nunique().max() == 1:
            continue
        if _numbers_the_rows(numbers, tasks) or _numbers_the_rows(numbers, stimulus):
            continue
        pooled = [own for name, own in given.unused() if name in pool and name != header]
        # A tally lists each response to a stimulus once.
        if len(set(zip(*used, *pooled, strict=True))) == len(cells):
            raise InputError(
                f"{given.source}: the column {header!r} may say how often each response was given. "
                f"If it does, say --column n_responses={header}, and give whole counts. If each "
                "row is one response, say --column n_responses= with no header. (In Python, "
                f'columns={{"n_responses": "{header}"}} or columns={{"n_responses": ""}}.)'
            )


def _numbers_the_rows(numbers: pd.Series, groups: pd.Series) -> bool:
    """Say whether a column counts up within each group, even if some rows were left out."""
    steps = numbers.groupby(groups).diff().dropna()
    return bool((steps > 0).all() and steps.median() == 1)


def _counts(given: Table, name: str) -> np.ndarray:
    counts = np.array(given.numbers(name, whole=True), np.int64)
    if counts.min() < 0 or not 0 < counts.sum(dtype=float) + (name in _RESPONSES) <= MOST_ROWS:
        raise InputError(
            f"{given.source}: {name} must be counts of zero or more, and sum to between 1 and "
            f"{MOST_ROWS:,}. Correct them, or turn the column off with --column {name}=."
        )
    return counts
