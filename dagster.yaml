telemetry:
  enabled: false

# One writer at a time. The home's own lock also guards against the command line.
concurrency:
  pools:
    default_limit: 1
    granularity: op
