"""The parts of the Dagster definitions. Each asset wraps a function that the CLI calls."""
