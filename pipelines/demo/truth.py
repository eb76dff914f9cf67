"""What a simulated fleet's time really cost, from its story alone, and a ledger's score against it.

Nothing here looks at a sample, a threshold or a model of the ledger.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from gpuledger.models.categories import waste_shown_by
from gpuledger.models.database import Connection
from gpuledger.pipelines.demo.world import HOUR, Fleet, Machine, Span, hours_of, without

Costs = dict[tuple[str, str | None, str], Decimal]
"""By resource, run and category."""

# Job records show these, so they are known even while the logger is down.
_KNOWN_WITHOUT_SAMPLES = waste_shown_by("job records")


@dataclass(frozen=True)
class Score:
    misbooked_share: float
    """Half the absolute difference by resource, run and category, over the true total."""
    error_by_category: dict[str, float]
    """The ledger's total over the true one, less 1."""


def true_costs(fleet: Fleet) -> Costs:
    costs: Costs = defaultdict(Decimal)
    for machine in fleet.machines:
        for run_id, category, span, gpus in _true_uses(machine):
            cost = sum(machine.price_by_hour[hour] * seconds for hour, seconds in hours_of(span))
            share = Decimal(gpus) / machine.hardware.gpu_count / HOUR
            costs[machine.resource_id, run_id, category] += cost * share
    return dict(costs)


def _true_uses(machine: Machine) -> Iterator[tuple[str | None, str, Span, float]]:
    def split(
        run_id: str | None,
        category: str,
        span: Span,
        gpus: float,
        needs_samples: bool,
        unseen_as: str = "unobserved",
    ) -> Iterator[tuple[str | None, str, Span, float]]:
        dark = machine.logger_outages if machine.has_logger else [span]
        seen = without(span, dark) if needs_samples else [span]
        yield from ((run_id, category, covered, gpus) for covered in seen)
        yield from ((run_id, unseen_as, covered, gpus) for covered in without(span, seen))

    for phase in machine.phases:
        # With no samples, the log still shows that nothing was kept after the last save.
        unseen_as = (
            "interrupted" if phase.behaviour == "hung" and machine.is_in_slurm else "unobserved"
        )
        for category, share in phase.truth.items():
            span, gpus = (phase.start, phase.end), share * len(phase.gpus)
            yield from split(
                phase.run_id,
                category,
                span,
                gpus,
                category not in _KNOWN_WITHOUT_SAMPLES,
                unseen_as,
            )
    for gpu in range(machine.hardware.gpu_count):
        used = [(phase.start, phase.end) for phase in machine.phases if gpu in phase.gpus]
        for span in (free for up in machine.up for free in without(up, used)):
            yield from split(None, "idle", span, 1, needs_samples=not machine.is_in_slurm)


def score_ledger(warehouse: Connection, truth: Costs) -> Score:
    booked = warehouse.execute(
        "select resource_id, run_id, category, coalesce(sum(cost), 0) from ledger "
        "where category not in ('overhead', 'non_gpu', 'unused_commitment') group by all"
    ).fetchall()
    differences = defaultdict(Decimal, {key: -cost for key, cost in truth.items()})
    for resource_id, run_id, category, cost in booked:
        differences[resource_id, run_id, category] += cost

    def total(costs: Costs, category: str) -> Decimal:
        return sum((cost for key, cost in costs.items() if key[2] == category), Decimal(0))

    return Score(
        float(sum(map(abs, differences.values()), Decimal(0)) / 2 / sum(truth.values())),
        {
            category: float(total(differences, category) / total(truth, category))
            for category in sorted({category for *_, category in truth})
        },
    )
