"""A month follows from its own data and dated facts, and is built again only when those change."""

from datetime import date
from decimal import Decimal

import pytest

from support.scenario import DAY, Scenario, cur_line, iso, moment

# Minutes from 2 March to the first of each month.
MARCH, APRIL, MAY = (days * DAY for days in (-1, 30, 60))
SETTINGS = """
    [[rate_card]]
    hosts = ["owned*"]
    per_gpu_hour = 1
    gpu_count = 1
"""


@pytest.fixture(scope="module")
def spring(tmp_path_factory):
    """March to May, with a host for each thing that reaches from one month into another."""
    scenario = Scenario(tmp_path_factory.mktemp("spring"))
    scenario.settings(SETTINGS)
    # Shared only in May.
    for start in (0, MAY + 9 * DAY):
        scenario.machine(hours=1, gpus=2, host="rented", start=start)
    scenario.run("alone", 0, 60, host="rented", team="vision")
    scenario.run("one", MAY + 9 * DAY, MAY + 9 * DAY + 60, host="rented")
    scenario.run("two", MAY + 9 * DAY, MAY + 9 * DAY + 60, host="rented", gpu_indices="1")
    # Billed in March alone, and used again in May.
    scenario.machine(hours=1, host="unbilled", start=DAY, cost=30)
    scenario.samples(MAY + 10 * DAY, MAY + 10 * DAY + 60, 90, host="unbilled")
    # Owned, and unused from mid-March until the middle of May.
    scenario.run("before", 0, 60, host="owned")
    scenario.run("after", MAY + 14 * DAY - 60, MAY + 14 * DAY, host="owned")
    # Its second GPU works only in its last hour, ten days into April.
    end = APRIL + 10 * DAY
    scenario.run("long", APRIL - 60, end, "failed", host="long", gpu_indices="0-1")
    scenario.samples(APRIL - 60, APRIL, 90, [0], "long")
    scenario.samples(APRIL - 60, APRIL, 0, [1], "long")
    scenario.samples(end - 120, end - 60, 90, [0, 1], "long")
    # A job id that comes again. Its log is about the later attempt only.
    scenario.job(77, 0, 60, "FAILED", nodes="node1")
    scenario.job(77, MAY + 9 * DAY, MAY + 9 * DAY + 60, "FAILED", nodes="node1")
    scenario.write("slurm-77.out", "torch.OutOfMemoryError: CUDA out of memory.\n")
    # A record with no end, which a later file corrects.
    scenario.write(
        "early.csv",
        [
            {"run_id": "open", "host": "unbilled", "started_at": iso(DAY)}
            | {"ended_at": None, "outcome": "running", "gpu_count": 1}
        ],
    )
    scenario.run("open", DAY, DAY + 60, host="unbilled")
    # A machine that is stopped in March, and whose disk is still billed in May.
    name = {"user_name": "trainer"}
    scenario.add("march.csv", cur_line(0, cost=32, resource="i-1", tags=name))
    disk = {"resource": "vol-1", "usage_type": "EBS:VolumeUsage.gp3", "tags": name}
    period = {"bill_billing_period_start_date": iso(MAY)}
    scenario.add("may.csv", cur_line(MAY + 9 * DAY, cost=5, **disk) | period)
    return scenario.analyze()


def test_sharing_a_host_in_may_does_not_move_marchs_money(spring):
    assert spring.totals("team", "month = '2026-03' and host = 'rented'") == {"vision": 120}
    assert spring.totals("run_id", "month = '2026-05' and host = 'rented'") == {
        "one": 60,
        "two": 60,
    }


def test_unbilled_hours_take_the_last_rate_from_months_before(spring):
    assert spring.totals("month, cost_basis", "host = 'unbilled'") == {
        ("2026-03", "bill"): 30,
        ("2026-05", "estimate"): 30,
    }


def test_an_owned_host_costs_money_in_a_month_that_ends_within_31_days_of_its_next_run(spring):
    assert spring.totals("month", "host = 'owned'") == {
        "2026-03": 1,
        "2026-04": 30 * 24,
        "2026-05": 14 * 24,
    }


def test_a_run_that_crosses_a_months_end_is_judged_whole_and_listed_once(spring):
    assert spring.minutes("reason", "run_id = 'long' and month = '2026-03'") == {
        "no_waste_found": 60,
        "held_idle": 60,
    }
    assert spring.rows("select gpu_hours, ended_at from runs where run_id = 'long'") == [
        (2 * 241, moment(APRIL + 10 * DAY))
    ]


def test_a_log_belongs_to_one_attempt_in_all_of_history(spring):
    outcomes = spring.rows("select outcome from runs where run_id = '77' order by started_at")
    assert outcomes == [("failed",), ("gpu_oom",)]


def test_a_corrected_record_leaves_no_ghost_in_later_months(spring):
    assert spring.minutes("month", "run_id = 'open'") == {"2026-03": 60}


def test_a_stopped_machines_disk_stays_overhead(spring):
    assert spring.totals("category", "resource_id = 'vol-1'") == {"overhead": 5}


def test_only_the_months_that_new_data_touches_are_built_again(scenario):
    def built():
        scenario.ingest()
        return scenario.build().months_built

    for start in (MARCH, APRIL, MAY):
        scenario.machine(hours=2, start=start + 14 * DAY)
        scenario.machine(hours=1, start=start)
        scenario.samples(start + 14 * DAY, start + 14 * DAY + 60, 90)
    # It has been running since March, and each day's export says so again.
    scenario.job(1, 0, MAY + 15 * DAY, "RUNNING", nodes="other")
    price = {"provider": "aws", "region": "us-east-1", "instance_type": "p4d.24xlarge"}
    price |= {"purchase_option": "on_demand", "per_hour": Decimal(30), "currency": "USD"}
    scenario.store("prices", price_records=[price | {"priced_on": date(2026, 3, 1)}])
    assert built() == ("2026-03", "2026-04", "2026-05")

    # The bill is a new file with one more day, and the job has run for one more.
    scenario.machine(hours=1, start=MAY + 15 * DAY)
    reading = {"ts": iso(MAY + 15 * DAY), "host": "node", "gpu_index": 0, "util_pct": 90}
    scenario.add("new-day.csv", reading)
    scenario.job(1, 0, MAY + 16 * DAY, "RUNNING", nodes="other")
    scenario.store("prices", price_records=[price | {"priced_on": date(2026, 5, 16)}])
    assert built() == ("2026-05",)
    assert scenario.rows("select gpu_hours from runs") == [((MAY + 16 * DAY) / 60,)]

    scenario.run("late", 13 * DAY, 13 * DAY + 60)
    assert built() == ("2026-03",)
    assert scenario.totals("run_id", "month = '2026-03' and host = 'node'")["late"] == 60

    scenario.settings("[[finance.budgets]]\nmonthly = 100")
    assert built() == ()
    assert scenario.value("select max(budget) from budgets") == 100
