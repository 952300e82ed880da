"""The `weber-mi` command."""
