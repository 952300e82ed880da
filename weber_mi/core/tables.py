"""A run's tidy tables by name, and how to pick rows from them."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import pandas as pd

from weber_mi.core.errors import unknown

Tables = Mapping[str, pd.DataFrame]


class DeclaredTables(Mapping[str, pd.DataFrame]):
    """Some of a run's tables. A `declared` one may be absent, but any other name is an error."""

    def __init__(self, tables: Tables, declared: Collection[str]) -> None:
        self._declared = declared
        self._tables = {name: tables[name] for name in tables if name in declared}

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._declared:
            raise unknown("table", name, self._declared)
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)


def rows(tables: Tables, name: str, **wanted: object) -> pd.DataFrame:
    """The rows of a table that have these values; none if the run has no such table."""
    table = tables.get(name, pd.DataFrame())
    for column, value in wanted.items():
        table = table[table[column] == value] if len(table) else table
    return table


def stack(parts: Iterable[Tables]) -> dict[str, pd.DataFrame]:
    """Join tables of the same name. A table without rows is left out."""
    by_name: dict[str, list[pd.DataFrame]] = {}
    for tables in parts:
        for name, table in tables.items():
            if len(table):
                by_name.setdefault(name, []).append(table)
    return {name: pd.concat(each, ignore_index=True) for name, each in by_name.items()}


def by_model(runs: Mapping[str, Tables]) -> dict[str, pd.DataFrame]:
    """Several models' tables as one set, each with `model` as its first column."""
    return stack(
        {
            name: table.assign(model=model)[list(dict.fromkeys(["model", *table]))]
            for name, table in tables.items()
        }
        for model, tables in runs.items()
    )


def task_name(domain: str, task: str) -> str:
    """A task as a heading names it, such as "numerical cross-format"."""
    return domain if domain == task else f"{domain} {task.replace('_', '-')}"


def with_index_kept(table: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """A table whose row labels, such as a `groupby` gives, have become its first columns."""
    table = table.to_frame() if isinstance(table, pd.Series) else table
    index = table.index
    mere_row_numbers = index.names == [None] and pd.api.types.is_integer_dtype(index)
    if mere_row_numbers or table.empty:
        return table
    repeated = [name for name in index.names if name in table]
    return table.drop(columns=repeated).reset_index()
