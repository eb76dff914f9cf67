"""Each check passes on a sound warehouse, and fires on one that is spoiled for it."""

import re
import socket
import subprocess
import sys
from datetime import date
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from gpuledger.models.database import connect, create_table, fetch_value, literal, read_parquet
from gpuledger.models.engine.parameters.closings import rule_digests
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.views import VIEWS
from gpuledger.pipelines.cli import app
from gpuledger.pipelines.close.closing import close_month
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.quality import validation
from gpuledger.pipelines.quality.check import run_checks
from gpuledger.pipelines.quality.data_docs import data_docs_file, write_data_docs
from gpuledger.pipelines.quality.gate import BlockedError, require
from gpuledger.pipelines.quality.suites import built_in_checks, published_checks
from gpuledger.pipelines.quality.validation import check_published, validate
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.transform.build import build
from support.manual import ROOT
from support.scenario import Scenario

CHECKS = {check.name: check for check in published_checks(Settings(), date(2026, 3, 3))}
SOME = {"VARCHAR": "x", "INTEGER": 1, "DATE": "2026-03-02", "TIMESTAMP": "2026-03-02"}
SPOILERS = {
    "attempt_keys_are_unique": "insert into runs from runs",
    "ledger_equals_bill": "update ledger set cost = cost + 0.000001",
    "chargeback_equals_ledger": "update chargeback set total = 0",
    "dimensions_equal_ledger": "insert into monthly_by_dimension (month, dimension, currency, cost)"
    " values ('2026-03', 'project', 'USD', 1)",
    "journal_balances": "update journal set debit = debit + 1",
    "cost_matches_basis": "update ledger set cost_basis = 'none'",
    "no_run_dearer_than_its_hosts": "update ledger set cost = 121 where run_id = 'a'",
    "no_gpu_second_booked_twice": "update gpu_timeline set share = 0.6",
    "freshness": "update billing_lines set ended_at = '2026-02-27'",
    "telemetry_coverage": "update daily_coverage set sampled_gpu_hours = gpu_hours * 0.79",
    "unowned_spend": "update ledger set team = 'unowned' where run_id = 'a'",
    "unmatched_spend": "update ledger set host = null, run_id = null",
    "invoices_tie": "update reconciliation set status = 'differs', difference = -0.01",
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("quality"))
    scenario.machine(hours=2, team="vision")
    scenario.run("a", 0, 90)
    scenario.run("b", 60, 120)
    scenario.samples(0, 120, 90)
    return scenario.analyze()


@pytest.fixture
def copy(sound):
    with connect() as connection:
        connection.execute(f"attach {literal(sound.home.warehouse)} as source (read_only)")
        for view in VIEWS:
            connection.execute(f"create table {view.name} as from source.{view.name}")
        yield connection


def failing(connection, names, engine=validate):
    outcomes = engine(connection, [CHECKS[name] for name in names])
    return {each.check.name: each.describe() for each in outcomes if each.problems}


def test_a_sound_warehouse_passes_with_no_connection_opened(copy, monkeypatch):
    attempts = []
    monkeypatch.delenv("GX_ANALYTICS_ENABLED")
    monkeypatch.setattr(socket.socket, "connect", lambda *address: attempts.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: attempts.append(address))

    assert (failing(copy, CHECKS), attempts) == ({}, [])
    assert failing(copy, CHECKS, run_checks) == {}


def test_each_written_check_fires(copy):
    assert set(SPOILERS) == {name for name in CHECKS if not name.endswith(("_key", "_ranges"))}
    for name, spoiler in SPOILERS.items():
        copy.execute(f"begin; {spoiler}")
        (outcome,) = run_checks(copy, [CHECKS[name]])
        assert outcome.problems, name
        assert "could not be run" not in outcome.describe()
        copy.execute("rollback")


def test_every_view_has_a_key_check_or_says_why_not():
    assert [view.name for view in VIEWS if f"{view.name}_key" not in CHECKS] == ["billing_lines"]
    assert all(view.key or view.key_note for view in VIEWS)


def bad_value(column, kind):
    if kind == "bounds":
        return column.at_least - 1 if column.at_most is None else column.at_most + 1
    return None if kind == "not_null" else "?"


def test_sql_and_great_expectations_both_find_each_broken_key_and_rule(copy):
    wanted = []
    for view in VIEWS:
        sound = {
            c.name: "2026-03" if c.is_month else (*c.values, "x")[0]
            for c in view.columns
            if c.not_null
        }
        rows = [
            sound | {c.name: SOME[c.sql_type] for c in view.pick(*view.key[:1]) if not c.not_null}
        ] * 2
        wanted += [(f"{view.name}_key", "rows have this key")] * bool(view.key)
        for column in view.columns:
            for kind, wording in column.rules.items():
                rows.append(sound | {column.name: bad_value(column, kind)})
                shown = "NULL" if kind == "not_null" else ""
                wanted.append((f"{view.name}_ranges", f"{column.name} is {shown}.*be {wording}"))
        create_table(copy, view.name, view.column_types, rows)
    names = {name for name, _ in wanted}

    with patch("gpuledger.pipelines.quality.check.MOST_SHOWN", 100):
        for engine in (run_checks, validate):
            found = failing(copy, names, engine)
            assert [each for each in wanted if not re.search(each[1], found[each[0]])] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("category = 'napping'", "category is napping"),
        ("reason = 'a_hunch'", "reason is a_hunch"),
        ("gpu_hours = 'nan'", "gpu_hours is"),
    ],
)
def test_an_unknown_category_or_reason_or_a_nan_blocks(copy, change, message):
    copy.execute(f"update ledger set {change} where run_id = 'a'")

    with pytest.raises(BlockedError, match=message):
        require(copy, [check for check in built_in_checks() if check.reads == {"ledger"}])
    assert message in failing(copy, ["ledger_ranges"])["ledger_ranges"]


