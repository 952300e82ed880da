"""The numbers that a model writes: how they grow with the stimulus, and how they spread."""
