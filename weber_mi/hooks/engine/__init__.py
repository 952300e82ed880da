"""The one way to run a model: jobs, batches, passes, and the checks of each speed-up."""
