"""Clients for services, with error messages that say what to do."""
