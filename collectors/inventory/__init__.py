"""Readers of records that tie host names to billed resources."""
