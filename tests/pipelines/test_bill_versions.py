import gzip
import json

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES
from support.scenario import DAY, as_csv, cur_line, focus_line, iso
from support.stored_rows import stored


def hours(count, cost="1", first=0, **cells):
    return [cur_line(60 * hour, cost=cost, **cells) for hour in range(first, first + count)]


def total(scenario):
    return scenario.model("stg_bill_lines", "sum(effective_cost)")[0][0]


@pytest.mark.parametrize(
    ("older", "newer", "reason"),
    [
        (hours(4), hours(6, "2"), "has later usage"),
        (hours(8), hours(6, "2", invoice="1234"), "has an invoice id"),
        (
            [focus_line(0, 120, InvoiceId="1", x_ExportTime="2026-04-02T00:00:00Z")],
            [focus_line(EffectiveCost="12", x_ExportTime="2026-04-09T00:00:00Z")],
            "was exported later",
        ),
    ],
)
@pytest.mark.parametrize("order", ["together", "older first", "newer first"])
def test_the_newer_version_wins_in_any_order(scenario, older, newer, reason, order):
    paths = [scenario.write("b.csv", older), scenario.write("a.csv", newer)]
    for batch in {"together": [paths], "older first": zip(paths), "newer first": zip(paths[::-1])}[
        order
    ]:
        scenario.ingest(*batch)
    assert total(scenario) == 12
    assert scenario.messages.has(f"since it {reason}")


def test_a_later_ingest_breaks_a_tie_and_loading_the_folder_again_does_not_undo_it(scenario):
    scenario.ingest(scenario.write("first.csv", hours(4)))
    scenario.ingest(scenario.write("second.csv", hours(4, "2")))
    scenario.write("first-again.csv.gz", gzip.compress(as_csv(hours(4)).encode()))
    scenario.ingest()
    assert total(scenario) == 8
    scenario.ingest(scenario.folder / "first.csv", mode="replace")
    assert total(scenario) == 4


def test_files_that_cover_different_resource_hours_add_up(scenario):
    scenario.write("1.csv", hours(4))
    scenario.write("2.csv", hours(4, resource="i-2"))
    scenario.write("3.csv", hours(4, usage_type="DataTransfer-Out-Bytes"))
    scenario.ingest()
    scenario.ingest(scenario.write("4.csv", hours(4, first=4)))
    assert total(scenario) == 16


def test_a_much_smaller_version_that_wins_is_warned_of(scenario):
    scenario.ingest(
        scenario.write("whole.csv", hours(4) + hours(4, resource="i-2") + hours(4, resource="i-3"))
    )
    scenario.ingest(scenario.write("extract.csv", hours(4, "2")))
    assert total(scenario) == 8
    assert scenario.messages.has("under half the lines")


def test_equal_lines_in_one_file_all_count(scenario):
    scenario.ingest(scenario.write("cur.csv", hours(1) * 3))
    assert total(scenario) == 3


def test_the_same_lines_saved_another_way_count_once(scenario):
    scenario.write("a.csv", hours(4))
    scenario.write("b.csv", as_csv(hours(4)[::-1], delimiter="\t"))
    scenario.ingest()
    assert total(scenario) == 4


def test_a_new_version_leaves_other_months_and_accounts_alone(scenario):
    april = hours(2, first=30 * 24, period="2026-04-01T00:00:00Z")
    scenario.ingest(
        scenario.write("both.csv", hours(2) + april + hours(2, payer="2", resource="i-2"))
    )
    scenario.ingest(scenario.write("march.csv", hours(3, "10")), mode="replace")
    assert total(scenario) == 34


def test_versions_in_two_folders_may_be_split_differently(scenario):
    scenario.write("old/1.csv", hours(4))
    scenario.write("old/2.csv", hours(4, first=4))
    scenario.write("new/1.csv", hours(6, "2"))
    scenario.write("new/2.csv", hours(6, "2", first=6))
    scenario.ingest()
    assert total(scenario) == 24


@pytest.mark.parametrize(
    "second", [hours(10, "2"), hours(10, "2", first=3), hours(10, "2", first=9)]
)
def test_what_cannot_be_told_is_refused_until_the_user_says(scenario, second):
    scenario.write("a.csv", hours(10))
    scenario.write("b.csv", second)
    with pytest.raises(GpuledgerError, match=r"--replace.*--add"):
        scenario.ingest()
    scenario.ingest(mode="add")
    assert total(scenario) == 30
    scenario.ingest(mode="add")
    assert total(scenario) == 30


def test_two_accounts_that_bill_one_resource_hour_are_added_with_a_warning(scenario):
    scenario.write("a.csv", hours(2))
    scenario.write("b.csv", hours(2, payer="999988887777"))
    scenario.ingest()
    assert total(scenario) == 4
    assert scenario.messages.has("Check that neither account id was altered")


