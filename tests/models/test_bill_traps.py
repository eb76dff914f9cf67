"""Bills that other cost tools are reported to have got wrong, and the example in the docs.

The cases about plans, reservations, dates and tags are with their providers' tests.
"""

import re

import pytest

from support.cloud_bills import gcp_line, json_lines
from support.manual import ROOT
from support.scenario import Scenario, cur_line

PAGE = ROOT / "docs/sources/bills.md"


def machine(name, instance_type, cost):
    tags = {"user_name": name, "user_team": "vision"}
    return cur_line(cost=cost, resource=name, usage_type=f"BoxUsage:{instance_type}", tags=tags)


@pytest.fixture(scope="module")
def bill(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("traps"))
    scenario.add(
        "cur.csv",
        machine("eight", "p4d.24xlarge", "32"),
        machine("four", "g5.12xlarge", "8"),
        machine("shared", "g4dn.xlarge", "0.526"),
    )
    scenario.job(1, 0, 0, nodes="eight")
    scenario.job(2, 0, 60, gpus=2, nodes="eight")
    for replica in range(4):
        scenario.run(f"replica-{replica}", 0, 60, host="shared")
    free = {"cost": 0, "amount": 1}
    unknown = "Nvidia Z900 GPU running in Americas"
    scenario.write(
        "gcp.json",
        json_lines(
            [
                gcp_line(vm="known", system={"machine_spec": "a2-highgpu-1g"}, **free),
                gcp_line(sku=unknown, vm="new", system={"machine_spec": "a9-highgpu-1g"}, **free),
            ]
        ),
    )
    for host in ("known", "new"):
        scenario.samples(0, 120, 90, host=host)
    return scenario.analyze()


def test_a_run_pays_for_its_gpus_and_the_rest_of_the_node_is_unallocated(bill):
    assert bill.totals("run_id, reason", "host = 'eight'") == {
        ("2", "no_telemetry"): 8,
        (None, "unallocated"): 24,
    }


def test_a_nodes_cost_is_not_multiplied_by_its_gpus_and_has_its_cur_2_tags(bill):
    assert bill.rows("select team, gpu_hours, cost from ledger where resource_id = 'four'") == [
        ("vision", 4, 8)
    ]


def test_the_shares_of_a_time_sliced_gpu_add_up_to_the_node(bill):
    assert list(bill.totals("run_id", "host = 'shared'").values()) == [0.1315] * 4


def test_a_missing_rate_falls_back_on_the_list_price_or_on_none(bill):
    assert bill.totals("host", "host in ('known', 'new') and cost_basis <> 'bill'") == {
        "known": pytest.approx(3.67, abs=0.01),
        "new": None,
    }


def test_the_worked_example_for_other_gpu_clouds(scenario):
    example = PAGE.read_text().partition("### Plain costs")[2]
    costs, query, answer = re.findall(r"```\w+\n(.*?)```", example, re.DOTALL)[:3]
    scenario.analyze(scenario.write("costs.csv", costs))
    query = re.search(r'sql --format csv "(.*?)"', query, re.DOTALL)[1]
    assert [",".join(map(str, row)) for row in scenario.rows(query)] == answer.splitlines()[1:]
