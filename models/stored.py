"""The tables of the record in `<home>/data`. A change here is a change of storage format.

They hold what the files said, typed. What it means is worked out at build time, so that a better
rule or a longer catalogue also improves data that was loaded earlier.
"""

from gpuledger.models.schema import MONEY, TEXT, TIME, Column, Table

FORMAT_VERSION = 1

OUTCOMES = (
    "completed",
    "failed",
    "gpu_oom",
    "host_oom",
    "cancelled",
    "timeout",
    "preempted",
    "node_failure",
    "running",
    "unknown",
)
KINDS = ("training", "interactive", "inference")

_SOURCE_ID = Column("source_id", TEXT, "The file that the row came from")

SOURCES = Table(
    "sources",
    "One row per file that was loaded",
    (
        Column("source_id", TEXT, "Digest of the content, the subject and the options"),
        Column("path", TEXT, "Where the file was"),
        Column("sha256", TEXT, "Digest of the content, decompressed"),
        Column("format", TEXT, "The reader that recognised it"),
        Column("subject", TEXT, "The host or run that its name or --host gave it, if any"),
        Column("options", TEXT, "The ingest options that were given, as JSON"),
        Column("ingest_number", "INTEGER", "Which ingest loaded it, counting from 1"),
        Column("rows_read", "BIGINT", "Rows that were read"),
        Column("rows_skipped", "BIGINT", "Rows that were bad and left out"),
        Column("warnings", "VARCHAR[]", "What the reader warned of"),
    ),
)

BILL_LINES = Table(
    "bill_lines",
    "One row per line of a bill",
    (
        _SOURCE_ID,
        Column("format", TEXT, "aws_cur, focus or costs"),
        Column("provider", TEXT, "Lower-case provider name"),
        Column("billing_account", TEXT, "The account that pays"),
        Column("account", TEXT, "The account that used the resource"),
        Column("month", TEXT, "Invoice month, YYYY-MM"),
        Column("invoice_id", TEXT, "Set once the month is invoiced"),
        Column("exported_at", TIME, "When the provider wrote the line, if it says"),
        Column("charge_type", TEXT, "The provider's line type or charge category"),
        Column("is_correction", "BOOLEAN", "The provider marks it as a correction"),
        Column("is_unused", "BOOLEAN", "It is the unused part of a commitment or reservation"),
        Column("service", TEXT, "Product code or service name"),
        Column("usage_type", TEXT, "The provider's usage type or meter"),
        Column("operation", TEXT, "The provider's operation"),
        Column("sku", TEXT, "The provider's SKU id"),
        Column("description", TEXT, "The line's description"),
        Column("resource_id", TEXT, "The billed resource"),
        Column("resource_name", TEXT, "Its display name"),
        Column("region", TEXT, "Its region"),
        Column("instance_type", TEXT, "Instance type, where a column states it"),
        Column("gpu_model", TEXT, "GPU model, where a column states it"),
        Column("gpu_count", "DOUBLE", "GPUs in the machine, where a column states it"),
        Column("purchase_option", TEXT, "on_demand, spot, committed, or the user's own word"),
        Column("commitment_id", TEXT, "The savings plan, reservation or commitment"),
        Column("started_at", TIME, "Start of the charge period, UTC"),
        Column("ended_at", TIME, "End of the charge period, UTC, exclusive"),
        Column("quantity", "DOUBLE", "Quantity used"),
        Column("unit", TEXT, "Unit of the quantity"),
        Column("currency", TEXT, "Currency code"),
        Column("billed_cost", MONEY, "Cost as invoiced"),
        Column("effective_cost", MONEY, "Cost amortised and net of discounts"),
        Column("list_cost", MONEY, "Cost at list price"),
        Column("tags", TEXT, "Tags as a JSON object, with their original keys"),
    ),
)

SAMPLES = Table(
    "samples",
    "One row per GPU reading, in one file per UTC day, sorted by GPU and time",
    (
        Column("ts", TIME, "Time of the reading, UTC"),
        Column("host", TEXT, "Host name, as loaded"),
        Column("gpu_index", "SMALLINT", "NVML index of the GPU on its host"),
        Column("gpu_uuid", TEXT, "UUID of the GPU"),
        Column("mig_slice", TEXT, "MIG slice; NULL for a whole GPU"),
        Column("gpu_model", TEXT, "Model name that the driver reports"),
        Column("util_pct", "FLOAT", "Share of time with a kernel running, 0 to 100"),
        Column("mem_used_mib", "FLOAT", "GPU memory in use, MiB"),
        Column("mem_total_mib", "FLOAT", "GPU memory installed, MiB"),
        Column("power_w", "FLOAT", "Board power, watts"),
        Column("format", TEXT, "The reader that it came through"),
        _SOURCE_ID,
    ),
)

