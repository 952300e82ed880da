"""Periodic components of a representation, beyond what is smooth in magnitude.

The spectrum of evenly spaced magnitudes and the test of whole-number periods remove the same trend,
and measure the same power: the share of the remaining variance in each dimension of a circle.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import orth
from scipy.ndimage import median_filter
from scipy.signal import find_peaks

from weber_mi.stats.scaling import span

Gram = Float[np.ndarray, "item item"]
"""The inner products of the items' activations."""
Values = Float[np.ndarray, " item"]
FEWEST_VALUES = 14
"""With fewer, the trend alone would fit most of them."""
_DEGREE = 5
_MOST_NAMED = 3
_PEAK_HEIGHT = 4
_PEAK_WINDOW = 17


class Period(NamedTuple):
    """The strongest period, with its `share` of the detrended variance and its p.

    `p` allows for having tried every period. `significant` lists the three strongest that pass
    the same test, such as "2, 5, 10".
    """

    period: float
    share: float
    p: float
    significant: str = ""


class Spectrum(NamedTuple):
    """`power` at each `frequency`, which is in cycles per unit of magnitude."""

    frequency: Float[np.ndarray, " frequency"]
    power: Float[np.ndarray, " frequency"]


def is_evenly_spaced(values: Values) -> bool:
    """Tell whether some magnitudes are enough for a spectrum, distinct and at equal steps."""
    steps = np.diff(np.sort(values))
    return len(values) >= FEWEST_VALUES and steps[0] > 0 and np.allclose(steps, steps[0], atol=0)


def spectrum(gram: Gram, values: Values) -> Spectrum:
    """Compute the Fourier power of evenly spaced items' activations, summed over their dimensions.

    That is the transform of their autocovariance. It is zero-padded, so that periods of 2, 5, 10
    and 100 steps fall on its grid whatever the number of items.
    """
    order = values.argsort()
    count = len(values)
    remainder = _detrended(gram[np.ix_(order, order)], _trend(values[order]))
    autocovariance = np.array([remainder.trace(lag) for lag in range(count)])
    length = 200 * int(np.ceil(count / 100))
    power = 2 * np.fft.rfft(autocovariance, length).real - autocovariance[0]
    has_variance = autocovariance[0] > 1e-10 * gram.trace()
    share = power.clip(0) / (count * autocovariance[0]) if has_variance else 0 * power
    step = np.ptp(values) / (count - 1)
    return Spectrum(np.fft.rfftfreq(length, step)[1:], share[1:])


def peaks(fourier: Spectrum) -> list[int]:
    """Index the three highest peaks that stand well above the power at nearby frequencies."""
    background = median_filter(fourier.power, _PEAK_WINDOW, mode="mirror")
    # Padded, so that the last frequency, a period of two steps, can be a peak.
    least = np.append(_PEAK_HEIGHT * background, 0)
    places, _ = find_peaks(np.append(fourier.power, 0), least, distance=_PEAK_WINDOW // 4)
    return sorted(places.tolist(), key=lambda place: -fourier.power[place])[:_MOST_NAMED]


def best_period(
    gram: Gram,
    values: Values,
    periods: Float[np.ndarray, " period"],
    *,
    permutations: int,
    rng: np.random.Generator,
) -> Period:
    """Fit a circle of each period by least squares, and test the best by permutation.

    The items' residuals are permuted (Freedman and Lane), and not an RDM's, which grow with
    distance and can't be exchanged. The magnitudes need not be evenly spaced.
    """
    trend = _trend(values)
    remainder = _detrended(gram, trend)
    if not remainder.trace() > 1e-10 * gram.trace():
        return Period(np.nan, np.nan, np.nan)

    circles = []
    for period in periods:
        angles = 2 * np.pi * values / period
        waves = np.column_stack([np.cos(angles), np.sin(angles)])
        circles.append(orth((waves - trend @ (trend.T @ waves)).round(9), rcond=1e-6))
    # A circle has one dimension where its sine vanishes, so each is judged per dimension.
    ranks = np.array([circle.shape[1] for circle in circles])
    period_of_wave = np.repeat(np.arange(len(periods)), ranks)
    all_waves = np.hstack(circles)

    def powers(order: np.ndarray) -> Float[np.ndarray, " period"]:
        permuted = remainder[np.ix_(order, order)]
        total = permuted.trace() - (trend * (permuted @ trend)).sum()
        by_wave = (all_waves * (permuted @ all_waves)).sum(axis=0)
        return np.bincount(period_of_wave, by_wave, len(periods)) / ranks.clip(1) / total

    observed = powers(np.arange(len(values)))
    null = np.array([powers(rng.permutation(len(values))).max() for _ in range(permutations)])
    p = ((null >= observed[:, None]).sum(axis=1) + 1) / (permutations + 1)

    peaks: list[float] = []
    for index in np.argsort(-observed):
        # Periods that differ by less than a cycle over the whole range are one peak.
        cycles_apart = abs(1 / np.array(peaks) - 1 / periods[index]) * np.ptp(values)
        if p[index] < 0.05 and (cycles_apart >= 1).all():
            peaks.append(periods[index])
    significant = ", ".join(f"{period:g}" for period in sorted(peaks[:_MOST_NAMED]))
    best = observed.argmax()
    return Period(float(periods[best]), observed[best] * ranks[best], float(p[best]), significant)


def _trend(values: Values) -> Float[np.ndarray, "item term"]:
    """Span the smooth functions of magnitude: a line, and a polynomial in the log if it has one."""
    along = np.log(values) if values.min() > 0 else values
    along = (along - along.mean()) / along.std()
    return span(np.stack([values, *(along**power for power in range(1, _DEGREE + 1))]))


def _detrended(gram: Gram, trend: Float[np.ndarray, "item term"]) -> Gram:
    by_rows = gram - trend @ (trend.T @ gram)
    return by_rows - (by_rows @ trend) @ trend.T