def test_a_corrected_costs_file_replaces_rows_whose_periods_it_overlaps(scenario):
    row = {"provider": "x", "resource_id": "a", "currency": "USD", "gpu_count": 1}
    for start, cost in [("2026-03-02", 1), ("2026-03-01", 5)]:
        scenario.ingest(
            scenario.write(
                "costs.csv", [{**row, "started_at": start, "ended_at": "2026-03-09", "cost": cost}]
            )
        )
    assert total(scenario) == 5


def legacy_delivery(scenario, assembly, *parts):
    folder = f"cur/20260301-20260401/{assembly}"
    keys = [f"prefix/{folder}/cur-{number}.csv.gz" for number in range(1, len(parts) + 1)]
    for key, rows in zip(keys, parts, strict=True):
        scenario.write(key.removeprefix("prefix/"), gzip.compress(as_csv(rows).encode()))
    for place in (folder, folder.rpartition("/")[0]):
        scenario.write(f"{place}/cur-Manifest.json", json.dumps({"reportKeys": keys}))


def test_a_manifest_says_which_files_count_even_if_a_part_is_unchanged(scenario):
    legacy_delivery(scenario, "zzz", hours(2), hours(2, resource="i-2"), hours(2, resource="i-3"))
    scenario.ingest()
    assert total(scenario) == 6
    legacy_delivery(scenario, "aaa", hours(2), hours(2, "5", resource="i-2"))
    for _ in range(2):
        scenario.ingest()
        assert total(scenario) == 12


def test_a_data_exports_manifest_with_a_missing_part_is_refused(scenario):
    data = "export/data/BILLING_PERIOD=2026-03"
    keys = [f"s3://bucket/{data}/export-0000{number}.csv.gz" for number in (1, 2)]
    scenario.write(
        "export/metadata/BILLING_PERIOD=2026-03/export-Manifest.json",
        json.dumps({"dataFiles": keys}),
    )
    scenario.write(f"{data}/export-00001.csv", hours(2))
    with pytest.raises(GpuledgerError, match=r"lists 2 files, but only 1 are present.*00002"):
        scenario.ingest()
    scenario.write(f"{data}/export-00002.csv", [cur_line(DAY, cost="1")])
    scenario.write(f"{data}/export-00003.csv", [cur_line(2 * DAY, cost="100")])
    scenario.ingest()
    assert total(scenario) == 3


def test_a_missing_athena_part_is_not_taken_from_another_year(scenario):
    for year in (2025, 2026):
        keys = [f"cur/lab/year={year}/month=3/lab-0000{number}.csv" for number in (1, 2)]
        scenario.write(f"{year}0301-{year}0401/lab-Manifest.json", json.dumps({"reportKeys": keys}))
        for key in keys[: 2027 - year]:
            scenario.write(key.removeprefix("cur/"), hours(1, resource=key))
    with pytest.raises(GpuledgerError, match=r"lists 2 files, but only 1 .*year=2026"):
        scenario.ingest()


PAYER = {"BillingAccountId": "012345678901", "BilledCost": "8", "EffectiveCost": "8"}
COARSER = {
    "no resource ids": hours(8, first=9, resource=""),
    "daily": [cur_line(0, DAY, "8")],
    "daily, with no resource ids": [cur_line(0, DAY, "8", resource="")],
    "monthly": [cur_line(-DAY, 30 * DAY, "8")],
    "daily FOCUS": [focus_line(0, DAY, **PAYER)],
    "FOCUS with ARNs": [focus_line(0, DAY, ResourceId="arn:aws:ec2:x:1:instance/i-1", **PAYER)],
    "FOCUS with no ids": [focus_line(0, DAY, ResourceId="", BilledCost="8", EffectiveCost="8")],
}


@pytest.mark.parametrize("coarser", COARSER)
@pytest.mark.parametrize("order", ["together", "coarse first", "fine first"])
def test_two_exports_of_the_same_usage_count_once_and_the_finer_is_kept(scenario, coarser, order):
    paths = [scenario.write("a.csv", COARSER[coarser]), scenario.write("b.csv", hours(8, first=9))]
    batches = {"together": [paths], "coarse first": zip(paths), "fine first": zip(paths[::-1])}
    for batch in batches[order]:
        scenario.ingest(*batch)
    assert stored(scenario, BILL_LINES, "sum(billed_cost), count(resource_id)") == [(8, 8)]
    assert scenario.messages.warnings == []


def test_an_hourly_export_that_goes_on_longer_replaces_a_daily_one(scenario):
    scenario.ingest(scenario.write("daily.csv", [cur_line(0, DAY, "15")]))
    scenario.ingest(scenario.write("hourly.csv", hours(30, first=9)))
    assert billed(scenario) == 30


