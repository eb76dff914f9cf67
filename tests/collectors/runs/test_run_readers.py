from datetime import datetime

import pytest

from gpuledger.collectors.node.failure_signatures import find_signature
from gpuledger.collectors.runs.slurm_values import expand_nodes, parse_duration_seconds, parse_gpus
from gpuledger.models.errors import GpuledgerError

FIELDS = "JobID|JobIDRaw|User|State|Start|End|Elapsed|AllocTRES|NodeList|JobName"
ROW = "{}|{}|ana|{}|2026-03-02T00:00:00|2026-03-02T02:00:00|02:00:00|gres/gpu=2|n1|train\n"
HOURS = "recorded_gpu_hours"
OOM = "[rank0]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"


@pytest.mark.parametrize(
    ("resources", "count", "share"),
    [
        ("gres/gpu:a100=1", 1, 1),
        ("billing=8,gres/gpu:a100=1,gres/gpu=1,gres/gpumem=40G,gres/gpuutil=93", 1, 1),
        ("gres/gpu:a100=2,gres/gpu:v100=1", 3, 1),
        ("gres/gpu:nvidia_h200_nvl_4g.71gb=1", 1, 4 / 7),
        ("gres/gpu:1g.6gb=1", 1, 1 / 4),
        ("gpu:tesla:4", 4, 1),
        ("cpu=4,mem=1G", 0, 1),
    ],
)
def test_typed_gpus_count_once(resources, count, share):
    assert (parse_gpus(resources).count, parse_gpus(resources).share) == (count, share)


def test_node_ranges_keep_their_padding():
    assert expand_nodes("n[008-010,12],gpu-2,r[1-2]x[3,4]") == (
        *("n008", "n009", "n010", "n12", "gpu-2"),
        *("r1x3", "r1x4", "r2x3", "r2x4"),
    )


@pytest.mark.parametrize(
    "nodes", ["n[1-99999999999]", "n[1-999][1-999]", "n[3-1]", "n[1-", "node[1-2+"]
)
def test_an_impossible_node_list_is_an_error(nodes):
    with pytest.raises(ValueError, match=r"nodes|range|list"):
        expand_nodes(nodes)


def test_durations():
    texts = ["1-02:03:04", "02:03:04", "03:04", "77", "UNLIMITED"]
    assert [parse_duration_seconds(text) for text in texts] == [93784, 7384, 184, 77, None]


def loaded(scenario, shown, **options):
    scenario.ingest(**options)
    return scenario.model("stg_attempts", shown, "where gpu_count > 0 order by all")


def test_steps_cost_nothing_but_may_show_the_oom(scenario):
    rows = [
        (1, 1, "FAILED"),
        (1.0, 1.0, "OUT_OF_MEMORY"),
        (2, 2, "COMPLETED"),
        (2.0, 2.0, "OUT_OF_MEMORY"),
    ]
    waiting = "3_[1-9]|3|ana|PENDING|Unknown|Unknown|00:00||None assigned|x\n"
    scenario.write("jobs", FIELDS + "\n" + "".join(ROW.format(*row) for row in rows) + waiting)
    assert loaded(scenario, f"run_id, outcome, {HOURS}") == [
        ("1", "host_oom", 4),
        ("2", "host_oom", 4),  # its script exited 0, but its only step failed
    ]


@pytest.mark.parametrize(
    ("text", "columns", "name"),
    [
        (ROW, FIELDS.replace("|", ",").replace("JobName", "JobName%30"), "train"),
        (ROW.replace("\n", "|\n"), FIELDS.replace("|", ","), "train"),
        (f"{FIELDS}|\n" + ROW.replace("\n", "|\n"), None, "train"),
        (f"{FIELDS}\n" + ROW.replace("train", "a|b"), None, "a|b"),
        (f"{FIELDS}\n{ROW}and a second line\n", None, "train"),
        (f"{FIELDS}\n{ROW}{FIELDS}\n{ROW}", None, "train"),
        (f"{FIELDS}\n{ROW}2|2|ana|COMPLETED|2026-03-0", None, "train"),
        (f"{FIELDS}\n{ROW}".replace("2026-03-02T00:00:00", "1772409600"), None, "train"),
    ],
    ids=[
        "no header",
        "no header, -p",
        "-p",
        "bar in name",
        "break in name",
        "appended",
        "torn",
        "epoch",
    ],
)
def test_every_form_of_sacct_output_gives_the_same_job(scenario, text, columns, name):
    scenario.write("jobs.txt", text.replace("{}|{}|ana|{}", "7_1|8|ana|CANCELLED by 5"))
    assert loaded(scenario, f"run_id, name, outcome, {HOURS}", columns=columns) == [
        ("7_1", name, "cancelled", 4)
    ]


def test_a_bad_sacct_cell_is_refused_since_a_missing_job_would_look_idle(scenario):
    scenario.write(
        "jobs.txt",
        f"{FIELDS}\n"
        + ROW.format(1, 1, "FAILED").replace("T02", "T92")
        + ROW.format(2, 2, "FAILED"),
    )
    with pytest.raises(GpuledgerError, match=r"jobs\.txt, line 2, column End"):
        scenario.ingest()


def test_elapsed_time_settles_the_hour_that_clocks_repeat(scenario):
    scenario.write(
        "jobs.txt",
        f"{FIELDS}\n1|1|a|FAILED|2026-10-25T02:30:00|2026-10-25T03:00:00|30:00|gres/gpu=1|n|x\n",
    )
    assert loaded(scenario, f"epoch_ms(start_ms), {HOURS}", timezone="Europe/Oslo") == [
        (datetime(2026, 10, 25, 1, 30), 0.5)
    ]