SAMPLE_SERIES = Table(
    "sample_series",
    "One row per GPU and day of samples, so that a build can plan without reading them",
    (
        Column("host", TEXT, "Host name, as loaded"),
        Column("gpu_index", "SMALLINT", "NVML index of the GPU on its host"),
        Column("gpu_model", TEXT, "Model name that the driver reports"),
        Column("first_at", TIME, "The day's first reading"),
        Column("last_at", TIME, "The day's last reading"),
        Column("readings", "BIGINT", "Number of readings"),
        Column("idle_power_w", "FLOAT", "Lowest power seen at 0% utilisation"),
        Column("peak_power_w", "FLOAT", "Highest power seen"),
        Column("mem_total_mib", "FLOAT", "GPU memory installed, MiB"),
    ),
)

ATTEMPT_RECORDS = Table(
    "attempt_records",
    "One row per attempt, host and file that mentions them",
    (
        _SOURCE_ID,
        Column("origin", TEXT, "slurm or runs"),
        Column("cluster", TEXT, "Cluster name"),
        Column("run_id", TEXT, "The id that its user knows"),
        Column("raw_id", TEXT, "The scheduler's own id, where that differs"),
        Column("name", TEXT, "Job name"),
        Column("user", TEXT, "Who ran it"),
        Column("team", TEXT, "Its own team or Slurm account"),
        Column("experiment", TEXT, "Experiment, where stated"),
        Column("sweep", TEXT, "Declared sweep"),
        Column("kind", TEXT, "training, interactive or inference, where stated"),
        Column("partition", TEXT, "Scheduler partition"),
        Column("submitted_at", TIME, "When it was queued, UTC"),
        Column("started_at", TIME, "When it began, UTC"),
        Column("ended_at", TIME, "When it ended or was last seen running, UTC"),
        Column("last_checkpoint_at", TIME, "Its last checkpoint, UTC"),
        Column("outcome", TEXT, "How it ended"),
        Column("exit_code", TEXT, "Exit code, as recorded"),
        Column("host", TEXT, "Host name, as loaded"),
        Column("gpu_count", "INTEGER", "GPUs or GPU slices held on this host"),
        Column("gpu_indices", "INTEGER[]", "Which GPUs, where stated"),
        Column("gpu_share", "DOUBLE", "Part of a GPU that each one is; 1 for whole GPUs"),
        Column("gpu_model", TEXT, "GPU type, where stated"),
    ),
)

SCHEDULER_WINDOWS = Table(
    "scheduler_windows",
    "One row per scheduler export that lists everyone's jobs",
    (
        _SOURCE_ID,
        Column("cluster", TEXT, "Cluster name"),
        Column("started_at", TIME, "Start of the time that it covers, UTC"),
        Column("ended_at", TIME, "End of the time that it covers, UTC"),
    ),
)

LOG_SIGNATURES = Table(
    "log_signatures",
    "One row per job log that shows a failure. The log's text is not kept",
    (
        _SOURCE_ID,
        Column("run_id", TEXT, "The run that the file's name gives"),
        Column("signature", TEXT, "The kind of failure that the log shows"),
        Column("line_number", "BIGINT", "Where the log shows it"),
    ),
)

HOST_RECORDS = Table(
    "host_records",
    "One row per stated tie between a host name and a billed resource",
    (
        _SOURCE_ID,
        Column("host", TEXT, "Host name, as loaded"),
        Column("resource_id", TEXT, "The billed resource"),
        Column("valid_from", TIME, "Start of the tie, UTC"),
        Column("valid_to", TIME, "End of the tie, UTC, exclusive"),
    ),
)

STORED_TABLES = (
    SOURCES,
    BILL_LINES,
    SAMPLES,
    SAMPLE_SERIES,
    ATTEMPT_RECORDS,
    SCHEDULER_WINDOWS,
    LOG_SIGNATURES,
    HOST_RECORDS,
)
