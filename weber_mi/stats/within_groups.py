"""A regression with an intercept for each group, however many groups there are."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

Vector = Float[np.ndarray, " n"]


def slope_within_groups(
    terms: Float[np.ndarray, "n term"], y: Vector, groups: Int[np.ndarray, " n"]
) -> tuple[float, Vector] | None:
    """Fit the first term's slope, and each row's part in its error. Their squares sum to HC3.

    The groups' intercepts are absorbed by centring. The result is None if the slope is not defined.
    """
    table = pd.DataFrame(np.column_stack([y, terms]).astype(float))
    centred = (table - table.groupby(groups).transform("mean")).to_numpy()
    y = centred[:, 0]
    terms = centred[:, 1:]
    sizes = np.bincount(groups)
    rank = np.linalg.matrix_rank(terms, 1e-8)
    others = np.linalg.matrix_rank(terms[:, 1:], 1e-8) if terms.shape[1] > 1 else 0
    if others == rank or rank + len(sizes) >= len(y):
        return None
    inverse = np.linalg.pinv(terms, 1e-9)
    coefficients = inverse @ y
    leverage = 1 / sizes[groups] + np.einsum("nt,tn->n", terms, inverse)
    residuals = y - terms @ coefficients
    return float(coefficients[0]), inverse[0] * residuals / np.maximum(1 - leverage, 0.1)
