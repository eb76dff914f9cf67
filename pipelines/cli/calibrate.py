"""Turns a trial of a job into advice."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from gpuledger.collectors.node.readings import GpuReading, Tick
from gpuledger.collectors.node.trial import Trial
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings
from gpuledger.models.sizing import calibration
from gpuledger.models.sizing.calibration import GpuTrial, Offer, mean_of
from gpuledger.models.sizing.machines import MIB_PER_GIB

_OFFERS_SHOWN = 5


def summarise(
    trial: Trial, settings: Settings, hours: float | None, provider: str | None
) -> dict[str, Any]:
    """What `--format json` prints."""
    if trial.signature == "gpu_oom":
        raise GpuledgerError(
            "The job ran out of GPU memory, so its peak is unknown. `gpuledger preflight` "
            "estimates what it needs, and the batch that fits."
        )
    if trial.exit_code:
        raise GpuledgerError(f"The job failed with exit code {trial.exit_code}. See its output.")
    if not trial.steps:
        ending = "in time. Raise --max-seconds" if trial.exit_code is None else "before it ended"
        raise GpuledgerError(f"The job was not seen on a GPU {ending}.")
    gpus = _gpu_trials(trial, settings.thresholds.idle_util_pct)
    working = calibration.at_work(gpus)
    bottleneck = calibration.bottleneck_of(gpus, settings)
    offers = calibration.offers_for(gpus, settings, provider)
    peak_mib = max((gpu.peak_memory_mib for gpu in gpus if gpu.peak_memory_mib), default=None)
    return {
        "measured_seconds": round((trial.window[-1].at_ms - trial.window[0].at_ms) / 1000, 1),
        "is_settled": trial.is_settled,
        "was_stopped": trial.exit_code is None,
        "is_gpu_shared": trial.is_shared,
        "gpus": [asdict(gpu) for gpu in gpus],
        "gpus_at_work": len(working),
        "unused_gpus": trial.unused_gpus + len(gpus) - len(working),
        "peak_memory_gib": peak_mib and peak_mib / MIB_PER_GIB,
        "required_gib": calibration.needed_gib(gpus, settings),
        "mean_util_pct": mean_of([gpu.mean_util_pct for gpu in working or gpus]),
        "bottleneck": bottleneck.kind,
        "explanation": bottleneck.explanation,
        "hours": hours,
        "same_card_machine": next((_machine(o, hours) for o in offers if o.is_same_card), None),
        "smallest_machine": _machine(calibration.smallest_of(offers), hours) if offers else None,
        "machines": [_machine(offer, hours) for offer in offers[:_OFFERS_SHOWN]],
    }


def _machine(offer: Offer, hours: float | None) -> dict[str, Any]:
    rental, cost = offer.rental, offer.cost(hours) if hours else None
    return {
        "provider": rental.provider,
        "instance_type": rental.instance_type,
        "region": rental.region,
        "machine_count": rental.machine_count,
        "gpu_model": rental.gpu.name,
        "gpus_per_machine": rental.gpus_per_machine,
        "per_hour": str(rental.per_hour),
        "currency": rental.currency,
        "priced_on": rental.priced_on and str(rental.priced_on),
        "time_ratio": offer.time_ratio,
        "loses_bf16": offer.loses_bf16,
        "cost": None if cost is None else f"{cost:.2f}",
    }


def _gpu_trials(trial: Trial, idle_util_pct: float) -> list[GpuTrial]:
    whole, before = _by_device(trial.steps), _by_device([trial.before])
    window = _by_device(trial.window)
    gpus = []
    for key, readings in whole.items():
        device, steady = readings[-1].device, window.get(key, readings)
        utils = [each.util_pct for each in steady if each.util_pct is not None]
        gpus.append(
            GpuTrial(
                device.gpu_index,
                device.gpu_model,
                device.mem_total_mib,
                max(filter(None, (each.mem_used_mib for each in readings)), default=None),
                mean_of(utils),
                mean_of([util < idle_util_pct for util in utils]),
                mean_of([each.sm_active_pct for each in steady]),
                mean_of([each.power_w for each in steady]),
                mean_of([each.power_w for each in before.get(key, []) if each.util_pct == 0]),
            )
        )
    return gpus


def _by_device(ticks: list[Tick]) -> dict[tuple[int, str | None], list[GpuReading]]:
    found = defaultdict(list)
    for tick in ticks:
        for reading in tick.readings:
            found[reading.device.key].append(reading)
    return found
