"""Closing a month, and reading it as it was closed."""
