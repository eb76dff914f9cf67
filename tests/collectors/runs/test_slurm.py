import base64
import gzip
import json
import os
import sys
from datetime import UTC, datetime

import pytest

from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.stored.clusters import UNREAD_REQUESTS
from gpuledger.models.stored.progress import TRAININGS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS
from support import live_replies
from support.manual import ROOT
from support.scenario import DAY, Scenario, moment
from support.stored_rows import stored

SACCT = [sys.executable, "-IS", str(ROOT / "tests" / "support" / "stand_in_sacct.py")]


def epoch(minute):
    return int(moment(minute).replace(tzinfo=UTC).timestamp())


def jobstats(**utils_by_host):
    nodes = {
        host: {"gpu_utilization": utils, "gpu_used_memory": dict.fromkeys(utils, 3 << 30)}
        for host, utils in utils_by_host.items()
    }
    return "JS1:" + base64.b64encode(gzip.compress(json.dumps({"nodes": nodes}).encode())).decode()


def usage(util, memory="8G"):
    return {"TRESUsageInTot": f"cpu=00:01:00,gres/gpumem={memory},gres/gpuutil={util},mem=1G"}


@pytest.fixture(scope="module")
def summaries(tmp_path_factory):
    case = Scenario(tmp_path_factory.mktemp("summaries"))
    steps = {
        "summed": (4, "a", [("batch", 100, usage(240, "40G"))]),
        "in_turn": (1, "a", [("batch", 100, usage(0, 0)), (0, 50, usage(80)), (1, 25, usage(40))]),
        "zero_on_a_measured_node": (1, "a", [("batch", 100, usage(0, 0))]),
        "zero_elsewhere": (1, "b", [("batch", 100, usage(0, 0))]),
        "zero_with_memory": (1, "b", [("batch", 100, usage(0))]),
        "step_not_measured": (1, "a", [("batch", 100, usage(0)), (0, 90, {})]),
        "never_set": (1, "a", [("batch", 100, usage("16384P"))]),
    }
    for job_id, (gpus, node, its_steps) in steps.items():
        case.job(job_id, 0, 100, gpus=gpus, nodes=node)
        for name, minutes, cells in its_steps:
            case.job(f"{job_id}.{name}", 0, minutes, gpus=gpus, nodes=node, **cells)
    case.job("other_partition", 0, 100, nodes="f", Partition="old", **usage(0, 0))
    case.job("mig", 0, 100, nodes="a", AllocTRES="gres/gpu:1g.10gb=1,gres/gpu=1")
    case.job("mig.batch", 0, 100, nodes="a", **usage(0))
    uneven = jobstats(c1={"0": 90, "5": 0, "6": 60}, c2={"3": 10})
    case.job("jobstats", 0, 100, gpus=4, nodes="c[1-2]", AdminComment=uneven)
    case.job("gpu_missing", 0, 100, gpus=2, nodes="d", AdminComment=jobstats(d={"0": 1}))
    case.job("short", 0, 1, AdminComment="JS1:Short")
    case.job("damaged", 0, 100, AdminComment=uneven[:40])
    case.job("request", 0, 60, gpus=2, nodes="e[1-2]", ReqTRES="cpu=1,gres/gpu=1")
    case.ingest()
    return case


@pytest.mark.parametrize(
    ("job_id", "util_pct", "memory_mib"),
    [
        ("summed", 60, 10240),
        ("in_turn", 50, 8192),
        ("zero_on_a_measured_node", 0, None),
        ("zero_elsewhere", 0, None),
        ("other_partition", None, None),
        ("zero_with_memory", 0, 8192),
        ("step_not_measured", None, None),
        ("never_set", None, None),
        ("mig", None, None),
        ("gpu_missing", None, 3072),
        ("short", None, None),
        ("damaged", None, None),
    ],
)
def test_a_summary_is_for_one_gpu_or_unknown(summaries, job_id, util_pct, memory_mib):
    columns, where = "mean_util_pct, peak_gpu_mem_mib", f"where run_id = '{job_id}'"
    assert stored(summaries, ATTEMPT_RECORDS, columns, where) == [(util_pct, memory_mib)]


def test_jobstats_spreads_the_gpus_but_its_device_minors_are_no_indices(summaries):
    columns = "host, gpu_count, gpu_indices, gpu_mean_util_pcts, mean_util_pct"
    assert stored(summaries, ATTEMPT_RECORDS, columns, "where run_id = 'jobstats'") == [
        ("c1", 3, None, [90, 0, 60], 50),
        ("c2", 1, None, [10], 10),
    ]
    assert summaries.messages.has("1 jobs have a damaged Jobstats summary")


def test_the_allocation_counts_and_not_the_request(summaries):
    assert stored(summaries, ATTEMPT_RECORDS, "gpu_count", "where run_id = 'request'") == [
        (1,),
        (1,),
    ]


