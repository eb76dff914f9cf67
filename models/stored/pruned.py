"""What is kept of a day's samples after pruning. It cannot be rebuilt."""

from gpuledger.models.schema import TEXT, TIME, Column, Table
from gpuledger.models.stored.samples import SAMPLES

_PRUNED_AT = Column("pruned_at", TIME, "When the slices were stored, UTC")

PRUNED_SLICES = Table(
    "pruned_slices",
    "One row per GPU or MIG slice and span of alike readings, in one file per UTC day and pruning. "
    "A span never crosses an hour, or the edge of a run that was known then",
    (
        _PRUNED_AT,
        *SAMPLES.pick("host"),
        Column("aliases", f"{TEXT}[]", "Other names, as loaded, whose readings were merged in"),
        *SAMPLES.pick("gpu_index", "mig_slice"),
        Column("started_at", TIME, "Start of the span, UTC"),
        Column("ended_at", TIME, "End of the span, UTC"),
        Column("signal", TEXT, "blank, quiet, no_traffic, spinning, cool, low or busy"),
        Column("busy_bp_ms", "BIGINT", "Utilisation in hundredths of a percent, times ms"),
        Column("quiet_ms", "BIGINT", "Time under the idle threshold, ms"),
        Column("memory_mib_ms", "BIGINT", "GPU memory in use, MiB times ms"),
        Column("peak_5min_bp", "BIGINT", "Highest 5-minute mean, in hundredths of a percent"),
        Column("peak_memory_mib", "BIGINT", "Most GPU memory in use; NULL where none was read"),
        Column("read_at", TIME, "Time of the reading, if it came before the edge of a run"),
        Column("is_tail", "BOOLEAN", "The next sample is overdue, but the last one still counts"),
        Column("near_idle_w", "DOUBLE", "Power under which full utilisation counted as spinning"),
        Column("power_w", "BIGINT", "Mean board power, watts"),
        Column("has_traffic", "BOOLEAN", "Some reading showed memory traffic"),
    ),
)

PRUNED_DAYS = Table(
    "pruned_days",
    "One row per UTC day and pruning, with what its slices were made from",
    (
        Column("day", "DATE", "The day"),
        _PRUNED_AT,
        Column("sample_files", f"{TEXT}[]", "Stored files of this day and the two beside it"),
        Column("source_ids", f"{TEXT}[]", "The loaded files that gave this day's samples"),
        Column("thresholds", TEXT, "The thresholds that shaped the slices, as a JSON object"),
    ),
)

TABLES = (PRUNED_SLICES, PRUNED_DAYS)
