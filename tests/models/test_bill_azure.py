"""Azure's actual and amortised exports. All lines are made up."""

import json

import pytest

from gpuledger.models.errors import GpuledgerError
from support.cloud_bills import AZURE_VMS, azure_line
from support.scenario import Scenario

RESERVED = {"PricingModel": "Reservation", "ReservationId": "r1"}
NO_MACHINE = {"ResourceId": "", "AdditionalInfo": "", "MeterName": "", **RESERVED}
ORDER = {"ProductOrderName": "Reserved VM Instance, Standard_NC24ads_A100_v4, US East, 1 Year"}
STORAGE = azure_line("2", MeterCategory="Storage", ResourceId="disk", AdditionalInfo="")
ACTUAL = [
    azure_line("0", **RESERVED),
    azure_line("1000", ChargeType="Purchase", SubscriptionId="buyer", **NO_MACHINE, **ORDER),
    STORAGE,
]
AMORTISED = [
    azure_line("30", **RESERVED),
    azure_line("10", ChargeType="UnusedReservation", **NO_MACHINE, **ORDER),
    STORAGE,
]
TOTALS = ("stg_bill_lines", "sum(billed_cost), sum(effective_cost)")
WARNINGS = ("status_fee_notices", "message", "where is_warning")


def test_actual_gives_billed_cost_and_amortised_effective_cost(scenario):
    scenario.ingest(scenario.write("b.csv", AMORTISED))
    assert scenario.model(*TOTALS) == [(None, 42)]
    assert "Only amortised cost is loaded" in str(scenario.model(*WARNINGS))

    scenario.messages.warnings.clear()
    scenario.analyze(scenario.write("a.csv", ACTUAL), mode="replace")
    assert scenario.model(*TOTALS) == [(1002, 42)]
    assert scenario.totals(where="cost <> 0") == {
        "unobserved": 30,
        "unused_commitment": 10,
        "non_gpu": 2,
    }
    assert scenario.value("select sum(gpu_hours) from ledger") == 24
    assert scenario.rows(
        "select kind, billed_cost, used_cost, unused_cost, gpu_share from commitments"
    ) == [("reservation", 1000, 30, 10, 1)]
    assert not scenario.messages.warnings

    # A newer actual export reaches a day that the amortised one does not.
    scenario.ingest(scenario.write("c.csv", [*ACTUAL, azure_line(Date="03/03/2026")]))
    assert scenario.model(*TOTALS) == [(1050, 90)]


def test_equal_exports_are_told_apart_by_manifest_or_name(scenario):
    manifest = {"exportConfig": {"type": "AmortizedCost"}, "blobs": [{"blobName": "one/part.csv"}]}
    scenario.write("one/manifest.json", json.dumps(manifest))
    scenario.write("one/part.csv", [azure_line()])
    scenario.write("two/part.csv", [azure_line()])
    for name in ("ActualCost", "AmortizedCost"):
        scenario.write(f"{name}/april.csv", [azure_line(Date="04/02/2026")])
    scenario.ingest()
    assert scenario.model(*TOTALS) == [(96, 96)]
    assert scenario.model(*WARNINGS) == []
    assert not scenario.messages.warnings


@pytest.fixture(scope="module")
def bill(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("azure"))
    days = {"padded": "09/02/2023", "short": "9/2/2023", "iso": "2023-09-02", "bare": "20230902"}
    scenario.write("days.csv", [azure_line(Date=day, SubscriptionId=n) for n, day in days.items()])
    resaved = {"Date": "02/10/2023", "BillingPeriodEndDate": "31/10/2023"}
    scenario.write("resaved.csv", [azure_line(SubscriptionId="resaved", **resaved)])
    scale_set = f"{AZURE_VMS.removesuffix('s')}ScaleSets/aks-gpu-1-vmss"
    node = '"ServiceType": "Standard_ND96asr_v4", "VMName": "aks-gpu-1-vmss_{}"'.format
    in_set = {"ResourceId": scale_set, "MeterName": "ND96asr A100 v4 Spot"}
    scenario.write(
        "march.csv",
        [
            azure_line(Tags='"team": "ops","env": "dev"', Quantity=24, UnitOfMeasure="10 Hours"),
            azure_line("1", MeterCategory="Virtual Machines Licenses", Tags="{oops"),
            azure_line("2", MeterCategory="Microsoft Defender for Cloud"),
            azure_line("8", AdditionalInfo=node(0), **in_set),
            azure_line("16", AdditionalInfo=node(10), **in_set),
        ],
    )
    scenario.samples(0, 10, 90, host="aks-gpu-1-vmss00000a")
    return scenario.analyze()


def test_dates_have_the_month_first_unless_the_file_shows_otherwise(bill):
    assert bill.totals("day::varchar", "month < '2026'") == {"2023-09-02": 192, "2023-10-02": 48}


def test_tags_need_no_braces_and_a_machines_extras_buy_no_gpu_time(bill):
    machine = "month = '2026-03' and resource_id like '%/node'"
    assert bill.totals("team, category", machine) == {
        ("ops", "unobserved"): 48,
        ("unowned", "overhead"): 3,
    }
    assert bill.totals("currency", machine, of="gpu_hours") == {"EUR": 24}
    assert bill.messages.has("Only actual cost is loaded")


def test_each_machine_of_a_scale_set_is_a_resource(bill):
    assert bill.totals("host", "resource_id like '%vmss%'") == {None: 8, "aks-gpu-1-vmss00000a": 16}
    assert bill.rows(
        "select distinct gpu_count, purchase_option from billing_lines "
        "where resource_id like '%vmss%'"
    ) == [(8, "spot")]


def test_a_missing_date_column_is_named(scenario):
    line = {name: cell for name, cell in azure_line().items() if name != "Date"}
    with pytest.raises(GpuledgerError, match="has no column Date"):
        scenario.ingest(scenario.write("costs.csv", [line]))


def test_dates_that_look_resaved_with_the_day_first_are_refused(scenario):
    lines = [azure_line(Date=f"0{day}/03/2026") for day in (2, 3, 4)]
    with pytest.raises(GpuledgerError, match="could have the day or the month first"):
        scenario.ingest(scenario.write("costs.csv", lines))
