"""Values as a reader wants them in a table, in the report and in the terminal alike."""

from typing import Any

import pandas as pd


def cell(value: Any) -> str:
    """A value as a reader wants it: few digits, and a dash where there is none."""
    if pd.isna(value):
        return "\N{EN DASH}"
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:z.3g}" if abs(value) < 1000 else f"{value:,.0f}"
    return str(value)


def spoken(table: pd.DataFrame) -> pd.DataFrame:
    """With spaces for the underscores in our own codes. Names stay as they are."""
    coded = table.columns.intersection(["status", "verdict", "control", "answer", "question"])
    return table.assign(**{name: table[name].str.replace("_", " ") for name in coded})


def with_interval(table: pd.DataFrame, column: str) -> list[str]:
    return [
        cell(value) + (f" [{cell(low)}, {cell(high)}]" if pd.notna(low) else "")
        for value, low, high in table[[column, f"{column}_low", f"{column}_high"]].to_numpy(float)
    ]


def out_of(counts: pd.DataFrame, part: str = "passing", whole: str = "layers") -> pd.Series:
    return counts[part].astype(str) + "/" + counts[whole].astype(str)
