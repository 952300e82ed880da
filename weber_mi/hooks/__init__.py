"""The model: load it, tokenise for it, run it, read it and steer it."""
