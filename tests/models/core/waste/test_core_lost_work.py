import pytest

from support.model_rows import MINUTE_MS, SPAN, span
from support.scenario import DAY


def attempt(number, start, end, outcome="completed", checkpoint=None, **cells):
    saved = {} if checkpoint is None else {"checkpoint_ms": checkpoint * MINUTE_MS}
    row = {"attempt_id": number, "outcome": outcome, "kind": "training", "experiment": "e"}
    return {**row, **span(start, end), **saved, **cells}


def lost(run_model, *attempts, **options):
    columns = f"{SPAN}, category, reason, is_assumed"
    return run_model("core_lost_work", columns, core_attempts=attempts, **options)


@pytest.mark.parametrize(
    ("outcome", "checkpoint", "expected"),
    [
        ("gpu_oom", None, [(120, 180, "oom_retry", "gpu_oom", True)]),
        ("host_oom", 160, [(160, 180, "oom_retry", "host_oom", False)]),
        ("gpu_oom", 0, [(0, 180, "oom_retry", "gpu_oom", False)]),
        ("preempted", 90, [(90, 180, "interrupted", "preemption", False)]),
        ("node_failure", None, [(120, 180, "interrupted", "node_failure", True)]),
        ("failed", None, [(120, 180, "interrupted", "crash", True)]),
        ("timeout", 150, [(150, 180, "interrupted", "timeout", False)]),
        ("timeout", None, []),
        ("cancelled", 30, []),
        ("preempted", 180, []),
    ],
)
def test_lost_work_runs_from_the_last_checkpoint(run_model, outcome, checkpoint, expected):
    assert lost(run_model, attempt(1, 0, 180, outcome, checkpoint)) == expected


def test_the_assumed_loss_is_a_setting(run_model):
    rows = lost(
        run_model, attempt(1, 0, 180, "failed"), settings="thresholds.lost_work_minutes = 15"
    )
    assert rows == [(165, 180, "interrupted", "crash", True)]


@pytest.mark.parametrize(
    ("traits", "next_start", "reason"),
    [
        ({}, 100, "cancelled_trial"),
        ({"outcome": "failed"}, 100, "failed_trial"),
        ({"end": 31}, 100, None),
        ({"checkpoint": 10}, 100, None),
        ({"sweep": "s"}, 100, None),
        ({"kind": "interactive"}, 100, None),
        ({}, 21 + DAY, None),
        ({"experiment": "never followed"}, 100, None),
        ({}, 0.02, None),  # an array's tasks start together, and do not follow each other
    ],
)
def test_only_a_short_unsaved_trial_that_was_followed_up_is_discarded(
    run_model, traits, next_start, reason
):
    trial = attempt(1, **{"start": 0, "end": 20, "outcome": "cancelled", **traits})
    rows = lost(run_model, trial, attempt(2, next_start, next_start + 60))
    assert rows == ([(0, 20, "ablation_tax", reason, False)] if reason else [])


def test_an_allocations_failure_does_not_undo_a_run_that_finished_inside_it(run_model):
    rows = lost(run_model, attempt(1, 0, 180, "node_failure"), attempt(2, 0, 150, allocation_id=1))
    assert rows == [(150, 180, "interrupted", "node_failure", True)]


def test_a_run_inside_an_allocation_loses_work_only_if_it_ran_alone(run_model):
    job, died = attempt(1, 0, 180), attempt(2, 10, 30, "gpu_oom", allocation_id=1)
    assert lost(run_model, job, died) == [(10, 30, "oom_retry", "gpu_oom", True)]
    assert lost(run_model, job, died, attempt(3, 20, 90, allocation_id=1)) == []
