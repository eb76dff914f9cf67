"""Pruned samples must leave the ledger as it was, and whatever comes later must be told."""

import os
import shutil
import time
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from gpuledger.models.database import connect
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.stored.pruned import PRUNED_DAYS, PRUNED_SLICES
from gpuledger.models.stored.samples import SAMPLES
from gpuledger.pipelines.close.closing import close_month
from gpuledger.pipelines.storage.fingerprint import is_up_to_date
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.pipelines.transform.retention import days_to_prune
from gpuledger.reports.explanation import explain
from support.scenario import DAY, Scenario, iso

KEEP = "[build]\nkeep_samples_days = 30\n"
A100 = {"gpu_model": "NVIDIA A100-SXM4-80GB"}


def let_time_pass(scenario, days, files="*/*"):
    then = time.time() - days * 86_400
    for path in scenario.home.data.glob(files):
        os.utime(path, (then, then))


def sampled_days(scenario):
    return [day for (day,) in scenario.rows("select distinct day(ts) from samples order by all")]


def evidence(scenario):
    views = ("ledger", "gpu_timeline", "runs", "daily_coverage", "right_sizing", "notices")
    with open_warehouse(scenario.home) as warehouse:
        rows = {view: warehouse.execute(f"from {view} order by all").fetchall() for view in views}
        return {**rows, "explained": explain(warehouse, "hang", None)}


def doubts(scenario):
    return dict(scenario.rows("select kind, subject from notices where kind like 'pruned%'"))


def readings(start, end, util, host="node"):
    return [
        {"ts": iso(minute), "host": host, "gpu_index": 0, "util_pct": util}
        for minute in range(start, end)
    ]


def load(scenario, name, rows):
    scenario.ingest(scenario.write(name, rows))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """2 to 5 March, of which the last day is still young, so that the first two are pruned."""
    scenario = Scenario(tmp_path_factory.mktemp("history"))
    scenario.settings(KEEP)
    scenario.machine(hours=96)
    scenario.samples(0, 100, 90, mem_used_mib=4000, **A100)
    scenario.samples(100, 200, 0, **A100)
    scenario.samples(600, 660, 80, host="other")
    scenario.samples(600, 630, 70, host="old-name")
    scenario.samples(630, 660, 0, host="new-name")
    for name in ("old-name", "new-name"):
        scenario.add("hosts.csv", {"host": name, "resource_id": "i-renamed"})
    scenario.run("first", 0, 10.5)
    for midnight in (DAY, 2 * DAY, 3 * DAY):
        # A hang is long enough to count only if both days' samples are seen.
        scenario.run("hang", midnight - 60.3, midnight + 60.3)
        for start, end, power_w in ((-70, -20, 300), (-20, 20, 60), (20, 70, 300)):
            scenario.samples(midnight + start, midnight + end, 100, power_w=power_w, **A100)
    lane = {"host": "mig", "gpu_index": 1, "mig_slice": "3", "util_pct": 40}
    scenario.store("dcgm", samples=[{**lane, "ts": iso(minute)} for minute in range(30)])
    scenario.analyze()
    scenario.days_when_first_built = sampled_days(scenario)
    close_month(scenario.home, "2026-03", scenario.messages, now=datetime(2026, 4, 10))
    scenario.before = evidence(scenario)
    scenario.unpruned = shutil.copytree(scenario.home.folder, scenario.folder.parent / "unpruned")
    let_time_pass(scenario, 31, "samples/2026-03-0[234]*")
    scenario.build()
    return scenario


@pytest.fixture
def pruned(history, scenario):
    shutil.copytree(history.home.folder, scenario.home.folder)
    return scenario


def test_old_samples_that_were_just_loaded_are_kept(history):
    assert history.days_when_first_built == [2, 3, 4, 5]


def test_a_day_is_kept_until_the_next_is_old_enough_too(scenario):
    today = datetime.now(UTC).date()
    store = Store(scenario.home)
    for age in range(4):
        path = scenario.write(f"{age}.parquet", "")
        os.utime(path, (0, 0))
        store.add(store.stage(SAMPLES, str(today - timedelta(days=age)), path))
    assert days_to_prune(store, load_settings(scenario.home.settings_file)) == []
    scenario.settings("[build]\nkeep_samples_days = 1")
    assert days_to_prune(store, load_settings(scenario.home.settings_file)) == [
        today - timedelta(days=3)
    ]


def test_pruning_changes_nothing_but_the_samples(history):
    assert sampled_days(history) == [4, 5]
    assert history.messages.has("Pruned the samples of 2 days, up to 2026-03-03.")
    assert history.minutes(where="reason = 'hung'") == {"hung": 120}
    assert evidence(history) == history.before
    assert is_up_to_date(history.home)


