"""One table, however it was saved, gives one result."""

import gzip
import io
import json
import tarfile
import zipfile
from datetime import datetime
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from gpuledger.models.errors import GpuledgerError
from support.scenario import Scenario, as_csv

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
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "json lines": json.dumps({**ROW, "cost": 1234.5, "gpu_count": 2}) + "\n\n",
    "parquet": as_parquet(
        {**ROW, "cost": 1234.5, "gpu_count": 2, "started_at": datetime(2026, 3, 13, 14)}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_ledger_whatever_the_file_is_called(scenario, form):
    scenario.write("download", FORMS[form])
    assert scenario.analyze().rows(LEDGER) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            with_times("03/04/2026 14:00", "03/04/2026 15:00"),
            "could have the day or the month first",
        ),
        (with_times("26/03/13 14:00", "26/03/13 15:00"), "Give --date-order"),
        (with_times("2026-03-13 14:00 CST", "2026-03-13 15:00 CST"), "is not a time"),
        (as_csv([{**ROW, "cost": "1,234"}]), "is not a clear amount"),
        (as_csv([{**ROW, "cost": "1.234"}], delimiter=";"), "is not a clear amount"),
        (gzip.compress(CLEAN.encode(), compresslevel=0)[:-12], "cut short"),
        (gzip.compress(CLEAN.encode())[:-8] + bytes(8), "Cannot read .*costs: CRC check failed"),
        (tarfile.TarInfo("costs.csv").tobuf() + CLEAN.encode(), "tar archive"),
        (as_parquet(ROW)[:-9], "damaged or unfinished Parquet"),
        (json.dumps(ROW) + "\n{broken\n", "line 2: it is not a JSON object"),
        (CLEAN.replace("currency", "unit"), "has no column currency"),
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
    assert scenario.analyze().value("select sum(cost) from ledger") == Decimal(total)
