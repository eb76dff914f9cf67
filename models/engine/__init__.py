"""Finds the SQL models, gives them their parameters and runs them."""