def test_the_stored_slices_say_in_plain_columns_what_the_samples_did(history):
    store = Store(history.home)
    assert connect().execute(f"""
        select host, aliases, gpu_index, mig_slice, min(started_at)::time::varchar,
            sum(busy_bp_ms) filter (not is_tail) / 100 / 60000
        from ({store.select(PRUNED_SLICES)}) where host in ('mig', 'new-name', 'old-name')
        group by all order by all
    """).fetchall() == [
        ("mig", [], 1, "3", "00:00:00", 40 * 30),
        ("mig", [], 1, None, "00:00:00", 40 * 30),
        ("new-name", ["old-name"], 0, None, "10:00:00", 70 * 30),
    ]
    for table in (PRUNED_SLICES, PRUNED_DAYS):
        columns = connect().execute(f"describe {store.select(table)}").fetchall()
        assert {name: kind for name, kind, *_ in columns} == table.column_types


def test_the_ledger_outlives_the_files_the_cache_and_the_setting(history, pruned):
    let_time_pass(pruned, 31)
    pruned.build(full=True)
    assert evidence(pruned) == history.before, "5 March is sliced beside a day with no samples"
    assert sampled_days(pruned) == []
    let_time_pass(pruned, 2)
    assert pruned.build().was_up_to_date
    assert list(pruned.home.data.glob("samples/*")) == []
    shutil.rmtree(pruned.home.cache)
    pruned.home.warehouse.unlink()
    pruned.settings("")
    pruned.build(full=True)
    assert evidence(pruned) == history.before
    assert pruned.rows("from restatements") == []


def test_the_same_samples_again_change_no_slice(history, pruned):
    def slices(folder):
        return pl.read_parquet(folder / "cache" / "results" / "????-??-??-*").sort(pl.all()).rows()

    original = history.folder / "samples.csv"
    assert pruned.ingest(original).files_unchanged == 1
    load(pruned, "copy.csv", original.read_text() + "\n")
    assert Store(pruned.home).files(SAMPLES, "2026-03-02")
    pruned.build()
    assert slices(pruned.home.folder) == slices(history.unpruned)


def test_a_pruned_file_cannot_be_read_anew(history, pruned):
    before = pruned.stored_state()
    with pytest.raises(GpuledgerError, match=r"samples\.csv: its samples up to 2026-03-04 have"):
        pruned.ingest(history.folder / "samples.csv", timezone="Europe/Oslo")
    assert pruned.stored_state() == before


@pytest.fixture(scope="module")
def late(history, tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("late"))
    shutil.copytree(history.home.folder, scenario.home.folder)
    scenario.run("late", 70.5, 170.5)
    scenario.write("late.csv", readings(180, 200, 99) + readings(300, 360, 0))
    aliases = [{"host": name, "resource_id": "node"} for name in ("node", "other")]
    scenario.write("aliases.csv", aliases)
    hosts = history.folder / "hosts.csv"
    hosts.write_text("host,resource_id\nold-name,i-old\nnew-name,i-new\n")
    scenario.ingest(scenario.folder, hosts, mode="replace")
    scenario.build()
    return scenario


def test_each_late_change_is_told(late):
    kinds = ("before_runs", "samples_disagree", "with_aliases", "with_other_power")
    assert doubts(late) == {f"pruned_{kind}": "2026-03-02" for kind in kinds}
    assert late.messages.has("Runs were loaded or changed after")


def test_a_late_run_gets_its_exact_time(late):
    assert late.minutes(where="run_id = 'late'") == {"no_waste_found": 29.5, "held_idle": 70.5}


def test_late_samples_fill_only_gaps_and_slices_follow_a_late_alias(history, late):
    unheld = "resource_id = 'node' and day = '2026-03-02' and run_id is null"
    before, after = (scenario.minutes(where=unheld) for scenario in (history, late))
    # The late run takes its share, and a last reading holds for three minutes.
    assert after["unallocated"] == before["unallocated"] - 70.5 + 62
    assert after["untracked"] == before["untracked"] - 29.5 + 62
    assert sampled_days(late) == [2, 4, 5]


def test_late_samples_are_pruned_in_their_turn_and_other_thresholds_are_told(late, scenario):
    shutil.copytree(late.home.folder, scenario.home.folder)
    let_time_pass(scenario, 31)
    scenario.build()
    scenario.settings("[thresholds]\nidle_util_pct = 95")
    scenario.build()
    assert sampled_days(scenario) == []
    assert evidence(scenario)["gpu_timeline"] == evidence(late)["gpu_timeline"]
    assert doubts(scenario)["pruned_with_other_thresholds"] == "4 days, 2026-03-02 to 2026-03-05"


def test_a_pruning_that_fails_before_its_commit_loses_nothing(history, scenario, monkeypatch):
    def fail(*arguments):
        raise KeyboardInterrupt

    shutil.copytree(history.unpruned, scenario.home.folder)
    let_time_pass(scenario, 31)
    before = scenario.stored_state()
    monkeypatch.setattr(Store, "_write_index", fail)
    with pytest.raises(KeyboardInterrupt):
        scenario.build()
    assert before.items() < scenario.stored_state().items()
    assert Store(scenario.home).files(PRUNED_SLICES) == []
