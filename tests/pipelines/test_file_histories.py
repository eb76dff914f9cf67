"""Files that grow, rotate, get corrected or are forgotten, and a store that is damaged."""

import os
from random import Random

import pytest

from gpuledger.models.database import connect
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.models.stored.sources import SKIPPED_FILES, SOURCES
from gpuledger.pipelines.cli.status import describe_home
from gpuledger.pipelines.ingest.forget import forget
from gpuledger.pipelines.storage.store import Store
from support.scenario import DAY, Scenario, cur_line, iso, moment

HEADER = "timestamp, index, utilization.gpu [%]\n"


def log(minutes, util=90):
    return HEADER + "".join(f"{moment(at):%Y/%m/%d %H:%M:%S}.000, 0, {util} %\n" for at in minutes)


def runs(minutes, util=90):
    lines = (f"r{at},{moment(at)},{moment(at + 5)},completed,1,t{util}\n" for at in minutes)
    return "run_id,started_at,ended_at,outcome,gpu_count,team\n" + "".join(lines)


def costs(minutes, util=90, name="m"):
    lines = (f"{name},{name},{iso(at)},{iso(at + 60)},{util},USD,1\n" for at in minutes)
    return "provider,resource_id,started_at,ended_at,cost,currency,gpu_count\n" + "".join(lines)


def stored(scenario, table, columns="* exclude (source_id)"):
    query = f"select {columns} from ({Store(scenario.home).select(table)}) order by all"
    return connect().execute(query).fetchall()


def said(scenario):
    return "\n".join(scenario.messages.notes + scenario.messages.warnings)


def take_out(scenario, *paths, is_confirmed=True):
    return forget(scenario.home, paths, is_confirmed, scenario.messages)


@pytest.mark.parametrize("seed", range(4 * int(os.environ.get("FUZZ_SCALE", "1"))))
def test_any_history_ends_as_one_clean_load_of_what_remains(tmp_path, seed):
    random, home = Random(seed), Scenario(tmp_path / "history")
    # The two logs are one host's, and share some of their readings.
    writers = {"a/n1.csv": log, "b/n1.csv": log, "runs.csv": runs, "costs.csv": costs}
    names = ["a/n1.csv", "b/n1.csv"] if seed % 2 else ["a/n1.csv", "runs.csv", "costs.csv"]
    contents = {name: [] for name in names}
    for _ in range(12):
        name = random.choice(names)
        versions, mode, options = contents[name], "auto", {}
        steps = ["grow", "grow", "rotate", "correct", "rezone", "forget"]
        step = random.choice(steps) if versions else "rotate"
        if step == "forget":
            take_out(home, home.folder / name)
            versions.clear()
            continue
        last = versions[-1] if versions else {"start": -DAY, "count": 0, "zone": None}
        if step == "rotate":
            start = last["start"] + 600 * last["count"] + DAY
            versions.append({**last, "start": start, "count": 3, "util": random.randrange(10, 99)})
        elif step == "correct":
            last.update(util=last["util"] + 1 if last["util"] < 99 else 10, count=2)
            mode = "replace"
        else:
            last["count"] += random.randrange(step == "grow", 3)
        if step == "rezone":
            options["timezone"] = last["zone"] = random.choice(["Asia/Tokyo", "Europe/London"])

        def text(name, version):
            start = version["start"]
            return writers[name](range(start, start + 600 * version["count"], 600), version["util"])

        home.ingest(home.write(name, text(name, versions[-1])), mode=mode, **options)
    clean = Scenario(tmp_path / "clean")
    for name, versions in contents.items():
        for number, version in enumerate(versions):
            path = clean.write(f"{number}/{name}", text(name, version))
            clean.ingest(path, mode="add", timezone=version["zone"])
    for table in (SAMPLES, ATTEMPT_RECORDS, BILL_LINES):
        assert stored(home, table) == stored(clean, table)
    counts = "rows_read, rows_skipped, sha256, readings_by_day"
    assert stored(home, SOURCES, counts) == stored(clean, SOURCES, counts)


@pytest.mark.parametrize("has_index", [True, False])
def test_a_log_that_grew_leaves_its_earlier_days_untouched(scenario, has_index):
    whole = log(range(0, 3 * DAY, 360))
    whole = whole if has_index else whole.replace(" index,", "").replace(", 0,", ",")
    scenario.ingest(scenario.write("n1.csv", whole[: whole.index("03/03 12") + 20]))
    (first_day,) = Store(scenario.home).files(SAMPLES, "2026-03-02")
    (scenario.folder / "n1.csv").unlink()
    result = scenario.ingest(scenario.write("n1.csv.1", whole))
    assert result.rows_by_label.total() == (6 if has_index else 12)
    assert first_day in Store(scenario.home).live
    assert stored(scenario, SOURCES, "rows_read, rows_skipped, warnings") == [(12, 0, [])]
    assert stored(scenario, SAMPLES, "host") == [("n1",)] * 12


