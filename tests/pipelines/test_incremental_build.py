"""A build in batches must equal one of all days at once. Set FLEET_SEED to try other fleets."""

import os
import shutil

import pytest

from gpuledger.models.views import MARTS
from gpuledger.pipelines.transform import build, day_batches
from support.random_fleet import DAYS, HOSTS, random_fleet
from support.scenario import DAY, Scenario, moment

SEED = int(os.environ.get("FLEET_SEED", "1"))


def build_day_by_day(scenario):
    """Returns the days whose batches were made."""
    folder = scenario.home.cache / "batches"
    before = set(folder.glob("*"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "SMALL_HOME_BYTES", 0)
        patch.setattr(day_batches, "GPU_DAYS_PER_BATCH", 1)
        scenario.build()
    first_day = (moment(0) - moment(0).replace(1970, 1, 1)).days
    days = {int(path.name.split("-")[1]) for path in set(folder.glob("*")) - before}
    return {day - first_day for day in days - {0}}  # batch 0 gives an empty table its columns


def assert_equals_a_full_build(scenario, folder):
    whole = Scenario(folder)
    shutil.copytree(scenario.home.folder, whole.home.folder)
    whole.build(full=True)
    for mart in MARTS:
        query = f"from {mart.name} order by all"
        assert scenario.rows(query) == whole.rows(query), mart.name


def bill(scenario, **cells):
    scenario._rows.clear()
    for host in HOSTS:
        scenario.machine(hours=24 * DAYS, gpus=2, host=host, **cells)
    scenario.ingest(mode="replace")


def test_new_days_late_data_restated_bills_and_settings_give_what_a_full_build_does(
    scenario, tmp_path
):
    fleet = random_fleet(SEED)
    is_late = {
        "samples": lambda row: row["host"] == "pinned" and row["ts"].day == moment(DAY).day,
        "attempt_records": lambda row: row["run_id"].endswith("3"),
        "gpu_uses": lambda row: row["ended_at"] > moment(3 * DAY),
    }
    bill(scenario)
    scenario.store("samples", **{t: [r for r in fleet[t] if not is_late[t](r)] for t in fleet})
    build_day_by_day(scenario)

    scenario.store("samples", **{t: list(filter(is_late[t], fleet[t])) for t in fleet})
    build_day_by_day(scenario)
    assert_equals_a_full_build(scenario, tmp_path / "late")
    assert {"held_idle", "hung", "stalled", "low_job_mean"} <= set(scenario.totals("reason"))

    bill(scenario, cost="7.31")
    assert build_day_by_day(scenario) == set()

    scenario.samples((DAYS + 1) * DAY + 600, (DAYS + 1) * DAY + 700, 0, host="a-new-host")
    scenario.run("a-new-run", (DAYS + 1) * DAY + 600, (DAYS + 1) * DAY + 700, host="a-new-host")
    scenario.ingest()
    assert min(build_day_by_day(scenario)) >= DAYS
    assert_equals_a_full_build(scenario, tmp_path / "new-day")

    # It changes no row that the batches read.
    scenario.settings("[thresholds]\nstalled_minutes = 200")
    build_day_by_day(scenario)
    assert_equals_a_full_build(scenario, tmp_path / "settings")


def test_job_records_with_no_samples_are_built_in_batches_too(scenario):
    scenario.job(1, DAY - 60, DAY + 30, state="OUT_OF_MEMORY", gpus=2)
    scenario.ingest()
    assert build_day_by_day(scenario) == {0, 1}
    assert scenario.value("select gpu_hours from runs") == 3


def test_no_verdict_depends_on_where_midnight_falls(tmp_path):
    totals = []
    for shift in (0, 11 * 60):
        scenario = Scenario(tmp_path / str(shift))
        scenario.store("samples", **random_fleet(SEED + 1, shift))
        scenario.build()
        totals.append(scenario.minutes("host, run_id, category, reason"))
    assert len(totals[0]) > 100
    assert totals[0] == pytest.approx(totals[1], abs=1e-4)
