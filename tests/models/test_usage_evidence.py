"""How process data, MIG slices, trackers' readings and job summaries reach the ledger."""

import pytest

from support.scenario import Scenario, moment


def attempt(run_id, host, start=0, end=60, origin="slurm", **cells):
    times = {"started_at": moment(start), "ended_at": moment(end)}
    held = {"gpu_count": 1, "gpu_share": 1.0, "outcome": "completed"}
    return {"origin": origin, "run_id": run_id, "host": host, **times, **held, **cells}


def use(host, gpu, start=0, end=60, **cells):
    times = {"started_at": moment(start), "ended_at": moment(end)}
    return {"origin": "agent", "host": host, "gpu_index": gpu, **times, **cells}


def readings(host, gpu, util, start=0, end=60, **cells):
    return [
        {"ts": moment(minute), "host": host, "gpu_index": gpu, "util_pct": util, **cells}
        for minute in range(start, end)
    ]


def tracker(run_id, host, start=0, end=60, **cells):
    own = {"sample_host": f"wandb:{run_id}", "gpu_indices": [0], "are_gpus_inferred": True}
    return attempt(run_id, host, start, end, "wandb", **{**own, **cells})


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("fleet"))
    pod = {"origin": "kubernetes"}
    attempts = [
        attempt("lazy", "pinned", raw_id="11"),
        attempt("busy", "pinned", sluid="sABC"),
        attempt("half", "partly", gpu_count=2),
        attempt("next-door", "partly"),
        attempt("big", "mig", raw_id="uid-1", gpu_share=0.5, **pod),
        attempt("small", "mig", raw_id="uid-2", gpu_share=0.25, **pod),
        attempt("dark", "mig", raw_id="uid-3", gpu_share=0.25, **pod),
        attempt("web", "replicas", raw_id="uid-4", **pod),
        attempt("web", "replicas", 5, 60, raw_id="uid-5", **pod),
        attempt("idle-mean", "means", mean_util_pct=2.0),
        attempt("low-mean", "means", mean_util_pct=20.0),
        attempt("good-mean", "means", mean_util_pct=80.0),
        attempt("brief-mean", "means", end=10, mean_util_pct=0.0),
        attempt("each-mean", "means", gpu_count=2, gpu_mean_util_pcts=[0.0, 90.0]),
        attempt("sampled-mean", "sampled", mean_util_pct=0.0),
        attempt("wrapper", "unsampled", gpu_count=2),
        tracker("first", "unsampled", 0, 60),
        tracker("second", None, 1, 60, inside_id="wrapper", experiment="bert"),
        attempt("watched", "watched"),
        tracker("outranked", "watched"),
        tracker("homeless", None),
        attempt("plain-job", "quiet"),
        attempt(
            "no-metrics",
            None,
            1,
            59,
            "mlflow",
            gpu_count=None,
            inside_id="plain-job",
            outcome="gpu_oom",
        ),
        attempt("cpu-only", "laptop", origin="mlflow", gpu_count=None, inside_id="other"),
        attempt("three", "spare", raw_id="uid-6", gpu_share=0.25, **pod),
        attempt("no-driver", "desk", origin="run", gpu_count=0, gpu_indices=[]),
        attempt("command", "desk", origin="run", gpu_indices=[0]),
        attempt("its-tracker", "desk", 1, 59, "mlflow", gpu_indices=[0]),
        attempt("neighbour", "desk", 10, 50, "mlflow", gpu_indices=[1]),
    ]
    uses = [
        use("pinned", 0, slurm_job_id="11"),
        use("pinned", 1, slurm_job_id="sABC", peak_mem_mib=9000.0),
        use("pinned", 0, slurm_job_id="sABC", peak_mem_mib=300.0),
        use("partly", 2, slurm_job_id="half"),
        use("partly", 0, slurm_job_id="next-door"),
        use("spare", 0, mig_slice="1", pod_uid="uid-6"),
        use("mig", 0, mig_slice="1", pod_uid="uid-1"),
        use("mig", 0, mig_slice="5", pod_uid="uid-2"),
        use("mig", 0, mig_slice="6", pod_uid="uid-3"),
    ]
    samples = [
        *readings("pinned", 0, 0.0),
        *readings("pinned", 1, 90.0, mem_used_mib=9000.0),
        *readings("partly", 0, 99.0),
        *readings("partly", 1, 0.0),
        *readings("partly", 2, 60.0),
        *readings("mig", 0, None),
        *readings("mig", 0, 90.0, mig_slice="1"),
        *readings("mig", 0, 0.0, mig_slice="5"),
        *readings("mig", 0, None, mig_slice="6"),
        *readings("spare", 0, 90.0, mig_slice="1"),
        *readings("sampled", 0, 90.0),
        *readings("watched", 0, 90.0),
    ]
    scenario.store("agent", attempt_records=attempts, gpu_uses=uses, samples=samples)
    own = {"first": 90.0, "second": 0.0, "outranked": 0.0, "homeless": 0.0}
    scenario.store(
        "wandb",
        samples=[row for run, util in own.items() for row in readings(f"wandb:{run}", 0, util)],
    )
    late = [
        {**row, "ts": row["ts"].replace(second=20)}
        for row in readings("split", 0, None, power_w=9.0)
    ]
    scenario.store("dcgm", samples=readings("split", 0, None, mem_used_mib=500.0) + late)
    scenario.store("dcgm", samples=readings("split", 0, 90.0))
    scenario.build()
    return scenario


