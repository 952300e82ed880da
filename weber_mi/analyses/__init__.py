"""From measurements to results. No analysis needs the model."""