def test_real_json_of_two_versions(scenario, samples):
    scenario.ingest(samples / "telemetry" / "sacct-json-sarc")
    columns = 'run_id, "user", team, outcome, gpu_count, round(recorded_gpu_hours, 2)'
    assert scenario.model(
        "stg_attempts", f"{columns}, epoch_ms(start_ms)", "where gpu_count > 0 order by 1"
    ) == [
        ("4", "masterkohga", "mila", "running", 2, 2 * 6 * 24, datetime(2021, 2, 19, 9, 0, 9)),
        (
            *("55978384", "purah", "rrg-bengioy-ad_gpu", "requeued", 1, 26.21),
            datetime(2023, 1, 9, 14, 37, 3),
        ),
    ]


def json_job(job_id, number, **fields):
    gpus = [{"type": "gres", "name": name, "count": 2} for name in ("gpu", "gpu:a100")]
    times = {"submission": epoch(-5), "start": epoch(0), "end": epoch(60), "elapsed": 3600}
    return {
        "allocation_nodes": 1,
        "association": {"user": "ana"},
        "job_id": job_id,
        "nodes": "n1",
        "time": {name: number(value) for name, value in times.items()},
        "state": {"current": ["FAILED"]},
        "exit_code": {"return_code": number(1)},
        "tres": {"allocated": gpus, "requested": []},
        **fields,
    }


@pytest.mark.parametrize(
    "number", [int, float, lambda n: {"set": True, "infinite": False, "number": n}]
)
def test_json_arrays_parts_steps_and_summaries(scenario, number):
    total = [{"type": "gres", "name": "gpuutil", "count": 150}]
    step = {
        "step": {"id": "11.0"},
        "state": ["OUT_OF_MEMORY"],
        "time": {"elapsed": 3600},
        "tres": {"requested": {"total": total}},
    }
    first = json_job(11, number, array={"job_id": 10, "task_id": number(0)}, steps=[step])
    second = json_job(
        21,
        number,
        het={"job_id": 20, "job_offset": number(1)},
        sluid="s5K1KKYAYG5D00",
        comment={"administrator": jobstats(n1={"0": 10, "1": 30})},
    )
    answers = [json.dumps({"jobs": [job], "errors": []}, indent=2) for job in (first, second)]
    scenario.write("jobs", "\ufeffsacct: warning: old\r\n" + "\r\n".join(answers))
    scenario.ingest()
    columns = "run_id, raw_id, sluid, outcome, exit_code, gpu_count, mean_util_pct, submitted_at"
    assert stored(scenario, ATTEMPT_RECORDS, columns) == [
        ("10_0", "11", None, "host_oom", "1:0", 2, 75, moment(-5)),
        ("20+1", "21", "s5K1KKYAYG5D00", "failed", "1:0", 2, 20, moment(-5)),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (json.dumps({"jobs": [json_job(1, int)]})[:-9], "cut short"),
        (json.dumps({"jobs": [json_job(1, int), 7]}), "job 2: it has no job_id"),
        (json.dumps({"jobs": [json_job(1, int, nodes="n[3-1]")]}), "job 1, column NodeList"),
        (json.dumps({"meta": {"slurm": {}}, "jobs": [], "errors": [{}]}), "reported errors"),
    ],
)
def test_bad_json_is_refused(scenario, text, complaint):
    scenario.write("jobs.json", text)
    with pytest.raises(GpuledgerError, match=complaint):
        scenario.ingest()


def job(job_id, start, end, state="COMPLETED", **cells):
    return {
        "JobID": str(job_id),
        "JobIDRaw": str(job_id),
        "SLUID": f"s{job_id}",
        "Cluster": "c",
        "User": f"user{job_id}",
        "State": state,
        "Submit": epoch(start),
        "Start": epoch(start),
        "End": None if state == "RUNNING" else epoch(end),
        "ElapsedRaw": (end - start) * 60,
        "AllocTRES": "gres/gpu=1",
        "NodeList": "node",
        **cells,
    }


def collect(scenario, now, jobs, before=(), has_sluid=True, down_after=9 * DAY, more=""):
    database = {"jobs": jobs, "has_sluid": has_sluid, "down_after": epoch(down_after)}
    command = [*before, *SACCT, str(scenario.write("the database", json.dumps(database)))]
    scenario.settings(
        f'[sources.hpc]\ntype = "slurm"\ncommand = {json.dumps(command)}\n'
        f"history_days = 3\nchunk_days = 1\n{more}"
    )
    scenario.collect("hpc", moment(now))


def windows(scenario):
    columns = "min(started_at), max(ended_at), sum(epoch(ended_at - started_at)) / 60"
    return stored(scenario, SCHEDULER_WINDOWS, columns)[0]


