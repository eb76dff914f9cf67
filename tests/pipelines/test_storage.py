"""The record, the cache and the published warehouse."""

import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from gpuledger.collectors.collector import Batch, Rows
from gpuledger.models.database import connect
from gpuledger.models.errors import CheckFailedError, GpuledgerError
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.models.views import MARTS, VIEWS
from gpuledger.pipelines.ingest.load import store_batch
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store
from support.cluster import stored
from support.model_runs import spoil
from support.scenario import DAY, Messages


@pytest.fixture
def built(scenario):
    scenario.machine(hours=2)
    scenario.run("r", 0, 120)
    scenario.samples(0, 120, 90)
    return scenario.analyze()


def test_loading_the_same_files_again_changes_no_byte(built):
    before = built.stored_state()
    assert built.ingest().files_unchanged == 3
    assert built.build().was_up_to_date
    assert built.stored_state() == before


def test_only_days_whose_inputs_changed_are_sliced_again(scenario):
    for day in range(8):
        scenario.samples(day * DAY + 600, day * DAY + 660, 90)
    scenario.run("a", 600, 660)
    scenario.analyze()
    scenario.run("b", 4 * DAY + 600, 4 * DAY + 630)
    scenario.ingest()
    assert scenario.build().days_sliced == 1
    scenario.settings("[[rate_card]]\nper_gpu_hour = 2")
    assert scenario.build().days_sliced == 0
    incremental = scenario.rows("from ledger")
    assert scenario.build(full=True).days_sliced == 10
    assert scenario.rows("from ledger") == incremental


@pytest.mark.parametrize(
    ("check", "model", "damage"),
    [
        ("ledger_equals_bill", "billing_lines", "select * replace ('2026-04' as month) from {}"),
        ("bill_is_whole", "stg_bill_lines", "from {} where false"),
        ("cost_matches_basis", "ledger", "select * replace ('none' as cost_basis) from {}"),
        ("attempt_keys_are_unique", "runs", "from {} cross join range(2)"),
        ("gpu_time_is_booked_once", "core_gpu_usage", "select copy.* from {} as copy, range(2)"),
    ],
)
def test_a_build_that_breaks_a_promise_is_not_published(built, monkeypatch, check, model, damage):
    spoil(monkeypatch, model, damage)
    before = built.stored_state()
    with pytest.raises(CheckFailedError, match=check):
        built.build(full=True)
    assert built.stored_state() == before


