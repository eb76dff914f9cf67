"""Random fleets, scored against their story and rebuilt in other ways."""

import shutil
from datetime import datetime
from random import Random

import pytest

from gpuledger.pipelines.demo.exports import write_exports
from gpuledger.pipelines.demo.story import tell_story
from gpuledger.pipelines.demo.truth import score_ledger, true_costs
from gpuledger.pipelines.storage.warehouse import open_warehouse
from support.scenario import Scenario

WASTE = ("idle", "over_provisioning", "oom_retry", "ablation_tax", "interrupted")
MONTH_END = datetime(2026, 3, 30)
WRONG_LEDGER = """
    create temp table ledger as
    select * replace (if(category = 'idle', 'productive', category) as category) from ledger
"""


@pytest.mark.parametrize(
    ("seed", "interval_seconds"), [(1, 10), (2, 30), (3, 60), (4, 120), (5, 300)]
)
def test_the_ledger_is_close_to_the_story(scenario, seed, interval_seconds):
    fleet = tell_story(seed, days=3, first_moment=MONTH_END)
    bill = write_exports(fleet, scenario.folder, interval_seconds)
    assert scenario.analyze().rows("select cost_basis, sum(cost) from ledger group by 1") == [
        ("bill", bill)
    ]
    with open_warehouse(scenario.home) as warehouse:
        score = score_ledger(warehouse, true_costs(fleet))
        warehouse.execute(WRONG_LEDGER)
        assert score_ledger(warehouse, true_costs(fleet)).misbooked_share > 0.03
    assert score.misbooked_share <= 0.01
    assert {
        category: abs(score.error_by_category[category]) <= 0.05 for category in WASTE
    } == dict.fromkeys(WASTE, True)
    billed_hours = scenario.value(
        "select sum(quantity * gpu_count) from billing_lines where is_gpu and effective_cost > 0"
    )
    assert scenario.value("select sum(gpu_hours) from ledger") == pytest.approx(
        billed_hours, abs=1e-6
    )


def test_load_order_repeats_and_builds_in_between_change_nothing(scenario, tmp_path):
    write_exports(tell_story(7, days=3, first_moment=MONTH_END), scenario.folder, 120)
    scenario.analyze()
    files = sorted(path for path in scenario.folder.rglob("*") if path.is_file())
    Random(7).shuffle(files)
    piecemeal = Scenario(tmp_path / "piecemeal")
    for batch in range(4):
        piecemeal.ingest(*files[batch::4], *files[:5])
        if batch % 2:
            piecemeal.build()
    for view in ("ledger", "runs", "billing_lines", "samples", "monthly_by_instance"):
        assert piecemeal.rows(f"from {view}") == scenario.rows(f"from {view}")


def test_with_no_samples_no_verdict_needs_them(scenario):
    bill = write_exports(tell_story(8, days=3), scenario.folder, 600)
    shutil.rmtree(scenario.folder / "gpu")
    scenario.ingest()
    costs = dict(scenario.model("ledger", "reason, sum(cost)", "group by all"))
    reasons = set(costs)
    assert {"gpu_oom", "unallocated", "no_telemetry"} <= reasons
    assert not reasons & {
        "held_idle",
        "hung",
        "stalled",
        "unused_gpu",
        "no_waste_found",
        "untracked",
    }
    assert sum(costs.values()) == bill
