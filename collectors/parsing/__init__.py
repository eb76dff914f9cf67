"""Bytes to typed cells: what the readers of all formats share."""
