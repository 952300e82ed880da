"""Edits of the states: steering, interchanges and patching."""