def test_forget_brings_back_the_bill_that_a_file_replaced(scenario):
    scenario.ingest(scenario.write("first.csv", [cur_line(cost="8")]))
    second = scenario.write("second.csv", [cur_line(cost="9"), cur_line(60, cost="9")])
    scenario.ingest(second)
    before = scenario.stored_state()
    (line,) = take_out(scenario, second, is_confirmed=False)
    assert line.endswith("second.csv: 2 bill lines of 2026-03-02 (18.00 billed)")
    assert scenario.stored_state() == before
    second.unlink()
    take_out(scenario, second)
    assert stored(scenario, BILL_LINES, "sum(billed_cost)") == [(8,)]
    with pytest.raises(GpuledgerError, match="Nothing was loaded from"):
        take_out(scenario, second)


def test_what_two_paths_hold_goes_with_the_last_of_them(scenario):
    paths = [scenario.write(name, costs([0])) for name in ("a.csv", "b.csv")]
    scenario.ingest()
    assert "has the same content" in take_out(scenario, paths[0])[0]
    assert len(stored(scenario, BILL_LINES)) == 1
    take_out(scenario, paths[1])
    assert stored(scenario, BILL_LINES) == []


def test_a_log_that_the_first_release_stored_can_grow(scenario):
    scenario.ingest(scenario.write("n1.csv", log([0, 1])))
    (path,) = (scenario.home.data / "sources").iterdir()
    old = f"select * exclude (size_bytes, growths, readings_by_day) from '{path}'"
    connect().execute(f"create table old as {old}; copy old to '{path}'")
    scenario.ingest(scenario.write("n1.csv", log([0, 1, 2])), timezone="Asia/Tokyo")
    assert stored(scenario, SAMPLES, "ts") == [(moment(at - 540),) for at in range(3)]


def test_stray_times_are_left_out_with_a_warning(scenario):
    strays = "".join(f"{year}/01/01 00:00:00.000, 0, 0 %\n" for year in (2000, 2019, 2099))
    scenario.write("n1.csv", log([0, 1]) + strays)
    scenario.write("runs.csv", runs([0]) + "x,2099-01-01 00:00,2099-01-01 01:00,completed,1,t\n")
    scenario.ingest()
    assert stored(scenario, SAMPLES, "ts") == [(moment(0),), (moment(1),)]
    assert stored(scenario, ATTEMPT_RECORDS, "run_id") == [("r0",)]
    assert "3 readings dated 2000-01-01 to 2099-01-01" in said(scenario)
    assert "1 job record dated 2099-01-01" in said(scenario)


def test_every_file_that_gave_nothing_is_named(scenario):
    scenario.write("n1.csv", log([0]))
    scenario.write("train.log", "starting\n")
    scenario.write("notes\x1b\n.md", "hello")
    vendor = scenario.write("vendor.csv", "Item,Day,Amount USD\na,2026-03-02,910\n")
    scenario.ingest()
    output = scenario.ingest().describe()
    assert "train.log" in output
    assert "Loaded" not in output
    assert "vendor.csv: it looks like a table of costs" in said(scenario)
    assert stored(scenario, SKIPPED_FILES, "is_warning") == [(False,), (False,), (True,)]
    take_out(scenario, vendor)
    assert stored(scenario, SKIPPED_FILES, "is_warning") == [(False,), (False,)]


@pytest.mark.parametrize(
    ("written_as", "stray", "warning", "team"),
    [
        ("shift_jis", b"", "read as Windows-1252", "画像認識"),
        ("utf-16-be", b"", "no byte-order mark", "研発"),
        ("utf-8", b"\xe9", "read as Windows-1252", "Équipe"),
    ],
)
def test_a_doubtful_encoding_is_told_and_can_be_given(scenario, written_as, stray, warning, team):
    text = runs([0]).replace("t90", team)
    scenario.write(
        "runs.csv", b"Runs " * bool(stray) + stray + b"\n" * bool(stray) + text.encode(written_as)
    )
    scenario.ingest()
    assert warning in said(scenario)
    scenario.ingest(encoding=written_as)
    scenario.ingest()
    assert stored(scenario, ATTEMPT_RECORDS, "team") == [(team,)]


@pytest.mark.parametrize("table", ["samples", "bill_lines", "attempt_records", "sources"])
def test_a_damaged_stored_file_is_named_and_mended_from_the_originals(scenario, table):
    for name, text in {"n1.csv": log, "runs.csv": runs, "costs.csv": costs}.items():
        scenario.write(name, text([0, 60]))
    scenario.ingest()
    tables = SAMPLES, BILL_LINES, ATTEMPT_RECORDS
    before = [stored(scenario, each) for each in tables]
    (path,) = (scenario.home.data / table).iterdir()
    path.write_bytes(path.read_bytes()[:100])
    assert path.name in describe_home(scenario.home)
    with pytest.raises(GpuledgerError, match=path.name):
        scenario.build()
    scenario.ingest()
    assert Store(scenario.home).damaged_files() == []
    assert [stored(scenario, each) for each in tables] == before
    assert stored(scenario, SOURCES, "warnings") == [([],)] * 3


def test_a_damaged_warehouse_and_cache_are_made_again(scenario):
    scenario.write("costs.csv", costs([0]))
    warehouse = scenario.analyze().home.warehouse
    warehouse.chmod(0o644)
    for path in (warehouse, *scenario.home.results.glob("*.parquet")):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert f"Cannot open {warehouse}" in describe_home(scenario.home)
    assert not scenario.build().was_up_to_date
    assert scenario.value("select sum(cost) from ledger") == 90
