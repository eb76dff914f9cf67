"""Rows to people. No cost logic lives here."""