@pytest.mark.parametrize(
    ("run_id", "minutes"),
    [
        ("lazy", {("held_idle", "measured"): 60}),
        ("busy", {("no_waste_found", "measured"): 60}),
        ("half", {("no_waste_found", "measured"): 60, ("unused_gpu", "estimated"): 60}),
        ("big", {("no_waste_found", "measured"): 30}),
        ("small", {("held_idle", "measured"): 15}),
        ("dark", {("no_telemetry", "measured"): 15}),
        ("web", {("no_telemetry", "measured"): 115}),
        ("idle-mean", {("low_job_mean", "estimated"): 60}),
        ("low-mean", {("low_job_mean", "estimated"): 48, ("no_waste_found", "estimated"): 12}),
        ("good-mean", {("no_waste_found", "estimated"): 60}),
        ("brief-mean", {("no_waste_found", "estimated"): 10}),
        ("each-mean", {("unused_gpu", "estimated"): 60, ("no_waste_found", "estimated"): 60}),
        ("sampled-mean", {("no_waste_found", "measured"): 60}),
        ("homeless", {("held_idle", "estimated"): 60}),
        ("command", {("no_telemetry", "measured"): 60}),
        ("its-tracker", {}),
        ("plain-job", {("gpu_oom", "estimated"): 60}),
        ("cpu-only", {}),
        ("neighbour", {("no_telemetry", "measured"): 40}),
    ],
)
def test_a_run_is_judged_by_the_best_evidence_of_its_own(fleet, run_id, minutes):
    assert fleet.minutes("reason, confidence", f"run_id = '{run_id}'") == minutes


def test_trackers_speak_for_their_allocation_where_it_has_no_samples(fleet):
    assert fleet.minutes(where="run_id = 'wrapper'") == {
        "no_waste_found": 60,
        "unused_gpu": 59,
        "no_telemetry": 1,
    }
    assert fleet.minutes(where="run_id = 'watched'") == {"no_waste_found": 60}
    assert fleet.value(
        "select sampled_gpu_hours * 60 from daily_coverage where host = 'unsampled'"
    ) == pytest.approx(119)


def test_the_part_of_a_card_that_is_in_no_mig_slice_is_unallocated(fleet):
    assert fleet.minutes(where="host = 'spare' and day = '2026-03-02'") == {
        "no_waste_found": 15,
        "unallocated": 45,
    }


def test_a_recorded_command_is_listed_even_with_no_gpu(fleet):
    assert fleet.rows("select run_id, gpu_hours from runs where gpu_count = 0") == [
        ("no-driver", 0)
    ]


def test_a_stand_in_for_a_trackers_readings_is_no_host(fleet):
    assert fleet.value("select count(*) from ledger where host like 'wandb%'") == 0
    assert fleet.rows("select run_id from runs where allocation_key is not null order by 1") == [
        ("first",),
        ("its-tracker",),
        ("no-metrics",),
        ("outranked",),
        ("second",),
    ]


def test_a_run_shows_its_peak_memory_and_mean_utilisation(fleet):
    assert fleet.rows(
        "select mean_util_pct, peak_gpu_memory_mib from runs "
        "where run_id in ('busy', 'command', 'each-mean') order by run_id"
    ) == [(90, 9000), (None, None), (45, None)]


def test_answers_that_hold_one_metric_each_complete_each_other(fleet):
    assert fleet.value("select count(*) from samples where util_pct + mem_used_mib = 590") == 60
    assert fleet.minutes(where="host = 'split'")["no_waste_found"] == 60
