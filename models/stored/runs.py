"""Jobs, runs and their logs."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

OUTCOMES = (
    "completed",
    "failed",
    "gpu_oom",
    "host_oom",
    "cancelled",
    "timeout",
    "preempted",
    "requeued",
    "node_failure",
    "running",
    "unknown",
)
KINDS = ("training", "interactive", "inference")

ATTEMPT_RECORDS = Table(
    "attempt_records",
    "One row per attempt, host and file that mentions them",
    (
        SOURCE_ID,
        Column("origin", TEXT, "slurm, pbs, kubernetes, runs, run (a command), mlflow or wandb"),
        Column("cluster", TEXT, "Cluster name"),
        Column("run_id", TEXT, "The id that its user knows"),
        Column("raw_id", TEXT, "The scheduler's own id, where that differs; a pod's uid"),
        Column("sluid", TEXT, "Slurm's unique id, which newer versions name cgroups by"),
        Column("inside_id", TEXT, "The Slurm job id or pod name that a run says it ran inside"),
        Column("name", TEXT, "Job name"),
        Column("user", TEXT, "Who ran it"),
        Column("team", TEXT, "Its own team or Slurm account"),
        Column("experiment", TEXT, "Experiment, where stated"),
        Column("sweep", TEXT, "Declared sweep"),
        Column("kind", TEXT, "training, interactive or inference, where stated"),
        Column("partition", TEXT, "Scheduler partition or queue"),
        Column("qos", TEXT, "Quality of service, or priority class"),
        Column("labels", TEXT, "Its labels, a key=value on each line. A key's first value counts"),
        Column("tracker_url", TEXT, "Its page in W&B or MLflow"),
        Column("submitted_at", TIME, "When it was queued, UTC"),
        Column("started_at", TIME, "When it began, UTC"),
        Column("ended_at", TIME, "When it ended or was last seen running, UTC"),
        Column("last_checkpoint_at", TIME, "Its last checkpoint, UTC"),
        Column("outcome", TEXT, "How it ended"),
        Column("exit_code", TEXT, "Exit code, as recorded"),
        Column("host", TEXT, "Host name, as loaded"),
        Column("gpu_count", "INTEGER", "GPUs or GPU slices held on this host"),
        Column("gpu_indices", "INTEGER[]", "Which GPUs, where stated"),
        Column("are_gpus_inferred", "BOOLEAN", "gpu_indices was inferred from the run's readings"),
        Column("gpu_share", "DOUBLE", "Fraction of a GPU that each one is; 1 for whole GPUs"),
        Column("share_resource", TEXT, "shard or mps, where it held these in place of GPUs"),
        Column("share_units", "DOUBLE", "How many of them on this host. gpu_share is then NULL"),
        Column("gpu_model", TEXT, "GPU type, where stated"),
        Column(
            "sample_host",
            TEXT,
            "A placeholder host name that the run's own samples are stored under, where it has no "
            "host or its GPU numbers may not be the host's. gpu_indices is then the run's own",
        ),
        Column("mean_util_pct", "DOUBLE", "Mean utilisation of one of its GPUs, from a summary"),
        Column("gpu_mean_util_pcts", "DOUBLE[]", "The same for each of its GPUs on this host"),
        Column("peak_gpu_mem_mib", "DOUBLE", "Peak memory of its fullest GPU, from a summary"),
    ),
)

SCHEDULER_WINDOWS = Table(
    "scheduler_windows",
    "One row per scheduler export that lists everyone's jobs",
    (
        SOURCE_ID,
        Column("cluster", TEXT, "Cluster name"),
        Column("started_at", TIME, "Start of the time that it covers, UTC"),
        Column("ended_at", TIME, "End of the time that it covers, UTC"),
    ),
)

LOG_SIGNATURES = Table(
    "log_signatures",
    "One row per job log with a failure that release 0.1.0 loaded. Later ones are in trainings",
    (
        SOURCE_ID,
        Column("run_id", TEXT, "The run that the file's name gives"),
        Column("signature", TEXT, "The kind of failure that the log shows"),
        Column("line_number", "BIGINT", "Where the log shows it"),
    ),
)

TABLES = (ATTEMPT_RECORDS, SCHEDULER_WINDOWS, LOG_SIGNATURES)
