"""Simulates a mid-sized ML company, mostly on AWS, from a seed."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from random import Random
from typing import Any

from gpuledger.pipelines.demo import episodes
from gpuledger.pipelines.demo.episodes import Episode, GpuGroup
from gpuledger.pipelines.demo.world import (
    DAY,
    HOUR,
    MINUTE,
    PLAN_RATE,
    Fleet,
    Hardware,
    Machine,
    Span,
    hours_of,
)

_A100_80 = Hardware(
    "p4de.24xlarge", "NVIDIA A100-SXM4-80GB", 8, 81920, 62, 400, Decimal("27.44705")
)
_A100_40 = Hardware(
    "p4d.24xlarge", "NVIDIA A100-SXM4-40GB", 8, 40960, 55, 400, Decimal("21.957642")
)
_H100 = Hardware("p5.48xlarge", "NVIDIA H100 80GB HBM3", 8, 81559, 70, 700, Decimal("55.04"))
_A10G_4 = Hardware("g5.12xlarge", "NVIDIA A10G", 4, 23028, 20, 250, Decimal("5.672"))
_A10G_1 = Hardware("g5.2xlarge", "NVIDIA A10G", 1, 23028, 20, 250, Decimal("1.212"))
_L40S_4 = Hardware("g6e.12xlarge", "NVIDIA L40S", 4, 46068, 35, 350, Decimal("10.49264"))
_L40S_1 = Hardware("g6e.4xlarge", "NVIDIA L40S", 1, 46068, 35, 350, Decimal("3.00424"))
_H100_IN_EUROS = Hardware("H100-2-80G", "NVIDIA H100 PCIe", 2, 81559, 50, 350, Decimal("5.46"))

_MISHAPS: list[Episode] = [
    episodes.oom_chain,
    episodes.discarded_trials,
    episodes.crash,
    episodes.never_saved,
    episodes.divergence,
    episodes.spread_too_thin,
    episodes.forgotten_notebook,
    episodes.hang,
    episodes.starved_of_data,
    episodes.one_gpu_of_many,
    episodes.survived_oom,
]


def tell_story(
    seed: int,
    days: int = 91,
    first_moment: datetime = datetime(2026, 9, 1),
    with_poor_choices: bool = False,
) -> Fleet:
    """Poor choices of machine, and the second provider, are only for show: they have no truth."""
    fleet = Fleet(seed, first_moment, days * DAY)
    teller = _Teller(fleet, Random(seed))
    teller.slurm_cluster()
    teller.shared_slurm_node()
    teller.spot_pool()
    teller.inference()
    teller.desks()
    teller.machines_rented_for_one_run()
    if with_poor_choices:
        teller.poorly_chosen_machines()
        teller.second_provider()
    teller.set_prices()
    return fleet


class _Teller:
    def __init__(self, fleet: Fleet, random: Random) -> None:
        self._fleet, self._random = fleet, random
        self._always = [(0, fleet.length)]

    def slurm_cluster(self) -> None:
        """Two nodes on a savings plan, which sometimes train together. A third comes later."""
        length = self._fleet.length
        pair = [self._node(f"a100-0{number}", _A100_80, self._always) for number in (1, 2)]
        self._fleet.plan_per_hour = 2 * _A100_80.list_price * PLAN_RATE * Decimal("1.06")
        deck = [episodes.healthy] * 11 + [episodes.long_training] * 2 + _MISHAPS
        now = 0
        while now < length:
            until = min(length, now + self._seconds(3, 9, DAY))
            for node in pair:
                self._fill(self._group([node], now), deck, until)
            together = self._group(pair, until, teams=("language",))
            together.play(episodes.long_training, length)
            now = together.now
        added_at = self._seconds(0.3, 0.5, length)
        third = self._node("a100-03", _A100_80, [(added_at, length)])
        self._fill(self._group([third], added_at + 10 * MINUTE), deck, length)

    def shared_slurm_node(self) -> None:
        """Small jobs side by side. sacct does not say which GPUs each had."""
        node = self._node("a100-04", _A100_40, self._always)
        gpus = self._random.sample(range(8), 8)
        for first, last in ((0, 4), (4, 6), (6, 7), (7, 8)):
            group = self._group([node], self._seconds(0, 40, MINUTE))
            group.gpus = tuple(sorted(gpus[first:last]))
            self._fill(group, [episodes.healthy] * 12 + _MISHAPS, self._fleet.length)

    def spot_pool(self) -> None:
        """When the spot machine is taken back, a new one gets its name."""
        deck = [episodes.sweep, episodes.sweep, episodes.oom_chain] + [episodes.healthy] * 4
        now = 0
        while now < self._fleet.length - 6 * HOUR:
            machine = self._machine("spot-pool", _A10G_4, "platform", [], purchase="spot")
            until = min(self._fleet.length - 6 * HOUR, now + self._seconds(1, 6, DAY))
            groups = [
                self._group([machine], now + 35 * MINUTE, gpus=gpus) for gpus in ((0, 1), (2, 3))
            ]
            for group in groups:
                self._fill(group, deck, until, has_lulls=False)
                group.play(episodes.preemption, self._fleet.length)
            end = min(self._fleet.length, max(group.now for group in groups))
            machine.up = [(now, end)]
            now = end + self._seconds(4, 90, MINUTE)

    def inference(self) -> None:
        machine = self._machine("serve-01", _L40S_4, "search", self._always)
        group = self._group([machine], 0, teams=("search",))
        while days := min(7, (self._fleet.length - group.now) // DAY):
            group.play(episodes.service(days), self._fleet.length)

    def desks(self) -> None:
        """Machines with no run records: three for development, and one that nobody remembers."""
        days = range(self._fleet.length // DAY)
        workdays = [day * DAY for day in days if self._is_weekday(day * DAY)]
        office_hours = [
            (day + self._seconds(7.5, 9, HOUR), day + self._seconds(17, 19, HOUR))
            for day in workdays
        ]
        for host, team, up in (
            ("dev-speech", "speech", self._always),
            ("dev-search", "search", office_hours),
        ):
            machine = self._machine(host, _A10G_1, team, up)
            for start, end in office_hours:
                group = self._group([machine], start + 20 * MINUTE, keeps_records=False)
                while group.play(episodes.desk_session, end - 20 * MINUTE):
                    group.now += self._seconds(25, 120, MINUTE)
        machine = self._machine("dev-vision", _A10G_4, "vision", self._always)
        group = self._group([machine], 0, keeps_records=False)
        while group.play(episodes.one_gpu_of_many, self._fleet.length):
            group.now += self._seconds(0.5, 5, HOUR)
        self._machine("demo-2025", _L40S_1, None, self._always, has_logger=False)

    def machines_rented_for_one_run(self) -> None:
        now = self._seconds(1, 20, HOUR)
        while now < self._fleet.length - 16 * HOUR:
            host = f"ip-10-0-{len(self._fleet.machines)}-{self._random.randint(4, 250)}"
            machine = self._machine(host, _H100, "language", [], has_name_tag=False)
            group = self._group([machine], now, teams=("language",))
            group.play(
                self._random.choice([episodes.healthy] * 3 + [episodes.hang]), self._fleet.length
            )
            # Some are left running after their job.
            left_on = self._seconds(1, 5, HOUR) if self._random.random() < 0.3 else 0
            machine.up = [(now, group.now + left_on)]
            now += self._seconds(5, 14, DAY)

    def poorly_chosen_machines(self) -> None:
        """Weekly jobs on a machine that is too large, or that could have been spot."""
        jobs = [
            ("vision", _A100_40, episodes.small_fine_tune),
            ("speech", _A10G_4, episodes.checkpointed("tts-vocoder", 20)),
            ("search", _A10G_4, episodes.checkpointed("embeddings", 7)),
            ("search", _A10G_1, episodes.checkpointed("embeddings", 14)),
        ]
        for week in range(0, self._fleet.length - 6 * DAY, 7 * DAY):
            for team, hardware, episode in jobs:
                now = week + self._seconds(0, 4, DAY)
                machine = self._machine(
                    f"{team}-job-{len(self._fleet.machines)}", hardware, team, []
                )
                group = self._group([machine], now, teams=(team,))
                group.play(episode, self._fleet.length)
                machine.up = [(now, group.now)]

    def second_provider(self) -> None:
        """One machine that is billed in euros, and another for the last four weeks."""
        length = self._fleet.length
        for number, start in enumerate((0, max(0, length - 28 * DAY)), start=1):
            host = f"paris-0{number}"
            machine = self._machine(
                host, _H100_IN_EUROS, "speech", [(start, length)], provider="scaleway"
            )
            machine.resource_id = host
            group = self._group([machine], start, teams=("speech",))
            self._fill(group, [episodes.healthy] * 8 + [episodes.discarded_trials], length)

    def set_prices(self) -> None:
        """As AWS does, the plan pays for any use of its family, until the hour's fee is spent."""
        plan_left: defaultdict[int, Decimal] = defaultdict(lambda: self._fleet.plan_per_hour)
        for machine in self._fleet.machines:
            price = machine.hardware.list_price
            for hour, seconds in (hour for span in machine.up for hour in hours_of(span)):
                spot_rate = Decimal(self._random.randint(3400, 4600)) / 10_000
                factor = spot_rate if machine.purchase == "spot" else Decimal(1)
                if machine.hardware is _A100_80:
                    at_plan_price = price * PLAN_RATE * seconds / HOUR
                    share = min(Decimal(1), plan_left[hour] / at_plan_price)
                    plan_left[hour] = max(Decimal(0), plan_left[hour] - at_plan_price)
                    machine.plan_share_by_hour[hour] = share
                    factor = 1 - share * (1 - PLAN_RATE)
                machine.price_by_hour[hour] = price * factor

    def _fill(
        self, group: GpuGroup, deck: Sequence[Episode], until: int, has_lulls: bool = True
    ) -> None:
        """Draws episodes from shuffled decks, so that even a short simulation has every kind."""
        hand: list[Episode] = []
        misfits = 0
        while misfits < len(deck):
            hand = hand or self._random.sample(deck, len(deck))
            if not group.play(hand.pop(), until):
                misfits += 1
            elif has_lulls and self._random.random() < (
                0.1 if self._is_weekday(group.now) else 0.5
            ):
                group.now += self._seconds(0.5, 3 if self._is_weekday(group.now) else 9, HOUR)

    def _node(self, host: str, hardware: Hardware, up: list[Span]) -> Machine:
        node = self._machine(host, hardware, "platform", up, is_in_slurm=True)
        for week in range(0, self._fleet.length, 7 * DAY):
            start = week + self._seconds(0.1, 0.9, min(7 * DAY, self._fleet.length))
            node.logger_outages.append((start, start + self._seconds(1, 4, HOUR)))
        return node

    def _machine(
        self, host: str, hardware: Hardware, team: str | None, up: list[Span], **traits: Any
    ) -> Machine:
        machine = Machine(
            f"i-0{self._random.getrandbits(64):016x}", host, hardware, team, up, **traits
        )
        self._fleet.machines.append(machine)
        return machine

    def _group(self, machines: list[Machine], now: int, **traits: Any) -> GpuGroup:
        traits.setdefault("gpus", tuple(range(machines[0].hardware.gpu_count)))
        return GpuGroup(self._fleet, self._random, machines, now=now, **traits)

    def _seconds(self, low: float, high: float, unit: int) -> int:
        return round(self._random.uniform(low, high) * unit)

    def _is_weekday(self, second: int) -> bool:
        return self._fleet.moment(second).weekday() < 5
