"""Verdicts that need several sources at once. Each case has a host of its own, in one build."""

import json
from datetime import UTC

import pytest

from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.explanation.runs import explain_runs
from gpuledger.reports.queries.explanation import read_attempts
from support.scenario import DAY, Scenario, iso, moment

A100 = {"gpu_model": "NVIDIA A100-SXM4-80GB", "mem_total_mib": 81_920}
FINE = "no_waste_found"
MONTH_END = 29 * DAY


def steps(start, end, first=0):
    return "".join(
        f"{iso(minute)} INFO step {first + 10 * (minute - start)} loss 1.5\n"
        for minute in range(start + 5, end + 1, 5)
    )


def tracker(scenario, run_id, host, readings, delay_s=0, **metadata):
    """`readings` are each minute's metrics."""
    folder = f"wandb/run-20260302_000000-{run_id}/files"
    facts = {"startedAt": iso(0), "host": host, "program": f"{run_id}.py", "exitcode": 0}
    scenario.write(f"{folder}/wandb-metadata.json", json.dumps(facts | metadata))
    lines = [
        {"_timestamp": moment(minute).replace(tzinfo=UTC).timestamp() + delay_s}
        | {f"system.gpu.{key}": value for key, value in metrics.items()}
        for minute, metrics in enumerate(readings, 1)
    ]
    scenario.write(f"{folder}/system.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


def hangs(scenario):
    def case(name, working, waiting, model=A100):
        scenario.run(name, 0, 120, host=name)
        scenario.samples(0, 60, 97, host=name, **working, **model)
        scenario.samples(60, 120, 100, host=name, **waiting, **model)

    a6000 = {"gpu_model": "NVIDIA RTX A6000"}
    case("bandwidth", {"mem_bandwidth_pct": 50}, {"mem_bandwidth_pct": 0})
    case("traffic", {"power_w": 350}, {"power_w": 70, "mem_bandwidth_pct": 20})
    case("no-sensor", *[{"power_w": 380, "mem_bandwidth_pct": 0}] * 2)
    case("own-power", {"power_w": 280}, {"power_w": 98}, a6000)
    case("light-work", {"power_w": 130}, {"power_w": 98}, a6000)
    case("stepping", {"power_w": 350}, {"power_w": 70})
    scenario.write("stepping.log", steps(0, 120))
    scenario.run("silent", 0, 180, "timeout", host="silent")
    scenario.samples(0, 180, 100, host="silent")
    scenario.write("silent.log", steps(0, 60))

    scenario.run("smi", 0, 60, host="node3")
    log = [f"{iso(minute)}, 0, 100 %, {40 * (minute < 45)} %\n" for minute in range(60)]
    header = "timestamp, index, utilization.gpu [%], utilization.memory [%]\n"
    scenario.write("node3.csv", header + "".join(log))
    scenario.run("dcgm", 0, 60, host="dcgm")
    second = moment(0).replace(tzinfo=UTC).timestamp()
    series = [
        {
            "metric": {"__name__": f"DCGM_FI_DEV_{name}", "Hostname": "dcgm", "gpu": "0"},
            "values": [[second + 60 * minute, str(value(minute))] for minute in range(60)],
        }
        for name, value in (("GPU_UTIL", lambda _: 100), ("MEM_COPY_UTIL", lambda m: 40 * (m < 45)))
    ]
    answer = {"status": "success", "data": {"resultType": "matrix", "result": series}}
    scenario.write("dcgm.json", json.dumps(answer))
    readings = [{"0.gpu": 100, "0.memory": 40 * (minute < 45)} for minute in range(1, 61)]
    tracker(scenario, "wandb", "wandb", readings)


def sparse_readings(scenario):
    for name, pause_w in (("between-batches", 300), ("paused", 60)):
        scenario.run(name, 0, 120, host=name)
        for start, end, util in ((0, 60, 95), (60, 75, 0), (75, 120, 95)):
            power_w = 300 if util else pause_w
            scenario.samples(start, end, util, host=name, every=15, power_w=power_w)
    for start in (600, 960, 1400):
        scenario.run(f"zone{start}", start, start + 90, host="zone")
        scenario.samples(start - 60, start + 120, 0, host="zone", every=5)
        scenario.samples(start + 120, start + 210, 95, host="zone", every=5)


def gpu_counts(scenario):
    for name, util, mib in (("thin", 10, 4000), ("full", 10, 70_000), ("brisk", 60, 4000)):
        scenario.run(name, 0, 60, host=name, gpu_indices="0 1 2 3", team=name)
        scenario.samples(0, 60, util, range(4), name, mem_used_mib=mib, **A100)
    scenario.run("notebook", 0, 100, "cancelled", "notebook", gpu_indices="0 1", kind="interactive")
    scenario.samples(0, 20, 80, host="notebook")
    scenario.samples(20, 100, 0, host="notebook")
    scenario.samples(0, 100, 0, [1], "notebook")


def trackers(scenario):
    one_of_two = [{"0.gpu": 90, "process.0.gpu": 90, "1.gpu": 0}] * 60
    tracker(scenario, "guest", "borrowed", one_of_two)
    tracker(scenario, "owner", "ours", one_of_two)
    tracker(scenario, "given", "node7", one_of_two, slurm={"job_id": "1", "gpus_on_node": "2"})
    for rank in range(8):
        readings = [{f"{gpu}.gpu": 90 for gpu in range(8)} | {f"process.{rank}.gpu": 90}] * 60
        tracker(scenario, f"rank{rank}", "together", readings, delay_s=rank)
    for rank in range(2):
        readings = [{"0.gpu": 90, "1.gpu": 90, f"process.{rank}.gpu": 90}] * 60
        tracker(
            scenario, f"task{rank}", "node8", readings, slurm={"job_id": "2", "gpus_on_node": "2"}
        )


def losses(scenario):
    scenario.run("dead", 0, 300, "failed", host="dead")
    scenario.samples(0, 120, 95, host="dead")
    scenario.samples(120, 300, 0, host="dead")
    later = MONTH_END + 10 * DAY
    scenario.run("march", MONTH_END, MONTH_END + 300, "preempted", "march", experiment="long")
    scenario.write("march.log", steps(MONTH_END, MONTH_END + 300))
    scenario.run("april", later, later + 60, host="march", experiment="long")
    resume = f"{iso(later)} INFO Resuming from checkpoint out/checkpoint-1000\n"
    scenario.write("april.log", resume + steps(later, later + 60, first=1000))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("verdicts"))
    scenario.settings(
        '[[rate_card]]\nhosts = ["ours"]\nper_gpu_hour = 1\n[[rate_card]]\nper_gpu_hour = 1\n'
    )
    for cases in (hangs, sparse_readings, gpu_counts, trackers, losses):
        cases(scenario)
    return scenario.analyze()


