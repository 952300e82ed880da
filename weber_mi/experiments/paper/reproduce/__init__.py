"""The data that the paper published, and its claims about that data."""
