"""Logs meet their attempts, and what they show reaches the attempt's outcome and progress."""

from datetime import UTC
from pathlib import PurePath

import pytest

from gpuledger.collectors.parsing.training_rows import training_rows
from gpuledger.collectors.runs.job_logs import run_named_by
from gpuledger.collectors.runs.progress_rows import scanned
from gpuledger.models.stored.progress import TRAINING_EVENTS, TRAININGS
from support.scenario import moment

OOM = "Traceback (most recent call last):\ntorch.OutOfMemoryError: CUDA out of memory.\n"
CRASH = "Traceback (most recent call last):\nValueError: bad shard\n"
MINUTE = f"({{}} - {int(moment(0).replace(tzinfo=UTC).timestamp() * 1000)}) // 60000"


def job(run_id, start=0, end=120, outcome="failed", **more):
    return {
        **{"source_id": "jobs", "origin": "slurm", "run_id": run_id, "outcome": outcome},
        **{"started_at": moment(start), "ended_at": moment(end), "host": "gpu01"},
        **{"gpu_count": 1, "gpu_share": 1, **more},
    }


def steps(first, last, minute=None, zone=""):
    """A step a minute, with no times unless the first one's minute is given."""
    return "".join(
        ("" if minute is None else f"{moment(minute + step - first)}{zone} ")
        + f"step {step} loss 2.0\n"
        for step in range(first, last + 1)
    )


@pytest.fixture
def staged(run_model):
    def run(model, columns, jobs, logs, rest="order by all"):
        """`logs` has each log's path and text, in the order of loading, and perhaps its run."""
        sources = [{"source_id": "jobs", "ingest_number": 0}]
        tables = {TRAININGS: [], TRAINING_EVENTS: []}
        for number, (path, text, *stated) in enumerate(logs, start=1):
            sources.append({"source_id": str(number), "path": path, "ingest_number": number})
            owner = stated[0] if stated else run_named_by(PurePath(path))
            found = training_rows(scanned([text.encode()], ()).trainings(), path, owner)
            for table, rows in found.items():
                tables[table] += [{**row, "source_id": str(number)} for row in rows]
        given = {table.name: rows for table, rows in tables.items()}
        if model.startswith("status"):
            del given["training_events"]
        return run_model(
            model, columns, rest, chain=True, sources=sources, attempt_records=jobs, **given
        )

    return run


def test_logs_meet_their_jobs_under_the_usual_names(staged):
    names = {
        "4101": "/logs/train-4101.out",
        "4102": "/logs/4102.err",
        "4103": "/logs/lr3e-4_bs256_4103.log",
        "4104_2": "/logs/sweep_4104_2.out",
        "4105_10": "/logs/sweep-4105-10.err",
        "4106": "/runs/4106/rank0/stdout.log",
        "4107": "/logs/2026-03-02_4107.txt.log",
        "4108": "/logs/train.o4108",
        "4109+0": "/logs/slurm-4109.out",
        "4111": "/logs/gpu01.4111.0.out",
        "41": "/logs/distil-41.out",
    }
    bystanders = ["4104_9", "256", "2026", "10", "2"]
    jobs = [job(each) for each in (*names, "4109+1", *bystanders) if each not in ("41", "4104_9")]
    jobs += [job("41", name="distil"), job("4104_9", raw_id="4104")]
    logs = [(path, OOM) for path in (*names.values(), "/logs/sweep_4104_3.out", "/x/seed-10.log")]
    assert dict(staged("stg_attempts", "run_id, outcome", jobs, logs)) == {
        **dict.fromkeys((*names, "4109+1"), "gpu_oom"),
        **dict.fromkeys(bystanders, "failed"),
    }
    assert staged("status_log_notices", "subject, is_warning", jobs, logs) == [
        ("seed-10.log", True),
        ("sweep_4104_3.out", True),
    ]


def test_a_number_in_a_name_is_no_job_of_another_time(staged):
    logs = [("/logs/steps-1000.log", steps(1, 5, minute=60 * 24 * 9) + OOM)]
    assert staged("stg_attempts", "outcome", [job("1000")], logs) == [("failed",)]


def test_a_later_export_with_no_steps_does_not_undo_a_steps_failure(staged):
    with_steps = job("7", outcome="failed", exit_code="0:0")
    later = job("7", outcome="completed", exit_code="0:0", source_id="1")
    found = staged("stg_attempts", "outcome", [with_steps, later], [("/other.log", "")])
    assert found == [("failed",)]


