"""Readers of job records and job logs."""
