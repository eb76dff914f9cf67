"""Random fleets with every kind of source: pods, MIG, trackers, Slurm and Capacity Blocks.

FLEET_SEEDS="2 3 4" tries other fleets.
"""

import json
import os
from collections import Counter
from decimal import Decimal
from random import Random

import pytest

from support import cluster
from support.cloud_bills import json_lines
from support.scenario import DAY, Scenario, cur_line, iso

SEEDS = [int(seed) for seed in os.environ.get("FLEET_SEEDS", "1").split()]
HOURS = 6
# The first fleet keeps within a day. Midnight falls inside the others.
FIRST_MINUTE, SHIFTS = 6 * 60, [DAY - 60, DAY - 3 * 60, DAY - 4 * 60]
OVERRIDES = """
    [[overrides]]
    host = "slurm*"
    only_categories = ["idle"]
    reason = "kept warm"
    author = "ana"
    expires = 2027-01-01
"""


class Fleet:
    """The same seed gives the same fleet, wherever it starts."""

    def __init__(self, folder, seed, start):
        self.scenario, self.bill, self.gpu_hours = Scenario(folder), Decimal(0), Counter()
        self._random, self._start, self._end = Random(seed), start, start + 60 * HOURS
        self._objects = []
        for number in range(3):
            for kind in (self._slurm, self._pods, self._mig, self._tracker, self._block):
                kind(f"{kind.__name__[1:]}{number}")
        cluster.save_listing(self.scenario, self._end, *self._objects)

    def _rent(self, host, price=None, **cells):
        for start in range(self._start, self._end, 60):
            cost = Decimal(self._random.randrange(10**13)).scaleb(-11) if price is None else price
            line = cur_line(
                start, cost=cost, tags={"user_name": host}, resource=f"i-{host}", **cells
            )
            self.scenario.add("cur.csv", line)
            self.bill += cost
            self.gpu_hours[f"i-{host}"] += 8

    def _spans(self):
        edges = sorted(self._random.sample(range(self._start, self._end, 2), 6))
        return zip(edges[::2], edges[1::2], strict=True)

    def _work(self, host, start, end, gpus):
        util, watts = self._random.choice([(0, 60), (20, 120), (40, 200), (40, 200), (100, 70)])
        self.scenario.samples(start, end, util, gpus, host, 2, mem_used_mib=9000, power_w=watts)

    def _slurm(self, host):
        self._rent(host)
        for start, end in self._spans():
            gpus = self._random.choice([1, 4, 8])
            state = self._random.choice(["COMPLETED"] * 3 + ["OUT_OF_MEMORY", "CANCELLED"])
            self.scenario.job(self._random.randrange(10**9), start, end, state, gpus, host)
            self._work(host, start, end, range(gpus))

    def _add_pods(self, host, resource):
        # Two streams of pods, so that some share the node.
        for number, (start, end) in enumerate([*self._spans(), *self._spans()]):
            ending = self._random.choice([(0, None), (0, None), (1, None), (137, "OOMKilled")])
            state, name = cluster.terminated(start, end, *ending), f"{host}-{number}"
            self._objects.append(cluster.pod(name, start, state, node=host, limits={resource: "1"}))
            yield name, start, end, number // 3

    def _pods(self, host):
        self._rent(host)
        for _, start, end, gpu in self._add_pods(host, "nvidia.com/gpu"):
            self._work(host, start, end, [gpu])

    def _mig(self, host):
        self._rent(host)
        series = [
            cluster.series(
                *("PROF_GR_ENGINE_ACTIVE", self._random.choice([0, 0.9]), start, end, host),
                **{"GPU_I_ID": str(place + 1), "GPU_I_PROFILE": "3g.20gb"},
                **{"pod": name, "namespace": "research"},
            )
            for name, start, end, place in self._add_pods(host, "nvidia.com/mig-3g.20gb")
        ]
        cluster.save_answer(self.scenario, f"{host}.json", *series)

    def _tracker(self, host):
        self._rent(host)
        for number, (start, end) in enumerate(self._spans()):
            folder = f"wandb/run-20260302_000000-{host}x{number}/files"
            facts = {"startedAt": iso(start), "heartbeatAt": iso(end), "host": host, "gpu_count": 8}
            facts["exitcode"] = self._random.choice([0, 0, 1])
            self.scenario.write(f"{folder}/wandb-metadata.json", json.dumps(facts))
            readings = {"gpu.0.gpu": self._random.choice([0, 90]), "gpu.process.0.gpu": 1}
            events = ({"_timestamp": cluster.epoch(at), **readings} for at in range(start, end, 2))
            self.scenario.write(f"{folder}/wandb-events.jsonl", json_lines(events))

    def _block(self, host):
        """Two machines are paid for, and one is used."""
        block, fee = f"cr-{host}", Decimal(self._random.randrange(10**9)).scaleb(-5)
        self._rent(host, Decimal(0), capacity_reservation_capacity_reservation_arn=block)
        kind = "CapacityBlockFee:p4d.24xlarge"
        self.scenario.add("cur.csv", cur_line(-DAY, cost=fee, usage_type=kind, resource=block))
        self.bill += fee
        row = {"reservation_id": block, "instance_type": "p4d.24xlarge", "instance_count": 2}
        times = {"started_at": iso(self._start), "ended_at": iso(self._end)}
        self.scenario.add("blocks.csv", {**row, **times})
        for number, (start, end) in enumerate(self._spans()):
            self.scenario.run(f"{host}-{number}", start, end, host=host)
            self._work(host, start, end, [0])


