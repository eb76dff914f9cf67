"""Made-up files in the layouts that each provider documents."""

import json

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.metered_usage import METERED_USAGE
from support.gpu_cloud_bills import (
    COST_EXPLORER,
    MAPPED_ROWS,
    MAPPING,
    MODAL,
    RUNPOD,
    RUNPOD_V2,
    TOGETHER,
    VAST,
    coreweave_line,
)
from support.scenario import as_csv, cur_line
from support.stored_rows import stored
from support.workbook import as_workbook

HOURS = "date_diff('hour', started_at, ended_at)"
LINES = f"resource_id, stated_measure, quantity, {HOURS}, billed_cost::double"
IN_ORDER = "order by started_at, billed_cost desc"


def lines(scenario, columns=LINES):
    return stored(scenario, BILL_LINES, columns, IN_ORDER)


def total(scenario):
    return float(stored(scenario, BILL_LINES, "sum(billed_cost)")[0][0])


@pytest.mark.parametrize(
    "content",
    [
        as_csv(MAPPED_ROWS),
        as_csv(MAPPED_ROWS, delimiter=";"),
        json.dumps(MAPPED_ROWS),
        json.dumps({"page": 1, "result": {"rows": MAPPED_ROWS}}, indent=2),
        "".join(json.dumps(row) + "\n" for row in MAPPED_ROWS),
        None,
    ],
    ids=["csv", "semicolons", "array", "reply", "lines", "workbook"],
)
def test_a_mapping_reads_a_table_however_it_was_saved(scenario, content):
    scenario.settings(MAPPING)
    grid = [list(MAPPED_ROWS[0]), *(list(row.values()) for row in MAPPED_ROWS)]
    scenario.write("costs.txt" if content else "costs.xlsx", content or as_workbook(Costs=grid))
    scenario.ingest()
    assert lines(scenario, f"{LINES}, provider, currency, tags ->> 'team'") == [
        ("vm-1", "gpu_time", 48, 24, 120, "acme", "EUR", "vision"),
        ("vm-1", "machine_part", None, 24, 12, "acme", "EUR", "vision"),
        ("vm-1", "other", None, 24, 3, "acme", "EUR", "platform"),
    ]


def test_a_file_is_read_again_when_its_mapping_changes(scenario):
    scenario.settings(MAPPING)
    scenario.write("costs.csv", MAPPED_ROWS)
    scenario.ingest()
    assert scenario.ingest().files_unchanged == 1
    for name in ("other", "acme"):
        scenario.settings(MAPPING.replace('"Acme"', f'"{name}"'))
        scenario.ingest()
        assert stored(scenario, BILL_LINES, "provider, count(*)", "group by all") == [(name, 3)]


@pytest.mark.parametrize(("save", "place"), [(as_csv, "line 3"), (json.dumps, "record 2")])
def test_a_bad_cell_refuses_the_file_and_changes_nothing(scenario, save, place):
    scenario.settings(MAPPING)
    scenario.ingest(scenario.write("good.csv", MAPPED_ROWS))
    before = scenario.stored_state()
    bad = [MAPPED_ROWS[0], {**MAPPED_ROWS[1], "Amount": "n/a"}]
    with pytest.raises(GpuledgerError, match=f"bad.txt, {place}, column Amount: 'n/a'"):
        scenario.ingest(scenario.write("bad.txt", save(bad)))
    assert scenario.stored_state() == before


def test_a_table_that_no_mapping_fits_says_what_to_do(scenario):
    path = scenario.write("costs.csv", MAPPED_ROWS)
    with pytest.raises(GpuledgerError, match=r"table of costs.*\[mappings.NAME\]"):
        scenario.ingest(path)
    scenario.settings(MAPPING + MAPPING.replace("mappings.acme", "mappings.twin"))
    with pytest.raises(GpuledgerError, match="fits both"):
        scenario.ingest(path)
    scenario.settings(MAPPING.replace('"Amount"', '"Net"').replace("#files", "files"))
    with pytest.raises(GpuledgerError, match=r"no column Net, which \[mappings.acme\]"):
        scenario.ingest(path)
    scenario.settings(MAPPING.replace('provider = "Acme", ', ""))
    with pytest.raises(GpuledgerError, match="needs a provider"):
        load_settings(scenario.home.settings_file)


def test_a_mapping_does_not_take_a_native_bill(scenario):
    scenario.settings(
        '[mappings.any]\nconstants = { provider = "x" }\n'
        'columns = { started_at = "line_item_usage_start_date", cost = "line_item_unblended_cost" }'
    )
    scenario.ingest(scenario.write("cur.csv", [cur_line()]))
    assert lines(scenario, "provider") == [("aws",)]


def test_days_in_a_local_zone_keep_their_month_and_length(scenario):
    scenario.settings(MAPPING)
    rows = [{**MAPPED_ROWS[0], "Date": day} for day in ("2026-03-01", "2026-03-29")]
    scenario.ingest(scenario.write("costs.csv", rows), timezone="Europe/Oslo")
    assert lines(scenario, f"month, {HOURS}") == [("2026-03", 24), ("2026-03", 23)]


