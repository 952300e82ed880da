"""What a run consists of: one file for each experiment. `catalogue` lists them."""
