"""Our own tables as CSV and as LaTeX, in which a stimulus stays text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

# What a spreadsheet would run, and whatever looks as if it had been guarded already.
_FORMULA = re.compile(r"'*(?![-+][\d.]+$|--$)[-+=@\t\r]")
_TEXT = ("domain", "task", "model", "text", "text_a", "text_b", "text_smaller", "text_larger")


def csv_bytes(table: pd.DataFrame) -> bytes:
    """A table as CSV. A cell or a header such as "=1+1" or "-5 °C" gets an apostrophe first."""
    return _on_texts(table, _guarded).to_csv(index=False, lineterminator="\n").encode()


def read_csv(path: Path) -> pd.DataFrame:
    """Read what `csv_bytes` wrote, without its apostrophes. A name such as "NA" stays text."""
    table = pd.read_csv(path, dtype=dict.fromkeys(_TEXT, str), keep_default_na=False, na_values="")
    return _on_texts(table, lambda x: x[1:] if x[:1] == "'" and _FORMULA.match(x) else x)


def _guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _on_texts(table: pd.DataFrame, change: Any) -> pd.DataFrame:
    table = table.rename(columns=lambda name: change(name) if isinstance(name, str) else name)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(lambda x: change(x) if isinstance(x, str) else x)
    return table


# pandas leaves these, which LaTeX's default font encoding prints as other signs.
_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def latex_bytes(table: pd.DataFrame) -> bytes:
    """A table as LaTeX. A row's leading [ or * is braced, or the line before would take it."""
    text = table.to_latex(index=False, escape=True).translate(_SIGNS)
    return re.sub(r"(?m)^ *([\[*])", r"{\1}", text).encode()