def test_what_a_log_does_to_an_outcome(staged):
    ignored = "Exception ignored in: <function f>\n" + CRASH
    cases = [
        ("completed", steps(1, 5) + OOM + "Job finished\n", "gpu_oom"),
        ("completed", steps(1, 5) + CRASH + "Training completed\n", "failed"),
        (
            "completed",
            steps(1, 5) + "Detected KeyboardInterrupt, stopping\n",
            "cancelled",
        ),
        ("completed", OOM + steps(1, 5), "completed"),
        ("completed", steps(1, 5) + "WARNING: CUDA out of memory, using the CPU\n", "completed"),
        ("completed", steps(1, 5) + ignored, "completed"),
        ("completed", CRASH + "wrote a result\n" * 100, "completed"),
        ("failed", OOM + steps(1, 5), "gpu_oom"),
        ("failed", OOM + steps(1, 500), "failed"),
        ("failed", steps(1, 5) + "KeyboardInterrupt\n", "cancelled"),
        ("timeout", OOM, "timeout"),
        ("cancelled", "*** JOB 1 ON n CANCELLED AT 2026 DUE TO PREEMPTION ***\n", "preempted"),
        ("unknown", CRASH, "failed"),
        ("running", CRASH, "running"),
    ]
    jobs = [job(f"r{number:02}", outcome=case[0]) for number, case in enumerate(cases)]
    logs = [(f"/r{number:02}.log", case[1]) for number, case in enumerate(cases)]
    found = staged("stg_attempts", "outcome", jobs, logs, "order by run_id")
    assert found == [(case[2],) for case in cases]


def test_stdout_and_stderr_are_read_together(staged):
    out = "".join(f"step {step}/50 loss 2.0\n" for step in range(1, 51))
    err = "Saving model checkpoint to out/checkpoint-40\n" + OOM
    jobs, logs = [job("700", outcome="completed")], [("/700.out", out), ("/700.err", err)]
    columns = "last_step, total_steps, last_save_step"
    assert staged("stg_attempt_progress", columns, jobs, logs) == [(50, 50, 40)]
    assert staged("stg_attempts", "outcome", jobs, logs) == [("completed",)]


@pytest.mark.parametrize("ahead", [None, 0, 330, -480])
def test_a_requeued_jobs_log_is_shared_out_among_its_attempts(staged, ahead):
    def at(minute):
        return None if ahead is None else minute + ahead

    first = steps(1, 40, at(5)) + "Saved checkpoint at step 40\n" + steps(41, 55, at(45))
    stop = "*** JOB 9 ON n CANCELLED AT 2026 DUE TO PREEMPTION ***\n"
    whole = first + stop + "Resuming from step 40\n" + steps(41, 95, at(95))
    jobs = [job("900", 0, 60, "preempted"), job("900", 90, 150, "completed")]
    logs = [("/slurm-900.out", first), ("/slurm-900.out", whole)]
    columns = f"first_step, last_step, resumed_from_step, {MINUTE.format('last_save_ms')}"
    assert staged("stg_attempt_progress", columns, jobs, logs) == [
        (1, 55, None, None if ahead is None else 44),
        (41, 95, 40, None),
    ]


def test_elapsed_time_is_placed_as_late_as_it_can_be(staged):
    bars = "".join(f"\rTraining: 1%|#| {n}/900 [{n}:00<9:00:00, 60.0s/it]" for n in range(10, 31))
    columns = f"{MINUTE.format('first_step_ms')}, {MINUTE.format('last_step_ms')}, time_slack_ms"
    assert staged("stg_attempt_progress", columns, [job("r1")], [("/r1.log", bars)]) == [
        (100, 120, 100 * 60_000)
    ]


def test_an_earlier_training_that_finished_is_kept(staged):
    log = steps(1, 30, 0, "Z") + "Training completed\nStarting training\n" + steps(1, 20, 40, "Z")
    columns = f"training_count, last_step, {MINUTE.format('earlier_kept_ms')}"
    assert staged("stg_attempt_progress", columns, [job("r1")], [("/r1.log", log + CRASH)]) == [
        (2, 20, 29)
    ]


@pytest.mark.parametrize(("neighbours_start", "found"), [(-300, ["mine"]), (1, [])])
def test_an_event_file_needs_one_attempt_that_fits_best(staged, neighbours_start, found):
    jobs = [job("mine"), job("theirs", neighbours_start), job("elsewhere", host="gpu02")]
    logs = [("/tb/events", steps(1, 50, 5, "Z") + OOM, {"run_ids": [], "host": "gpu01.lab"})]
    rows = staged("stg_attempts", "run_id", jobs, logs, "where outcome = 'gpu_oom'")
    assert [run_id for (run_id,) in rows] == found
