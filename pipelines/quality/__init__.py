"""Data-quality checks. Only `validation` imports Great Expectations."""
