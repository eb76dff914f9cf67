"""Connections to services, with their failures put in words that say what to do."""
