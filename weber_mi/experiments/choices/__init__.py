"""Comparison: the model's errors and confidence, and whether they follow Weber's law."""
