"""The raw readings."""

from gpuledger.models.schema import Table
from gpuledger.models.stored.samples import SAMPLES as STORED_SAMPLES

SAMPLES = Table(
    "samples",
    "One row per GPU reading. It reads the Parquet files in the home folder",
    STORED_SAMPLES.pick(
        *("ts", "host", "gpu_index", "gpu_uuid", "mig_slice", "gpu_model", "util_pct"),
        *("mem_used_mib", "mem_total_mib", "power_w", "mig_profile", "sm_active_pct", "energy_j"),
        "mem_bandwidth_pct",
    ),
    key=("ts", "host", "gpu_index", "mig_slice"),
    key_note="Loading drops repeated readings, so `samples_key` checks only the newest day",
)
