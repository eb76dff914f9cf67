"""What the ledger was made from, and how far to trust it."""

from gpuledger.models.schema import TEXT, Column, Table
from gpuledger.models.views.ledger import LEDGER

DAILY_COVERAGE = Table(
    "daily_coverage",
    "One row per month, day and host. Machines with no known host share the row whose host is NULL",
    (
        *LEDGER.pick("month", "day", "host"),
        Column("gpu_hours", "DOUBLE", "GPU-hours in the ledger"),
        Column("sampled_gpu_hours", "DOUBLE", "Of those, the hours with usable samples"),
        Column("run_gpu_hours", "DOUBLE", "Of those, the hours that a recorded run held"),
    ),
)
LOADED_FILES = Table(
    "loaded_files",
    "One row per file that was loaded",
    (
        Column("path", TEXT, "Where the file was"),
        Column("format", TEXT, "Its format, such as aws_cur, nvidia_smi or sacct"),
        Column("label", TEXT, "The format's name in messages"),
        Column(
            "gives", "VARCHAR[]", "Of: a bill, GPU samples, job records, job logs, hosts, prices"
        ),
        Column("rows_read", "BIGINT", "Rows that were read"),
        Column("rows_skipped", "BIGINT", "Rows that were bad and left out"),
        Column("is_current", "BOOLEAN", "False for a bill that another version stands in for"),
    ),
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
)
THRESHOLDS = Table(
    "thresholds",
    "One row per threshold that this ledger was built with",
    (
        Column("name", TEXT, "Its name under [thresholds] in gpuledger.toml"),
        Column("value", "DOUBLE", "Its value, in the unit that ends its name"),
        Column("description", TEXT, "What it decides"),
    ),
)

MARTS = (DAILY_COVERAGE, LOADED_FILES, NOTICES, THRESHOLDS)
