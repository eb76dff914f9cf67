"""Stored tables grow, and homes move from one storage format to the next."""

import json
import shutil
from dataclasses import replace

import pytest

from gpuledger.models.database import connect
from gpuledger.models.schema import TEXT, Column
from gpuledger.models.stored import FORMAT_VERSION
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.pipelines.storage import migrations
from gpuledger.pipelines.storage.store import Store, write_parquet
from support.manual import ROOT

GROWN = replace(ATTEMPT_RECORDS, columns=(Column("colour", TEXT, ""), *ATTEMPT_RECORDS.columns))


@pytest.fixture
def old(scenario):
    shutil.copytree(ROOT / "tests" / "homes" / "version-1", scenario.home.folder)
    return scenario


def version_of(scenario):
    return json.loads(scenario.home.index_file.read_text())["format_version"]


def add_a_red_run(store, scratch):
    rows = write_parquet(connect(), "select 'new' as run_id, 'red' as colour", scratch)
    store.add(store.stage(GROWN, "999999", rows))


def colours(scenario):
    query = f"select colour, count(run_id) from ({Store(scenario.home).select(GROWN)}) group by all"
    return dict(connect().execute(query).fetchall())


def test_a_step_runs_once_and_its_new_column_is_null_in_older_files(old, monkeypatch):
    monkeypatch.setitem(migrations.STEPS, FORMAT_VERSION, add_a_red_run)
    for _ in range(2):
        with old.home.writing(old.messages) as scratch:
            migrations.open_store(old.home, scratch)
    assert colours(old) == {None: 8, "red": 1}
    assert version_of(old) == FORMAT_VERSION


def test_a_step_that_fails_changes_nothing(old, monkeypatch):
    def fail_halfway(store, scratch):
        add_a_red_run(store, scratch)
        raise KeyboardInterrupt

    monkeypatch.setitem(migrations.STEPS, FORMAT_VERSION, fail_halfway)
    old.run("late", 0, 60)
    before = old.stored_state()
    with pytest.raises(KeyboardInterrupt):
        old.ingest()
    assert old.stored_state() == before


def test_storing_anything_marks_the_home_so_that_older_releases_refuse_it(old):
    assert version_of(old) == 1
    old.run("late", 0, 60)
    old.ingest()
    assert version_of(old) == FORMAT_VERSION > 1
