"""Hosts meet billed and polled machines. All cases share one home, each under its own names."""

import json
from datetime import date

import pytest

from gpuledger.collectors.collector import Batch, Rows
from gpuledger.models.stored.hosts import HOST_RECORDS, INSTANCE_RECORDS, PRICE_RECORDS
from gpuledger.pipelines.ingest.load import store_batch
from support.scenario import Scenario, cur_line, focus_line, iso, moment


def store(scenario, table, *rows):
    batch = Batch(rows=Rows("test", "test rows", {table: list(rows)}))
    store_batch(scenario.home, batch, scenario.messages, {})


def seen(host, resource_id, start, end, origin="agent", **cells):
    times = {"valid_from": moment(start), "valid_to": moment(end), "is_observed": True}
    return {"host": host, "resource_id": resource_id, "origin": origin, **times, **cells}


def polled(resource_id, launched, observed, names=(), stopped=None, tags=None, **cells):
    return {
        "provider": "aws",
        "account": "1",
        "region": "us-east-1",
        "resource_id": resource_id,
        "instance_type": "g5.xlarge",
        "purchase_option": "on_demand",
        "host_names": list(names),
        "tags": json.dumps(tags or {}),
        "is_running": stopped is None,
        "launched_at": moment(launched),
        "stopped_at": None if stopped is None else moment(stopped),
        "observed_at": moment(observed),
        **cells,
    }


def one_gpu(start, resource, minutes=60, tags=None):
    cells = {"usage_type": "BoxUsage:g5.xlarge", "amount": minutes / 60, "resource": resource}
    return cur_line(start, cost=str(minutes), tags=tags or {}, **cells)


@pytest.fixture(scope="module")
def billed(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("billed"))
    records, instances = [], []

    scenario.machine(hours=3, host="arn:aws:ec2:us-east-1:1:instance/i-late")
    records += [seen("late", "i-late", start, start + 1) for start in range(150, 180, 5)] * 2
    scenario.run("late", 0, 180, host="late")

    scenario.add("cur.csv", one_gpu(0, "i-a"), one_gpu(60, "i-a", 20))
    scenario.add("cur.csv", one_gpu(60, "i-b", 40), one_gpu(120, "i-b"))
    records += [seen("reused", "i-a", 5, 10), seen("reused", "i-b", 170, 175)]
    scenario.run("first", 0, 80, host="reused")
    scenario.run("second", 80, 180, host="reused")

    for machine, start in (("i-there", 0), ("i-away", 60), ("i-there", 120)):
        records.append(seen("flip", machine, start, start + 60))
    scenario.machine(hours=3, host="i-there")
    scenario.machine(hours=3, host="i-away")
    scenario.run("flip", 0, 180, host="flip")

    for machine, start in (("i-k1", 0), ("i-k2", 60)):
        scenario.machine(hours=1, host=machine, start=start)
        records.append(
            seen("kube", f"aws:///us-east-1a/{machine}", start, start + 60, "kubernetes")
        )
        records.append(seen(f"os-{machine}", machine, start, start + 60))
        scenario.samples(start, start + 60, 90, host=f"os-{machine}")
    scenario.run("aliases", 0, 120, host="kube")

    gce = "//compute.googleapis.com/projects/7/zones/z/instances/"
    azure = "/subscriptions/s/resourceGroups/G/providers/Microsoft.Compute/virtualMachines/V"
    for host, on_bill, name, as_seen in [
        ("gce-id", f"{gce}111", "one", "111"),
        ("gce-name", f"{gce}222", "two", "gce://p/z/two"),
        ("gce-path", f"{gce}333", "three", "projects/p/zones/z/instances/three"),
        ("azure", azure, "", f"azure://{azure.upper()}"),
    ]:
        costs = {"BilledCost": "60", "EffectiveCost": "60", "SubAccountId": "other"}
        cells = {"ProviderName": "Other", "SkuPriceDetails": '{"GpuCount": 1}', **costs}
        scenario.add("focus.csv", focus_line(ResourceId=on_bill, ResourceName=name, **cells))
        records.append(seen(host, as_seen, 0, 60))
        scenario.run(host, 0, 60, host=host)

    scenario.machine(hours=1, host="i-said")
    scenario.machine(hours=1, host="i-seen")
    scenario.add("hosts.csv", {"host": "said", "resource_id": "i-said", "valid_from": iso(30)})
    records.append(seen("said", "i-seen", 0, 60))
    scenario.run("said", 30, 60, host="said")

    for machine, host in (("i-dns", "ip-10-0-0-1"), ("i-ip", "10.0.0.2"), ("i-tag", "Trainer")):
        scenario.add("cur.csv", one_gpu(0, machine))
        scenario.run(machine, 0, 60, host=host)
    instances += [
        polled("i-dns", 0, 50, ["ip-10-0-0-1.ec2.internal", "10.0.0.1"]),
        polled("i-ip", 0, 50, ["ip-10-0-0-2.ec2.internal", "10.0.0.2"]),
        polled("i-tag", 0, 50, ["ip-10-0-0-3.ec2.internal"], tags={"Name": "trainer"}),
    ]

    for machine in ("i-twin1", "i-twin2"):
        scenario.machine(hours=1, host=machine)
        records.append(seen("ubuntu", machine, 0, 60))
    scenario.run("twins", 0, 60, host="ubuntu")

    for machine, tags in (("i-team-billed", {"user_team": "billed"}), ("i-team-polled", {})):
        scenario.add("cur.csv", one_gpu(0, machine, tags=tags), one_gpu(60, machine, tags=tags))
        instances.append(polled(machine, 0, 30, tags={"Team": "before"}))
        instances.append(polled(machine, 0, 50, tags={"Team": "after"}))

    store(scenario, HOST_RECORDS, *records)
    store(scenario, INSTANCE_RECORDS, *instances)
    return scenario.analyze()