def test_a_coarse_export_with_very_different_money_is_refused(scenario):
    scenario.ingest(scenario.write("fine.csv", hours(8)))
    with pytest.raises(GpuledgerError, match=r"--replace.*--add"):
        scenario.ingest(scenario.write("coarse.csv", hours(8, "5", resource="")))


def billed(scenario):
    return stored(scenario, BILL_LINES, "sum(billed_cost)")[0][0]


def costs(*amounts, resource="a"):
    row = {"provider": "x", "resource_id": resource, "currency": "USD", "gpu_count": 1}
    return [{**row, "started_at": iso(0), "ended_at": iso(DAY), "cost": each} for each in amounts]


def test_refunds_in_files_of_their_own_add_to_the_bill_once(scenario):
    for name, rows, mode, expected in [
        ("bill.csv", costs(1000), "auto", 1000),
        ("refund.csv", costs(-50), "auto", 950),
        ("second.csv", costs(-30), "auto", 920),
        ("refund.csv", costs(-50, -5), "auto", 915),
        ("bill.csv", costs(1100), "auto", 1015),
        ("refund.csv", costs(-60), "replace", 1040),
        ("bill.csv", costs(1100, -60), "auto", 1040),
        ("copy.csv", costs("-60.00"), "auto", 1040),
    ]:
        scenario.ingest(scenario.write(name, rows), mode=mode)
        assert billed(scenario) == expected, (name, rows)


def test_a_refund_beside_new_usage_does_not_make_its_file_a_version(scenario):
    scenario.ingest(scenario.write("first.csv", costs(1000)))
    scenario.ingest(scenario.write("second.csv", costs(-50) + costs(200, resource="b")))
    assert billed(scenario) == 1150


def test_an_edited_file_of_refunds_is_refused_until_the_user_says(scenario):
    scenario.write("bill.csv", costs(1000))
    scenario.write("refund.csv", costs(-50))
    scenario.ingest()
    scenario.write("refund.csv", costs(-60))
    with pytest.raises(GpuledgerError, match=r"--replace.*--add"):
        scenario.ingest()
    assert billed(scenario) == 950


def test_a_negative_usage_line_in_a_file_of_its_own_is_a_refund(scenario):
    scenario.ingest(scenario.write("bill.csv", [focus_line(BilledCost="8", EffectiveCost="8")]))
    scenario.ingest(scenario.write("back.csv", [focus_line(BilledCost="-3", EffectiveCost="-3")]))
    assert billed(scenario) == 5


def test_a_report_in_parts_is_one_version_beside_its_focus_export(scenario):
    for resource in ("i-1", "i-2"):
        scenario.write(f"cur-{resource}.csv", hours(8, resource=resource))
    scenario.write("focus.csv", [focus_line(0, DAY, ResourceId=r, **PAYER) for r in ("i-1", "i-2")])
    scenario.ingest()
    assert stored(scenario, BILL_LINES, "sum(billed_cost), count(*)") == [(16, 16)]


def cur_fee(kind, cost):
    return cur_line(-DAY, cost=cost, resource="", usage_type="") | {
        "line_item_line_item_type": kind
    }


@pytest.mark.parametrize("order", ["cur first", "focus first", "one by one"])
@pytest.mark.parametrize(("kind", "category"), [("Tax", "Tax"), ("Fee", "Purchase")])
def test_a_part_with_no_usage_is_not_added_to_another_format(scenario, order, kind, category):
    parts = [scenario.write("1.csv", hours(4)), scenario.write("2.csv", [cur_fee(kind, "3")])]
    costs = ("BilledCost", "EffectiveCost")
    fee = focus_line(-DAY, DAY, ChargeCategory=category, ResourceId="", **dict.fromkeys(costs, 3))
    focus = [scenario.write("focus.csv", [focus_line(0, 360, **dict.fromkeys(costs, 6)), fee])]
    batches = {
        "cur first": [parts, focus],
        "focus first": [focus, parts],
        "one by one": [focus, *zip(parts)],
    }
    for batch in batches[order]:
        scenario.ingest(*batch)
    assert total(scenario) == 9


def test_a_part_with_only_tax_goes_with_its_version(scenario):
    scenario.ingest(
        scenario.write("1.csv", hours(4)), scenario.write("2.csv", [cur_fee("Tax", "1")])
    )
    scenario.ingest(scenario.write("later.csv", [*hours(8), cur_fee("Tax", "2")]))
    assert total(scenario) == 10


def test_a_machines_storage_in_a_costs_file_of_its_own_is_added(scenario):
    row = {"provider": "acme", "resource_id": "n1", "currency": "USD"}
    row |= {"started_at": iso(0), "ended_at": iso(DAY)}
    scenario.ingest(scenario.write("gpus.csv", [row | {"cost": 100, "gpu_count": 8}]))
    scenario.ingest(scenario.write("disks.csv", [row | {"cost": 7, "gpu_count": 0}]))
    assert total(scenario) == 107
