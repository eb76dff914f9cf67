"""A home that an earlier release stored must open whole. Never make one in `homes/` again."""

import csv
import shutil
from decimal import Decimal

import pytest

from gpuledger.models.database import connect, fetch_value
from gpuledger.models.stored import FORMAT_VERSION, STORED_TABLES
from gpuledger.pipelines.alerts.state import load_state
from gpuledger.pipelines.report import write_report
from gpuledger.pipelines.storage.store import Store
from support.manual import ROOT
from support.scenario import DAY, Scenario

ROWS = {
    **{"sources": 14, "bill_lines": 5, "capacity_blocks": 1, "price_records": 1},
    **{"host_records": 3, "instance_records": 1, "spot_interruptions": 1},
    **{"pod_sightings": 2, "container_sightings": 3, "node_sightings": 1},
    **{"attempt_records": 8, "scheduler_windows": 1, "log_signatures": 1},
    **{"samples": 64, "sample_series": 4, "gpu_uses": 1, "pruned_slices": 6, "pruned_days": 3},
    **{"closings": 1, "closed_entries": 18},
}
ROWS_OF_FORMAT_2 = {
    **{"sources": 31, "skipped_files": 1, "bill_lines": 14, "capacity_blocks": 1},
    **{"pod_sightings": 4, "container_sightings": 6, "node_sightings": 2, "pod_listings": 2},
    **{"host_records": 4, "attempt_records": 12, "trainings": 4, "training_events": 10},
    **{"samples": 54, "sample_series": 14, "gpu_uses": 7, "unit_counts": 4},
    **{"closings": 1, "closed_entries": 47, "closed_charges": 8},
}
PAYABLE = "Accounts payable"
BILLED = {"headroom": 30, "idle": 150, "oom_retry": 30, "productive": 30, "unobserved": 7}


def opened(folder, version):
    scenario = Scenario(folder)
    shutil.copytree(ROOT / "tests" / "homes" / f"version-{version}", scenario.home.folder)
    scenario.build()
    return scenario


def row_counts(scenario):
    store, connection = Store(scenario.home), connect()
    return {
        table.name: fetch_value(connection, f"select count(*) from ({store.select(table)})")
        for table in STORED_TABLES
    }


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return opened(tmp_path_factory.mktemp("old"), 1)


def test_every_format_has_a_home():
    homes = {path.name for path in (ROOT / "tests" / "homes").iterdir() if path.is_dir()}
    assert homes == {f"version-{version}" for version in range(1, FORMAT_VERSION + 1)}


def test_a_home_of_format_2_opens_whole(tmp_path):
    home = opened(tmp_path, 2)
    assert row_counts(home).items() >= ROWS_OF_FORMAT_2.items()
    billed = "select currency, sum(cost) from ledger where cost_basis = 'bill' group by all"
    assert dict(home.rows(billed)) == {"USD": Decimal("186.012"), "EUR": 48}
    assert home.rows("select count(*) from restatements") == [(0,)]


def test_every_row_is_there(old):
    assert row_counts(old).items() >= ROWS.items()
    assert Store(old.home).collected["exports"]["collected_at"]
    assert load_state(old.home).open_alerts


def test_its_ledger_and_runs_are_as_they_were(old):
    assert old.totals(where="cost_basis = 'bill'") == BILLED
    assert old.rows("select run_id from runs where outcome = 'gpu_oom' order by 1") == [
        ("900",),
        ("oom",),
        ("p1",),
    ]


def test_its_closed_month_keeps_its_figures(old):
    with write_report(old.home, "2026-03").path.with_name("chargeback.csv").open() as file:
        assert sum(Decimal(row["total"] or 0) for row in csv.DictReader(file)) == 240
    changes = "select sum(difference) from restatements where cause = 'provider_bill'"
    assert old.value(changes) == 7


def test_its_closed_month_gets_a_journal_and_a_true_up(old):
    def owed(name):
        with (old.home.reports / "2026-03" / name).open() as file:
            lines = list(csv.DictReader(file))
        assert sum(Decimal(line["debit"]) - Decimal(line["credit"]) for line in lines) == 0
        return sum(Decimal(line["credit"]) for line in lines if line["account"] == PAYABLE)

    if not (old.home.reports / "2026-03").exists():
        write_report(old.home, "2026-03")
    assert (owed("journal.csv"), owed("true-up.csv")) == (240, 7)
    assert old.value("select sum(billed_difference) from chargeback_adjustments") == 7


def test_it_takes_new_data(old, tmp_path):
    copy = Scenario(tmp_path)
    shutil.copytree(old.home.folder, copy.home.folder)
    copy.machine(hours=1, host="late", start=5 * DAY + 60)
    copy.samples(5 * DAY + 60, 5 * DAY + 120, 90, host="late")
    assert copy.analyze().totals(where="cost_basis = 'bill'") == {**BILLED, "productive": 90}
