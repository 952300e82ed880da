"""Numerical estimates that were given elsewhere: by people, or in samples from an API."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.estimates import Estimates
from weber_mi.files.columns import Stored, Table, column_option
from weber_mi.files.numbers import readings
from weber_mi.files.options import TableOptions
from weber_mi.imports import observers
from weber_mi.imports.exported import exported
from weber_mi.stimuli.domain import Domain

_NEEDED = {
    "value": ("stimulus|magnitude|numerosity",),
    "estimate": ("response|answer|reply",),
}
_OPTIONAL = dict.fromkeys(("text", "wording", "right_answer", "task"), ()) | observers.APART
COLUMNS = (*_NEEDED, *_OPTIONAL)
_OWN_NUMBERS = ("value", "estimate", "prompt", "weight")
_REPLY = re.compile(
    r"""(?i)[*_`"(\s]*(?:about|approximately|around|roughly|~|\u2248)?[*\s]*"""
    r"""(?P<number>\S{0,4} ?[\d.,'\u2019\s]*\d(?:e[-+]?\d+)?)\**"""
    r""" ?(?P<unit>[^\W\d_]+|[^\w\s.!*`")])?"""
    r"""[*_`")]*[.!]?[*_`")]*"""
)
_LONGEST_REPLY = 80
_MULTIPLIER = re.compile(r"k|bn|dozens?|hundreds?|thousands?|\w+illions?")


def read_estimates(
    source: str | Path | pd.DataFrame,
    *,
    domain: str | Path | Domain = "imported",
    columns: Mapping[str, str | None] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> dict[str, Estimates]:
    """Read the numbers that people, or a model behind an API, gave in answer to magnitudes.

    A reply is a number if it is nothing more, as "47", "1,200." and "about 47" are, or if it has
    the unit that most replies have. Any other is kept with an empty `estimate`, and a warning
    counts those.

    Args:
        source: A CSV, TSV, .xlsx or JSON lines file, or a DataFrame, with a row for each reply. Its
            columns are value and estimate. It may have observer, condition, model, domain, task,
            wording, right_answer, and text, which tells apart stimuli of one value. The `table` of
            our own `Estimates` reads back whole.
        domain: A name for the magnitudes, or a `Domain` or its file.
        columns: The table's own headers for those columns, such as {"estimate": "guess"}.
        encoding: The file's, if it is not UTF-8, UTF-16 or Windows-1252.
        decimal: "." or ",", for numbers such as 1.250 that could be thousands.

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
    if is_foreign := table is None:
        given.skip(given.lacking("value"), "with no value, such as instructions")
        table = _answers(given)
    table = table.assign(
        domain=observers.domains(given, observers.name_or_domain(domain)),
        task=observers.tasks(given, "estimation"),
    )
    if is_foreign:
        observers.tell_with_pooling(given, "Estimates")
    return {name: Estimates(part) for name, part in observers.by_task(table)}


def _answers(given: Table) -> pd.DataFrame:
    """A row for each reply. Those to one stimulus in one wording share a prompt."""
    replies = list(map(str, given.cells("estimate")))
    given.columns["estimate"] = _numerals(given)
    # A cell such as 2,5 in either column tells what 1.500 is in the other.
    both = {*given.cells("value"), *given.cells("estimate")}
    marks = {tuple(readings(cell)) for cell in both if not isinstance(cell, Stored)}
    evident = "," if (",",) in marks and (".",) not in marks else None
    # Models write English numbers, but a file with semicolons comes from another locale.
    english = None if given.delimiter == ";" else "."
    table = pd.DataFrame(
        {"domain": "", "task": "", "value": given.numbers("value", otherwise=evident)}
    )
    wordings = given.texts("wording") if "wording" in given else [""] * len(table)
    table["wording"] = pd.Series(wordings).factorize()[0] + 1
    table["text"] = given.texts("text") if "text" in given else table["value"].map("{:.15g}".format)
    table["prompt"] = table.groupby(["wording", "value", "text"], sort=False).ngroup()
    if "right_answer" in given:
        table["right_answer"] = given.numbers("right_answer")
    estimates = given.numbers("estimate", otherwise=evident or english)
    return table.assign(estimate=estimates, weight=1.0, sampled=True, reply=replies)


def _numerals(given: Table) -> list[str]:
    """The numeral in each reply, or a stored NaN. The table is told how many have none."""
    replies = given.cells("estimate")
    parts = [_parts(reply, given.decimal) for reply in replies]
    units = Counter(unit for number, unit in parts if number)
    usual = {"", *(unit for unit, count in units.items() if 2 * count > units.total())}
    cells = [number if unit in usual else "" for number, unit in parts]
    if not any(cells):
        raise InputError(
            f"{given.source} has no reply that is a number: the first is {replies[0][:40]!r}. Give "
            f"the numbers alone, or {column_option('estimate')}."
        )
    if others := [index for index, cell in enumerate(cells) if not cell]:
        given.doubts.append(
            f"{len(others):,} of {len(cells):,} replies are not numbers, and are in no estimate "
            f"(row {given.rows[others[0]]} has {replies[others[0]][:40]!r})."
        )
    given.remarks += [f"The replies are in {unit!r}." for unit in usual if unit]
    return [cell or Stored("", np.nan) for cell in cells]


def _parts(reply: str, decimal: str | None) -> tuple[str, str]:
    """A reply's number and its unit. The number is empty unless the reply is no more than that."""
    if isinstance(reply, Stored):
        return ("" if reply.number is None else reply), ""
    match = _REPLY.fullmatch(reply) if len(reply) <= _LONGEST_REPLY else None
    if not match or _MULTIPLIER.fullmatch(unit := (match["unit"] or "").lower()):
        return "", ""
    # As in every table, 5% is 0.05.
    number = match["number"] + "%" * (unit == "%")
    marks = readings(number)
    return (number if (decimal in marks if decimal else marks) else ""), unit