def machines_of(scenario, run_id):
    return scenario.totals("split_part(resource_id, '/', -1)", f"run_id = '{run_id}'")


@pytest.mark.parametrize(
    ("run_id", "expected"),
    [
        pytest.param("late", {"i-late": 180}, id="a sighting speaks for the machine's whole life"),
        pytest.param("first", {"i-a": 80}, id="between sightings the bill decides"),
        ("second", {"i-b": 100}),
        pytest.param("flip", {"i-there": 120, "i-away": 60}, id="a name moves away and back"),
        ("gce-id", {"111": 60}),
        ("gce-name", {"222": 60}),
        ("gce-path", {"333": 60}),
        ("azure", {"V": 60}),
        pytest.param("said", {"i-said": 30}, id="the hosts file beats the agent"),
        ("i-dns", {"i-dns": 60}),
        ("i-ip", {"i-ip": 60}),
        ("i-tag", {"i-tag": 60}),
        pytest.param("twins", {None: None}, id="one name on two machines at once is neither"),
    ],
)
def test_a_run_is_charged_for_the_machine_that_its_host_was(billed, run_id, expected):
    assert machines_of(billed, run_id) == expected


def test_a_nodes_name_and_its_agents_names_are_one_host(billed):
    assert billed.totals("host, resource_id, category", "run_id = 'aliases'") == {
        ("kube", "i-k1", "productive"): 60,
        ("kube", "i-k2", "productive"): 60,
    }


@pytest.fixture(scope="module")
def unbilled(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("unbilled"))
    scenario.add("cur.csv", one_gpu(0, "i-behind", tags={"user_name": "behind"}))
    scenario.add("cur.csv", one_gpu(0, "arn:aws:ec2:us-east-1:1:instance/i-arn"))
    for account, cells in {"final": {"invoice": "1"}, "no-ids": {"resource": ""}}.items():
        line = cur_line(payer=account, line_item_usage_account_id=account, tags={}, **cells)
        scenario.add("cur.csv", line)
        store(scenario, INSTANCE_RECORDS, polled(f"i-{account}", 0, 60, account=account))
    scenario.samples(0, 178, 0, host="behind")  # the last sample holds for three minutes
    scenario.samples(0, 180, 0, host="ip-10-0-0-1")
    scenario.samples(0, 60, 0, host="ip-10-0-0-9")
    spot = {"purchase_option": "spot", "region": "eu-west-1"}
    store(
        scenario,
        INSTANCE_RECORDS,
        polled("i-behind", 0, 240),
        polled("i-arn", 0, 120),
        polled("i-odd", 0, 60, instance_type="p8.metal"),
        polled("i-idle", 0, 0, is_running=False),  # pending
        polled("i-idle", 0, 60, ["ip-10-0-0-1.ec2.internal"], tags={"team": "vision"}),
        polled("i-idle", 0, 120, ["ip-10-0-0-1.ec2.internal"], tags={"team": "vision"}),
        polled("i-dark", 0, 30, tags={"team": "speech"}),
        polled("i-dark", 0, 300, stopped=60),
        polled("i-dark", 360, 420, tags={"team": "robots"}),
        polled("i-spot", 0, 60, **spot),
        polled("i-old", -90 * 1440, 60, stopped=-80 * 1440),
        polled("i-new", 0, 60, instance_type="p9.48xlarge", gpu_count=16),
        polled("i-part", 0, 60, ["ip-10-0-0-9"], instance_type="g6f.2xlarge"),
    )
    price = {"provider": "aws", "currency": "USD", "priced_on": date(2026, 3, 1), "gpu_count": 1}
    g5 = {**price, "instance_type": "g5.xlarge", "region": "eu-west-1"}
    part = {**price, "instance_type": "g6f.2xlarge", "region": "us-east-1", "per_hour": "0.5"}
    store(
        scenario,
        PRICE_RECORDS,
        {**g5, **spot, "per_hour": "0.4"},
        {**g5, **spot, "per_hour": "0.9", "priced_on": date(2026, 2, 1)},
        {**g5, "purchase_option": "on_demand", "per_hour": "1.2"},
        {**part, "purchase_option": "on_demand"},
    )
    return scenario.analyze()


