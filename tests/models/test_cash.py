"""Cash is what the bill would fall by. One fleet, with a team for each case."""

import pytest

from support.scenario import build_fleet, cur_line


def cluster(fleet, name, nodes, jobs):
    """An hour of 8-GPU nodes at 60 a GPU. Each job is a node's number and its GPUs."""
    for node in range(nodes):
        fleet.machine(1, 8, f"{name}{node}", team=name)
        fleet.job(f"{len(name)}9{node}", -60, -50, nodes=f"{name}{node}", Cluster=name)
    for number, (node, gpus) in enumerate(jobs):
        job_id = f"{len(name)}0{number}"
        fleet.job(job_id, 0, 60, gpus=gpus, nodes=f"{name}{node}", Cluster=name, Account="users")


def add_clusters(fleet):
    cluster(fleet, "busy", 1, [(0, 3), (0, 3)])
    cluster(fleet, "empty", 2, [(0, 6)])
    cluster(fleet, "packed", 2, [(0, 3), (1, 4)])
    cluster(fleet, "awkward", 3, [(0, 5), (1, 5), (2, 5)])


def add_preemptions(fleet):
    """One job is preempted alone on its spot node, and two beside each other."""
    fleet.machine(3, 8, "spot0", team="spot", purchase_option="spot")
    for job_id, start in ((1, 0), (2, 60), (3, 60)):
        fleet.job(
            job_id, start, start + 60, "PREEMPTED", nodes="spot0", Cluster="s", Account="spot"
        )


def machine(fleet, team, hour, util, plan=None, kind="g5.xlarge", price=1.0):
    name = f"{team}-{util}"
    cells = {"usage_type": f"BoxUsage:{kind}", "resource": name, "cost": price}
    if plan:
        cells |= {"type": "SavingsPlanCoveredUsage", "savings_plan_savings_plan_a_r_n": team}
        cells["savings_plan_savings_plan_effective_cost"] = 0.7
        fee = {"type": "SavingsPlanRecurringFee", "usage_type": plan, "resource": "", "cost": 0}
        fleet.add("cur.csv", cur_line(60 * hour, savings_plan_savings_plan_a_r_n=team, **fee))
    fleet.add("cur.csv", cur_line(60 * hour, tags={"user_team": team}, **cells))
    fleet.samples(60 * hour, 60 * hour + 60, util, host=name, every=5)


def add_plans(fleet):
    compute, family = "ComputeSP:1yrNoUpfront", "EC2SP:g5.1yrNoUpfront"
    machine(fleet, "same", 0, 0, family)
    machine(fleet, "same", 0, 90)
    machine(fleet, "later", 2, 0, compute)
    machine(fleet, "later", 3, 90)
    machine(fleet, "half", 5, 0, compute)
    machine(fleet, "half", 5, 90, kind="g4dn.xlarge", price=0.5)
    machine(fleet, "family", 7, 0, family)
    machine(fleet, "family", 7, 90, kind="g4dn.xlarge")
    machine(fleet, "both", 9, 0, compute)
    machine(fleet, "both", 9, 1)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return build_fleet(tmp_path_factory.mktemp("cash"), globals())


@pytest.mark.parametrize(
    ("team", "cash", "capacity", "saving"),
    [
        ("busy", 0, 120, 0),
        ("empty", 480, 120, 480),
        ("packed", 480, 60, 480),
        ("awkward", 0, 540, 0),
        ("same", 0.7, 0, 1),
        ("later", 0, 0.7, 0),
        ("half", 0.35, 0.35, 0.5),
        ("family", 0, 0.7, 0),
        ("both", 1, 0.7, 1),
    ],
)
def test_idle_time_is_cash_as_far_as_the_bill_would_fall(fleet, team, cash, capacity, saving):
    idle = fleet.totals("is_cash", f"category = 'idle' and team = '{team}'")
    assert (idle.get(True, 0), idle.get(False, 0)) == pytest.approx((cash, capacity), abs=0.001)
    promised = fleet.value(
        "select coalesce(sum(monthly_saving), 0)::double from recommendations "
        f"where kind = 'idle_machine' and is_cash and team = '{team}'"
    )
    assert promised == pytest.approx(saving, abs=0.001)


def test_lost_work_that_is_partly_cash_gets_one_action(fleet):
    lost = fleet.totals("is_cash", "category = 'interrupted'")
    assert lost == pytest.approx({True: 60, False: 120}, abs=0.001)
    kinds = "select kind from recommendations where team = 'spot' and kind <> 'idle_machine'"
    assert sorted(fleet.rows(kinds)) == [("checkpoint_interval",), ("spot_result",)]


def test_a_clusters_two_actions_agree_and_name_its_scheduler(fleet):
    stop, fill = fleet.rows("select title, fix from recommendations where team = 'empty'")
    assert (stop[0], fill[0]) == (
        "Scale down idle GPU nodes",
        "Fill the GPU capacity that must stay paid for",
    )
    assert "let Slurm power off" in stop[1]
