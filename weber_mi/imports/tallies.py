"""Tables of trials in which a row stands for many: counts for each level, as psignifit takes."""

import numpy as np

from weber_mi.core.errors import InputError
from weber_mi.files.columns import Table, column_option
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


def expand_counts(given: Table) -> bool:
    """Give a table of counts a row for each trial, and say whether it was one."""
    counted = [name for name in _RESPONSES if name in given]
    has_responses = any(name in given for name in ("choice", "correct", "logp_a"))
    if has_responses:
        # Beside responses, such columns are an experiment's running totals.
        for name in [*counted, *(["n_trials"] if "n_trials" in given else [])]:
            given.set_aside(name)
        if "n_responses" in given:
            given.repeat(_counts(given, "n_responses"))
        return "n_responses" in given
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


def _counts(given: Table, name: str) -> np.ndarray:
    counts = np.array(given.numbers(name, whole=True), np.int64)
    if counts.min() < 0 or not 0 < counts.sum(dtype=float) + (name in _RESPONSES) <= MOST_ROWS:
        raise InputError(
            f"{given.source}: {name} must be counts of zero or more, and sum to between 1 and "
            f"{MOST_ROWS:,}. Correct them, or turn the column off with --column {name}=."
        )
    return counts
