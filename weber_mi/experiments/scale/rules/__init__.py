"""The rules of each verdict on a representation of magnitude."""
