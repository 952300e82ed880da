"""Arrays in, numbers out. Nothing here knows about models or stimuli."""
