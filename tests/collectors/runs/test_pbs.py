from datetime import UTC

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.clusters import UNREAD_REQUESTS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS, SCHEDULER_WINDOWS
from support.scenario import DAY, moment
from support.stored_rows import stored


def epoch(minute):
    return int(moment(minute).replace(tzinfo=UTC).timestamp())


def record(job, start=0, end=60, status=0, kind="E", **fields):
    fields = {
        **{"user": f"user{job}", "group": "staff", "project": "_pbs_project_default"},
        **{"jobname": "train", "queue": "gpu", "start": epoch(start), "exec_host": "n1/0*8"},
        **{"exec_vnode": "(n1:ncpus=8:ngpus=1)", "Resource_List.walltime": "02:00:00"},
        **({} if kind == "S" else {"end": epoch(end), "Exit_status": status}),
        "resources_used.walltime": f"{(end - start) // 60:02}:{(end - start) % 60:02}:00",
        **fields,
    }
    message = " ".join(f"{key}={value}" for key, value in fields.items() if value is not None)
    return f"03/02/2026 09:00:00;{kind};{job}.head.example.org;{message}\n"


def load(scenario, *records):
    scenario.write(
        "20260302", "03/02/2026 00:00:01;L;license;floating license hour:0\n" + "".join(records)
    )
    scenario.ingest()


def test_outcomes(scenario):
    torque = {"exec_vnode": None, "exec_gpus": "n1-gpu/0"}
    cases = [
        ({}, "completed"),
        ({"status": 1}, "failed"),
        ({"status": 271}, "cancelled"),
        ({"status": 271, "end": 121}, "timeout"),
        ({"status": -29}, "timeout"),
        ({"status": -27}, "host_oom"),
        ({"status": -11, "kind": "R"}, "requeued"),
        ({"status": -14, "kind": "R"}, "node_failure"),
        ({"status": -11, **torque}, "timeout"),
        ({"kind": "S"}, "running"),
    ]
    load(scenario, record(0, kind="S"), *(record(n, **case) for n, (case, _) in enumerate(cases)))
    assert stored(scenario, ATTEMPT_RECORDS, "raw_id, outcome") == [
        (str(number), outcome) for number, (_, outcome) in enumerate(cases)
    ]


def test_gpus_by_host_and_owners(scenario):
    chunks = "(a[0]:ngpus=1+a[1]:ngpus=2)+(b:ncpus=1)+(c:ngpus=4)"
    load(
        scenario,
        record(1, exec_host="a/0*4+b/0+c/0*8", exec_vnode=chunks, account='"big lab"'),
        record(2, exec_vnode=None, exec_gpus="n1-gpu/0+n1-gpu/2-3", project="vision"),
        record("3[1]", exec_vnode="(n1:ncpus=8)", **{"Resource_List.ngpus": 2}),
        record("3[]", **{"Resource_List.ngpus": 2}),
        record(4, exec_vnode=None, **{"Resource_List.nodes": "1:ppn=8:gpus=2"}),
        record(5, exec_vnode="(n1:ncpus=8)"),
    )
    assert stored(scenario, ATTEMPT_RECORDS, "raw_id, cluster, team, host, gpu_count") == [
        ("1", "head", "big lab", "a", 3),
        ("1", "head", "big lab", "c", 4),
        ("2", "head", "vision", "n1", 3),
        ("3[1]", "head", "staff", "n1", 2),
    ]
    assert stored(scenario, UNREAD_REQUESTS, "run_id, host") == [("4.head.example.org", "n1")]
    assert scenario.messages.has("the GPUs of 1 jobs could not be read")


def test_a_log_covers_time_only_where_no_job_could_have_spanned_it(scenario):
    too_short = [record(1, 0, 10), record(2, 0, 100)]
    after_a_gap = [record(3, 2 * DAY, 2 * DAY, kind="S"), record(3, 2 * DAY, 2 * DAY + 100)]
    load(scenario, *too_short, *after_a_gap, record(4, 2 * DAY + 100, 2 * DAY + 200))
    assert stored(scenario, SCHEDULER_WINDOWS, "started_at, ended_at") == [
        (moment(2 * DAY), moment(2 * DAY + 200))
    ]


def test_a_cut_record_is_refused_unless_it_is_the_last(scenario):
    with pytest.raises(GpuledgerError, match="line 2: its end record has no end"):
        load(scenario, record(1)[:150] + "\n", record(2))
    load(scenario, record(2), record(1)[:150])
    assert stored(scenario, ATTEMPT_RECORDS, "raw_id") == [("2",)]
    assert scenario.messages.has("torn last line")
