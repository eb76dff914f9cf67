"""Google Cloud's billing export. All lines are made up."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from gpuledger.models.errors import GpuledgerError
from support.cloud_bills import A100, gcp_line, gcp_time, json_lines, pairs
from support.scenario import DAY, Scenario

CORES = "A2 Instance Core running in Americas"
COVERED = "COMMITTED_USAGE_DISCOUNT"


def project(name):
    return {"project": {"id": name, "labels": []}}


@pytest.fixture(scope="module")
def bill(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("gcp"))
    vision = {"labels": pairs({"team": "vision", "env": "dev"})}
    two = {"SUSTAINED_USAGE_DISCOUNT": -1, "DISCOUNT": -0.5, "PROMOTION": -2}
    disk = {"resource": {"name": "node", "global_name": "//compute/zones/a/disks/node"}}
    later = {"month": "202604", "export_time": gcp_time(35 * DAY)}
    committed = {"vm": "committed", **project("committed")}
    fee = {"vm": None, **project("fees")}
    standard = {"resource": None, "system": {"machine_spec": "n1-standard-8"}, **project("n1")}
    flexible = {"consumption_model": {"description": "Compute Flexible CUDs - 1 Year"}}
    offset = {"FEE_UTILIZATION_OFFSET": -3}
    dollars = {f"{COVERED}_DOLLAR_BASE": -6}
    lines = [
        gcp_line(credits=two, **vision),
        gcp_line(sku=CORES, cost=1, amount=24, **vision),
        gcp_line(sku="A2 Instance Ram running in Americas", cost=0.5, unit="gibibyte hour"),
        gcp_line(sku="External IP Charge on a Standard VM", cost=0.25, amount=1),
        gcp_line(sku="Balanced PD Capacity", cost=0.5, vm=None, unit="gibibyte month", **disk),
        gcp_line(sku="Tax", cost=3, vm=None, cost_type="tax"),
        gcp_line(cost=-6, amount=-2, **later),
        gcp_line(cost=5, **later),
        *(
            gcp_line(cost=cost, amount=amount, vm="fixed", **project("fixed"))
            for cost, amount in [(6, 2), (-6, -2), (4, 2)]
        ),
        # Four GPUs are committed for two hours, and two are used for one.
        gcp_line(600, credits={COVERED: -6}, **committed),
        gcp_line(600, CORES, 1, 24, credits={COVERED: -0.5}, **committed),
        *(gcp_line(at, f"Commitment v1: {A100} for 1 Year", 8, 4, **fee) for at in (600, 660)),
        gcp_line(600, "Commitment v1: A2 Cpu in Americas for 1 Year", 0.25, 12, **fee),
        gcp_line(600, "Commitment v1: N2 Cpu in Americas for 1 Year", 7, 12, **fee),
        gcp_line(vm="spare", system={"is_unused_reservation": "true"}, **project("spare")),
        gcp_line(sku="Nvidia Tesla T4 GPU attached to Spot Preemptible VMs", cost=1, **standard),
        gcp_line(sku="N1 Predefined Instance Core running in Americas", cost=2, **standard),
        gcp_line(900, cost=3, vm="flex", **flexible, **project("flex")),
        gcp_line(
            900,
            "Compute Flexible Committed Use Discounts - 1 Year",
            4,
            vm=None,
            credits=offset,
            **project("flex"),
        ),
        gcp_line(1200, vm="dollar", credits=dollars, **project("dollar")),
        gcp_line(
            1200, "Commitment - dollar based v1: GCE for 1 year", 4, vm=None, **project("dollar")
        ),
        gcp_line(-DAY + 300, vm="early", month=None, **project("early")),
    ]
    scenario.write("export.json", json_lines(lines))
    scenario.samples(0, 60, 0, gpus=[0, 1])
    return scenario.analyze()


def test_a_machines_lines_are_one_cost_net_of_discounts_but_not_of_promotions(bill):
    march = "account = 'ml' and month = '2026-03'"
    assert bill.totals(where=march) == {"idle": 6, "overhead": 0.75, "non_gpu": 1}
    assert bill.minutes("team, host", f"{march} and category = 'idle'") == {("vision", "node"): 120}
    assert bill.totals("team", f"{march} and category = 'overhead'") == {"platform": 0.75}


def test_a_late_correction_lands_in_its_invoice_month_and_buys_no_hours(bill):
    assert bill.rows(
        "select day::varchar, category, sum(gpu_hours), sum(cost) from ledger "
        "where month = '2026-04' group by all"
    ) == [("2026-03-02", "idle", 0, -1)]
    assert bill.rows("select gpu_hours, cost from ledger where account = 'fixed'") == [(2, 4)]


def test_a_commitment_is_spread_over_what_it_covered_and_the_rest_is_unused(bill):
    assert bill.totals("account, category", "account in ('committed', 'fees')") == {
        ("committed", "unobserved"): 4 + 0.5 + 0.25,
        ("fees", "unused_commitment"): 12,
        ("fees", "non_gpu"): 7,
    }
    assert bill.rows(
        "select billed_cost, used_cost, unused_cost, gpu_share from commitments "
        "where commitment_id = 'us-central1 a100 gpu'"
    ) == [(16, 4, 12, 1)]
    assert bill.rows(
        "select sum(billed_cost), sum(effective_cost) from billing_lines "
        "where line_kind = 'amortisation'"
    ) == [(0, 0)]


def test_spend_commitments_and_unused_reservations(bill):
    assert bill.totals(
        "account, category", "account in ('flex', 'dollar', 'spare') and cost <> 0"
    ) == {
        ("flex", "unobserved"): 3,
        ("flex", "unused_commitment"): 1,
        ("dollar", "unobserved"): 4,
        ("spare", "unused_commitment"): 6,
    }


def test_the_standard_export_joins_cores_to_gpus_by_type_and_labels(bill):
    assert bill.totals(where="account = 'n1'") == {"unobserved": 3}
    assert bill.rows(
        "select gpu_model, purchase_option from billing_lines where description like '%T4%'"
    ) == [("T4", "spot")]


def test_with_no_invoice_month_the_pacific_month_stands_in(bill):
    assert bill.rows("select month, day::varchar from ledger where account = 'early'") == [
        ("2026-02", "2026-03-01")
    ]


def flattened(line, mark, as_text):
    row = {}
    for name, value in line.items():
        is_record = isinstance(value, dict)
        row |= (
            {f"{name}{mark}{key}": each for key, each in value.items()}
            if is_record
            else {name: value}
        )
    return {name: as_text(each) if isinstance(each, list) else each for name, each in row.items()}


def test_every_way_of_extracting_it_reads_the_same(scenario):
    lines = [
        gcp_line(60 * hour, credits={"DISCOUNT": -1e-05}, labels=pairs({"team": "vision"}))
        for hour in range(7)
    ]
    scenario.write("0.json", json_lines(lines[:1]))
    scenario.write("1.json", json.dumps(lines[1:2]))
    scenario.write("2.json", json.dumps(lines[2], indent=2) + json.dumps(lines[3], indent=2))
    scenario.write("4.csv", [flattened(lines[4], ".", str)])
    scenario.write("5.csv", [flattened(lines[5], "_", json.dumps)])
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(lines[6:]), scenario.folder / "6.parquet")
    scenario.ingest()
    totals = scenario.model("ledger", "team, sum(cost)::double, sum(gpu_hours)", "group by all")
    assert totals == [("vision", 41.99993, 7 * 2)]
    assert scenario.model("status_bill_notices", "*", "where is_warning") == []
    assert scenario.model("status_fee_notices", "*", "where is_warning") == []
    assert not scenario.messages.warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json_lines([gcp_line(), gcp_line(credits={"DISCOUNT": "x"})]), "line 2, column credits"),
        (json_lines([gcp_line(month="March")]), "'March' is not a month"),
        (json_lines([{"usage_start_time": gcp_time(0)}]), "has no column cost"),
        (json.dumps([gcp_line()])[:-1], "cut short"),
        (json.dumps([gcp_line()], indent=1)[:-30], "not valid JSON"),
        (
            '[\n{"usage_start_time": "2026-03-02",\n"cost": 1},\n{\n"cost": 1}]',
            "line 4, column usage",
        ),
    ],
)
def test_a_damaged_extract_is_refused(scenario, text, message):
    with pytest.raises(GpuledgerError, match=message):
        scenario.ingest(scenario.write("export.json", text))


def test_later_rows_add_to_a_month_and_a_whole_extract_replaces_it(scenario):
    def load(name, lines):
        scenario.ingest(scenario.write(name, json_lines(lines)))
        return scenario.model("billing_lines", "sum(billed_cost), count(resource_id)")[0]

    first = [gcp_line(60 * hour) for hour in range(4)]
    late = [gcp_line(cost=1, export_time=gcp_time(DAY))]
    load("first.json", first)
    assert load("late.json", late) == (25, 5)
    whole = [*first, *late, gcp_line(240, export_time=gcp_time(2 * DAY))]
    assert load("whole.json", whole) == (31, 6)
    assert load("standard.json", [{**line, "resource": None} for line in whole]) == (31, 6)