def test_pulls_overlap_safely_and_update_running_jobs(scenario):
    done = [job(1, 60, 120, "PREEMPTED", JobName="a|b\n2|c"), job(1, 200, DAY + 200)]
    running = [job(2, DAY + 300, 2 * DAY, "RUNNING"), job(3, 2 * DAY - 180, 2 * DAY, "RUNNING")]
    collect(scenario, 2 * DAY, done + running)
    # The end of job 3 reaches the database hours late.
    ended = [job(2, DAY + 300, 2 * DAY + 300, "FAILED"), job(3, 2 * DAY - 180, 2 * DAY - 120)]
    collect(scenario, 3 * DAY, done + ended)
    collect(scenario, 3 * DAY + 60, done + ended)
    assert scenario.model(
        "stg_attempts", "run_id, outcome, recorded_gpu_hours", "order by start_ms"
    ) == [
        ("1", "preempted", 1),
        ("1", "completed", 24),
        ("2", "failed", 24),
        ("3", "completed", 1),
    ]
    assert windows(scenario) == (moment(60), moment(3 * DAY + 60), 3 * DAY)
    assert stored(scenario, ATTEMPT_RECORDS, "distinct sluid") == [("s1",), ("s2",), ("s3",)]


def test_a_failed_query_covers_nothing_and_is_asked_again(scenario):
    jobs = [job(1, 10, 20), job(2, 30, 40), job(3, DAY + 90, DAY + 99)]
    with pytest.raises(TransientError, match="Connection refused"):
        collect(scenario, 3 * DAY, jobs, has_sluid=False, down_after=DAY)
    assert windows(scenario) == (moment(10), moment(DAY), DAY - 10)
    collect(scenario, 3 * DAY, jobs, has_sluid=False)
    assert windows(scenario) == (moment(10), moment(3 * DAY), 3 * DAY - 10)
    assert stored(scenario, ATTEMPT_RECORDS, "run_id") == [("1",), ("2",), ("3",)]


@pytest.mark.parametrize(
    ("cells", "warning"),
    [({"User": "ana"}, "only one user"), ({"AllocTRES": "cpu=1"}, "has a GPU")],
)
def test_a_partial_view_of_the_cluster_covers_nothing(scenario, cells, warning):
    collect(scenario, DAY, [job(1, 10, 20, **cells), job(2, 30, 40, **cells)])
    assert windows(scenario) == (None, None, None)
    assert scenario.messages.has(warning)


def test_when_sight_widens_the_history_is_read_again(scenario):
    """A coordinator of one account becomes an operator, and then loses that right."""
    own = [job(1, 10, 20, Account="nlp"), job(2, DAY, DAY + 10, Account="nlp")]
    hidden = [job(3, 20, DAY, Account="art"), job(4, 2 * DAY, 2 * DAY + 30, Account="art")]
    collect(scenario, 2 * DAY, own)
    assert windows(scenario) == (None, None, None)
    collect(scenario, 2 * DAY + 60, own + hidden)
    assert stored(scenario, ATTEMPT_RECORDS, "count(distinct run_id)") == [(4,)]
    collect(scenario, 3 * DAY, own)
    assert windows(scenario)[:2] == (moment(10), moment(2 * DAY + 60))


def test_jobs_from_before_gpus_were_counted_may_hold_some(scenario):
    uncounted = [job(1, 10, 20, AllocTRES="cpu=1"), job(2, 30, 90, AllocTRES="cpu=1")]
    collect(scenario, DAY, [*uncounted, job(3, 60, 70)])
    assert windows(scenario)[:2] == (moment(60), moment(DAY))
    assert stored(scenario, UNREAD_REQUESTS, "run_id, ended_at") == [("2", moment(90))]


def test_a_runaway_job_is_asked_for_until_it_is_mended(scenario):
    collect(scenario, 2 * DAY, [job(1, 0, 2 * DAY, "RUNNING", TimelimitRaw=60), job(2, 5, 9)])
    collect(scenario, 3 * DAY, [job(1, 0, 0), job(2, 5, 9)])
    attempt = scenario.model("stg_attempts", "outcome, recorded_gpu_hours", "where run_id = '1'")
    assert attempt == [("completed", 0)]


def test_records_that_arrive_after_an_outage_are_not_missed(scenario):
    jobs = [job(1, 10, 20), job(2, 30, 40)]
    collect(scenario, 60, jobs)
    with pytest.raises(TransientError):
        collect(scenario, 300, jobs, down_after=100)
    collect(scenario, 600, jobs)
    collect(scenario, 615, [*jobs, job(3, 200, 210)])
    assert stored(scenario, ATTEMPT_RECORDS, "count(distinct run_id)") == [(3,)]


