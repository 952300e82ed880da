"""What a reader gets: the verdicts, the first screen and comparisons. It names no question."""
