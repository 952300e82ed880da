"""Hypotheses about how a magnitude is represented, each written as features of the stimuli.

`wm.rivals` predicts distances from the features, and `lm.interchange` regresses activations on
them. A hypothesis is a function of a table with a row for each item, and these columns:

- `text` and `value`;
- `numeral` and `digits`: the text's number, and its digits as a string, which is empty for words;
- `axis`: the log of the value where a log scale is tested, and otherwise the value.

It returns a number or a row of numbers for each item, or None where it does not apply. It may also
return a dict of such blocks, and `wm.rivals` then fits a weight for each block.
"""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from weber_mi.core.codes import polynomials
from weber_mi.core.errors import InputError

Features = Callable[[pd.DataFrame], Any]
Block = Float[np.ndarray, "item feature"]
NEAREST = "nearest_values"
PERIODS = (2, 5, 10, 100)
_DEGREE = 6
_NEIGHBOURS = 4
_VALUES_PER_TERM = 8
"""Half of an operand's values are held out, so that each term of the curve is fitted on four."""


def linear(items: pd.DataFrame) -> pd.Series:
    """One axis that is proportional to the magnitude."""
    return items["value"]


def log(items: pd.DataFrame) -> pd.Series | None:
    """One axis that is proportional to the log of the magnitude, where that scale is tested."""
    return None if items["axis"].equals(items["value"]) else items["axis"]


def curve(items: pd.DataFrame) -> Block | None:
    """A polynomial in the magnitude, or in its log."""
    degree = min(_DEGREE, items["value"].nunique() // _VALUES_PER_TERM)
    axis = items["axis"].to_numpy()
    return polynomials(axis, axis, degree) if degree > 1 else None


def first_digit(items: pd.DataFrame) -> pd.DataFrame:
    """A one-hot code of the leading digit and the length. Digits that all share are skipped."""
    written = items["digits"]
    shared = 0
    while shared < written.str.len().min() and written.str[shared].nunique() == 1:
        shared += 1
    return pd.get_dummies(written.str[shared : shared + 1] + written.str.len().astype(str))


def digits(items: pd.DataFrame) -> dict[int, Block]:
    """A one-hot code of the digit in each decimal place, from the units up."""
    return {place: np.eye(10)[digit] for place, digit in enumerate(_digits_by_place(items))}


def circles(items: pd.DataFrame) -> dict[int, Block]:
    """A circle of ten digits for each decimal place, from the units up (Levy and Geva)."""
    return {place: _circle(digit, 10) for place, digit in enumerate(_digits_by_place(items))}


def helix(items: pd.DataFrame) -> dict[str, Block] | None:
    """A line, and circles of period 2, 5, 10 and 100 (Kantamneni and Tegmark)."""
    numeral = items["numeral"].to_numpy(float)
    if np.isnan(numeral).any():
        return None
    periodic = {f"period {period}": _circle(numeral, period) for period in PERIODS}
    return {"line": numeral[:, None], **periodic}


FEATURES: dict[str, Features] = {
    "linear": linear,
    "log": log,
    "curve": curve,
    "helix": helix,
    "first_digit": first_digit,
    "digits": digits,
}
"""The hypotheses that `lm.interchange` always tests."""


def _digits_by_place(items: pd.DataFrame) -> Int[np.ndarray, "place item"]:
    """Split each numeral into its digits from the units up, with leading zeros."""
    places = max(1, items["digits"].str.len().max())
    padded = items["digits"].str.rjust(places, "0")
    return np.array([list(map(int, reversed(written))) for written in padded]).T


def _circle(numbers: np.ndarray, period: int) -> Block:
    angles = 2 * np.pi * (numbers % period) / period
    # Rounded, so that sin(pi) is zero and is not standardised into a feature.
    return np.column_stack([np.cos(angles), np.sin(angles)]).round(12)


def nearest_values(
    operands: pd.DataFrame, fitted: Bool[np.ndarray, " operand"]
) -> Float[np.ndarray, "operand feature"]:
    """Predict an activation as the mean of the four nearest fitted values', which assumes no shape.

    There is a feature for each fitted operand, so that least squares returns its own activation.
    """
    axis = operands["axis"].to_numpy()
    ranks = abs(axis[:, None] - axis[fitted]).argsort(axis=1, kind="stable").argsort(axis=1)
    weights = (ranks < _NEIGHBOURS) / _NEIGHBOURS
    weights[fitted] = np.eye(fitted.sum())
    return weights


def takes_pairs(hypothesis: Callable[..., Any]) -> bool:
    """Tell whether a hypothesis is a function of pairs of items, and not features of one table."""
    parameters = signature(hypothesis).parameters.values()
    if any(parameter.kind == Parameter.VAR_POSITIONAL for parameter in parameters):
        return True
    positional = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    required = [p for p in parameters if p.kind in positional and p.default is Parameter.empty]
    return len(required) > 1


def checked_block(name: str, features: Any, count: int) -> Block:
    """Convert what a hypothesis returned to a matrix with a row for each of `count` items."""
    try:
        block = np.asarray(features, float)
    except (TypeError, ValueError):
        block = np.empty(0)
    if block.ndim not in (1, 2) or len(block) != count or not np.isfinite(block).all():
        raise InputError(
            f"The hypothesis {name!r} must give a row of finite features for each of the "
            f'{count} items. Return, for example, np.sqrt(items["value"]).'
        )
    return block.reshape(count, -1)


def feature_matrices(
    operands: pd.DataFrame, hypotheses: Mapping[str, Features]
) -> dict[str, Block]:
    """Standardise each hypothesis's features. One that is constant over these is left out."""
    matrices = {}
    for name, hypothesis in hypotheses.items():
        if takes_pairs(hypothesis):
            raise InputError(
                f"The hypothesis {name!r} takes pairs of items, and distances can't be patched in. "
                'Write it as features of one table, such as lambda items: items["value"] % 2.'
            )
        features = hypothesis(operands.copy())
        if features is None:
            continue
        blocks = features.values() if isinstance(features, Mapping) else [features]
        matrix = np.hstack([checked_block(name, block, len(operands)) for block in blocks])
        matrix = matrix[:, np.ptp(matrix, axis=0) > 0]
        if matrix.size:
            matrices[name] = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    return matrices