@pytest.fixture(scope="module", params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture(scope="module")
def fleet(seed, tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"), seed, FIRST_MINUTE)
    fleet.scenario.analyze()
    return fleet


def assert_conserved(fleet):
    scenario = fleet.scenario
    assert scenario.rows("select cost_basis, sum(cost) from ledger group by 1") == [
        ("bill", fleet.bill)
    ]
    assert scenario.totals("resource_id", "gpu_hours > 0", "gpu_hours") == fleet.gpu_hours
    assert scenario.rows("from ledger where gpu_hours < 0") == []


def assert_same(scenario, other, by, where="true"):
    for measure in ("cost", "gpu_hours"):
        assert scenario.totals(by, where, measure) == pytest.approx(
            other.totals(by, where, measure), abs=1e-5
        )


def test_money_and_gpu_seconds_are_conserved(fleet):
    assert_conserved(fleet)
    scenario = fleet.scenario
    assert scenario.totals("run_id", "run_id is not null", "gpu_hours") == pytest.approx(
        dict(scenario.rows("select run_id, sum(gpu_hours) from runs group by 1")), abs=1e-5
    )
    assert {"oversized_gpu", "held_idle", "host_oom", "crash"} <= set(scenario.totals("reason"))
    assert scenario.totals()["unused_commitment"] > 0


def test_it_does_not_matter_where_midnight_falls(fleet, seed, tmp_path):
    shifted = Fleet(tmp_path, seed, SHIFTS[seed % len(SHIFTS)]).scenario.analyze()
    assert len(shifted.totals("day", "gpu_hours > 0")) == 2
    assert_same(shifted, fleet.scenario, "resource_id, run_id, team, category, reason, confidence")


def test_an_override_only_relabels_what_it_covers(fleet, seed, tmp_path):
    overridden = Fleet(tmp_path, seed, FIRST_MINUTE)
    overridden.scenario.settings(OVERRIDES)
    scenario = overridden.scenario.analyze()
    assert_conserved(overridden)
    assert_same(scenario, fleet.scenario, "resource_id, run_id, team")
    assert_same(scenario, fleet.scenario, "resource_id, reason", "host not like 'slurm%'")
    assert scenario.totals("host", "reason = 'override'") == pytest.approx(
        fleet.scenario.totals("host", "host like 'slurm%' and category = 'idle'"), abs=1e-5
    )