def test_an_open_client_blocks_no_build(built):
    script = (
        f"import duckdb; c = duckdb.connect({str(built.home.warehouse)!r}, read_only=True); "
        "print(); input(); print(c.sql('select count(*) from samples').fetchall())"
    )
    with subprocess.Popen(
        [sys.executable, "-u", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as client:
        client.stdout.readline()
        built.samples(120, 180, 0)
        assert built.analyze().value("select count(*) from samples") == 180
        assert client.communicate("\n", timeout=60)[0].strip() == "[(120,)]"


def test_a_second_writer_waits_for_the_first(built):
    waiting = threading.Event()
    built.messages.note = lambda message: waiting.set()
    with built.home.writing(Messages()):
        second = threading.Thread(target=built.build, args=[True])
        second.start()
        assert waiting.wait(60)
        assert second.is_alive()
    second.join(60)
    assert not second.is_alive()


def poll(scenario, host):
    rows = Rows("kubernetes", "listing", {HOST_RECORDS: [{"host": host}]})
    store_batch(scenario.home, Batch(rows=rows), Messages(), {"pods": {"cursor": host}})


def test_a_poll_does_not_wait_for_a_build_and_neither_loses_the_other_s_changes(built):
    with built.home.writing(Messages()) as scratch:
        pruning = Store(built.home)
        polling = threading.Thread(target=poll, args=[built, "polled"])
        polling.start()
        polling.join(60)
        assert not polling.is_alive()
        pruning.remove(*pruning.files(SAMPLES))
        for _ in range(2):
            pruning.commit(scratch)
        for path in built.home.data.glob("host_records/*"):
            os.utime(path, (0, 0))
        pruning.sweep()
    assert stored(built, HOST_RECORDS, "select host where host = 'polled'") == [("polled",)]
    assert Store(built.home).collected == {"pods": {"cursor": "polled"}}
    assert Store(built.home).files(SAMPLES) == []


def test_a_change_to_files_that_a_poll_has_merged_is_refused(scenario, monkeypatch):
    poll(scenario, "first")
    with scenario.home.writing(Messages()) as scratch:
        slow = Store(scenario.home)
        slow.clear()
        monkeypatch.setattr("gpuledger.pipelines.storage.store.MOST_SMALL_FILES", 1)
        poll(scenario, "second")
        with pytest.raises(GpuledgerError, match="A poll stored data"):
            slow.commit(scratch)
    assert stored(scenario, HOST_RECORDS, "select host order by 1") == [("first",), ("second",)]


def test_replaced_files_are_swept_only_after_a_grace_period(built):
    (old,) = (built.home.data / "samples").iterdir()
    built.samples(120, 180, 0)
    built.analyze()
    assert old.exists()
    os.utime(old, (0, 0))
    built.build(full=True)
    assert not old.exists()
    assert built.value("select count(*) from samples") == 180


def test_a_moved_home_still_answers_and_a_build_repairs_its_paths(built, tmp_path):
    built.home = Home.at(shutil.move(built.home.folder, tmp_path / "moved"))
    assert built.value("select count(*) from samples") == 120
    built.build()
    client = connect().execute(f"attach '{built.home.warehouse}' as w (read_only)")
    assert client.execute("select count(*) from w.samples").fetchall() == [(120,)]


def test_the_warehouse_file_alone_serves_every_view_but_samples_with_comments(
    built, tmp_path, monkeypatch
):
    monkeypatch.setattr("gpuledger.pipelines.storage.warehouse.MARTS", MARTS)
    built.build(full=True)
    copy = shutil.copy(built.home.warehouse, tmp_path / "sent.duckdb")
    shutil.rmtree(built.home.folder)
    client = connect().execute(f"attach '{copy}' as sent (read_only)")
    for view in MARTS:
        assert [
            column[0] for column in client.execute(f"from sent.{view.name}").description
        ] == view.column_names
    commented = client.execute(
        "select count(comment) from duckdb_columns() "
        "where database_name = 'sent' and schema_name = 'main'"
    )
    assert commented.fetchall() == [(sum(len(view.columns) for view in VIEWS),)]
    assert client.execute(
        "select count(comment) from duckdb_views() where not internal"
    ).fetchall() == [(len(VIEWS),)]


def test_a_newer_storage_format_is_refused_untouched(built):
    index = json.loads(built.home.index_file.read_text())
    built.home.index_file.write_text(json.dumps({**index, "format_version": 99}))
    before = built.stored_state()
    for step in (built.ingest, built.build):
        with pytest.raises(GpuledgerError, match="Upgrade gpuledger"):
            step()
    assert built.stored_state() == before


def test_a_lost_index_is_not_taken_for_an_empty_home(built):
    built.home.index_file.unlink()
    with pytest.raises(GpuledgerError, match="is missing, though data is stored"):
        built.build()


@pytest.mark.parametrize("table", ["samples", "bill_lines"])
def test_a_damaged_stored_file_gives_a_message_and_keeps_the_warehouse(built, table):
    (path,) = (built.home.data / table).iterdir()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(GpuledgerError, match="Cannot read the stored data"):
        built.build(full=True)
    assert built.totals() == {"productive": 120}


def test_a_home_inside_the_analysed_folder_is_not_read_as_input(built):
    shutil.copytree(built.home.folder, built.folder / "old-home")
    assert built.ingest().files_by_label.total() == 0
