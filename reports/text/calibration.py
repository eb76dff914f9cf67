"""A calibration as text."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from gpuledger.reports.formats import Unit, counted

_NEARLY_FULL_SHARE = 0.74


def calibration_text(result: Mapping[str, Any]) -> str:
    gpus = result["gpus"]
    models = " and ".join(sorted({gpu["gpu_model"] or "unknown GPU" for gpu in gpus}))
    peak, util = result["peak_memory_gib"], result["mean_util_pct"]
    lines = [
        f"Measured:     {result['measured_seconds']:g} s on {len(gpus)} x {models}",
        f"Peak memory:  {f'{peak:.1f} GiB on its fullest GPU' if peak else 'unknown'}",
        f"Utilisation:  {'unknown' if util is None else f'{util:.0f}%'}",
        f"Bottleneck:   {result['explanation']}",
    ]
    if same_card := result["same_card_machine"]:
        lines.append(f"This card:    {_describe(same_card)}")
    if smallest := result["smallest_machine"]:
        hours = f" ({result['hours']:g} hours here)" if result["hours"] else ""
        lines += [
            f"Smallest fit: {_describe(smallest)}",
            "",
            f"Cheapest for the same work{hours}, at on-demand list prices and estimated speeds:",
            *(f"  {_describe(machine)}" for machine in result["machines"]),
        ]
    elif result["gpus_at_work"] and peak:
        lines.append("Smallest fit: none with a price in the catalogue. Check --provider.")
    notes = _notes(result)
    return "\n".join(lines + [""] * bool(notes) + notes)


def _describe(machine: Mapping[str, Any]) -> str:
    money = Unit(True, machine["currency"])
    count = f"{machine['machine_count']} x " if machine["machine_count"] > 1 else ""
    ratio, cost = machine["time_ratio"], machine["cost"]
    return (
        f"{count}{machine['provider']} {machine['instance_type']} "
        f"({machine['gpus_per_machine']} x {machine['gpu_model']}), "
        f"{money.cell(Decimal(machine['per_hour']))} an hour, "
        + (f"{ratio:.1f} x the time" if ratio else "speed unknown")
        + (f", {money.cell(Decimal(cost))} in all" if cost else "")
        + (", but no bfloat16" if machine["loses_bf16"] else "")
    )


def _notes(result: Mapping[str, Any]) -> list[str]:
    is_nearly_full = any(
        (gpu["peak_memory_mib"] or 0) >= _NEARLY_FULL_SHARE * (gpu["total_memory_mib"] or 1e9)
        for gpu in result["gpus"]
    )
    remedy = "Raise --max-seconds." if result["was_stopped"] else "The job ended first."
    notes = {
        f"The readings had not settled, so memory may yet grow. {remedy}": not result["is_settled"],
        f"It left {counted(result['unused_gpus'], 'GPU')} unused.": result["unused_gpus"],
        "Another process shared its GPU, and is part of the utilisation.": result["is_gpu_shared"],
        "JAX, TensorFlow and vLLM reserve most of a card, and may need less.": is_nearly_full,
        "--hours gives the cost of a whole run.": result["machines"] and not result["hours"],
    }
    return [note for note, applies in notes.items() if applies]
