"""What tables of trials and of estimates share: their source, and whose each row is."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.files.columns import Table
from weber_mi.files.headers import Names
from weber_mi.files.options import TableOptions
from weber_mi.files.tables import frame_table, read_table
from weber_mi.stimuli.designs import plain
from weber_mi.stimuli.domain import Domain, get_domain

Source: TypeAlias = str | Path | pd.DataFrame
APART = dict.fromkeys(("model", "domain", "condition"), ()) | {
    "observer": (
        "(observer|subject|participant)(id)?",
        r"(observer|subject|subj|sub|participant|ppt?)\.?(id|nr|no|num|number|code)?",
    ),
}
"""The columns whose every combination is analysed apart."""
_FILE = re.compile(r"/|\.(toml|[ct]sv|xlsx)$")


def table_of(source: Source, needed: Names, optional: Names, options: TableOptions) -> Table:
    """The named columns of a file or a DataFrame, and the cells of the others."""
    if isinstance(source, pd.DataFrame):
        return frame_table(source, needed, optional, options, keep_others=True)
    return read_table(Path(source).expanduser(), needed, optional, options, keep_others=True)


def name_or_domain(domain: str | Path | Domain) -> str | Domain:
    """A mere name as it is, and a file as its domain."""
    is_file = isinstance(domain, Path) or (isinstance(domain, str) and _FILE.search(domain))
    return get_domain(domain) if is_file else domain  # type: ignore[return-value]


def domains(given: Table, domain: str | Domain, by: Iterable[str] = APART) -> list[str]:
    """Name each row's domain: the given name, followed by each label that varies among the rows."""
    name = domain if isinstance(domain, str) else domain.name
    every = [labels(given, column) for column in by if column in given]
    varying = [column for column in every if len(set(column)) > 1]
    return _names(list(zip([name] * len(given.rows), *varying, strict=True)))


def whose(given: Table, domain: str | Domain) -> dict[str, list[str]]:
    """Give each row's `domain` and, if there are several observers, its `observer` and `group`.

    The observers of a group share every other label.
    """
    columns = {"domain": domains(given, domain)}
    if "observer" in given and len(set(given.cells("observer"))) > 1:
        columns["observer"] = labels(given, "observer")
        columns["group"] = domains(given, domain, [name for name in APART if name != "observer"])
    return columns


def tasks(given: Table, default: str) -> list[str]:
    """The name of each row's task."""
    names = labels(given, "task") if "task" in given else [""] * len(given.rows)
    return _names([(name or default,) for name in names])


def by_task(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """The rows of each task, under the name "domain/task"."""
    parts = table.groupby(["domain", "task"], sort=False)
    return [("/".join(names), part.reset_index(drop=True)) for names, part in parts]


def _names(rows: list[tuple[str, ...]]) -> list[str]:
    """A name for each row's labels, without a slash. Different labels get different names."""
    distinct = set(rows)
    for between, slash in ((" ", "-"), (" ", "\N{DIVISION SLASH}"), (" | ", "\N{DIVISION SLASH}")):
        names = {row: between.join(row).replace("/", slash) for row in distinct}
        if len(set(names.values())) == len(distinct):
            return [names[row] for row in rows]
    raise InputError("Two sets of labels run together into one name. Write them without a |.")


def labels(given: Table, column: str) -> list[str]:
    """A column of labels. Slips such as "Ann" and "ann", which would split one, are refused."""
    texts = given.texts(column)
    spelt = dict[str, str]()
    for text in dict.fromkeys(texts):
        try:
            plain(text)
        except InputError as error:
            raise InputError(f"{given.place(texts.index(text))}, {column}: {error}") from None
        first = spelt.setdefault(normalize("NFKC", text).casefold().rstrip("."), text)
        if first != text or ("" in spelt and len(spelt) > 1):
            fault = f"{text!r} is nearly {first!r}" if first != text else "some rows have none"
            raise InputError(
                f"{given.place(texts.index(text))}, {column}: {fault}. Write each in one way, in "
                f"every row, or turn the column off with --column {column}=."
            )
    return texts