def test_a_job_that_has_run_for_years_is_cut_short(scenario):
    scenario.job(1, 0, 1_700_000, "RUNNING", TimelimitRaw=60)
    assert loaded(scenario, HOURS) == [(25,)]
    assert scenario.messages.has("long after their time limit")


@pytest.mark.parametrize(
    ("lines", "signature"),
    [
        ([OOM, "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "], "gpu_oom"),
        (["\x1b[31mRuntimeError: CUDA \x1b[0mout of memory."], "gpu_oom"),
        (
            ["XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate"],
            "gpu_oom",
        ),
        ([OOM, "step 10 loss 2.5"], "gpu_oom"),
        ([OOM, "retrying with batch size 4", "step 1 loss 2", OOM], "gpu_oom"),
        (["slurmstepd: error: Detected 1 oom_kill event in StepId=1.batch"], "host_oom"),
        (
            ["*** JOB 1 ON n1 CANCELLED AT 2026-03-02T01:00:00 DUE TO NODE FAILURE ***"],
            "node_failure",
        ),
        ([OOM, "retrying with batch size 4", "step 1 loss 2"], None),
        ([OOM, "step 1 loss 2", "ValueError: loss is nan"], "traceback"),
        (["Killed", "srun: error: task 0: Exited with exit code 137"], "traceback"),
        (
            [
                "grpc RESOURCE_EXHAUSTED: quota",
                "Allocator ran out of memory; this is not a failure",
            ],
            None,
        ),
    ],
)
def test_failure_signatures(lines, signature):
    assert (find_signature(lines) or [None])[0] == signature


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("1.log", "2026-03-02 00:00:01 | INFO | train | starting"),
        ("1.log", '{"event": "start"}'),
        ("slurm-1.out", "timestamp, utilization.gpu [%]\n2026/03/02 00:00:00.000, 0 %"),
    ],
)
def test_a_log_that_opens_like_a_table_is_still_a_log(scenario, name, opening):
    scenario.job(1, 0, 60, "FAILED")
    scenario.write(name, f"{opening}\n{OOM}\n")
    assert loaded(scenario, "outcome") == [("gpu_oom",)]


def test_sacct_output_with_no_header_asks_for_its_columns(scenario):
    with pytest.raises(GpuledgerError, match="--columns"):
        scenario.ingest(
            scenario.write("sacct.log", ROW.format(1, 1, "FAILED").replace("|gres", "|cpu=1,gres"))
        )


def test_an_oom_needs_a_log_that_shows_it_was_fatal(scenario):
    scenario.job(1, 0, 60, "FAILED")
    scenario.job(2, 0, 60, "COMPLETED")
    scenario.job("3_1", 0, 60, "FAILED", JobIDRaw=4)
    scenario.job(5, 0, 60, "FAILED", ExitCode="137:0")
    scenario.run("lost", 0, 60, "unknown", host="desk")
    for name in ("slurm-1.out", "slurm-4.out"):
        scenario.write(name, f"secret-token\n{OOM}\n")
    scenario.write("slurm-2.out", f"{OOM}\nstep 1 loss 2.5\n")
    scenario.write("lost.log", "Traceback (most recent call last):\nKeyError: 'x'\n")
    assert dict(loaded(scenario, "run_id, outcome")) == {
        "1": "gpu_oom",
        "2": "completed",
        "3_1": "gpu_oom",
        "5": "failed",
        "lost": "failed",
    }
    assert not any(b"secret" in content for content in scenario.stored_state().values())


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"outcome": "done"}, "column outcome: 'done' is not one of completed"),
        ({"end": None}, "column ended_at: the empty cell needs a time"),
        ({"gpu_indices": "first"}, "column gpu_indices"),
        ({"gpu_indices": "0 1", "gpu_count": 3}, "column gpu_count"),
        ({"gpu_count": 1.5}, "column gpu_count: '1.5' is not a whole number"),
        ({"kind": "batch"}, "column kind"),
    ],
)
def test_a_bad_run_is_refused(scenario, cells, message):
    scenario.run(**{"run_id": "r", "start": 0, "end": 60, **cells})
    with pytest.raises(GpuledgerError, match=f"runs.csv, line 2, {message}"):
        scenario.ingest()


def test_a_corrected_runs_file_updates_its_runs_and_replace_also_drops_rows(scenario):
    header = "run_id,started_at,ended_at,outcome,gpu_count,team\n"
    row = "{},2026-03-02T00:00Z,2026-03-02T01:00Z,completed,1,{}\n"
    scenario.ingest(
        scenario.write("runs.csv", header + row.format("a", "typo") + row.format("b", "x"))
    )
    scenario.write("runs.csv", header + row.format("a", "vision"))
    assert loaded(scenario, "run_id, team") == [("a", "vision"), ("b", "x")]
    assert loaded(scenario, "run_id, team", mode="replace") == [("a", "vision")]


def test_an_unknown_slurm_state_keeps_its_hours_and_warns(scenario):
    scenario.job(1, 0, 60, "EVAPORATED")
    assert loaded(scenario, f"outcome, {HOURS}") == [("unknown", 1)]
    assert scenario.messages.has("'EVAPORATED', which is not known")
