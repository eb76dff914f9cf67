"""What is seen on a host. None means unknown."""

from __future__ import annotations

from typing import NamedTuple


class Device(NamedTuple):
    """A GPU, or a MIG slice with its parent's index, UUID and model."""

    gpu_index: int
    gpu_uuid: str | None = None
    gpu_model: str | None = None
    mem_total_mib: float | None = None
    mig_slice: str | None = None
    mig_profile: str | None = None

    @property
    def key(self) -> tuple[int, str | None]:
        """Identifies it among the host's devices, even when nothing else can be read."""
        return self.gpu_index, self.mig_slice


class Process(NamedTuple):
    """One that cannot be identified has no field set."""

    pid: int | None = None
    start_ticks: int | None = None
    """Clock ticks from boot to its start, which tell it from a later process with its PID."""
    user: str | None = None
    cluster: str | None = None
    slurm_job_id: str | None = None
    pod_uid: str | None = None
    namespace: str | None = None
    pod: str | None = None
    run_id: str | None = None
    notebook: str | None = None
    team: str | None = None
    experiment: str | None = None


class Hold(NamedTuple):
    process: Process
    mem_mib: float | None = None


class GpuReading(NamedTuple):
    device: Device
    util_pct: float | None = None
    sm_active_pct: float | None = None
    mem_used_mib: float | None = None
    power_w: float | None = None
    energy_j: float | None = None
    mem_bandwidth_pct: float | None = None
    holds: tuple[Hold, ...] = ()


class Tick(NamedTuple):
    at_ms: int
    readings: tuple[GpuReading, ...]


class Recorder(NamedTuple):
    """Who takes the readings, and where."""

    host: str
    origin: str = "agent"
    """`agent` or `run`."""
    interval_s: float = 10
    resource_id: str | None = None
    boot_id: str | None = None
    sample_host: str | None = None
    """A placeholder for `host`, used where the GPU numbers may differ from the host's."""
