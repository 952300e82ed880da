"""Interventions on the activations: steering, interchanges and patching."""
