"""What the ledger was made from, and how far to trust it."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.views.ledger import LEDGER

DAILY_COVERAGE = Table(
    "daily_coverage",
    "One row per month, day and host. Machines with no known host share the row whose host is NULL",
    (
        *LEDGER.pick("month", "day", "host"),
        Column("gpu_hours", "DOUBLE", "GPU-hours in the ledger", at_least=0),
        Column(
            "sampled_gpu_hours", "DOUBLE", "Of those, the hours with usable samples", at_least=0
        ),
        Column(
            "run_gpu_hours", "DOUBLE", "Of those, the hours that a recorded run held", at_least=0
        ),
    ),
    key=("month", "day", "host"),
)
LOADED_FILES = Table(
    "loaded_files",
    "One row per file that was loaded",
    (
        Column("path", TEXT, "Where the file was"),
        Column("format", TEXT, "Its format, such as aws_cur, nvidia_smi or sacct"),
        Column("label", TEXT, "The format's name in messages"),
        Column(
            "gives",
            "VARCHAR[]",
            "Of: a bill, GPU samples, job records, job logs, hosts, node states, prices, "
            "unit counts",
        ),
        Column("rows_read", "BIGINT", "Rows that were read"),
        Column("rows_skipped", "BIGINT", "Rows that were bad and left out"),
        Column("is_current", "BOOLEAN", "False for a bill that another version replaces"),
        Column("source_id", TEXT, "Its id. A path is listed again if its content has changed"),
    ),
    key=("source_id",),
)
NOTICES = Table(
    "notices",
    "One row per thing that makes the ledger less complete or less sure",
    (
        Column("kind", TEXT, "What sort of thing it is, such as unmatched_host"),
        Column("subject", TEXT, "The host, resource, type or file"),
        Column("message", TEXT, "What is wrong, and the fix"),
        Column("is_warning", "BOOLEAN", "It may distort the totals, so a build prints it"),
    ),
    key=("kind", "subject", "message"),
)
SCHEDULER_RECONCILIATION = Table(
    "scheduler_reconciliation",
    "One row per Slurm cluster and period for which sreport's total is known",
    (
        Column("cluster", TEXT, "Cluster name"),
        Column("started_at", TIME, "Start of the period, UTC"),
        Column("ended_at", TIME, "End of the period, UTC, exclusive"),
        Column("gpu_hours", "DOUBLE", "GPU-hours of the cluster's runs", at_least=0),
        Column("share_gpu_hours", "DOUBLE", "Of those, shards and MPS, which sreport leaves out"),
        Column("mig_gpu_hours", "DOUBLE", "What sreport adds by counting MIG slices as whole GPUs"),
        Column("unexplained_gpu_hours", "DOUBLE", "What sreport has beyond that; may be negative"),
        Column("scheduler_gpu_hours", "DOUBLE", "sreport's total", at_least=0),
    ),
    key=("cluster", "started_at"),
)
THRESHOLDS = Table(
    "thresholds",
    "One row per threshold that this ledger was built with",
    (
        Column("name", TEXT, "Its name under [thresholds] in gpuledger.toml"),
        Column("value", "DOUBLE", "Its value, in the unit that ends its name"),
        Column("description", TEXT, "What it decides"),
    ),
    key=("name",),
)

MARTS = (DAILY_COVERAGE, LOADED_FILES, NOTICES, SCHEDULER_RECONCILIATION, THRESHOLDS)
