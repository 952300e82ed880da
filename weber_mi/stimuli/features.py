"""Accounts of how an operand is coded, as features that its states are regressed on.

Each is a function of a table of operands that are written alike, with the columns text, value,
numeral, digits and axis. `numeral` and `digits` are empty for words. `axis` is the log of the value
where the task has ratios and a wide range, and otherwise the value. An account returns a row of
features for each operand, or None where it does not apply.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from weber_mi.core.codes import polynomials
from weber_mi.core.errors import InputError

Features = Callable[[pd.DataFrame], Any]
NEAREST = "nearest_values"
_DEGREE, _NEIGHBOURS = 6, 4
_VALUES_PER_TERM = 8
"""Half of an operand's values are held out, so that each term of the curve is fitted on four."""


def log(operands: pd.DataFrame) -> Any:
    """The log of the magnitude, where the task has one."""
    return None if operands["axis"].equals(operands["value"]) else operands["axis"]


def curve(operands: pd.DataFrame) -> Any:
    """A polynomial in the magnitude, or in its log."""
    degree, axis = min(_DEGREE, operands["value"].nunique() // _VALUES_PER_TERM), operands["axis"]
    return polynomials(axis.to_numpy(), axis.to_numpy(), degree) if degree > 1 else None


def first_digit(operands: pd.DataFrame) -> Any:
    """A state for each leading digit and length. Digits that all share are skipped."""
    digits = operands["digits"]
    shared = max(n for n in range(digits.str.len().min() + 1) if digits.str[:n].nunique() == 1)
    return pd.get_dummies(digits.str[shared : shared + 1] + digits.str.len().astype(str))


def digits(operands: pd.DataFrame) -> Any:
    """A state for each digit in each place."""
    aligned = operands["digits"].str.rjust(max(1, operands["digits"].str.len().max()))
    return pd.get_dummies(pd.DataFrame(map(list, aligned)))


def helix(operands: pd.DataFrame) -> Any:
    """A line, and circles of period 2, 5, 10 and 100 (Kantamneni and Tegmark)."""
    numeral = operands["numeral"].to_numpy()
    if np.isnan(numeral).any():
        return None
    angles = 2 * np.pi * numeral[:, None] / np.array([2, 5, 10, 100])
    return np.column_stack([numeral, np.cos(angles).round(9), np.sin(angles).round(9)])


FEATURES: dict[str, Features] = {
    "linear": lambda operands: operands["value"],
    "log": log,
    "curve": curve,
    "helix": helix,
    "first_digit": first_digit,
    "digits": digits,
}


def nearest_values(
    operands: pd.DataFrame, fitted: Bool[np.ndarray, " operand"]
) -> Float[np.ndarray, "operand feature"]:
    """The rival that assumes no shape: a state is the mean of the four nearest fitted values'.

    There is a feature for each fitted operand, so that least squares returns its own state.
    """
    axis = operands["axis"].to_numpy()
    ranks = abs(axis[:, None] - axis[fitted]).argsort(axis=1, kind="stable").argsort(axis=1)
    weights = (ranks < _NEIGHBOURS) / _NEIGHBOURS
    weights[fitted] = np.eye(fitted.sum())
    return weights


def feature_matrices(
    operands: pd.DataFrame, accounts: Mapping[str, Features]
) -> dict[str, Float[np.ndarray, "operand feature"]]:
    """Each account's standardised features. One that says nothing about these is left out."""
    found = {}
    for name, account in accounts.items():
        if (given := account(operands.copy())) is None:
            continue
        matrix = np.asarray(given, float)
        if (
            matrix.ndim not in (1, 2)
            or len(matrix) != len(operands)
            or not np.isfinite(matrix).all()
        ):
            raise InputError(
                f"The account {name!r} must give a row of finite features for each of the "
                f'{len(operands)} operands. Return, for example, np.sqrt(operands["value"]).'
            )
        matrix = matrix.reshape(len(operands), -1)
        matrix = matrix[:, np.ptp(matrix, axis=0) > 0]
        if matrix.size:
            found[name] = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    return found
