"""Limits that `--help` states. They are kept apart so that it imports nothing slow."""

MOST_RESAMPLES = 1_000_000
"""The most permutations or bootstrap resamples. An analysis takes time in proportion to them."""
