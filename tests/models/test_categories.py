"""One category for each GPU-second. Figures are GPU-minutes."""

import pytest

from support.scenario import DAY

A100 = {"gpu_model": "NVIDIA A100-SXM4-80GB"}


def test_unheld_time_is_idle_or_untracked_by_its_samples_and_otherwise_unobserved(case):
    case.machine(hours=4)
    case.job(1, 0, 60)  # one user's export covers nothing but its own jobs
    case.samples(0, 60, 90)
    case.samples(60, 120, 0)
    case.samples(120, 178, 80)
    assert case.analyze().minutes("category, reason") == {
        ("productive", "no_waste_found"): 60,
        ("idle", "unallocated"): 60,
        ("productive", "untracked"): 60,
        ("unobserved", "no_telemetry"): 60,
    }


def test_a_scheduler_shows_idle_time_only_between_its_earliest_end_and_latest_time(case):
    case.machine(hours=6, gpus=2)
    case.job(1, 60, 120)
    case.job(2, 180, 240, gpus=2)
    assert case.analyze().minutes("category, run_id") == {
        ("unobserved", "1"): 60,
        ("unobserved", "2"): 120,
        ("idle", None): 120,
        ("unobserved", None): 420,
    }


def test_a_gpu_count_is_never_guessed_from_jobs(case):
    case.job(1, 0, 60, gpus=4)
    case.job(2, 600, 660, gpus=1)
    assert case.analyze().minutes("category") == {"unobserved": 300}


@pytest.mark.parametrize(
    ("outcome", "checkpoint", "expected"),
    [
        ("gpu_oom", None, ("oom_retry", "gpu_oom", "estimated", 60)),
        ("host_oom", 160, ("oom_retry", "host_oom", "measured", 20)),
        ("gpu_oom", 0, ("oom_retry", "gpu_oom", "measured", 180)),
        ("preempted", 90, ("interrupted", "preemption", "measured", 90)),
        ("node_failure", None, ("interrupted", "node_failure", "estimated", 60)),
        ("failed", None, ("interrupted", "crash", "estimated", 60)),
        ("timeout", 150, ("interrupted", "timeout", "measured", 30)),
        ("timeout", None, None),
        ("cancelled", 30, None),
        ("preempted", 180, None),
    ],
)
def test_lost_work_runs_from_the_last_checkpoint(case, outcome, checkpoint, expected):
    case.run("r", 0, 180, outcome, checkpoint=checkpoint)
    waste = case.analyze().minutes("category, reason, confidence", "is_waste")
    assert waste == ({expected[:3]: expected[3]} if expected else {})


def test_only_a_short_unsaved_undeclared_trial_that_was_followed_up_is_discarded(case):
    cases = {
        "cancelled": {},
        "failed": {"outcome": "failed"},
        "long": {"end": 31},
        "saved": {"checkpoint": 10},
        "in-sweep": {"sweep": "s"},
        "notebook": {"kind": "interactive"},
        "followed-late": {},
        "never-followed": {},
    }
    for name, traits in cases.items():
        case.run(
            name,
            **{"start": 0, "end": 20, "outcome": "cancelled", **traits},
            host=name,
            experiment=name,
        )
        if name != "never-followed":
            start = 21 + DAY if name == "followed-late" else 100
            case.run(f"{name}-next", start, start + 60, host=name, experiment=name)
    assert case.analyze().minutes("run_id, category, reason", "is_waste") == {
        ("cancelled", "ablation_tax", "cancelled_trial"): 20,
        ("failed", "ablation_tax", "failed_trial"): 20,
    }


def test_array_tasks_that_fail_together_do_not_follow_each_other(case):
    for task in range(3):
        case.job(f"7_{task}", task / 60, 10, "CANCELLED by 5", User="ana")
    assert case.analyze().minutes(where="is_waste") == {}


def test_a_gpu_that_never_works_beside_one_that_does_is_unused(case):
    case.run("long", 0, 60, gpu_indices="0 1")
    case.run("short", 60, 80, gpu_indices="0 1")
    case.run("dead", 80, 140, gpu_indices="0 1")
    case.samples(0, 80, 90, gpus=[0])
    case.samples(80, 140, 0, gpus=[0])
    case.samples(0, 30, 0, gpus=[1])
    case.samples(30, 31, 20, gpus=[1])  # a blip leaves the 5-minute mean under 5%
    case.samples(31, 140, 0, gpus=[1])
    assert case.analyze().minutes("run_id, reason", "is_waste") == {
        ("long", "unused_gpu"): 60,
        ("short", "held_idle"): 20,
        ("dead", "held_idle"): 120,
    }


@pytest.mark.parametrize("start", [0, DAY - 70, DAY - 52])
def test_idle_needs_fifteen_minutes_in_a_row_wherever_midnight_falls(case, start):
    case.run("r", start, start + 180)
    for first, last, util in [
        (0, 45, 90),
        (45, 60, 0),
        (60, 120, 90),
        (120, 134, 0),
        (134, 180, 90),
    ]:
        case.samples(start + first, start + last, util)
    assert case.analyze().minutes() == {"held_idle": 15, "no_waste_found": 165}


def test_an_idle_streak_does_not_carry_from_one_run_into_the_next(case):
    case.run("a", 0, 60)
    case.run("b", 60, 120)
    for first, last, util in [(0, 50, 90), (50, 70, 0), (70, 120, 90)]:
        case.samples(first, last, util)
    assert case.analyze().minutes() == {"no_waste_found": 120}


def test_work_just_before_an_idle_streak_is_not_called_stalled(case):
    case.run("r", 0, 120)
    case.samples(0, 33, 80)
    case.samples(33, 120, 0)
    assert case.analyze().minutes() == {"no_waste_found": 33, "held_idle": 87}


