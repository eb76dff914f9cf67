"""The raw store into the warehouse."""
