"""Small types that every layer of the package shares."""
