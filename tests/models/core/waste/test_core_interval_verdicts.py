"""From one workload's intervals, through streaks and profiles, to GPU-minutes by verdict."""

import pytest

from support.model_rows import GPU_MINUTES, MINUTE_MS, span
from support.scenario import DAY

BUSY_SHARES = {"busy": 0.9, "low": 0.2, "quiet": 0, "spinning": 1, "no_traffic": 1, None: None}


def interval(start, end, signal, gpu=0):
    busy = BUSY_SHARES[signal]
    return {
        **span(start, end),
        "day": start // DAY,
        "gpu_id": gpu,
        "signal": signal,
        "busy_share": busy,
        "quiet_share": float(signal == "quiet"),
        "peak_5min_pct": busy and 100 * busy,
    }


@pytest.fixture
def verdicts(run_model):
    def run(*intervals, service=False, sweep=False, lost=(), phases=(), job=None, settings=""):
        workload = {"workload_id": 1, "is_service": service}
        held = {"workload_id": 1, "share": 1, "is_inferred": False}
        length_ms = max(row["end_ms"] for row in intervals)
        rows = run_model(
            "core_classified_usage",
            f"category, reason, round(sum({GPU_MINUTES}), 3)",
            "group by all",
            chain=True,
            settings=settings,
            core_assigned_intervals=[{**row, **workload, **held} for row in intervals],
            core_workloads=[{**workload, "length_ms": length_ms, "is_in_sweep": sweep}],
            core_gpu_assignments=[
                {**held, "host_id": 1, "gpu_id": gpu} for gpu in {i["gpu_id"] for i in intervals}
            ],
            core_attempt_hosts=[{"attempt_id": 1, "host_id": 1, **(job or {})}],
            core_daily_lost_work=[{"day": 0, "workload_id": 1, **row} for row in lost],
            core_unassigned_intervals=[],
            core_workload_slices=[],
            core_run_phases=[{"day": 0, "workload_id": 1, **row} for row in phases],
        )
        return {f"{category}/{reason}": minutes for category, reason, minutes in rows}

    return run


FINE = "productive/no_waste_found"


@pytest.mark.parametrize(
    ("signal", "minutes", "expected"),
    [
        ("busy", 60, {FINE: 60}),
        (None, 60, {"unobserved/no_telemetry": 60}),
        ("quiet", 15, {"idle/held_idle": 15}),
        ("quiet", 14, {FINE: 14}),
        ("spinning", 30, {"idle/hung": 30}),
        ("spinning", 29, {FINE: 29}),
        ("no_traffic", 10, {"idle/hung": 10}),
        ("no_traffic", 9, {FINE: 9}),
        ("low", 30, {"idle/stalled": 24, FINE: 6}),  # kernels ran for a fifth of it
        ("low", 29, {FINE: 29}),
    ],
)
def test_a_signal_is_waste_once_it_has_lasted(verdicts, signal, minutes, expected):
    assert verdicts(interval(0, minutes, signal)) == expected


def test_a_streak_crosses_midnight_but_not_a_gap(verdicts):
    before = interval(DAY - 10, DAY, "quiet")
    assert verdicts(before, interval(DAY, DAY + 10, "quiet")) == {"idle/held_idle": 20}
    assert verdicts(before, interval(DAY + 1, DAY + 11, "quiet")) == {FINE: 20}


def test_short_quiet_and_low_spells_make_one_stall(verdicts):
    spells = [interval(0, 20, "low"), interval(20, 30, "quiet")]
    assert verdicts(*spells) == {"idle/stalled": 16 + 10, FINE: 4}


def test_a_noisy_mean_does_not_break_the_stall_of_a_run_that_is_slow_as_a_whole(verdicts):
    noisy = {**interval(20, 35, "busy"), "busy_share": 0.4}
    slow = [{**interval(start, start + 20, "low"), "busy_share": 0.1} for start in (0, 35)]
    rows = verdicts(*slow, noisy)
    assert rows == {"idle/stalled": 18 + 9 + 18, FINE: 10}


