"""Takes the advice on a simulated fleet, runs the fleet again, and compares the two bills.

The simulation knows things that the advice does not: how much of each job waits for memory
rather than arithmetic, how well a mended loader feeds a GPU, and how late idle machines stop.
"""

import re
from dataclasses import dataclass, replace
from random import Random

import pytest

from support.scenario import Scenario, cur_line


@dataclass(frozen=True)
class Machine:
    instance_type: str
    gpus: int
    per_hour: float
    tflops: float
    bandwidth: float
    memory_mib: int


MACHINES = {
    machine.instance_type: machine
    for machine in (
        Machine("p4d.24xlarge", 8, 21.957642, 312, 1555, 40960),
        Machine("g6e.xlarge", 1, 1.861, 362, 864, 45776),
        Machine("g6.xlarge", 1, 0.8048, 121, 300, 22888),
        Machine("p5.4xlarge", 1, 6.88, 989, 3350, 81559),
    )
}


@dataclass(frozen=True)
class Job:
    name: str
    machine: Machine
    kernel_minutes: float
    waiting_minutes: float
    memory_mib: int
    memory_bound_share: float
    oom_minutes: tuple[int, ...] = ()
    forgotten_minutes: int = 0
    left_on_minutes: int = 0
    kind: str = "training"


def invent_jobs(random):
    def job(name, machine, util, mib, **traits):
        minutes = random.uniform(180, 400)
        shares = minutes * util, minutes * (1 - util)
        return Job(name, MACHINES[machine], *shares, mib, random.uniform(0.2, 0.8), **traits)

    def minutes(low, high):
        return random.randint(low, high)

    return [
        job("small", "p4d.24xlarge", random.uniform(0.35, 0.45), 14_000),
        job("one-gpu", "p4d.24xlarge", random.uniform(0.7, 0.9), 30_000),
        job("oversized", "p5.4xlarge", random.uniform(0.35, 0.45), 30_000),
        job("starved", "p5.4xlarge", random.uniform(0.1, 0.2), 70_000),
        job("left-on", "p5.4xlarge", 0.9, 70_000, left_on_minutes=minutes(300, 600)),
        job("notebook", "p5.4xlarge", 0.8, 70_000, kind="interactive", forgotten_minutes=400),
        job("oom", "p5.4xlarge", 0.9, 70_000, oom_minutes=(minutes(20, 50), minutes(20, 50))),
        job("healthy", "p5.4xlarge", 0.9, 70_000),
    ]


def simulate(folder, jobs):
    scenario = Scenario(folder)
    for job in jobs:
        assert job.memory_mib <= job.machine.memory_mib
        now, host = 0, job.name
        labels = {"host": host, "experiment": host, "kind": job.kind}
        for minutes in job.oom_minutes:
            scenario.run(f"{host}-{now}", now, now + minutes, "gpu_oom", **labels)
            now += minutes
        working = job.kernel_minutes + job.waiting_minutes
        done = now + round(working)
        scenario.run(host, now, done + job.forgotten_minutes, **labels)
        stopped = done + job.forgotten_minutes + job.left_on_minutes
        util = round(100 * job.kernel_minutes / working)
        scenario.samples(0, done, util, host=host, every=5, mem_used_mib=job.memory_mib)
        scenario.samples(done, stopped, 0, host=host, every=5)
        scenario.samples(0, stopped, 0, range(1, job.machine.gpus), host, every=5)
        for start in range(0, stopped, 60):
            hours = min(60, stopped - start) / 60
            line = cur_line(
                start,
                cost=f"{job.machine.per_hour * hours:.6f}",
                amount=hours,
                tags={"user_name": host, "user_team": host},
                resource=f"i-{host}",
                usage_type=f"BoxUsage:{job.machine.instance_type}",
            )
            scenario.add("cur.csv", line)
    return scenario.analyze()


def follow(job, kind, fix):
    if kind == "right_size":
        old, new = job.machine, MACHINES[re.match(r"Rent (\S+)", fix)[1]]
        share = job.memory_bound_share
        slowdown = share * old.bandwidth / new.bandwidth + (1 - share) * old.tflops / new.tflops
        return replace(job, machine=new, kernel_minutes=job.kernel_minutes * slowdown)
    changes = {
        "idle_machine": {"left_on_minutes": 30},
        "idle_notebook": {"forgotten_minutes": 30},
        "starved_input": {"waiting_minutes": job.kernel_minutes / 4},
        "repeated_oom": {"oom_minutes": ()},
    }
    return replace(job, **changes[kind])


@pytest.mark.parametrize("seed", [1, 2])
def test_the_bill_falls_by_what_was_promised(tmp_path, seed):
    jobs = {job.name: job for job in invent_jobs(Random(seed))}
    before = simulate(tmp_path / "before", jobs.values())
    actions = before.rows(
        "select team, kind, fix, monthly_saving from recommendations "
        "where is_cash and monthly_saving > 0"
    )
    assert {team for team, *_ in actions} == jobs.keys() - {"healthy"}
    for team, kind, fix, _ in actions:
        jobs[team] = follow(jobs[team], kind, fix)
    old, new = before.totals("team"), simulate(tmp_path / "after", jobs.values()).totals("team")

    promised = {team: float(saving) for team, _, _, saving in actions}
    saved = {team: old[team] - new[team] for team in promised}
    assert sum(saved.values()) == pytest.approx(sum(promised.values()), rel=0.2)
    assert saved == pytest.approx(promised, rel=0.2)
