"""One category for each GPU-second, from samples through to the ledger. Figures are GPU-minutes."""

import pytest

from support.scenario import DAY, build_fleet, on

A100 = {"gpu_model": "NVIDIA A100-SXM4-80GB"}
AROUND_MIDNIGHT = [0, DAY - 70, DAY - 52]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return build_fleet(tmp_path_factory.mktemp("categories"), globals())


def log(fleet, host, *spans, start=0, **cells):
    for first, last, util in spans:
        fleet.samples(start + first, start + last, util, host=host, **cells)


def add_unheld_time(fleet):
    fleet.machine(hours=4, host="unheld")
    # One user's export covers nothing but its own jobs.
    fleet.job(1, 0, 60, nodes="unheld", Cluster="unheld")
    log(fleet, "unheld", (0, 60, 90), (60, 120, 0), (120, 178, 80))


def test_unheld_time_is_idle_or_untracked_by_its_samples_and_otherwise_unobserved(fleet):
    assert fleet.minutes("category, reason", on("unheld")) == {
        ("productive", "no_waste_found"): 60,
        ("idle", "unallocated"): 60,
        ("productive", "untracked"): 60,
        ("unobserved", "no_telemetry"): 60,
    }


def add_scheduled_hosts(fleet):
    fleet.machine(hours=6, gpus=2, host="scheduled")
    fleet.job(1, 60, 120, nodes="scheduled", Cluster="scheduled")
    fleet.job(2, 180, 240, gpus=2, nodes="scheduled", Cluster="scheduled")
    fleet.job(1, 0, 60, gpus=4, nodes="unsized", Cluster="unsized")
    fleet.job(2, 600, 660, gpus=1, nodes="unsized", Cluster="unsized")


def test_a_scheduler_shows_idle_time_only_between_its_earliest_end_and_latest_time(fleet):
    assert fleet.minutes("category, run_id", on("scheduled")) == {
        ("unobserved", "1"): 60,
        ("unobserved", "2"): 120,
        ("idle", None): 120,
        ("unobserved", None): 420,
    }


def test_a_gpu_count_is_never_guessed_from_jobs(fleet):
    assert fleet.minutes("category", on("unsized")) == {"unobserved": 300}


def add_lost_work(fleet):
    fleet.run("assumed", 0, 180, "gpu_oom", host="assumed")
    fleet.run("saved", 0, 180, "preempted", host="saved", checkpoint=90)
    fleet.run("trial", 0, 20, "cancelled", host="trial", experiment="tried")
    fleet.run("follow-up", 100, 160, host="trial", experiment="tried")
    for task in range(3):
        cells = {"nodes": "array", "Cluster": "array", "User": "ana"}
        fleet.job(f"7_{task}", task / 60, 10, "CANCELLED by 5", **cells)


def test_lost_work_and_discarded_trials_reach_the_ledger(fleet):
    waste = f"is_waste and {on('assumed', 'saved', 'trial', 'array')}"
    assert fleet.minutes("run_id, category, reason, confidence", waste) == {
        ("assumed", "oom_retry", "gpu_oom", "estimated"): 60,
        ("saved", "interrupted", "preemption", "measured"): 90,
        ("trial", "ablation_tax", "cancelled_trial", "estimated"): 20,
    }


def add_unused_gpus(fleet):
    for run_id, start, end in [("long", 0, 60), ("short", 60, 80), ("dead", 80, 140)]:
        fleet.run(run_id, start, end, host="pair", gpu_indices="0 1")
    log(fleet, "pair", (0, 80, 90), (80, 140, 0), gpus=[0])
    # A blip leaves the 5-minute mean under 5%.
    log(fleet, "pair", (0, 30, 0), (30, 31, 20), (31, 140, 0), gpus=[1])


def test_a_gpu_that_never_works_beside_one_that_does_is_unused(fleet):
    assert fleet.minutes("run_id, reason", f"is_waste and {on('pair')}") == {
        ("long", "unused_gpu"): 60,
        ("short", "held_idle"): 20,
        ("dead", "held_idle"): 120,
    }


