"""Alerts: found in the published warehouse, and delivered once."""