def test_full_utilisation_at_idle_power_is_a_hang(case):
    for host, minutes, power_w in [("hung", 120, 70), ("brief", 29, 70), ("working", 120, 380)]:
        case.run(host, 0, minutes, host=host)
        case.samples(0, minutes, 100, host=host, power_w=power_w, **A100)
    case.run("t4", 0, 120, host="t4")
    case.samples(0, 120, 100, host="t4", power_w=68, gpu_model="Tesla T4")
    waste = case.analyze().minutes("run_id, reason, confidence", "is_waste")
    assert waste == {("hung", "hung", "estimated"): 120}


def test_the_bill_names_the_model_where_the_samples_do_not(case):
    case.machine(hours=2, gpu_model="H100")
    case.samples(0, 120, 100, power_w=70)
    assert case.analyze().minutes() == {"hung": 120}


def test_with_no_model_a_gpus_own_readings_show_what_near_idle_is(case):
    for host, work_power_w in [("big", 390), ("small", 72)]:
        case.samples(0, 60, 90, host=host, power_w=work_power_w)
        case.samples(60, 120, 100, host=host, power_w=70)
    case.samples(0, 60, 100, host="80gb", power_w=70, mem_total_mib=81920)
    assert case.analyze().minutes("host", "reason = 'hung'") == {"big": 60, "80gb": 60}


def test_a_stall_takes_only_the_share_of_time_with_no_kernel(case):
    for host, minutes, util in [("stalled", 60, 20), ("brief", 25, 20), ("modest", 60, 30)]:
        case.run(host, 0, minutes, host=host)
        case.samples(0, minutes, util, host=host)
    assert case.analyze().minutes("run_id, reason") == {
        ("stalled", "stalled"): 48,
        ("stalled", "no_waste_found"): 12,
        ("brief", "no_waste_found"): 25,
        ("modest", "no_waste_found"): 60,
    }


def test_spare_inference_capacity_is_headroom_until_the_service_sleeps_for_a_day(case):
    for host, quiet_minutes in [("napping", 23 * 60), ("dormant", 25 * 60)]:
        case.run(host, 0, 120 + quiet_minutes, host=host, kind="inference")
        case.samples(0, 60, 60, host=host, every=5)
        case.samples(60, 60 + quiet_minutes, 0, host=host, every=5)
        case.samples(60 + quiet_minutes, 120 + quiet_minutes, 60, host=host, every=5)
    assert case.analyze().minutes("run_id, category", "category <> 'productive'") == {
        ("napping", "headroom"): 23 * 60,
        ("dormant", "idle"): 25 * 60,
    }


def test_a_losing_sweep_trial_is_exploration(case):
    case.run("r", 0, 20, "cancelled", sweep="lr", experiment="e")
    case.run("next", 20, 40, sweep="lr", experiment="e")
    case.samples(0, 40, 90)
    assert case.analyze().minutes("category") == {"exploration": 40}


def test_a_sample_holds_for_three_intervals_and_a_dead_logger_is_never_idle(case):
    case.run("r", 0, 180)
    case.samples(0, 10, 0)
    case.samples(120, 180, 90)
    assert case.analyze().minutes() == {"no_waste_found": 72, "no_telemetry": 108}


def test_a_sample_never_crosses_a_runs_edge(case):
    case.machine(hours=2, gpus=2)
    case.run("other", 0, 120, gpu_indices="1")
    case.run("r", 32, 62)
    case.run("unseen", 66, 68)
    for first, last, util in [(0, 35, 0), (35, 65, 90), (65, 120, 0)]:
        case.samples(first, last, util, every=5)
    assert case.analyze().minutes("run_id, reason", "run_id is distinct from 'other'") == {
        ("r", "no_waste_found"): 30,
        ("unseen", "no_telemetry"): 2,
        (None, "unallocated"): 88,
    }


def test_readings_with_no_utilisation_are_unobserved(case):
    case.samples(0, 60, "[N/A]")
    assert case.analyze().minutes() == {"no_telemetry": 60}


def test_on_a_host_with_no_records_a_stretch_of_work_acts_as_a_run(case):
    case.machine(hours=3, gpus=2)
    for first, last, util in [(0, 30, 0), (30, 60, 90), (60, 70, 0), (70, 120, 90), (120, 180, 0)]:
        case.samples(first, last, util, gpus=[0])
    case.samples(0, 180, 0, gpus=[1])
    assert case.analyze().minutes() == {
        "no_waste_found": 90,
        "unused_gpu": 90,
        "unallocated": 180,
    }
    assert case.value("select count(*) from runs") == 0


def test_two_sources_for_one_gpu_are_never_added_and_the_lesser_fills_gaps(scenario):
    rows = [f"2026/03/02 00:{minute:02}:00.000, 0, 90 %\n" for minute in range(58)]
    scenario.write("node.csv", "timestamp, index, utilization.gpu [%]\n" + "".join(rows))
    scenario.samples(0.5, 60, 0)
    scenario.samples(60, 120, 0)
    scenario.run("r", 0, 120)
    assert scenario.analyze().minutes() == {"no_waste_found": 60, "held_idle": 60}


def test_thresholds_are_settings(scenario):
    scenario.run("r", 0, 120, "failed")
    scenario.samples(0, 50, 90)
    scenario.samples(50, 60, 8)
    scenario.samples(60, 120, 90)
    assert scenario.analyze().minutes(where="is_waste") == {"crash": 60}
    scenario.settings("[thresholds]\nidle_util_pct = 10\nidle_minutes = 5\nlost_work_minutes = 15")
    scenario.build()
    assert scenario.minutes(where="is_waste") == {"crash": 15, "held_idle": 10}
