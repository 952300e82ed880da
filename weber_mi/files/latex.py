"""A table as LaTeX, for the booktabs package."""

import re

import pandas as pd

# pandas leaves these, which LaTeX's default font encoding prints as other signs.
_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def latex_bytes(table: pd.DataFrame) -> bytes:
    """A table as LaTeX. A row's leading [ or * is braced, or the line before would take it."""
    text = table.to_latex(index=False, escape=True).translate(_SIGNS)
    return re.sub(r"(?m)^ *([\[*])", r"{\1}", text).encode()
