"""One table, however it was saved, gives one result."""

import gzip
import io
import json
import tarfile
import unicodedata
import zipfile
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from gpuledger.collectors.parsing import rows
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLES
from support.scenario import Scenario, as_csv, cur_line
from support.stored_rows import stored
from support.workbook import as_workbook

ROW = {
    "provider": "lambda",
    "resource_id": "007",
    "started_at": "2026-03-13T14:00:00Z",
    "ended_at": "2026-03-13T15:30:00Z",
    "cost": "1234.5",
    "currency": "EUR",
    "gpu_count": "2",
    "team": "Équipe, 1",
}
TIMES = datetime(2026, 3, 13, 14), datetime(2026, 3, 13, 15, 30)
CLEAN = as_csv([ROW])
LEDGER = (
    "select resource_id, team, gpu_hours, cost, (select started_at from billing_lines) from ledger"
)
EXPECTED = [("007", "Équipe, 1", 3, Decimal("1234.5"), datetime(2026, 3, 13, 14))]


def with_times(start, end):
    return as_csv([{**ROW, "started_at": start, "ended_at": end}])


def zipped(content):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("inner/costs.csv.gz", gzip.compress(content.encode()))
        archive.writestr("__MACOSX/._costs.csv", content + content)
    return out.getvalue()


def as_parquet(row):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), out)
    return out.getvalue()


FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "semicolons": as_csv([{**ROW, "cost": "1.234,5"}], delimiter=";"),
    "tabs": as_csv([ROW], delimiter="\t"),
    "thousands": as_csv([{**ROW, "cost": "1,234.50"}]),
    "header spelling": as_csv(
        [{name.replace("_", " ").title(): cell for name, cell in ROW.items()}]
    ),
    "title and empty rows": "Costs, March\n\n" + CLEAN + ",,,,,,,\n\n  \n",
    "offset": with_times("2026-03-13T16:00:00+02:00", "2026-03-13 10:30:00 -0500"),
    "epoch": with_times("1773410400", "1773415800000"),
    "day first": with_times("13.03.2026 14:00", "13.03.2026 15:30"),
    "month first": with_times("3/13/2026 2:00 PM", "3/13/2026 3:30:00 PM"),
    "two-digit years": with_times("3/13/26 14:00", "3/13/26 15:30"),
    "day numbers": with_times("46094.58333", "46094.64583"),
    "sep line": "sep=;\r\n" + as_csv([{**ROW, "cost": "1234,5"}], delimiter=";"),
    "tabs and decimal commas": as_csv([{**ROW, "cost": "1.234,50"}], delimiter="\t"),
    "currency sign": as_csv([{**ROW, "cost": "$1,234.50"}]),
    "gaps in numbers": as_csv([{**ROW, "cost": "1\u202f234,50 €"}], delimiter=";"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "joined files": (CLEAN.partition("\n")[0] + "\n\ufeff" + CLEAN).encode("utf-8-sig"),
    "workbook": as_workbook(
        Notes=[["Kept by finance"]],
        Costs=[
            ["March"],
            [],
            list(ROW),
            ["lambda", "007", *TIMES, 1234.5, "EUR", 2, "Équipe, 1"],
        ],
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "json lines": json.dumps({**ROW, "cost": 1234.5, "gpu_count": 2}) + "\n\n",
    "parquet": as_parquet(
        {**ROW, "cost": 1234.5, "gpu_count": 2, "started_at": datetime(2026, 3, 13, 14)}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_line_whatever_the_file_is_called(scenario, form):
    scenario.ingest(scenario.write("download", FORMS[form]))
    columns = "resource_id, tags ->> 'team', gpu_count, billed_cost, started_at, ended_at"
    assert stored(scenario, BILL_LINES, columns) == [
        ("007", "Équipe, 1", 2, Decimal("1234.5"), *TIMES)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            with_times("03/04/2026 14:00", "03/04/2026 15:00"),
            "could have the day or the month first",
        ),
        (with_times("26/03/13 14:00", "26/03/13 15:00"), "Give --date-order"),
        (with_times("2026-03-13 14:00 CST", "2026-03-13 15:00 CST"), "is not a time"),
        (as_csv([{**ROW, "cost": "1,234"}]), "not a clear amount.*--decimal-mark"),
        (as_csv([{**ROW, "cost": "1.234"}], delimiter=";"), "is not a clear amount"),
        (gzip.compress(CLEAN.encode(), compresslevel=0)[:-12], "cut short"),
        (gzip.compress(CLEAN.encode())[:-8] + bytes(8), "Cannot read .*costs: CRC check failed"),
        (tarfile.TarInfo("costs.csv").tobuf() + CLEAN.encode(), "tar archive"),
        (as_parquet(ROW)[:-9], "damaged or unfinished Parquet"),
        (json.dumps(ROW) + "\n{broken\n", "line 2: it is not a JSON object"),
        (CLEAN.replace("currency", "unit"), "has no column currency"),
        (with_times("13/03/2026", "03/14/2026"), "some of its dates have the day first"),
        (as_csv([{**ROW, "resource_id": "1.23457E+15"}]), "a spreadsheet has rounded"),
        (as_workbook(Costs=[list(ROW)])[:-30], "damaged archive or workbook"),
        (b"\x89PNG\x00\x01\x02", "no format that is read"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 45 else "",
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(scenario, content, message):
    with pytest.raises(GpuledgerError, match=message):
        scenario.ingest(scenario.write("costs", content))


def test_other_files_are_skipped_and_counted(scenario):
    scenario.write("costs.csv", CLEAN)
    for name, content in {
        "README.md": "# Notes",
        "x.png": b"\x89PNG\x00",
        "empty": "",
        "t.csv": "a,b\n1,2\n",
        "c.json": "{}",
    }.items():
        scenario.write(name, content)
    assert scenario.ingest().files_skipped == 5


def test_odd_characters_in_paths_are_no_patterns(tmp_path):
    scenario = Scenario(tmp_path / "l'été [1] * day=3")
    scenario.write("costs [a].csv", CLEAN)
    scenario.samples(0, 5, 90)
    scenario.analyze()
    assert scenario.rows(f"{LEDGER} where cost_basis = 'bill'") == EXPECTED
    assert scenario.value("select count(*) from samples") == 5


@pytest.mark.parametrize(("other_cost", "total"), [("0,5", "1234.5"), ("0.5", "1.734")])
def test_the_rest_of_a_semicolon_file_settles_what_a_point_means(scenario, other_cost, total):
    scenario.write(
        "costs.csv", as_csv([{**ROW, "cost": "1.234"}, {**ROW, "cost": other_cost}], delimiter=";")
    )
    scenario.ingest()
    assert stored(scenario, BILL_LINES, "sum(billed_cost)") == [(Decimal(total),)]


def test_a_large_file_goes_through_the_disk_to_the_same_rows(scenario, monkeypatch):
    monkeypatch.setattr(rows, "_LARGE_FILE_BYTES", 0)
    scenario.write("costs.csv", FORMS["day first"])
    scenario.write("s.csv", "ts,host,gpu_index,util_pct\n2026-03-01,a,0,101\n2026-03-01,b,0,5\n")
    scenario.ingest()
    assert stored(scenario, BILL_LINES, "billed_cost, ended_at") == [(Decimal("1234.5"), TIMES[1])]
    assert stored(scenario, SAMPLES, "host, util_pct") == [("b", 5)]
    assert scenario.messages.has("line 2, column util_pct: '101'")


def test_options_settle_dates_and_amounts_and_can_be_corrected(scenario):
    times = {"started_at": "03/04/2026", "ended_at": "04/04/2026"}
    scenario.write("costs.csv", [{**ROW, **times, "cost": "(1,234)"}])
    for options, start, cost in [
        ({"date_order": "dmy", "decimal_mark": "point"}, datetime(2026, 4, 3), "-1234"),
        ({"date_order": "mdy"}, datetime(2026, 3, 4), "-1234"),
        ({"decimal_mark": "comma"}, datetime(2026, 3, 4), "-1.234"),
    ]:
        scenario.ingest(**options)
        assert stored(scenario, BILL_LINES, "started_at, billed_cost") == [(start, Decimal(cost))]


def test_a_bill_with_rounded_accounts_is_a_version_of_the_providers_own(scenario):
    for account in ("1.23457E+10", "12345678901.0"):
        ids = {"bill/PayerAccountId": account, "lineItem/UsageAccountId": account}
        scenario.ingest(scenario.write(f"{account}.csv", [{**cur_line(), **ids}]))
    assert scenario.messages.has("a spreadsheet has rounded its account ids")
    assert stored(scenario, BILL_LINES, "billing_account, account") == [("012345678901",) * 2]


# In Oslo, 02:00 to 03:00 on this night is 00:00 to 01:00 UTC, and then 01:00 to 02:00 UTC.
NIGHT = datetime(2026, 10, 25)


def test_a_log_in_order_settles_the_hour_that_clocks_repeat(scenario):
    minutes_by_host = {
        "whole": range(-40, 160, 20),
        "ends": range(-40, 60, 20),
        "begins": range(60, 160, 20),
        "unclear": [20, 40],
    }
    readings = [
        {"ts": NIGHT + timedelta(minutes=minute + (120 if minute < 60 else 60)), "host": host}
        | {"gpu_index": 0, "util_pct": 50, "power_w": minute + 100}
        for host, minutes in minutes_by_host.items()
        for minute in minutes
    ]
    scenario.write("samples.csv", readings)
    late_minutes = f"date_diff('minute', timestamp '{NIGHT}', ts) - power_w + 100, count(*)"
    assert scenario.ingest(timezone="Europe/Oslo").rows_skipped == 2
    assert scenario.messages.has("came twice in Europe/Oslo")
    assert stored(scenario, SAMPLES, late_minutes, "group by all") == [(0, 20)]
    scenario.ingest(repeated_hour="first")
    assert stored(scenario, SAMPLES, late_minutes, "group by all") == [(0, 22)]


@pytest.mark.parametrize(
    "content",
    [
        "run_id,started_at,ended_at,outcome,gpu_count\n"
        "1,2026-10-25 01:00,2026-10-25 02:30,failed,1\n",
        "JobID|Start|End|AllocTRES\n1|2026-10-25T01:00:00|2026-10-25T02:30:00|gres/gpu=1\n",
    ],
    ids=["plain", "sacct"],
)
def test_a_run_that_ends_in_the_repeated_hour_needs_the_option(scenario, content):
    scenario.write("runs", content)
    with pytest.raises(GpuledgerError, match=r"line 2.*came twice.*--repeated-hour"):
        scenario.ingest(timezone="Europe/Oslo")
    for choice, minutes in [("first", 30), ("second", 90)]:
        scenario.ingest(timezone="Europe/Oslo", repeated_hour=choice)
        ends = stored(scenario, ATTEMPT_RECORDS, "ended_at")
        assert ends == [(NIGHT + timedelta(minutes=minutes),)]


def test_sacct_as_a_spreadsheet_saves_it(scenario):
    step_0 = "7,,OUT_OF_MEMORY,3/13/26 14:01,3/13/26 15:00,gres/gpu=1\n"
    job = "7,ann,FAILED,3/13/26 14:00,3/13/26 15:00,gres/gpu=1\n"
    scenario.ingest(scenario.write("jobs", f"JobID,User,State,Start,End,AllocTRES\n{job}{step_0}"))
    assert stored(scenario, ATTEMPT_RECORDS, "run_id, started_at, outcome") == [
        ("7", datetime(2026, 3, 13, 14), "host_oom")
    ]


def test_prose_beside_a_table_is_not_read_by_its_columns(scenario):
    scenario.write("gpu.csv", "when,busy,held\n2026-03-02 00:00:00,40,900\n")
    scenario.write("README", "Logs of March, by Ana, as saved.\nCopy, edit, or share them.\n")
    scenario.ingest(scenario.folder, columns="timestamp,utilization.gpu,memory.used", host="n1")
    assert stored(scenario, SAMPLES, "util_pct") == [(40,)]
