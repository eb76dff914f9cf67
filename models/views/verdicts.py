"""How sure the verdicts are, and what they rest on."""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table
from gpuledger.models.views.ledger import LEDGER

WASTE_RANGE = Table(
    "waste_range",
    "One row per month, team and currency in which something could be judged",
    (
        *LEDGER.pick("month", "team", "currency"),
        Column(
            "low_cost",
            MONEY,
            "Waste on a strict reading: measured only, and idle streaks twice as long",
        ),
        Column("waste_cost", MONEY, "Waste, as in the ledger"),
        Column(
            "high_cost",
            MONEY,
            "Waste on a loose reading: also every short pause, and all that a failed, cancelled or "
            "timed-out attempt is not known to have saved",
        ),
        Column("low_gpu_hours", "DOUBLE", "The strict reading, in GPU-hours", at_least=0),
        Column("waste_gpu_hours", "DOUBLE", "Waste, in GPU-hours", at_least=0),
        Column("high_gpu_hours", "DOUBLE", "The loose reading, in GPU-hours", at_least=0),
    ),
    key=("month", "team", "currency"),
)

GPU_TIMELINE = Table(
    "gpu_timeline",
    "One row per GPU, workload and span of like behaviour: the evidence for the verdicts. "
    "Time with neither a workload nor samples is left out",
    (
        *LEDGER.pick("attempt_key", "host"),
        Column("gpu_index", "INTEGER", "NVML index of the GPU on its host"),
        Column("started_at", TIME, "Start of the span, UTC"),
        Column("ended_at", TIME, "End of the span, UTC, exclusive"),
        Column("share", "DOUBLE", "The workload's part of the GPU"),
        Column(
            "is_inferred", "BOOLEAN", "The job record gave only a count, and this GPU fits best"
        ),
        Column(
            "signal",
            TEXT,
            "What samples showed: busy, low, quiet, or spinning with no sign of work. job_mean "
            "where only the job's mean is known, NULL where nothing is",
        ),
        LEDGER.column("category", description="As in `ledger`, before right-sizing and overrides"),
        LEDGER.column(
            "reason", description="Likewise. Of a stalled span, only the share with no work is idle"
        ),
        Column("mean_util_pct", "DOUBLE", "Mean utilisation", at_least=0, at_most=100),
        Column("peak_5min_util_pct", "DOUBLE", "Highest 5-minute mean", at_least=0, at_most=100),
        Column("peak_memory_mib", "DOUBLE", "Most memory in use, MiB", at_least=0),
        Column("mean_power_w", "DOUBLE", "Mean power of the whole card, watts", at_least=0),
    ),
    key=("host", "gpu_index", "attempt_key", "started_at"),
)

RUN_EVENTS = Table(
    "run_events",
    "One row per step, save, resume and divergence of an attempt's last training whose time is "
    "known. Steps are thinned to about 200, and saves to about 100",
    (
        *LEDGER.pick("attempt_key"),
        Column("kind", TEXT, "step, save, resume, or diverged where the loss became NaN for good"),
        Column("step", "BIGINT", "The step, in `runs.step_unit`"),
        Column("logged_at", TIME, "When, UTC"),
    ),
    key=("attempt_key", "kind", "step", "logged_at"),
)

OVERRIDES = Table(
    "overrides",
    "One row per override or exemption, month and currency. One that covers nothing has one row, "
    "with no month",
    (
        Column("override_number", "INTEGER", "Its place under [[overrides]], from 1"),
        LEDGER.column("month", not_null=False),
        *LEDGER.pick("currency"),
        Column("covers", TEXT, "Its conditions. Users and experiments are not spelt out"),
        Column("category", TEXT, "The category that it gives; headroom for an exemption"),
        Column("reason", TEXT, "Why, in its author's words"),
        Column("author", TEXT, "Who made it"),
        Column("valid_from", "DATE", "The first day of use that it covers"),
        Column("expires", "DATE", "The first day of use that it no longer covers"),
        Column("gpu_hours", "DOUBLE", "GPU-hours that it covers", at_least=0),
        Column("cost", MONEY, "Their cost"),
        Column("found_waste_cost", MONEY, "Of that, what the rules had called waste"),
    ),
    key=("override_number", "month", "currency"),
)

MARTS = (WASTE_RANGE, GPU_TIMELINE, RUN_EVENTS, OVERRIDES)
