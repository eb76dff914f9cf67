"""What a simulated fleet is made of. Times are whole seconds from its start."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
PLAN_RATE = Decimal("0.68")
"""The savings plan's price, as a share of the list price."""

Behaviour = Literal["training", "resting", "starved", "hung", "serving", "evaluating"]
Span = tuple[int, int]


@dataclass(frozen=True)
class Hardware:
    instance_type: str
    gpu_name: str
    gpu_count: int
    memory_mib: int
    idle_power_w: int
    max_power_w: int
    list_price: Decimal


@dataclass
class Machine:
    """One billed instance. A host name may pass from one machine to the next."""

    resource_id: str
    host: str
    hardware: Hardware
    team: str | None
    up: list[Span]
    purchase: Literal["on_demand", "spot"] = "on_demand"
    provider: Literal["aws", "scaleway"] = "aws"
    has_name_tag: bool = True
    has_logger: bool = True
    is_in_slurm: bool = False
    logger_outages: list[Span] = field(default_factory=list)
    price_by_hour: dict[int, Decimal] = field(default_factory=dict)
    plan_share_by_hour: dict[int, Decimal] = field(default_factory=dict)
    """The part of the hour's use that the savings plan pays for."""
    phases: list["Phase"] = field(default_factory=list)


@dataclass(frozen=True)
class Step:
    """A part of a run's script."""

    seconds: int
    behaviour: Behaviour
    truth: dict[str, float]
    util_pct: float = 0
    only_first_gpu: bool = False
    """The run's other GPUs sit unused."""
    saves: bool = False
    """It ends with a checkpoint."""
    has_diverged: bool = False
    says: str = ""
    """What it logs as it begins."""


@dataclass(frozen=True)
class Phase:
    """What some GPUs really did for a while, and what that time really was."""

    gpus: tuple[int, ...]
    start: int
    end: int
    behaviour: Behaviour
    util_pct: float
    memory_share: float
    run_id: str | None
    truth: dict[str, float]
    """Shares of the time by category."""


@dataclass(frozen=True)
class Run:
    run_id: str
    hosts: tuple[str, ...]
    gpus: tuple[int, ...]
    is_in_slurm: bool
    name: str
    user: str
    team: str
    start: int
    end: int
    outcome: str
    kind: str = "training"
    sweep: str | None = None
    last_checkpoint: int | None = None
    log: str | None = None


@dataclass
class Fleet:
    seed: int
    first_moment: datetime
    length: int
    machines: list[Machine] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    plan_per_hour: Decimal = Decimal(0)

    def moment(self, second: int) -> datetime:
        return self.first_moment + timedelta(seconds=second)


def hours_of(span: Span) -> list[tuple[int, int]]:
    """Each hour that a span touches, with its seconds in that hour."""
    start, end = span
    return [
        (hour, min(end, (hour + 1) * HOUR) - max(start, hour * HOUR))
        for hour in range(start // HOUR, (end - 1) // HOUR + 1)
    ]


def without(span: Span, holes: list[Span]) -> list[Span]:
    remaining = []
    start, end = span
    for hole_start, hole_end in sorted(holes):
        if hole_end > start and hole_start < end:
            remaining.append((start, hole_start))
            start = hole_end
    return [(first, last) for first, last in [*remaining, (start, end)] if last > first]
