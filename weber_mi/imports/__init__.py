"""Activations, distances and trials that were measured elsewhere."""
