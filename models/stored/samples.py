"""GPU readings, and who was seen using each GPU."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.sources import SOURCE_ID

SAMPLES = Table(
    "samples",
    "One row per GPU reading, in one file per UTC day, sorted by GPU and time",
    (
        Column("ts", TIME, "Time of the reading, UTC"),
        Column("host", TEXT, "Host name, as loaded"),
        Column("gpu_index", "SMALLINT", "NVML index of the GPU on its host"),
        Column("gpu_uuid", TEXT, "UUID of the GPU"),
        Column("mig_slice", TEXT, "GPU instance id of the MIG slice; NULL for a whole GPU"),
        Column("mig_profile", TEXT, "Size of the MIG slice, such as 3g.40gb"),
        Column("gpu_model", TEXT, "Model name that the driver reports"),
        Column("util_pct", "FLOAT", "Share of time with a kernel running, 0 to 100"),
        Column("sm_active_pct", "FLOAT", "Share of the multiprocessors at work, 0 to 100"),
        Column("mem_used_mib", "FLOAT", "GPU memory in use, MiB"),
        Column("mem_total_mib", "FLOAT", "GPU memory installed, MiB"),
        Column("power_w", "FLOAT", "Board power, watts"),
        Column("energy_j", "DOUBLE", "Energy used since the driver was loaded, joules"),
        Column("mem_bandwidth_pct", "FLOAT", "Share of time with memory traffic, 0 to 100"),
        Column("format", TEXT, "The reader that it came through"),
        SOURCE_ID,
    ),
)

SHARED_SAMPLES = Table(
    "shared_samples",
    "One row per source of a reading that several gave, in one file per UTC day. `samples` has "
    "them merged, and these let one source be taken out again",
    SAMPLES.columns,
)

SAMPLE_SERIES = Table(
    "sample_series",
    "One row per GPU or slice and day of samples, so that a build can plan without reading them",
    (
        Column("host", TEXT, "Host name, as loaded"),
        Column("gpu_index", "SMALLINT", "NVML index of the GPU on its host"),
        Column("mig_slice", TEXT, "GPU instance id of the MIG slice; NULL for a whole GPU"),
        Column("gpu_model", TEXT, "Model name that the driver reports"),
        Column("first_at", TIME, "The day's first reading"),
        Column("last_at", TIME, "The day's last reading"),
        Column("readings", "BIGINT", "Number of readings"),
        Column("idle_power_w", "FLOAT", "Lowest power seen at 0% utilisation"),
        Column("peak_power_w", "FLOAT", "Highest power seen"),
        Column("mem_total_mib", "FLOAT", "GPU memory installed, MiB"),
    ),
)

GPU_USES = Table(
    "gpu_uses",
    "One row per span in which a process or a metric's labels showed who used a GPU. "
    "The spans of one use may be cut anywhere, and may repeat",
    (
        SOURCE_ID,
        Column("origin", TEXT, "agent, from processes, or dcgm, from labels"),
        Column("host", TEXT, "Host name, as loaded"),
        Column("gpu_index", "SMALLINT", "NVML index of the GPU on its host"),
        Column("mig_slice", TEXT, "GPU instance id of the MIG slice; NULL for a whole GPU"),
        Column("mig_profile", TEXT, "Size of the MIG slice, such as 3g.40gb"),
        Column("started_at", TIME, "When the use was first seen, UTC"),
        Column("ended_at", TIME, "When it was last seen, plus the sampling interval, UTC"),
        Column("cluster", TEXT, "Cluster name"),
        Column("slurm_job_id", TEXT, "Slurm's raw job id, or its SLUID"),
        Column("pod_uid", TEXT, "Kubernetes pod uid"),
        Column("namespace", TEXT, "Kubernetes namespace"),
        Column("pod", TEXT, "Kubernetes pod name"),
        Column("run_id", TEXT, "The id of a recorded command or tracker run"),
        Column("notebook", TEXT, "The notebook kernel"),
        Column("user", TEXT, "Who owns the process"),
        Column("team", TEXT, "Team, from an allow-listed variable or a label"),
        Column("experiment", TEXT, "Experiment, likewise"),
        Column("pid", "BIGINT", "Process id"),
        Column("peak_mem_mib", "FLOAT", "Most GPU memory that the process held in the span, MiB"),
    ),
)

TABLES = (SAMPLES, SHARED_SAMPLES, SAMPLE_SERIES, GPU_USES)
