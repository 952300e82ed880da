"""A table as LaTeX, for the booktabs package."""

import pandas as pd


def latex_bytes(table: pd.DataFrame) -> bytes:
    return table.to_latex(index=False, escape=True).encode()
