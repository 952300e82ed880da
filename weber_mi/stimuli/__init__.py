"""What the model is shown: domains, probe sentences and comparison tasks."""
