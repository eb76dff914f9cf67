"""Each check passes on a sound warehouse, and fires on one that is spoiled for it."""

import socket
import subprocess
import sys
from dataclasses import replace
from datetime import date

import pytest
from typer.testing import CliRunner

from gpuledger.models.database import connect, literal
from gpuledger.models.settings import Settings
from gpuledger.models.views import MARTS
from gpuledger.pipelines.cli import app
from gpuledger.pipelines.quality.check import between
from gpuledger.pipelines.quality.declared import key_of
from gpuledger.pipelines.quality.suites import all_checks
from gpuledger.pipelines.quality.validation import validate
from gpuledger.pipelines.transform.gate import check_published
from support.scenario import Scenario

CHECKS = {check.name: check for check in all_checks(Settings(), date(2026, 3, 3))}
VIEWS = {view.name: view for view in MARTS}
SPOILERS = {
    "ledger_equals_bill": "update ledger set cost = cost + 0.000001",
    "chargeback_equals_ledger": "update chargeback set total = 0",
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
        for name in VIEWS:
            connection.execute(f"create table {name} as from source.{name}")
        yield connection


def failing(connection, names):
    outcomes = validate(connection, [CHECKS[name] for name in names])
    return {each.check.name: each.describe() for each in outcomes if each.problems}


def test_a_sound_warehouse_passes_with_no_connection_opened(copy, monkeypatch):
    attempts = []
    monkeypatch.delenv("GX_ANALYTICS_ENABLED")
    monkeypatch.setattr(socket.socket, "connect", lambda *address: attempts.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: attempts.append(address))

    assert (failing(copy, CHECKS), attempts) == ({}, [])


def test_each_written_check_fires(copy):
    assert set(SPOILERS) == {name for name in CHECKS if not name.endswith(("_key", "_ranges"))}
    for name, spoiler in SPOILERS.items():
        copy.execute(f"begin; {spoiler}")
        assert "must be" in failing(copy, [name]).get(name, ""), name
        copy.execute("rollback")


def test_each_declared_key_and_range_fires(copy):
    declared = [name for name in CHECKS if name not in SPOILERS]
    for check in map(CHECKS.get, declared):
        types = VIEWS[check.view].column_types
        cells = [
            f"""{-1 if types[each.column] != "VARCHAR" else "'?'"} as "{each.column}" """
            for each in check.expectations
            if each.column in types and each.wording != "known"
        ]
        first = f'null as "{next(iter(types))}"'
        copy.execute(
            f"insert into {check.view} by name select {', '.join(cells or [first])} from range(2)"
        )

    outcomes = validate(copy, [CHECKS[name] for name in declared])

    for outcome in outcomes:
        for each in outcome.check.expectations:
            is_told = [
                f"{each.column} is" in line and each.wording in line for line in outcome.problems
            ]
            assert any(is_told), (outcome.check.name, each)
    assert key_of(VIEWS["runs"]) == ["attempt_key"]
    assert key_of(VIEWS["chargeback"]) == ["month", "team", "currency", "cost_basis"]


def test_a_number_that_is_none_is_out_of_range(copy):
    copy.execute("update ledger set gpu_hours = 'nan' where run_id = 'a'")

    assert "gpu_hours is" in failing(copy, ["ledger_ranges"])["ledger_ranges"]


def test_a_check_that_cannot_run_has_not_passed(copy):
    check = CHECKS["ledger_key"]
    broken = [
        replace(check, query="from nowhere"),
        replace(check, expectations=(between("absent", 0),)),
        replace(check, expectations=(between("subject", 0),)),
    ]

    outcomes = validate(copy, broken)

    assert [each.blocks and "could not be run" in each.describe() for each in outcomes] == [
        True
    ] * 3


def test_thin_old_data_only_warns_and_a_blocked_build_keeps_the_warehouse(scenario, monkeypatch):
    scenario.job("1", 0, 60, nodes="owned")
    scenario.machine(hours=1)
    before = scenario.analyze().stored_state()
    verdict = check_published(scenario.home)
    warned = {each.check.name for each in verdict.outcomes if each.problems}
    assert warned == {"freshness", "telemetry_coverage", "unowned_spend", "unmatched_spend"}
    assert verdict.blocking == []
    scenario.settings('[quality]\nblocking = ["unowned_spend"]')
    monkeypatch.setattr("gpuledger.pipelines.transform.build._is_small", lambda store: False)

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
