"""The thresholds of the rules."""

from pydantic import Field

from gpuledger.models.settings.base import Minutes, Percent, Section, StreakMinutes


class Thresholds(Section):
    idle_util_pct: Percent = Field(5, description="A GPU under this utilisation is doing no work")
    idle_readings: int = Field(
        10, ge=1, le=100, description="An idle streak needs this many readings, unless power fell"
    )
    idle_minutes: StreakMinutes = Field(
        15, description="A held GPU is idle after this long without work"
    )
    work_gap_minutes: StreakMinutes = Field(
        15, description="On a host with no run records, a pause this long ends a stretch of work"
    )
    unused_gpu_minutes: Minutes = Field(
        30, description="A run must last this long for GPUs to count as unused or too many"
    )
    hung_util_pct: Percent = Field(95, description="A hung GPU reads at least this utilisation")
    hung_power_pct: Percent = Field(
        15, description="Near-idle power: at most this share of the way from idle to full power"
    )
    hung_minutes: StreakMinutes = Field(
        30, description="A GPU is hung after this long fully busy at near-idle power"
    )
    hung_working_power_pct: Percent = Field(
        55, description="Power is also near idle at this share of the run's own working power"
    )
    hung_bandwidth_pct: Percent = Field(
        1, description="Memory bandwidth under this is no memory traffic"
    )
    no_traffic_minutes: StreakMinutes = Field(
        10, description="A GPU is hung after this long fully busy with no memory traffic"
    )
    stalled_util_pct: Percent = Field(30, description="A 15-minute mean under this is low")
    stalled_minutes: Minutes = Field(
        30, description="A GPU is stalled after this long with low means"
    )
    lost_work_minutes: Minutes = Field(
        60, description="Work assumed lost in a failure when no checkpoint time is known"
    )
    trial_minutes: Minutes = Field(
        30, description="A discarded trial was cancelled or failed within this time"
    )
    trial_follow_up_hours: Minutes = Field(
        24, description="A discarded trial's experiment ran again within this time"
    )
    restart_minutes: Minutes = Field(
        60, description="A long stopped run with no save is discarded if begun afresh this soon"
    )
    launch_minutes: Minutes = Field(
        30, description="A run that starts this soon after its machine's launch owns the wait"
    )
    dormant_service_hours: Minutes = Field(
        24, description="An inference service with no work for this long is idle, not headroom"
    )
    too_many_gpus_util_pct: Percent = Field(
        50, description="A run under this mean utilisation may have had too many GPUs"
    )
    oversized_minutes: Minutes = Field(
        60, description="A run must last this long for its GPU to count as oversized"
    )
    memory_margin_pct: Percent = Field(
        20, description="A smaller GPU must hold the run's peak memory and this much more"
    )
    oversized_saving_pct: Percent = Field(
        25, description="A GPU is oversized if a smaller one would have cost this much less"
    )
