"""Read files as people save them. Every reader of a table or of TOML goes through here."""
