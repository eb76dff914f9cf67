"""Closed months keep their figures, and each later change is traced to its cause."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.views import MARTS
from gpuledger.pipelines.close import closing
from gpuledger.pipelines.close.closing import close_month
from gpuledger.pipelines.close.snapshots import LIVE_VIEWS, use_closed_books
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.queries.chargeback import chargeback_csv
from support.scenario import DAY, Scenario, cur_line

MARCH = "2026-03"
APRIL = datetime(2026, 4, 8, tzinfo=UTC)
RATE_CARD = '[[rate_card]]\nhosts = "owned"\nper_gpu_hour = {}\n'
NEW_RULES = (
    RATE_CARD.format(90)
    + "[thresholds]\nidle_minutes = 45\nstalled_minutes = 90\n"
    + '[[teams.rules]]\nteam = "speech"\nfrom_team = "asr"\n'
)


def deliver_bill(scenario, costs, tags=None):
    """An hour of each of these one-GPU machines, and an hour in April."""
    machine = {"usage_type": "BoxUsage:g5.xlarge"}
    lines = [
        cur_line(
            cost=cost,
            resource=host,
            tags={"user_name": host, "user_team": (tags or {}).get(host, "infra")},
            **machine,
        )
        for host, cost in costs.items()
    ]
    april = cur_line(31 * DAY, cost=sum(costs.values()), period="2026-04-01T00:00:00Z", **machine)
    scenario.write("cur.csv", [*lines, april])


def deliver_usage(scenario):
    scenario.samples(0, 60, 0, host="dark")
    scenario.run("late", 0, 60, host="owned", team="vision", gpu_indices="1")


def close(scenario, month=MARCH, **options):
    return close_month(scenario.home, month, scenario.messages, now=APRIL, **options)


def command(scenario, *arguments):
    return scenario.command(*arguments).stdout


def changes(scenario):
    rows = scenario.rows(
        "select cause, team, category, coalesce(difference, unpriced_gpu_hours) from restatements"
    )
    return {row[:3]: round(float(row[3]), 6) for row in rows}


def books(scenario, month=MARCH, revision=None):
    with open_warehouse(scenario.home) as warehouse:
        used = use_closed_books(warehouse, scenario.home, month, revision)
        names = {view.name for view in MARTS} - set(LIVE_VIEWS)
        views = {name: warehouse.execute(f"from {name}").fetchall() for name in names}
        return used, views, chargeback_csv(warehouse, month)


@pytest.fixture(scope="module")
def first_close(tmp_path_factory):
    """Each hour costs 60. `pause` idles for half of its hour, and `dark` has no samples."""
    scenario = Scenario(tmp_path_factory.mktemp("closed"))
    scenario.settings(RATE_CARD.format(60))
    deliver_bill(scenario, {"pause": 60, "dark": 60, "tagged": 60})
    scenario.run("paused", 0, 60, host="pause", team="asr")
    scenario.samples(0, 30, 90, host="pause")
    scenario.samples(30, 60, 0, host="pause")
    scenario.run("local", 0, 60, host="owned", team="vision")
    scenario.ingest()
    assert close(scenario) == 1
    return scenario


@pytest.fixture
def closed(first_close, scenario):
    shutil.copytree(first_close.home.folder, scenario.home.folder)
    return scenario


def test_a_fresh_close_has_no_restatements_and_warns_of_a_bill_that_is_not_final(first_close):
    assert changes(first_close) == {}
    assert first_close.rows("select month, revision, is_latest from closed_months") == [
        (MARCH, 1, True)
    ]
    assert first_close.messages.has("The aws bill may not be final")


def test_a_restated_bill_changes_no_closed_figure_until_the_next_close(first_close, closed):
    before = books(first_close)
    deliver_bill(closed, {"pause": 90, "dark": 60, "tagged": 60}, tags={"tagged": "search"})
    closed.ingest(mode="replace")
    closed.build(full=True)
    assert books(closed) == before
    assert changes(closed) == {
        ("provider_bill", "asr", "productive"): 15,
        ("provider_bill", "asr", "idle"): 15,
        ("provider_bill", "infra", "unobserved"): -60,
        ("provider_bill", "search", "unobserved"): 60,
    }
    assert closed.messages.has("2026-03: It has changed since it was closed")
    with open_warehouse(closed.home) as warehouse:
        assert use_closed_books(warehouse, closed.home, "2026-04") is None
        use_closed_books(warehouse, closed.home, None)
        assert warehouse.execute(
            "select month, sum(cost) from ledger where cost_basis = 'bill' group by 1 order by 1"
        ).fetchall() == [(MARCH, 180), ("2026-04", 210)]

    assert close(closed) == 2
    assert changes(closed) == {}
    revision, views, chargeback = books(closed)
    assert (revision, "asr,USD,90.00" in chargeback) == (2, True)
    assert [notice for notice in views["notices"] if notice[0] == "restated"] == []
    assert books(closed, revision=1) == before
    with pytest.raises(GpuledgerError, match="no revision 3 of 2026-03"):
        books(closed, revision=3)


def test_late_usage_is_told_from_the_rest(closed):
    deliver_usage(closed)
    assert changes(closed.analyze()) == {
        ("late_usage", "infra", "unobserved"): -60,
        ("late_usage", "infra", "idle"): 60,
        ("late_usage", "vision", "unobserved"): 60,
    }


def test_changed_rules_are_told_from_the_rest(closed):
    closed.settings(NEW_RULES)
    closed.build()
    assert changes(closed) == {
        ("changed_rules", "asr", "productive"): -30,
        ("changed_rules", "asr", "idle"): -30,
        ("changed_rules", "speech", "productive"): 60,
        ("changed_rules", "vision", "unobserved"): 30,
    }


def test_three_causes_at_once_each_get_their_own_part(closed):
    deliver_bill(closed, {"pause": 90, "dark": 70, "tagged": 60}, tags={"tagged": "search"})
    closed.ingest(mode="replace")
    deliver_usage(closed)
    closed.settings(NEW_RULES)
    assert changes(closed.analyze()) == {
        ("provider_bill", "asr", "productive"): 15,
        ("provider_bill", "asr", "idle"): 15,
        ("provider_bill", "infra", "unobserved"): 10 - 60,
        ("provider_bill", "search", "unobserved"): 60,
        ("late_usage", "infra", "unobserved"): -70,
        ("late_usage", "infra", "idle"): 70,
        ("late_usage", "vision", "unobserved"): 90,
        ("changed_rules", "asr", "productive"): -45,
        ("changed_rules", "asr", "idle"): -45,
        ("changed_rules", "speech", "productive"): 90,
        ("changed_rules", "vision", "unobserved"): 30,
    }
    assert closed.rows(
        "select cause, cost_before, cost_after from restatements where team = 'vision'"
    ) == [("late_usage", 60, 150), ("changed_rules", 150, 180)]
    listed = command(closed, "restatements", "--month", MARCH, "--format", "json")
    assert sum(row["difference"] for row in json.loads(listed)) == 160
    charges, ledger, step = command(closed, "restatements").split("\n\n")
    assert (len(charges.splitlines()), len(ledger.splitlines())) == (3 + 5, 3 + 11)
    assert "true-up.csv" in step


def test_hours_with_no_price_are_restated_as_hours_until_a_bill_prices_them(scenario):
    scenario.run("first", 0, 60, team="vision")
    scenario.ingest()
    assert "revision 1" in command(scenario, "close", MARCH, "--early")
    scenario.run("second", 60, 180, team="vision")
    assert changes(scenario.analyze()) == {("late_usage", "vision", "unobserved"): 2}
    scenario.machine(hours=3)
    assert scenario.analyze().rows(
        "select cause, difference, unpriced_gpu_hours from restatements order by currency"
    ) == [("provider_bill", 180, None), ("provider_bill", None, -1)]


@pytest.mark.parametrize(
    ("month", "message"),
    [
        ("2026-04", "2026-04 is not over.*--early"),
        ("2026-01", "nothing for 2026-01. Its months are: 2026-03, 2026-04"),
        ("March'", "not a month"),
    ],
)
def test_a_month_that_cannot_be_closed_changes_nothing(first_close, month, message):
    before = first_close.stored_state()
    with pytest.raises(GpuledgerError, match=message):
        close(first_close, month)
    assert first_close.stored_state() == before


def test_a_close_that_fails_half_way_changes_nothing(first_close, monkeypatch):
    def disk_is_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(closing, "write_parquet", disk_is_full)
    before = first_close.stored_state()
    with pytest.raises(GpuledgerError, match="the disk is full"):
        close(first_close, "2026-04", early=True)
    assert first_close.stored_state() == before
    assert first_close.messages.has("The data ends 28 days before 2026-04 does")


def test_a_lost_snapshot_is_an_error_and_never_todays_figures(closed):
    for path in closed.home.data.glob("closed_views/*-chargeback-*"):
        path.unlink()
    with pytest.raises(GpuledgerError, match="Cannot read a closed month"):
        books(closed)


def test_real_files_clear_the_months_that_were_closed_on_simulated_data(closed, tmp_path):
    store = Store(closed.home)
    store.is_simulated = True
    store.commit(tmp_path)
    closed.machine(hours=1)
    closed.ingest()
    with pytest.raises(GpuledgerError, match="no such snapshot"):
        books(closed)
    closed.build()
    assert command(closed, "restatements").startswith("No month is closed")
