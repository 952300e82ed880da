"""How often does text mention each integer? The precondition of efficient coding."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import chisquare

from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Result
from weber_mi.files.counts import LARGEST, Counts
from weber_mi.stats import intervals

_VALUES = np.arange(1, LARGEST + 1)
# Each law is exp(-parameter * x). The bounds are the paper's, for its least squares.
_LAWS = {"power": (np.log(_VALUES), (0.0, 5.0)), "exponential": (1.0 * _VALUES, (0.0, 1.0))}


@dataclass(frozen=True, eq=False)
class Corpus(Result):
    """The laws that were fitted to a corpus. `table` has a row for each law and method.

    `parameter` is the power law's exponent or the exponential's rate. An AIC compares laws only
    within one method. `benford_test` sums up how far the leading digits are from Benford's law.
    """

    counts: pd.DataFrame = field(repr=False)
    benford: pd.DataFrame = field(repr=False)
    benford_test: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "corpus_fits": self.table,
            "corpus_counts": self.counts,
            "benford": self.benford,
            "benford_test": self.benford_test,
        }

    def summary(self) -> list[str]:
        fits = self.table.set_index(["method", "law"])
        test = self.benford_test.iloc[0]
        return [
            f"{self.counts['count'].sum():,} mentions of the integers from 1 to {LARGEST}.",
            *(
                f"By {name}, the exponent is {fits.loc[(method, 'power'), 'parameter']:.3f}, and "
                f"the {fits.loc[method, 'aic'].idxmin()} law fits better."
                for method, name in (
                    ("likelihood", "maximum likelihood"),
                    ("least_squares", "the paper's least squares"),
                )
            ),
            f"Leading digits are within {100 * test['largest_gap']:.2f} percentage points of "
            f"Benford's law (chi-squared {test['chi2']:,.1f}, "
            + ("p < 0.001)." if test["p"] < 0.001 else f"p = {test['p']:.3f})."),
        ]


def corpus(counts: Counts) -> Corpus:
    """Fit a power law and an exponential to the counts of 1 to 1000, and test Benford's law."""
    if np.count_nonzero(counts) < 3:
        raise InputError(
            f"Only {np.count_nonzero(counts)} of the integers from 1 to {LARGEST} occur, and a fit "
            "needs 3. Give more text."
        )
    fits = []
    curves = {}
    for law, (x, bounds) in _LAWS.items():
        for method, (row, curve) in {
            "likelihood": _by_likelihood(counts, x, bounds[1]),
            "least_squares": _by_least_squares(counts, x, bounds),
        }.items():
            fits.append({"law": law, "method": method, **row})
            curves[f"{law}_{method}"] = curve
    table = pd.DataFrame(
        {"value": _VALUES, "count": counts, "share": counts / counts.sum()} | curves
    )

    leading = np.bincount([int(str(value)[0]) for value in _VALUES], counts)[1:]
    share = leading / leading.sum()
    expected = np.log10(1 + 1 / np.arange(1, 10))
    chi2, p = chisquare(leading, expected * leading.sum())
    gaps = np.abs(share - expected)
    return Corpus(
        pd.DataFrame(fits),
        table,
        pd.DataFrame({"digit": range(1, 10), "share": share, "benford": expected}),
        pd.DataFrame([{"largest_gap": gaps.max(), "mean_gap": gaps.mean(), "chi2": chi2, "p": p}]),
    )


Fit = tuple[dict[str, float], Float[np.ndarray, " value"]]


def _by_likelihood(counts: Counts, x: Float[np.ndarray, " value"], limit: float) -> Fit:
    """The multinomial fit. Its interval treats mentions as independent, so it is too narrow."""
    total = counts.sum()
    best = minimize_scalar(
        lambda b: -(counts / total) @ log_softmax(-b * x),
        bounds=(-10 * limit, 10 * limit),
        options={"xatol": 1e-10},
    )
    p = np.exp(log_softmax(-best.x * x))
    half = intervals.Z / np.sqrt(total * (p @ (x - p @ x) ** 2))
    interval = {"parameter_low": best.x - half, "parameter_high": best.x + half}
    quality = {"aic": 2 * total * best.fun + 2, "nats_per_mention": best.fun}
    return {"parameter": best.x, **interval, **quality}, p


def _by_least_squares(
    counts: Counts, x: Float[np.ndarray, " value"], bounds: tuple[float, float]
) -> Fit:
    """The paper's fit, to the shares that are not zero. The few largest decide it."""
    seen = counts > 0
    share = counts[seen] / counts.sum()

    def curve(parameter: float) -> Float[np.ndarray, " value"]:
        shape = np.exp(-parameter * (x - x[seen][0]).clip(-700))
        return shape * (shape[seen] @ share) / (shape[seen] @ shape[seen])

    def misfit(parameter: float) -> float:
        return float(((curve(parameter)[seen] - share) ** 2).sum())

    grid = np.r_[bounds[0], np.geomspace(1e-4, bounds[1], 200)]
    best = int(np.argmin([misfit(each) for each in grid]))
    around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    found = minimize_scalar(misfit, bounds=around, options={"xatol": 1e-10})
    aic = len(share) * np.log(max(found.fun, 1e-300) / len(share)) + 4
    return {"parameter": found.x, "aic": aic}, curve(found.x)
