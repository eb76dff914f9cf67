"""Incremental, full and whole-history builds agree. Set FLEET_SEED to try other fleets."""

import os
import shutil

import pytest

from gpuledger.models.views import MARTS
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.pipelines.transform import months
from support.random_fleet import MONTH_END_SHIFT, History, random_fleet
from support.scenario import Scenario
from support.whole_history import rows_of, whole_history

SEED = int(os.environ.get("FLEET_SEED", "1"))
# The others hold what is judged month by month: advice, notices, and spans cut at a month's end.
OF_THE_LEDGER = [
    view
    for view in MARTS
    if view.name in ("ledger", "runs", "billing_lines", "chargeback", "monthly_by_run")
]


def published(scenario, views=MARTS):
    with open_warehouse(scenario.home) as warehouse:
        return {view.name: rows_of(warehouse, view) for view in views}


def test_late_data_and_restated_bills_give_what_a_full_build_and_the_oracle_do(
    scenario, tmp_path, monkeypatch
):
    for _ in History(scenario, SEED).steps():
        assert scenario.build().months_built
    assert {"held_idle", "hung", "stalled", "low_job_mean"} <= set(scenario.totals("reason"))
    crossing = "select count(*) from runs where month(started_at) < month(ended_at)"
    assert scenario.value(crossing) > 3

    full = Scenario(tmp_path / "full")
    shutil.copytree(scenario.home.folder, full.home.folder)
    monkeypatch.setattr(months, "INTERVALS_PER_MB", 0.5)  # so that hosts are split into groups
    full.build(full=True)

    assert published(scenario) == published(full)
    assert scenario.rows("from ledger") == full.rows("from ledger"), "the order of the rows"
    oracle = whole_history(scenario.home, OF_THE_LEDGER, tmp_path / "oracle")
    assert published(scenario, OF_THE_LEDGER) == oracle


def test_no_verdict_depends_on_where_midnight_or_a_months_end_falls(tmp_path):
    totals = []
    for shift in (0, MONTH_END_SHIFT + 11 * 60):
        scenario = Scenario(tmp_path / str(shift))
        scenario.store("samples", **random_fleet(SEED + 1, shift))
        scenario.build()
        totals.append(scenario.minutes("host, run_id, category, reason"))
    assert len(totals[0]) > 100
    assert totals[0] == pytest.approx(totals[1], abs=1e-4)
