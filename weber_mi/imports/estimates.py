"""Numerical estimates that were given elsewhere: by people, or in samples from an API."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from weber_mi.core.estimates import Estimates
from weber_mi.files.columns import Table
from weber_mi.files.options import TableOptions
from weber_mi.imports import observers
from weber_mi.imports.exported import exported
from weber_mi.imports.pooling import require_one_population
from weber_mi.imports.replies import decimal_mark, estimates_of, parsed, usual_unit
from weber_mi.imports.tallies import expand_responses, require_no_tally
from weber_mi.stimuli.domain import Domain

_NEEDED = {
    "value": ("stimulus|magnitude|numerosity",),
    "estimate": ("response|answer|reply",),
}
_OPTIONAL = {
    **dict.fromkeys(("text", "wording", "right_answer", "task", "n_responses"), ()),
    **observers.APART,
}
COLUMNS = (*_NEEDED, *_OPTIONAL)
_OWN_NUMBERS = ("value", "estimate", "prompt", "weight")


def read_estimates(
    source: str | Path | pd.DataFrame,
    *,
    domain: str | Path | Domain = "imported",
    columns: Mapping[str, str | None] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    pool: str | Sequence[str] = (),
) -> dict[str, Estimates]:
    """Read the numbers that people, or a model behind an API, gave in answer to magnitudes.

    A reply is a number if it is nothing more, as "47", "1,200.", "1.2 million" and "about 47" are,
    or if it has the unit that most replies have. Any other, such as "40-50" or "1.2M", is kept with
    an empty `estimate`, and a warning counts those.

    Args:
        source: A CSV, TSV, .xlsx or JSON lines file, or a DataFrame, with a row for each reply. Its
            columns are value and estimate. It may have observer, condition, model, domain, task,
            wording, right_answer, and text, which tells apart stimuli of one value. A row may stand
            for `n_responses` equal replies. The `table` of our own `Estimates` reads back whole.
        domain: A name for the magnitudes, or a `Domain` or its file.
        columns: The table's own headers for those columns, such as {"estimate": "guess"}.
        encoding: The file's, if it is not UTF-8, UTF-16 or Windows-1252.
        decimal: "." or ",", for numbers such as 1.250 that could be thousands.
        pool: Other columns that divide the rows into groups, over which they are to be pooled.

    Returns:
        `Estimates` by "domain/task", for `wm.estimation`. Each model, domain, condition and
        observer is a domain of its own. `reply` is each answer as it was given.

    Example:
        >>> table = pd.DataFrame({"value": [10, 10, 40], "estimate": ["9", "12.", "about 35"]})
        >>> wm.read_estimates(table)["imported/estimation"].table["estimate"].tolist()
        [9.0, 12.0, 35.0]
    """
    options = TableOptions(encoding=encoding, decimal=decimal, columns=columns or {})
    options.check_columns(COLUMNS)
    given = observers.table_of(source, _NEEDED, _OPTIONAL, options)
    table = exported(source, given, options, ("domain", "task", "wording"), _OWN_NUMBERS)
    domain = observers.name_or_domain(domain)
    if table is not None:
        tasks = observers.tasks(given, "estimation")
        table = table.assign(domain=observers.domains(given, domain), task=tasks)
    else:
        given.skip(given.lacking("value"), "with no value, such as instructions")
        are_counts = expand_responses(given)
        tasks = observers.tasks(given, "estimation")
        table = _answers(given).assign(task=tasks, **observers.whose(given, domain))
        if not are_counts and "n_responses" not in options.columns:
            require_no_tally(given, table[["domain", "task", "prompt"]], pool)
        require_one_population(given, table.assign(score=table["estimate"]), ["prompt"], pool)
        given.tell()
    return {name: Estimates(part) for name, part in observers.by_task(table)}


def _answers(given: Table) -> pd.DataFrame:
    """Make a row for each reply. Those to one stimulus in one template share a prompt."""
    replies = [parsed(cell) for cell in given.cells("estimate")]
    mark = decimal_mark(given, replies)
    # Replies such as 2,5 tell what a stimulus of 1.500 is.
    comma_replies = sum(set(reply.values) == {","} for reply in replies)
    evident = "," if mark == "," and comma_replies > 1 else None
    table = pd.DataFrame({"value": given.numbers("value", otherwise=evident)})
    wordings = given.texts("wording") if "wording" in given else [""] * len(table)
    table["wording"] = pd.Series(wordings).factorize()[0] + 1
    table["text"] = given.texts("text") if "text" in given else table["value"].map("{:.15g}".format)
    table["prompt"] = table.groupby(["wording", "value", "text"], sort=False).ngroup()
    unit = usual_unit(given, [reply for reply in replies if mark in reply.values])
    table["estimate"] = estimates_of(given, replies, mark, unit, table["value"].to_numpy())
    if "right_answer" in given:
        table["right_answer"] = _right_answers(given, table["estimate"], unit)
    return table.assign(weight=1.0, sampled=True, reply=[str(reply.text) for reply in replies])


def _right_answers(given: Table, estimates: pd.Series, unit: str) -> pd.Series:
    """Read the right answers on the scale of the replies, which are in that `unit`.

    20% is read as 0.2. If only one of the two columns has percent signs, the other may hold shares
    or percentages. Those differ a hundredfold, so the size of its numbers tells which.
    """
    right = pd.Series(given.numbers("right_answer"))
    has_signs = any("%" in cell for cell in given.cells("right_answer"))
    gain = (estimates / right.replace(0, np.nan)).abs().median()
    if unit == "%" and not has_signs and gain < 0.1:
        given.remarks.append("The right answers are percentages too.")
        return right / 100
    if unit != "%" and has_signs and gain > 10:
        given.remarks.append("The replies are percentages, like the right answers.")
        return right * 100
    return right