def add_idle_streaks(fleet):
    spans = [(0, 45, 90), (45, 60, 0), (60, 120, 90), (120, 134, 0), (134, 180, 90)]
    for start in AROUND_MIDNIGHT:
        fleet.run(f"from-{start}", start, start + 180, host=f"from-{start}")
        log(fleet, f"from-{start}", *spans, start=start)
    fleet.run("before", 0, 60, host="handover")
    fleet.run("after", 60, 120, host="handover")
    log(fleet, "handover", (0, 50, 90), (50, 70, 0), (70, 120, 90))
    fleet.run("stops", 0, 120, host="stops")
    log(fleet, "stops", (0, 33, 80), (33, 120, 0))


@pytest.mark.parametrize("start", AROUND_MIDNIGHT)
def test_idle_needs_fifteen_minutes_in_a_row_wherever_midnight_falls(fleet, start):
    assert fleet.minutes(where=on(f"from-{start}")) == {"held_idle": 15, "no_waste_found": 165}


def test_an_idle_streak_does_not_carry_from_one_run_into_the_next(fleet):
    assert fleet.minutes(where=on("handover")) == {"no_waste_found": 120}


def test_work_just_before_an_idle_streak_is_not_called_stalled(fleet):
    assert fleet.minutes(where=on("stops")) == {"no_waste_found": 33, "held_idle": 87}


def add_hangs(fleet):
    for host, minutes, power_w in [("hung", 120, 70), ("blip", 29, 70), ("working", 120, 380)]:
        fleet.run(host, 0, minutes, host=host)
        fleet.samples(0, minutes, 100, host=host, power_w=power_w, **A100)
    fleet.run("t4", 0, 120, host="t4")
    fleet.samples(0, 120, 100, host="t4", power_w=68, gpu_model="Tesla T4")
    fleet.machine(hours=2, host="billed-h100", gpu_model="H100")
    fleet.samples(0, 120, 100, host="billed-h100", power_w=70)
    for host, work_power_w in [("big", 390), ("small", 72)]:
        fleet.samples(0, 60, 90, host=host, power_w=work_power_w)
        fleet.samples(60, 120, 100, host=host, power_w=70)
    fleet.samples(0, 60, 100, host="80gb", power_w=70, mem_total_mib=81920)


def test_full_utilisation_at_idle_power_is_a_hang(fleet):
    waste = f"is_waste and {on('hung', 'blip', 'working', 't4')}"
    assert fleet.minutes("run_id, reason, confidence", waste) == {
        ("hung", "hung", "estimated"): 120
    }


def test_the_bill_names_the_model_where_the_samples_do_not(fleet):
    assert fleet.minutes(where=on("billed-h100")) == {"hung": 120}


def test_with_no_model_a_gpus_own_readings_show_what_near_idle_is(fleet):
    hung = f"reason = 'hung' and {on('big', 'small', '80gb')}"
    assert fleet.minutes("host", hung) == {"big": 60, "80gb": 60}


def add_stalls(fleet):
    for host, minutes, util in [("stalled", 60, 20), ("brief", 25, 20), ("modest", 60, 30)]:
        fleet.run(host, 0, minutes, host=host)
        fleet.samples(0, minutes, util, host=host)


def test_a_stall_takes_only_the_share_of_time_with_no_kernel(fleet):
    assert fleet.minutes("run_id, reason", on("stalled", "brief", "modest")) == {
        ("stalled", "stalled"): 48,
        ("stalled", "no_waste_found"): 12,
        ("brief", "no_waste_found"): 25,
        ("modest", "no_waste_found"): 60,
    }


def add_services(fleet):
    for host, wakes in [("napping", 24 * 60), ("dormant", 26 * 60)]:
        fleet.run(host, 0, wakes + 60, host=host, kind="inference")
        log(fleet, host, (0, 60, 60), (60, wakes, 0), (wakes, wakes + 60, 60), every=5)


