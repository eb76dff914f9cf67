telemetry:
  enabled: false

# One writer at a time. The home's own lock also guards against the command line.
concurrency:
  pools:
    default_limit: 1
    granularity: op
  runs:
    max_concurrent_runs: 1

# A run that was killed must not hold up the next day's.
run_monitoring:
  enabled: true
  max_runtime_seconds: 21600
  free_slots_after_run_end_seconds: 60
