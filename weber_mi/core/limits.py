"""Limits that `--help` states. They are kept apart so that it imports nothing slow."""

MOST_RESAMPLES = 1_000_000
"""The most permutations or bootstrap resamples. An analysis takes time in proportion to them."""
PERMUTATIONS = RESAMPLES = 10_000
"""The default numbers of them, which are the paper's."""
