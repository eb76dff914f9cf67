"""A preflight verdict as text or JSON."""

from dataclasses import asdict
from typing import Any

from gpuledger.models.sizing.preflight.job import Method
from gpuledger.models.sizing.preflight.memory import GIB, Parts
from gpuledger.models.sizing.preflight.verdict import Verdict
from gpuledger.reports import formats
from gpuledger.reports.render.tables import printable, text_table


def as_json(verdict: Verdict) -> dict[str, Any]:
    memory = verdict.memory
    return {
        "allocated_gib": round(memory.allocated_gib, 2),
        "required_gib": round(memory.required_gib, 2),
        "breakdown_gib": _in_gib(memory.largest),
        "at_peak_gib": _in_gib(memory.peak),
        "parameters": verdict.model.parameters,
        "trainable_parameters": memory.trainable_parameters,
        "gpu": verdict.gpu and verdict.gpu.name,
        "fits": verdict.fits,
        "largest_batch_size": verdict.largest_batch,
        "machines": [
            {
                "provider": rental.provider,
                "instance_type": rental.instance_type,
                "machine_count": rental.machine_count,
                "gpu_model": rental.gpu.name,
                "gpus_per_machine": rental.gpus_per_machine,
                "region": rental.region,
                "price_per_hour": str(rental.per_hour),
                "currency": rental.currency,
                "priced_on": rental.priced_on and rental.priced_on.isoformat(),
                "largest_batch_size": batch,
            }
            for rental, batch in verdict.rentals
        ],
        "notes": verdict.notes,
    }


def as_text(verdict: Verdict) -> str:
    sections = [_job(verdict), _breakdown(verdict), _fit(verdict), _machines(verdict)]
    return printable("\n\n".join(section for section in sections if section))


def _in_gib(parts: Parts) -> dict[str, float]:
    return {name: round(size / GIB, 2) for name, size in asdict(parts).items()}


def _size(parameters: int) -> str:
    return f"{parameters / 1e9:,.2f}B" if parameters >= 1e9 else f"{parameters / 1e6:,.1f}M"


def _job(verdict: Verdict) -> str:
    job = verdict.job
    adapters = f" (rank {job.lora_rank}, {job.lora_targets})" if job.method != Method.full else ""
    return (
        f"{_size(verdict.model.parameters)} parameters, "
        f"{_size(verdict.memory.trainable_parameters)} trained: "
        f"{job.method}{adapters}, {job.precision}, {job.optimizer}\n"
        f"Batch of {job.batch_size:,} x {job.seq_len:,} tokens, {job.attention} attention, "
        f"checkpointing {'on' if job.gradient_checkpointing else 'off'}, "
        f"{formats.counted(job.gpus, 'GPU')}, sharding {job.sharding}"
    )


def _breakdown(verdict: Verdict) -> str:
    memory = verdict.memory
    at_peak = _in_gib(memory.peak)
    lines = [f"{'GiB per GPU':<12}{'largest':>10}{'at peak':>10}"]
    lines += [
        f"{name.replace('optimizer', 'optimiser').capitalize():<12}{gib:>10,.1f}"
        f"{at_peak[name]:>10,.1f}"
        for name, gib in _in_gib(memory.largest).items()
    ]
    lines += [
        f"{'Allocated':<22}{memory.allocated_gib:>10,.1f}  the peak, at the {memory.peak_moment}",
        f"{'Required':<22}{memory.required_gib:>10,.1f}  what the card must have",
    ]
    return "\n".join(lines)


def _fit(verdict: Verdict) -> str:
    if verdict.gpu is None:
        return ""
    card = f"{verdict.gpu.name} ({verdict.gpu.usable_gib:,.1f} GiB usable)"
    batch = (
        f"The largest batch that fits is {verdict.largest_batch:,}."
        if verdict.largest_batch
        else "Not even a batch of 1 does."
    )
    lines = [f"{'Fits' if verdict.fits else 'Does NOT fit'} the {card}. {batch}"]
    lines += [f"  It would with {flags} ({gib:,.1f} GiB)" for flags, gib in verdict.ways_to_fit]
    return "\n".join(lines)


def _machines(verdict: Verdict) -> str:
    if not verdict.rentals:
        return (
            "No machine in the catalogue has that much memory per GPU. "
            "Try more --gpus with --sharding fsdp, --gradient-checkpointing, or --method qlora."
        )
    rows: list[tuple[object, ...]] = [
        (
            rental.provider,
            f"{rental.machine_count} x " * (rental.machine_count > 1) + rental.instance_type,
            f"{rental.gpus_per_machine * rental.machine_count} x {rental.gpu.name}",
            rental.region or "",
            formats.Unit(True, rental.currency).cell(rental.per_hour),
            rental.priced_on or "",
            batch,
        )
        for rental, batch in verdict.rentals
    ]
    names = ["provider", "machine", "GPUs", "region", "per hour", "priced on", "largest batch"]
    heading = "The cheapest machines that fit, at on-demand list prices:"
    return "\n".join([heading, *text_table(rows, names)])
