"""Readers of bills."""
