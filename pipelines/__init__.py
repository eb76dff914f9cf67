"""What runs when: storage, ingest, build, the CLI, Dagster and the demo."""
