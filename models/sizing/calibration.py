"""What a short trial says of a job: its bottleneck, and the machines that would suit it."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from statistics import fmean

from gpuledger.models.settings import Settings
from gpuledger.models.sizing.machines import MIB_PER_GIB, Rental, cheapest_rentals, find_gpu

_BUSY_UTIL_PCT = 80
_BUSY_SM_PCT = 40
_WAITING_SHARE = 0.2
_NEAR_IDLE_POWER_RATIO = 1.3


@dataclass(frozen=True)
class GpuTrial:
    """One GPU's readings in a trial. None means unknown."""

    gpu_index: int
    gpu_model: str | None
    total_memory_mib: float | None
    peak_memory_mib: float | None
    mean_util_pct: float | None
    waiting_share: float | None
    mean_sm_active_pct: float | None
    mean_power_w: float | None
    idle_power_w: float | None


@dataclass(frozen=True)
class Bottleneck:
    kind: str
    explanation: str


@dataclass(frozen=True)
class Offer:
    rental: Rental
    time_ratio: float | None
    """The job's time there over its time here, where both cards' speeds are known."""
    is_same_card: bool
    loses_bf16: bool

    def cost(self, hours_here: float) -> Decimal | None:
        if self.time_ratio is None:
            return None
        return self.rental.per_hour * Decimal(str(hours_here * self.time_ratio))


def at_work(gpus: Sequence[GpuTrial]) -> list[GpuTrial]:
    """The GPUs that did work. One whose utilisation is unknown is included."""
    return [gpu for gpu in gpus if gpu.waiting_share != 1]


def mean_of(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def bottleneck_of(gpus: Sequence[GpuTrial], settings: Settings) -> Bottleneck:
    working = at_work(gpus)
    if not working:
        return Bottleneck(
            "no_work", "it holds GPU memory and ran no kernels. It may still be starting up."
        )
    util_pct = mean_of([gpu.mean_util_pct for gpu in working])
    if util_pct is None:
        return Bottleneck("unknown", "this GPU or MIG slice reports no utilisation.")
    if util_pct < _BUSY_UTIL_PCT:
        waiting_share = mean_of([gpu.waiting_share for gpu in working]) or 0
        if waiting_share >= _WAITING_SHARE:
            return Bottleneck(
                "input",
                f"the input pipeline. The GPU stood still in {waiting_share:.0%} of the readings. "
                "Add loader workers, prefetch, or keep the data on a local disk.",
            )
        return Bottleneck(
            "host",
            f"the CPU side. The GPU is fed steadily, but only {util_pct:.0f}% of the time. "
            "Try a larger batch, more loader workers or a compiled model.",
        )
    if util_pct >= settings.thresholds.hung_util_pct and all(map(_draws_idle_power, working)):
        return Bottleneck(
            "communication",
            "communication, or a hang. Kernels run all the time, at near-idle power.",
        )
    sm_pct = mean_of([gpu.mean_sm_active_pct for gpu in working])
    if sm_pct is not None and sm_pct < _BUSY_SM_PCT:
        return Bottleneck(
            "small_kernels",
            f"small kernels or communication. Kernels run, but keep only {sm_pct:.0f}% of the "
            "multiprocessors at work. Try a larger batch.",
        )
    return Bottleneck("gpu", "the GPU itself, which is as it should be.")


def needed_gib(gpus: Sequence[GpuTrial], settings: Settings) -> float | None:
    peaks = [gpu.peak_memory_mib for gpu in gpus if gpu.peak_memory_mib]
    margin = 1 + settings.thresholds.memory_margin_pct / 100
    return max(peaks) * margin / MIB_PER_GIB if peaks else None


def offers_for(gpus: Sequence[GpuTrial], settings: Settings, provider: str | None) -> list[Offer]:
    """Sorted by cost for the same work. The trial's own model needs no memory margin: it ran."""
    working, needed = at_work(gpus), needed_gib(gpus, settings)
    if not working or needed is None:
        return []
    here = find_gpu(working[0].gpu_model or "", settings.catalogue)
    util_pct = mean_of([gpu.mean_util_pct for gpu in working])
    busy_share = 1 if util_pct is None else util_pct / 100
    needed = min(needed, (here and here.usable_gib) or needed)
    offers = []
    for rental in cheapest_rentals(needed, len(working), settings.catalogue, provider):
        slowdown = rental.gpu.slowdown_from(here) if here else None
        time_ratio = slowdown and 1 - busy_share + busy_share * slowdown
        loses_bf16 = bool(here and here.has_bf16 and not rental.gpu.has_bf16)
        offers.append(Offer(rental, time_ratio, rental.gpu == here, loses_bf16))
    return sorted(
        offers,
        key=lambda offer: (
            offer.rental.currency != "USD",
            offer.rental.currency,
            offer.time_ratio is None,
            offer.cost(1) or offer.rental.per_hour,
        ),
    )


def smallest_of(offers: Sequence[Offer]) -> Offer:
    def size(offer: Offer) -> tuple[float, Decimal]:
        rental = offer.rental
        gpu_count = rental.gpus_per_machine * rental.machine_count
        return gpu_count * (rental.gpu.memory_gib or 0), rental.per_hour

    return min(offers, key=size)


def _draws_idle_power(gpu: GpuTrial) -> bool:
    if not (gpu.mean_power_w and gpu.idle_power_w):
        return False
    return gpu.mean_power_w <= gpu.idle_power_w * _NEAR_IDLE_POWER_RATIO
