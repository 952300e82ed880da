"""Limits that the commands' help states, and so must load at once."""

MOST_RESAMPLES = 1_000_000
"""Permutations or resamples. Time grows in step with them."""
