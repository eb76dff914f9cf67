"""Units for the rows of model tests. Times are minutes from the start of day 0."""

MINUTE_MS = 60_000
MINUTE_US = 60_000_000
DOLLAR = 10**12

SPAN = f"start_ms / {MINUTE_MS}, end_ms / {MINUTE_MS}"
GPU_MINUTES = f"gpu_us / {MINUTE_US}"
DOLLARS = f"cost_units / {DOLLAR}"


def span(start, end):
    return {"start_ms": round(start * MINUTE_MS), "end_ms": round(end * MINUTE_MS)}