def test_logs_are_found_by_slurms_paths_the_patterns_or_the_job_id(scenario):
    # By job: the path that Slurm recorded, the file, and the minute in which it was last written.
    logs = {
        "1": ("", "slurm-1.out", 20),
        "2": ("", "logs/train-2.err", 20),
        "3_7": ("%x/%A_%2a.txt", "a[b]/3_07.txt", 20),
        "4": ("", "elsewhere/user4/4/rank0", 20),
        "5": ("same.txt", "same.txt", 20),
        "6": ("overwritten.txt", "overwritten.txt", 50),
        "7": ("", "slurm-7.out", -DAY),
    }
    for _, name, minute in logs.values():
        path = scenario.write(name, "torch.OutOfMemoryError: CUDA out of memory.\n")
        os.utime(path, (epoch(minute), epoch(minute)))
    os.mkfifo(scenario.folder / "slurm-8.out")
    cells = {"WorkDir": str(scenario.folder), "JobName": "a[b]"}
    jobs = [
        job(job_id, 10, 20, "FAILED", StdOut=path, JobIDRaw=job_id.replace("_", ""), **cells)
        for job_id, (path, *_) in {**logs, "8": ("",)}.items()
    ]
    for now in (60, 70):
        collect(scenario, now, jobs, more='logs = ["elsewhere/%u/%j/*"]')
    assert stored(scenario, TRAININGS, "run_ids[1], ending") == [
        (job_id, "gpu_oom") for job_id in ("1", "2", "3_7", "4", "5")
    ]
    assert scenario.messages.has("no readable log for 3 of its GPU jobs")


@pytest.mark.parametrize(
    ("before", "complaint"),
    [
        (["env", "-u", "SLURM_TIME_FORMAT"], "printed local times"),
        (["no such sacct"], "cannot run no such sacct"),
        (["true"], "did not print sacct's header"),
    ],
)
def test_a_wrong_command_is_explained(scenario, before, complaint):
    with pytest.raises(GpuledgerError, match=complaint):
        collect(scenario, DAY, [job(1, 10, 20)], before)


def test_a_figure_per_task_is_multiplied_by_the_tasks(scenario):
    scenario.job(1, 0, 60, gpus=4)
    scenario.job("1.0", 0, 60, gpus=4, TRESUsageInAve="gres/gpuutil=60", NTasks=2)
    scenario.ingest()
    assert stored(scenario, ATTEMPT_RECORDS, "mean_util_pct") == [(30,)]


def test_spoilt_replies_are_refused_or_read(scenario):
    live_replies.pull_spoilt(scenario, live_replies.slurm)


@pytest.mark.parametrize(
    ("ending", "complaint"), [(b"", "was cut short"), (b"\n", "line 4: it has 14 cells")]
)
def test_half_a_job_is_not_passed_over(scenario, ending, complaint):
    replies = live_replies.slurm(scenario, None)
    replies["jobs"] = replies["jobs"].as_bytes().rsplit(b"\x1f", 8)[0] + ending
    live_replies.assert_refused_whole(scenario, complaint)


@pytest.mark.parametrize(("raw_id", "asked_again"), [("2", ["2"]), ("", []), ("2 x", [])])
def test_only_numbers_reach_the_next_command_line(scenario, raw_id, asked_again):
    replies = live_replies.slurm(scenario, None)
    replies["jobs"].tree[2][1] = raw_id
    replies["jobs"] = replies["jobs"].as_bytes()
    assert live_replies.first_batch(scenario).cursor["running"] == asked_again


def test_steps_show_how_a_job_ended(scenario):
    oom = "OUT_OF_MEMORY"
    cases = {
        "echo_after_a_crash": ("COMPLETED", [(0, 99, "FAILED")], "failed"),
        "echo_after_an_oom": ("COMPLETED", [(0, 99, oom)], "host_oom"),
        "retried": ("COMPLETED", [(0, 60, "FAILED"), (60, 100, "COMPLETED")], "completed"),
        "short_last_step": ("COMPLETED", [(0, 98, "COMPLETED"), (98, 100, "FAILED")], "completed"),
        "monitor": ("COMPLETED", [(0, 100, "CANCELLED")], "completed"),
        "late_oom": ("FAILED", [(0, 90, "COMPLETED"), (90, 99, oom)], "host_oom"),
        "survived_oom": ("FAILED", [(0, 5, oom), (5, 100, "FAILED")], "failed"),
    }
    for job_id, (state, steps, _) in cases.items():
        scenario.job(job_id, 0, 100, state)
        for number, step in enumerate(steps):
            scenario.job(f"{job_id}.{number}", *step)
    scenario.job("ctrl_c", 0, 100, "FAILED", ExitCode="130:0")
    scenario.ingest()
    assert dict(stored(scenario, ATTEMPT_RECORDS, "run_id, outcome")) == {
        "ctrl_c": "cancelled",
        **{job_id: outcome for job_id, (*_, outcome) in cases.items()},
    }
