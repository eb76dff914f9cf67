"""The catalogue in Python: each GPU's memory and speed, and where it can be rented."""

import csv
import math
import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from importlib.resources import files

from gpuledger.models.settings.prices import Catalogue, InstanceType

MIB_PER_GIB = 1024


@dataclass(frozen=True)
class Gpu:
    name: str
    pattern: str
    memory_gib: float | None
    usable_gib: float | None  # as NVML reports it; ECC can make it less than advertised
    fp16_tflops: float | None
    bandwidth_gb_s: float | None
    has_bf16: bool

    def slowdown_from(self, other: "Gpu") -> float | None:
        """How many times longer kernels take here than on `other`.

        Utilisation does not say whether they wait for arithmetic or for memory, so each gets half.
        """
        pairs = (other.fp16_tflops, self.fp16_tflops), (other.bandwidth_gb_s, self.bandwidth_gb_s)
        ratios = [theirs / ours for theirs, ours in pairs if theirs and ours]
        return sum(ratios) / len(ratios) if ratios else None


@dataclass(frozen=True)
class Rental:
    """`machine_count` machines of one type, and their on-demand list price together."""

    provider: str
    instance_type: str
    region: str | None
    gpu: Gpu
    gpus_per_machine: int
    machine_count: int
    per_hour: Decimal
    currency: str
    priced_on: date | None


def known_gpus(additions: Catalogue) -> list[Gpu]:
    """The user's entries come first, and the first that fits a name is used."""
    added = [
        Gpu(
            entry.name,
            pattern_of(entry.name),
            entry.memory_gib,
            entry.memory_gib,
            entry.fp16_tflops,
            None,
            True,
        )
        for entry in additions.gpus
    ]
    return added + [_built_in_gpu(row) for row in built_in_rows("gpus.csv")]


def find_gpu(spelling: str, additions: Catalogue) -> Gpu | None:
    """The model behind a name such as `NVIDIA A100-SXM4-80GB` or `l4`."""
    return _first_match(spelling, known_gpus(additions))


def cheapest_rentals(
    needed_gib: float,
    gpu_count: int,
    additions: Catalogue,
    provider: str | None = None,
    needs_bf16: bool = False,
) -> list[Rental]:
    """The cheapest way to rent enough GPUs of each model from each provider, cheapest first.

    Several machines are used only where the provider's largest is too small. Prices in different
    currencies are not compared: dollars come first.
    """
    gpus = known_gpus(additions)
    rentals = [
        Rental(
            machine.provider.lower(),
            machine.instance_type,
            machine.region,
            gpu,
            int(machine.gpu_count),
            (count := math.ceil(gpu_count / int(machine.gpu_count))),
            machine.list_price_per_hour * count,
            machine.currency,
            machine.priced_on,
        )
        for machine in _known_machines(additions)
        if machine.list_price_per_hour
        and machine.gpu_count >= 1
        and (provider or machine.provider).lower() == machine.provider.lower()
        and (gpu := _first_match(machine.gpu_model or "", gpus))
        and (gpu.usable_gib or 0) >= needed_gib
        and (gpu.has_bf16 or not needs_bf16)
    ]
    best: dict[tuple[str, str], Rental] = {}
    for rental in sorted(rentals, key=lambda one: (one.machine_count, one.per_hour)):
        best.setdefault((rental.provider, rental.gpu.name), rental)
    return sorted(
        best.values(), key=lambda one: (one.currency != "USD", one.currency, one.per_hour)
    )


def _known_machines(additions: Catalogue) -> list[InstanceType]:
    built_in = [
        InstanceType.model_validate({"list_price_per_hour": row.pop("list_usd_per_hour"), **row})
        for row in built_in_rows("instances.csv")
    ]
    machines: dict[tuple[str, str, str | None], InstanceType] = {}
    for machine in (*additions.instances, *built_in):
        machines.setdefault(
            (machine.provider.lower(), machine.instance_type, machine.region), machine
        )
    return list(machines.values())


def _built_in_gpu(row: dict[str, str | None]) -> Gpu:
    def number(column: str) -> float | None:
        return float(row[column] or 0) or None

    usable_mib = number("usable_mib")
    return Gpu(
        str(row["name"]),
        str(row["pattern"]),
        number("memory_gib"),
        usable_mib / MIB_PER_GIB if usable_mib else number("memory_gib"),
        number("fp16_tflops"),
        number("bandwidth_gb_s"),
        row["has_bf16"] == "true",
    )


def _first_match(spelling: str, gpus: list[Gpu]) -> Gpu | None:
    words = _words(spelling)
    return next((gpu for gpu in gpus if re.search(gpu.pattern, words)), None)


def pattern_of(name: str) -> str:
    """A regular expression that finds a user-defined GPU name as whole words."""
    return rf"\b{_words(name)}\b"


def _words(text: str) -> str:
    return " ".join(re.findall("[a-z0-9]+", text.lower()))


def built_in_rows(file_name: str) -> list[dict[str, str | None]]:
    text = (files("gpuledger.models") / "catalogue" / file_name).read_text(encoding="utf-8")
    return [
        {name: cell or None for name, cell in row.items()}
        for row in csv.DictReader(text.splitlines())
    ]
