"""Reads the warehouse's views. No other part of `reports` runs SQL."""