def test_a_view_is_validated_whole_in_batches(copy, monkeypatch):
    monkeypatch.setattr(validation, "BATCH_ROWS", 100)
    copy.execute(
        "insert into runs by name select i::varchar as attempt_key, if(i = 7, -1, 1) as gpu_hours "
        "from (from range(400) union all select 0) as numbers(i)"
    )

    found = failing(copy, ["runs_key", "runs_ranges"])

    assert "0: several rows have this key" in found["runs_key"]
    assert "gpu_hours is -1.0" in found["runs_ranges"]


def test_a_check_that_cannot_run_has_not_passed(copy):
    copy.execute("alter table ledger drop column month")
    checks = [CHECKS[name] for name in ("ledger_key", "ledger_ranges", "ledger_equals_bill")]

    for outcome in [*validate(copy, checks), *run_checks(copy, checks)]:
        assert outcome.blocks
        assert "could not be run" in outcome.describe()


def test_a_check_that_the_user_made_blocking_stops_close_but_only_warns_a_build(scenario):
    scenario.machine(hours=1)
    scenario.settings('[quality]\nblocking = ["unowned_spend"]')
    scenario.ingest()
    warnings = []
    progress = Progress()
    progress.warn = warnings.append

    for was_up_to_date in (False, True):
        before = scenario.stored_state()
        with pytest.raises(GpuledgerError, match=r"(?s)unowned_spend.*2026-03 was not closed"):
            close_month(scenario.home, "2026-03", Progress())
        assert scenario.stored_state() == before
        assert build(scenario.home, progress).was_up_to_date == was_up_to_date
    assert sum("blocking check unowned_spend failed" in each for each in warnings) == 2


def test_only_settings_that_can_move_the_ledger_count_as_rules():
    override = {"reason": "r", "author": "a", "expires": date(2027, 1, 1), "run_id": ["1"]}

    def digests(**changes):
        return rule_digests(Settings.model_validate({"overrides": [override]} | changes))

    assert digests(advice={"checkpoint_minutes": 3}) == digests()
    assert digests(overrides=[override | {"reason": "reworded", "author": "b"}]) == digests()
    assert digests(overrides=[override | {"run_id": ["2"]}]) != digests()
    assert digests(thresholds={"idle_minutes": 20}) != digests()


def test_a_month_closed_by_the_first_release_keeps_its_team_digest():
    home = ROOT / "tests/homes/version-1"
    with connect() as connection:
        files = read_parquet((home / "data/closings").glob("*.parquet"))
        stored = fetch_value(connection, f"select team_rules_digest from {files}")

    assert rule_digests(load_settings(home / "gpuledger.toml"))["team_rules_digest"] == stored


def test_thin_old_data_only_warns_and_a_blocked_build_keeps_the_warehouse(scenario, monkeypatch):
    scenario.job("1", 0, 60, nodes="owned")
    scenario.machine(hours=1)
    before = scenario.analyze().stored_state()
    verdict = check_published(scenario.home)
    warned = {each.check.name for each in verdict.outcomes if each.problems}
    assert warned == {"freshness", "telemetry_coverage", "unowned_spend", "unmatched_spend"}
    assert verdict.blocking == []
    scenario.settings('[quality]\nblocking = ["unowned_spend"]')

    done = CliRunner().invoke(app, ["check", "--build", "--home", str(scenario.home.folder)])

    assert done.output.count("FAIL  unowned_spend") == 1
    assert "USD: unowned_pct is 100.0, and must be at most 10." in done.output
    assert "left as it was" in str(done.exception)
    assert scenario.stored_state() == before


def test_a_plain_build_does_not_import_great_expectations(sound):
    code = (
        "import sys; from gpuledger.pipelines.cli import app;"
        "app(sys.argv[1:], standalone_mode=False); assert 'great_expectations' not in sys.modules"
    )
    command = [sys.executable, "-c", code, "build", "--full", "--home", sound.home.folder]
    subprocess.run(command, check=True)


def test_data_docs_show_failures_as_text_and_load_nothing(copy, tmp_path):
    copy.execute("update ledger set category = '<b>$x'; update runs set attempt_key = '<b>'")
    copy.execute("update chargeback set team = '<b>'; insert into chargeback from chargeback")
    checks, validations = (
        [CHECKS[name] for name in ("ledger_ranges", "runs_key", "chargeback_key")],
        [],
    )
    home = Home.at(tmp_path)

    write_data_docs(home, validate(copy, checks, validations.append), validations)

    page = data_docs_file(home).read_text()
    assert "values must belong to this set" in page
    assert "fa-times" in page.partition("<body>")[2]  # the stylesheet shows it as "failed"
    assert "<b>" not in page
    assert page.count("&lt;b&gt;") >= 6
    assert not re.search(r"<script|<link|https?://", page)
