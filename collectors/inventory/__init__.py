"""Readers of inventories, prices, and records that match host names to billed resources."""
