"""The scales on which a set of magnitudes is tested."""

import numpy as np
import pandas as pd
from jaxtyping import Float

NO_LOG = "The log is not among this variable's scales"
COVARIATE = "covariate_"
"""Begins the name of each column that holds a user's covariate, in a table of items."""
NARROW_RANGE = 2.0
"""Where the largest magnitude is less than this times the smallest, all scales are alike."""


def scales(items: pd.DataFrame) -> dict[str, Float[np.ndarray, " item"]]:
    """Linear, the log of values above zero, and the logit.

    A table of items has a column `logit` if that is tested, and an empty `log` if that is not.
    """
    values = items["value"].to_numpy(float)
    found = {"linear": values} | ({"log": np.log(values)} if values.min() > 0 else {})
    found |= {name: items[name].to_numpy(float) for name in ("log", "logit") if name in items}
    return {name: scale for name, scale in found.items() if np.isfinite(scale).all()}


def axis(items: pd.DataFrame) -> Float[np.ndarray, " item"]:
    """What a direction is fitted to: the log where that is tested, and otherwise the value."""
    found = scales(items)
    return found.get("log", found["linear"])


def wide(items: pd.DataFrame) -> bool:
    """Whether the log is tested, over a range in which it differs from a straight line."""
    return "log" in scales(items) and items["value"].max() >= NARROW_RANGE * items["value"].min()


def covariates(items: pd.DataFrame) -> dict[str, pd.Series]:
    """A user's covariates by name. Each holds numbers, or texts that name categories."""
    return {c.removeprefix(COVARIATE): items[c] for c in items if c.startswith(COVARIATE)}
