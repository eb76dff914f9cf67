"""Whether a job fits a card, and which machines it fits."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.prices import Catalogue
from gpuledger.models.sizing.machines import Gpu, Rental, cheapest_rentals, find_gpu, known_gpus
from gpuledger.models.sizing.preflight.architecture import Architecture
from gpuledger.models.sizing.preflight.job import Attention, Job, Method, Precision, Sharding
from gpuledger.models.sizing.preflight.memory import Estimate, estimate, largest_batch

_RENTALS_PER_PROVIDER = 2


@dataclass(frozen=True)
class Verdict:
    model: Architecture
    job: Job
    memory: Estimate
    gpu: Gpu | None
    largest_batch: int | None  # on `gpu`, else on the first of the rentals
    rentals: list[tuple[Rental, int]]  # each with the largest batch that it holds
    ways_to_fit: list[tuple[str, float]]  # flags, and the GiB required with them
    notes: list[str]

    @property
    def fits(self) -> bool | None:
        if self.gpu is None:
            return None
        return self.memory.required_gib <= (self.gpu.usable_gib or 0)


def judge(model: Architecture, job: Job, gpu_name: str | None, additions: Catalogue) -> Verdict:
    memory = estimate(model, job)
    notes = [*model.notes, *_caveats(model, job)]
    needs_bf16 = job.precision == Precision.bf16
    offers = cheapest_rentals(memory.required_gib, job.gpus, additions, needs_bf16=needs_bf16)
    rentals = [
        (rental, largest_batch(model, job, rental.gpu.usable_gib or 0))
        for position, rental in enumerate(offers)
        if sum(cheaper.provider == rental.provider for cheaper in offers[:position])
        < _RENTALS_PER_PROVIDER
    ]
    if gpu_name is None:
        batch = rentals[0][1] if rentals else None
        return Verdict(model, job, memory, None, batch, rentals, [], notes)

    gpu = _card(gpu_name, additions, notes)
    if needs_bf16 and not gpu.has_bf16:
        notes.append(f"The {gpu.name} has no bf16 arithmetic. Train in fp16 or mixed there.")
    usable_gib = gpu.usable_gib or 0
    batch = largest_batch(model, job, usable_gib)
    if job.accumulates_gradients is None and batch >= job.batch_size:
        with_kept = estimate(model, replace(job, accumulates_gradients=True)).required_gib
        if with_kept > usable_gib:
            notes.append(f"With gradient accumulation it needs {with_kept:,.1f} GiB: too much.")
    ways = _ways_to_fit(model, job, usable_gib) if batch < job.batch_size else []
    return Verdict(model, job, memory, gpu, batch, rentals, ways, notes)


def _card(name: str, additions: Catalogue, notes: list[str]) -> Gpu:
    gpu = find_gpu(name, additions)
    sized = [known for known in known_gpus(additions) if known.usable_gib]
    if gpu and gpu.usable_gib:
        return gpu
    if gpu and (variants := [one for one in sized if one.name.startswith(f"{gpu.name} ")]):
        smallest = min(variants, key=lambda one: (one.usable_gib, len(one.name)))
        notes.append(f"The {gpu.name} comes in several sizes. The smallest is assumed.")
        return smallest
    raise GpuledgerError(
        f"--gpu {name}: its memory is not in the catalogue. Add it under [[catalogue.gpus]] in "
        f"the settings, or give one of: {', '.join(known.name for known in sized)}."
    )


def _caveats(model: Architecture, job: Job) -> list[str]:
    caveats = []
    if job.sharding != Sharding.none and job.gpus == 1:
        caveats.append("Sharding saves nothing on one GPU. Give --gpus if the job has more.")
    if model.longest_sequence and job.seq_len > model.longest_sequence:
        caveats.append(f"The model is made for {model.longest_sequence:,} tokens at most.")
    if job.precision == Precision.fp16 and job.method == Method.full:
        caveats.append(
            "fp16 means 16-bit weights. The Trainer's `fp16: true` is --precision mixed."
        )
    return caveats


def _ways_to_fit(model: Architecture, job: Job, usable_gib: float) -> list[tuple[str, float]]:
    """The smallest sets of changes that make the job fit."""
    batch = max(1, largest_batch(model, job, usable_gib))
    changes: dict[str, dict[str, Any]] = {
        f"--batch-size {batch}": {"batch_size": batch},
        "--gradient-checkpointing": {"gradient_checkpointing": True},
        "--attention flash": {"attention": Attention.flash},
        **({"--sharding fsdp": {"sharding": Sharding.fsdp}} if job.gpus > 1 else {}),
        **(
            {"--optimizer adamw_8bit": {"optimizer": "adamw_8bit"}}
            if job.method == Method.full
            else {}
        ),
        **({"--method lora": {"method": Method.lora}} if job.method == Method.full else {}),
        "--method qlora": {"method": Method.qlora},
    }
    changes = {flag: change for flag, change in changes.items() if replace(job, **change) != job}
    for count in range(1, len(changes) + 1):
        ways = []
        for flags in combinations(changes, count):
            merged = {name: value for flag in flags for name, value in changes[flag].items()}
            required_gib = estimate(model, replace(job, **merged)).required_gib
            if required_gib <= usable_gib:
                ways.append((" ".join(flags), required_gib))
        if ways:
            return ways
    return []
