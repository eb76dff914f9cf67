"""The steps of a build that are written in Python, not SQL."""