@pytest.mark.parametrize(
    ("resource_id", "expected"),
    [
        ("i-idle", [("estimate", "idle", 3, 3.018)]),
        (
            "i-behind",
            [
                ("bill", "idle", 1, 60),
                ("estimate", "idle", 2, 120),
                ("estimate", "unobserved", 1, 60),
            ],
        ),
        ("i-dark", [("estimate", "unobserved", 2, 2.012)]),
        ("i-spot", [("estimate", "unobserved", 1, 0.4)]),
        ("i-old", []),
        ("i-arn", [("estimate", "unobserved", 1, 60)]),
        ("i-odd", [("none", "unobserved", None, None)]),
        ("i-new", [("none", "unobserved", 16, None)]),
        ("i-part", [("estimate", "idle", 0.25, 0.5)]),
    ],
)
def test_a_polled_machine_is_estimated_until_its_bill_arrives(unbilled, resource_id, expected):
    assert expected == unbilled.rows(
        "select cost_basis, category, round(sum(gpu_hours), 2), "
        f"round(sum(cost), 3)::double from ledger where resource_id = '{resource_id}' "
        "group by cost_basis, category order by all"
    )


def test_polled_tags_give_an_unbilled_machine_its_team_from_when_they_were_seen(unbilled):
    assert unbilled.totals("resource_id, team", "team <> 'unowned'", "gpu_hours") == {
        ("i-idle", "vision"): 3,
        ("i-dark", "speech"): 1,
        ("i-dark", "robots"): 1,
    }


def test_billed_tags_win_and_polled_tags_fill_in(billed):
    assert billed.totals("resource_id, team", "resource_id like 'i-team%'") == {
        ("i-team-billed", "billed"): 120,
        ("i-team-polled", "before"): 60,
        ("i-team-polled", "after"): 60,
    }


def test_a_type_with_no_price_is_named(unbilled):
    assert unbilled.rows("select subject from notices where kind = 'no_list_price' order by 1") == [
        ("p8.metal",),
        ("p9.48xlarge",),
    ]


@pytest.mark.parametrize("account", ["final", "no-ids"])
def test_no_estimate_is_added_to_a_bill_that_may_hold_the_machine(unbilled, account):
    assert unbilled.totals("cost_basis", f"account = '{account}'") == {"bill": 8}


def test_the_free_gpus_of_a_node_count_for_as_long_as_it_was_there(scenario):
    scenario.settings("[[rate_card]]\nper_gpu_hour = 60")
    scenario.job(1, 0, 60, nodes="big")
    scenario.job(2, 120, 180, nodes="big")
    scenario.job(3, 0, 60, nodes="cloud", Cluster="k")
    scenario.job(4, 120, 180, nodes="steady", Cluster="k")
    store(
        scenario,
        HOST_RECORDS,
        seen("big", None, 0, 1, gpu_count=2),
        seen("cloud", "i-1", 0, 60, gpu_count=2),
        seen("spare", None, 60, 120, "kubernetes", gpu_count=4, cluster="k"),
    )
    scenario.ingest()
    idle = scenario.model("ledger", "host, sum(cost)", "where category = 'idle' group by all")
    assert dict(idle) == {
        "big": 60 + 120,
        "spare": 240,
    }