@pytest.mark.parametrize(
    ("run_id", "minutes"),
    [
        ("bandwidth", {FINE: 60, "hung": 60}),
        ("smi", {FINE: 45, "hung": 15}),
        ("dcgm", {FINE: 45, "hung": 15}),
        ("wandb", {FINE: 45, "hung": 15}),
        ("traffic", {FINE: 120}),
        ("no-sensor", {FINE: 120}),
        ("own-power", {FINE: 60, "hung": 60}),
        ("light-work", {FINE: 120}),
        ("stepping", {FINE: 120}),
        ("silent", {FINE: 60, "hung": 120}),
        ("between-batches", {FINE: 120}),
        ("paused", {FINE: 105, "held_idle": 15}),
        ("thin", {FINE: 60, "too_many_gpus": 180}),
        ("full", {FINE: 24, "stalled": 216}),
        ("brisk", {FINE: 240}),
        ("notebook", {FINE: 20, "unused_gpu": 20, "held_idle": 160}),
        ("given", {FINE: 60, "unused_gpu": 60}),
        ("rank0", {FINE: 60}),
        ("dead", {FINE: 60, "crash": 60, "held_idle": 180}),
        ("march", {"no_telemetry": 100, "preemption": 200}),
    ],
)
def test_each_run_gets_the_verdict_that_its_evidence_supports(fleet, run_id, minutes):
    assert fleet.minutes(where=f"run_id = '{run_id}'") == minutes


def test_gpus_that_a_tracker_saw_in_passing_are_booked_only_if_they_are_ours(fleet):
    assert fleet.minutes("host", "host in ('borrowed', 'ours')") == {"borrowed": 60, "ours": 120}


def test_the_trackers_of_one_slurm_job_hold_its_gpus_once(fleet):
    assert fleet.minutes(where="host = 'node8'") == {FINE: 120}


def test_only_the_host_in_another_time_zone_is_warned_of(fleet):
    ((host, message),) = fleet.rows("select subject, message from notices where kind = 'time_zone'")
    assert host == "zone"
    assert "2 h earlier" in message


def test_a_thin_run_is_told_how_many_gpus_it_needs(fleet):
    ((kind, fix),) = fleet.rows("select kind, fix from recommendations where team = 'thin'")
    assert kind == "right_size"
    assert "Run it on 1 GPU," in fix


def test_explain_gives_the_evidence_for_lost_work(fleet):
    with open_warehouse(fleet.home) as warehouse:
        lines = explain_runs(warehouse, read_attempts(warehouse, "march", None))
    text = " ".join(" ".join(lines).split())
    assert "progress ---" in text
    assert "(basis: resume) It reached step 3,000. Run april later resumed from step 1,000." in text
