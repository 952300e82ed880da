"""Figures and the report, drawn from tidy tables."""
