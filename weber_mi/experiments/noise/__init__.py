"""Comparison in noise: a threshold for a model that makes no errors of its own."""
