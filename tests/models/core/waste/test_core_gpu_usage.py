import pytest

from support.model_rows import GPU_MINUTES, MINUTE_MS, MINUTE_US, span

VERDICTS = f"category, reason, {GPU_MINUTES}"
IDLE, UNSEEN = ("idle", "unallocated"), ("unobserved", "no_telemetry")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({}, [(*UNSEEN, 60)]),
        ({"is_covered": True}, [(*IDLE, 60)]),
        ({"signal": "busy", "quiet_share": 0.25}, [(*IDLE, 15), ("productive", "untracked", 45)]),
        ({"signal": "busy", "held_share": 0.25}, [(*UNSEEN, 45)]),
        ({"signal": "quiet", "held_share": 0.25}, [(*IDLE, 45)]),
        ({"signal": "busy", "held_share": 0.25, "is_watched": True}, [(*IDLE, 45)]),
    ],
)
def test_time_that_no_run_holds_is_idle_only_on_evidence(run_model, cells, expected):
    free = {**span(0, 60), "is_covered": False, "is_watched": False, **cells}
    rows = run_model("core_classified_usage", VERDICTS, core_unassigned_intervals=[free])
    assert rows == expected


@pytest.mark.parametrize(
    ("is_service", "category"), [(False, "over_provisioning"), (True, "headroom")]
)
def test_an_oversized_gpu_takes_its_share_of_the_work_only(run_model, is_service, category):
    usage = {"workload_id": 1, "gpu_us": 60 * MINUTE_US, "is_estimated": False}
    rows = run_model(
        "core_gpu_usage",
        VERDICTS,
        core_classified_usage=[
            {**usage, "category": "productive", "reason": "no_waste_found"},
            {**usage, "category": "idle", "reason": "held_idle"},
        ],
        core_oversized=[{"workload_id": 1, "saved_share": 0.25, "is_service": is_service}],
    )
    assert set(rows) == {
        ("idle", "held_idle", 60),
        ("productive", "no_waste_found", 45),
        (category, "oversized_gpu", 15),
    }


@pytest.mark.parametrize(
    ("changes", "finding", "saved_share"),
    [
        # Kernels fill half the time and get 3 times slower: twice as long at a quarter the price.
        ({}, "oversized", 0.5),
        ({"small_price": "1.9"}, "saves_too_little", 0),
        ({"peak_memory_mib": 19_999}, "nothing_smaller_fits", 0),  # with the margin
        ({"peak_memory_mib": None}, "memory_unknown", 0),
        ({"share": 0.5}, "shared_gpu", 0),
        ({"outcome": "gpu_oom"}, "out_of_memory", 0),
        ({"minutes": 10}, "too_short", 0),
    ],
)
def test_a_run_is_oversized_if_a_smaller_gpu_fits_and_costs_less(
    run_model, changes, finding, saved_share
):
    cells = {"share": 1, "peak_memory_mib": 10_000, **changes}
    small_price, outcome = cells.pop("small_price", 1), cells.pop("outcome", "completed")
    length_ms = cells.pop("minutes", 120) * MINUTE_MS
    run = {"workload_id": 1}
    profile = {"held_ms": length_ms, "observed_ms": length_ms, "mean_util_pct": 50, **cells}
    offer = {"provider": "aws", "purchase_option": "on_demand", "gpu_count": 1, "currency": "USD"}
    swap = {"gpu_model": "Big", "new_gpu_model": "Small", "is_smaller": True, "kernel_slowdown": 3}
    assert run_model(
        "core_oversized",
        "finding, saved_share",
        core_gpu_profiles=[{**run, **profile, "host_id": 1, "is_unused": False}],
        core_workloads=[{**run, "length_ms": length_ms}],
        core_attempts=[{"attempt_id": 1, "outcome": outcome}],
        core_classified_usage=[{**run, "span_id": 1}],
        core_host_spans=[{"span_id": 1, "nearest_period_id": 1}],
        core_hosts=[{"host_id": 1}],
        core_billed_periods=[{"period_id": 1, "provider": "aws", "gpu_model": "Big"}],
        stg_gpu_names=[{"spelling": name, "gpu_model": name} for name in ("Big", "Small")],
        stg_list_prices=[
            {**offer, "gpu_model": "Big", "per_hour": "4"},
            {**offer, "gpu_model": "Small", "per_hour": str(small_price)},
        ],
        gpu_swaps=[{**swap, "new_usable_mib": 20_000}],
    ) == [(finding, saved_share)]