def test_one_noisy_gpu_does_not_break_the_stall_of_the_others(verdicts):
    noisy = {**interval(20, 35, "busy"), "busy_share": 0.5}
    slow = [{**interval(start, start + 20, "low"), "busy_share": 0.1} for start in (0, 35)]
    rows = verdicts(*slow, noisy, {**interval(0, 55, "low", gpu=1), "busy_share": 0.1})
    assert rows == {"idle/stalled": 18 + 7.5 + 18 + 49.5, FINE: 17}


def test_the_idle_streak_is_a_setting(verdicts):
    rows = verdicts(interval(0, 10, "quiet"), settings="thresholds.idle_minutes = 5")
    assert rows == {"idle/held_idle": 10}


def test_idle_time_after_a_divergence_stays_idle(verdicts):
    lost = {
        **span(0, 60),
        "category": "interrupted",
        "reason": "diverged",
        "spares_dead_time": True,
    }
    rows = verdicts(interval(0, 30, "busy"), interval(30, 60, "quiet"), lost=[lost])
    assert rows == {"interrupted/diverged": 30, "idle/held_idle": 30}


def test_an_assumed_loss_leaves_out_the_unsampled_time_after_the_last_work(verdicts):
    lost = {**span(0, 600), "category": "interrupted", "reason": "crash"}
    rows = verdicts(
        interval(0, 60, "busy"),
        interval(60, 600, None),
        lost=[{**lost, "spares_dead_time": True, "is_assumed": True}],
        phases=[{**span(60, 600), "phase": "after_work"}],
    )
    assert rows == {"interrupted/crash": 60, "unobserved/no_telemetry": 540}


def test_lost_work_comes_before_any_other_verdict(verdicts):
    lost = [{**span(30, 60), "category": "oom_retry", "reason": "gpu_oom"}]
    rows = verdicts(interval(0, 30, "quiet"), interval(30, 60, "quiet"), lost=lost)
    assert rows == {"idle/held_idle": 30, "oom_retry/gpu_oom": 30}


def test_a_gpu_is_unused_only_beside_one_that_works(verdicts):
    spare = interval(0, 60, "quiet", gpu=1)
    rows = verdicts(interval(0, 60, "busy"), spare)
    assert rows == {FINE: 60, "over_provisioning/unused_gpu": 60}
    assert verdicts(interval(0, 60, "quiet"), spare) == {"idle/held_idle": 120}


def test_a_sweeps_work_is_exploration(verdicts):
    assert verdicts(interval(0, 60, "busy"), sweep=True) == {"exploration/no_waste_found": 60}


@pytest.mark.parametrize(("end", "category"), [(DAY + 59, "headroom"), (DAY + 60, "idle")])
def test_a_quiet_service_is_headroom_until_it_has_slept_for_a_day(verdicts, end, category):
    sleep = [interval(60, DAY, "quiet"), interval(DAY, end, "quiet")]
    rows = verdicts(interval(0, 60, "busy"), *sleep, service=True)
    assert rows == {FINE: 60, f"{category}/held_idle": end - 60}


@pytest.mark.parametrize(
    ("mean", "expected"),
    [(2, {"idle/low_job_mean": 60}), (20, {"idle/low_job_mean": 48, FINE: 12}), (80, {FINE: 60})],
)
def test_with_no_samples_the_jobs_own_mean_decides(verdicts, mean, expected):
    assert verdicts(interval(0, 60, None), job={"mean_util_pct": mean}) == expected


def test_a_profile_weights_its_days_by_sampled_time(run_model):
    gpu = {"workload_id": 1, "gpu_id": 0}
    intervals = [interval(0, 30, "busy"), interval(30, 60, None), interval(DAY, DAY + 60, "quiet")]
    assert run_model(
        "core_gpu_profiles",
        f"held_ms / {MINUTE_MS}, observed_ms / {MINUTE_MS}, mean_util_pct, peak_5min_pct",
        chain=True,
        core_assigned_intervals=[{**row, **gpu} for row in intervals],
        core_gpu_assignments=[{**gpu, "host_id": 1}],
        core_workloads=[{"workload_id": 1}],
    ) == [(120, 90, 30, 90)]
