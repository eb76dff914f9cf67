"""What logs and trackers show of a run's progress. Only facts are kept, never a log's text."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

ENDINGS = (
    "finished",
    "error",
    "gpu_oom",
    "host_oom",
    "interrupted",
    "cancelled",
    "timeout",
    "preempted",
    "node_failure",
)
CLOCKS = ("utc", "local", "no_year", "no_date", "elapsed")

_TRAINING_KEY = (
    SOURCE_ID,
    Column("log_id", TEXT, "Tells apart the logs and tracked runs of one source"),
    Column("training_number", "INTEGER", "The training's place in its log, from 1"),
)

# What a scan finds, and the spool of `gpuledger run` carries.
FACTS = (
    Column("program", TEXT, "The script's file name, or the module"),
    Column("unit", TEXT, "What its steps count", ("step", "epoch")),
    Column("first_step", "BIGINT", "The first step shown"),
    Column("last_step", "BIGINT", "The last step shown"),
    Column("total_steps", "BIGINT", "The planned total"),
    Column("has_reached_total", "BOOLEAN", "It did its last planned step"),
    Column("is_resumed", "BOOLEAN", "It went on from a checkpoint. False: it began afresh"),
    Column("resumed_from_step", "BIGINT", "That checkpoint's step"),
    Column("save_count", "INTEGER", "Saves shown, less those shown to have failed"),
    Column("last_save_step", "BIGINT", "The step of the last of them"),
    Column("has_failed_save", "BOOLEAN", "Its last try at saving failed"),
    Column("save_interval_steps", "BIGINT", "Steps between saves, from its configuration"),
    Column("is_saving_off", "BOOLEAN", "Its configuration turns off saves during training"),
    Column("diverged_step", "BIGINT", "The step from which its loss stayed NaN"),
    Column("tokens_per_step", "DOUBLE", "Tokens trained on in one step, where stated"),
    Column("ending", TEXT, "How it ended, where that is shown", ENDINGS),
    Column("is_ending_final", "BOOLEAN", "Nothing suggests that the program went on after it"),
    Column("ending_line", "BIGINT", "The line of the log that shows it"),
    Column(
        "clock",
        TEXT,
        "What its times are: UTC; of an unknown zone; without the year or the date too, which "
        "then count from 2001-01-01; or time elapsed, which counts from there too",
        CLOCKS,
    ),
)

TRAININGS = Table(
    "trainings",
    "One row per training that a log or tracker shows, and one for a log that shows none",
    (
        *_TRAINING_KEY,
        Column("origin", TEXT, "Its run's origin, where known"),
        Column("cluster", TEXT, "Its run's cluster, where known"),
        Column("run_ids", "VARCHAR[]", "Its run's id, or those that its path suggests, best first"),
        Column("run_at", TIME, "A time at which its attempt was running, where known, UTC"),
        Column("host", TEXT, "The host that wrote it, where only that tells its run"),
        *FACTS,
        Column("first_at", TIME, "The first time that it shows, by its clock"),
        Column("last_at", TIME, "The last time that it shows, by its clock"),
    ),
)

TRAINING_EVENTS = Table(
    "training_events",
    "One row per step, save or resume of a training. Steps and saves are thinned",
    (
        *_TRAINING_KEY,
        Column("kind", TEXT, "What happened", ("step", "save", "resume", "diverged")),
        Column("step", "BIGINT", "The step, in the training's unit"),
        Column("logged_at", TIME, "When, by the training's clock"),
        Column("pause_ms", "BIGINT", "The longest wait for a step since the row before"),
    ),
)

TABLES = (TRAININGS, TRAINING_EVENTS)
