"""Presents the warehouse's rows to people. No cost logic lives here."""
