"""Limits that `--help` states. They are kept apart so that it imports nothing slow."""

from numbers import Integral

from weber_mi.core.errors import InputError

MOST_RESAMPLES = 1_000_000
"""The most permutations or bootstrap resamples. An analysis takes time in proportion to them."""
PERMUTATIONS = RESAMPLES = 10_000
"""The default numbers of them, which are the paper's."""


def require_resamples(name: str, count: int) -> None:
    """Refuse a number of permutations or resamples that is past the limit, or is no count."""
    if not isinstance(count, Integral) or not 1 <= count <= MOST_RESAMPLES:
        raise InputError(
            f"The {name} must be between 1 and {MOST_RESAMPLES:,}, and a whole number."
        )