def test_spare_inference_capacity_is_headroom_until_the_service_sleeps_for_a_day(fleet):
    spare = f"category <> 'productive' and {on('napping', 'dormant')}"
    assert fleet.minutes("run_id, category", spare) == {
        ("napping", "headroom"): 23 * 60,
        ("dormant", "idle"): 25 * 60,
    }


def add_sweep(fleet):
    fleet.run("loser", 0, 20, "cancelled", host="sweep", sweep="lr", experiment="swept")
    fleet.run("winner", 20, 40, host="sweep", sweep="lr", experiment="swept")
    fleet.samples(0, 40, 90, host="sweep")


def test_a_losing_sweep_trial_is_exploration(fleet):
    assert fleet.minutes("category", on("sweep")) == {"exploration": 40}


def add_sparse_samples(fleet):
    fleet.run("gap", 0, 180, host="gap")
    log(fleet, "gap", (0, 10, 0), (120, 180, 90))
    fleet.machine(hours=2, gpus=2, host="edges")
    fleet.run("other", 0, 120, host="edges", gpu_indices="1")
    fleet.run("seen", 32, 62, host="edges")
    fleet.run("unseen", 66, 68, host="edges")
    log(fleet, "edges", (0, 35, 0), (35, 65, 90), (65, 120, 0), every=5)
    fleet.samples(0, 60, "[N/A]", host="blank")


def test_a_sample_holds_for_three_intervals_and_a_dead_logger_is_never_idle(fleet):
    assert fleet.minutes(where=on("gap")) == {"no_waste_found": 72, "no_telemetry": 108}


def test_a_sample_never_crosses_a_runs_edge(fleet):
    first_gpu = f"run_id is distinct from 'other' and {on('edges')}"
    assert fleet.minutes("run_id, reason", first_gpu) == {
        ("seen", "no_waste_found"): 30,
        ("unseen", "no_telemetry"): 2,
        (None, "unallocated"): 88,
    }


def test_readings_with_no_utilisation_are_unobserved(fleet):
    assert fleet.minutes(where=on("blank")) == {"no_telemetry": 60}


def add_host_with_no_records(fleet):
    fleet.machine(hours=3, gpus=2, host="bare")
    log(fleet, "bare", (0, 30, 0), (30, 60, 90), (60, 70, 0), (70, 120, 90), (120, 180, 0))
    fleet.samples(0, 180, 0, gpus=[1], host="bare")


def test_on_a_host_with_no_records_a_stretch_of_work_acts_as_a_run(fleet):
    assert fleet.minutes("run_id, reason", on("bare")) == {
        (None, "no_waste_found"): 90,
        (None, "unused_gpu"): 90,
        (None, "unallocated"): 180,
    }
    assert fleet.rows("from runs where 'bare' in hosts or run_id is null") == []


def add_two_sources(fleet):
    rows = [f"2026/03/02 00:{minute:02}:00.000, 0, 90 %\n" for minute in range(58)]
    fleet.write("twice.csv", "timestamp, index, utilization.gpu [%]\n" + "".join(rows))
    log(fleet, "twice", (0.5, 60, 0), (60, 120, 0))
    fleet.run("twice", 0, 120, host="twice")


def test_two_sources_for_one_gpu_are_never_added_and_the_lesser_fills_gaps(fleet):
    assert fleet.minutes(where=on("twice")) == {"no_waste_found": 60, "held_idle": 60}


def add_run_near_the_thresholds(fleet):
    fleet.run("near", 0, 120, "failed", host="near")
    log(fleet, "near", (0, 50, 90), (50, 60, 8), (60, 120, 90))


def test_thresholds_are_settings(fleet, scenario):
    assert fleet.minutes(where=f"is_waste and {on('near')}") == {"crash": 60}
    add_run_near_the_thresholds(scenario)
    scenario.settings("[thresholds]\nidle_util_pct = 10\nidle_minutes = 5\nlost_work_minutes = 15")
    assert scenario.analyze().minutes(where="is_waste") == {"crash": 15, "held_idle": 10}
