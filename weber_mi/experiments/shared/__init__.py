"""What several experiments use: the pilot, the listed probes and tasks, scoring and directions."""
