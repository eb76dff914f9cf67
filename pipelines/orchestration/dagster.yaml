telemetry:
  enabled: false

# One build at a time. The home's own lock also guards against the command line.
concurrency:
  pools:
    default_limit: 1
    granularity: op
  runs:
    # One run of each queue (builds, polls) at a time, so that a poll never waits for a build.
    tag_concurrency_limits:
      - {key: gpuledger/queue, value: {applyLimitPerUniqueValue: true}, limit: 1}
      - {key: dagster/backfill, limit: 1}

# A run that was killed must not hold up the next day's.
run_monitoring:
  enabled: true
  max_runtime_seconds: 21600
  free_slots_after_run_end_seconds: 60
