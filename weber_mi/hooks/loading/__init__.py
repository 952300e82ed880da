"""From a name or a folder to a model that has been checked."""
