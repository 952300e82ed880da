"""The rules of each verdict on choices."""
