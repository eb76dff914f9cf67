"""Copies of the warehouse for other tools."""
