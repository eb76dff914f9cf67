"""Readers of GPU samples."""