def test_plain_costs_may_give_gpu_hours(scenario):
    row = {"provider": "x", "started_at": "2026-03-02", "cost": 9, "currency": "USD"}
    scenario.ingest(scenario.write("costs.csv", [{**row, "gpu_hours": 3}]))
    assert lines(scenario) == [(None, "gpu_time", 3, 24, 9)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            as_csv(MODAL),
            [
                ("ap-1", "machine_time", None, 24, 90),
                ("ap-1", "machine_time", None, 24, 20),
                ("ap-1", "machine_part", None, 24, 11),
                ("ap-2", "machine_part", None, 24, 2),
            ],
        ),
        (
            json.dumps([{**MODAL[0], "Interval Start": "2026-03-02T07:00:00+01:00"}], indent=2),
            [("ap-1", "machine_time", None, 1, 90)],
        ),
        (
            json.dumps(RUNPOD),
            [("pod1", "machine_time", 6, 24, 18), ("pod1", "other", None, 24, 0.5)],
        ),
        (
            json.dumps(RUNPOD_V2),
            [("pod1", "machine_time", None, 24, 18), ("pod1", "other", None, 24, 0.5)],
        ),
        (
            json.dumps(VAST),
            [
                ("instance-7", "machine_time", 30, 48, 12),
                ("volume-9", "other", None, 48, 2.5),
                ("instance-7", "other", None, 48, 1.25),
            ],
        ),
        (json.dumps(TOGETHER), [(None, "gpu_time", 16, 24, 40), (None, "other", None, 24, 1.5)]),
    ],
    ids=["modal", "modal hourly json", "runpod", "runpod v2", "vast", "together"],
)
def test_a_gpu_clouds_export_is_recognised_and_is_always_in_utc(scenario, content, expected):
    scenario.ingest(scenario.write("export", content), timezone="Asia/Tokyo")
    assert lines(scenario) == expected
    assert scenario.messages.warnings == []


def test_two_groupings_of_one_history_count_once(scenario):
    by_gpu = [{**row, "podId": None, "gpuTypeId": "NVIDIA L40S"} for row in RUNPOD]
    volumes = [{"time": RUNPOD[0]["time"], "amount": 1, "diskSpaceBilledGb": 100}]
    for number, rows in enumerate([RUNPOD, by_gpu, RUNPOD_V2, volumes]):
        scenario.ingest(scenario.write(f"{number}.json", json.dumps(rows)))
    assert total(scenario) == 19.5


def test_one_page_of_a_reply_is_warned_of(scenario):
    scenario.ingest(scenario.write("vast.json", json.dumps({**VAST, "next_token": "abc"})))
    assert scenario.messages.has("one page of a longer reply")


def test_cost_explorers_download_gives_a_line_per_day_and_group(scenario):
    scenario.ingest(scenario.write("costs.csv", COST_EXPLORER))
    assert lines(scenario, f"instance_type, {HOURS}, billed_cost::double") == [
        ("p4d.24xlarge", 24, 8),
        (None, 24, 2),
        ("p4d.24xlarge", 24, 16),
    ]
    with pytest.raises(GpuledgerError, match=r"line 4, column p4d.24xlarge\(\$\)"):
        scenario.ingest(scenario.write("bad.csv", COST_EXPLORER.replace('"16","",', '"x","",')))


def test_cost_explorers_download_may_gain_columns_but_a_lookalike_is_not_aws(scenario):
    scenario.ingest(scenario.write("costs.csv", COST_EXPLORER.replace("\n", ",note,\n")))
    assert total(scenario) == 26
    with pytest.raises(GpuledgerError, match=r"\[mappings.NAME\]"):
        scenario.ingest(scenario.write("other.csv", "Date,GPU($),Total cost($)\n2026-03-02,1,1\n"))


def test_cost_explorers_download_is_a_version_of_the_report(scenario):
    scenario.ingest(scenario.write("costs.csv", COST_EXPLORER))
    by_service = COST_EXPLORER.replace("Instance type", "Service").replace("p4d.24xlarge", "EC2")
    scenario.ingest(scenario.write("services.csv", by_service))
    assert total(scenario) == 26
    assert scenario.messages.has("does not show the GPUs")
    report = [cur_line(0, cost="10"), cur_line(24 * 60, cost="16")]
    scenario.ingest(scenario.write("cur.csv", report))
    assert lines(scenario, "resource_id, billed_cost") == [("i-1", 10), ("i-1", 16)]


@pytest.mark.parametrize("save", [as_csv, lambda rows: json.dumps({"data": rows})])
def test_coreweaves_export_gives_gpu_hours_and_no_bill(scenario, save):
    rows = [
        coreweave_line(ConsumedQuantity=17),
        coreweave_line(SkuId="gb200-4x", PricingUnit="Instance-Hours", PricingQuantity=2),
        coreweave_line(SkuId="disk", PricingUnit="GiB-Hours", x_ProductFamily="Storage"),
    ]
    scenario.ingest(scenario.write("usage", save(rows)))
    assert stored(scenario, METERED_USAGE, "provider, gpu_model, gpu_hours") == [
        ("coreweave", "GB200", 8),
        ("coreweave", "H100", 16),
    ]
    assert lines(scenario) == []
    assert scenario.messages.has("1 lines are not GPU time")


def test_a_mapping_with_no_cost_gives_gpu_hours_and_no_bill(scenario):
    scenario.settings(MAPPING.replace('cost = "Amount"', ""))
    scenario.ingest(scenario.write("usage.csv", MAPPED_ROWS))
    assert stored(scenario, METERED_USAGE, "provider, gpu_model, gpu_hours, team") == [
        ("acme", "H100", 48, "vision")
    ]
    assert lines(scenario) == []
