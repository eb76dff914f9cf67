"""Data-quality checks. Builds run them as SQL; only `check` and Dagster load Great Expectations."""
