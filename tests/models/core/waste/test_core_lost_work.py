import pytest

from support.model_rows import MINUTE_MS, SPAN, span
from support.scenario import DAY


def attempt(number, start, end, outcome="completed", checkpoint=None, **cells):
    saved = {} if checkpoint is None else {"checkpoint_ms": checkpoint * MINUTE_MS}
    row = {"attempt_id": number, "outcome": outcome, "kind": "training", "experiment": "e"}
    row["run_id"] = f"r{number}"
    return {**row, **span(start, end), **saved, **cells}


def lost(run_model, *attempts, **options):
    columns = f"{SPAN}, category, reason, is_assumed"
    given = {"stg_attempt_progress": [], "stg_attempt_steps": [], "core_workload_slices": []}
    given |= {"core_attempts": attempts, **options}
    return run_model("core_lost_work", columns, chain=True, **given)


def logged(**cells):
    """A run that did a step a minute for 180 minutes."""
    facts = {"unit": "step", "first_step": 1, "last_step": 180, "total_steps": 1000}
    times = {"first_step_ms": MINUTE_MS, "last_step_ms": 180 * MINUTE_MS, "time_slack_ms": 0}
    row = {"attempt_id": 1, "training_count": 1, "save_count": 0, **facts, **times, **cells}
    steps = [
        {
            "attempt_id": 1,
            "kind": "step",
            "step": step,
            "at_ms": step * MINUTE_MS,
            "pause_ms": 60_000,
        }
        for step in range(0, row["last_step"] + 1, 20)
    ]
    return {
        "stg_attempt_progress": [row],
        "stg_attempt_steps": steps if row["last_step_ms"] else [],
    }


def sequel(step=None, minute=190):
    start_ms = minute * MINUTE_MS
    return {"run_id": "next", "start_ms": start_ms, "is_resumed": step is not None, "step": step}


def worked(*spans, **cells):
    rows = [
        {"workload_id": 1, "gpu_id": 0, **span(start, end), "is_work": is_work, **cells}
        for start, end, is_work in spans
    ]
    return {"core_workload_slices": rows}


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


SAVED = {"save_count": 2, "last_save_step": 100, "last_save_ms": 102 * MINUTE_MS}
DONE = {"has_reached_total": True, "total_steps": 180}
COPIED_EARLY = {"last_step": 100, "last_step_ms": 100 * MINUTE_MS}
NO_CLOCK = {"first_step_ms": None, "last_step_ms": None}


@pytest.mark.parametrize(
    ("progress", "basis", "lost_from"),
    [
        ({}, "assumed", 120),
        (SAVED, "checkpoint", 102),
        ({**SAVED, "sequel": sequel(50)}, "resume", 50),
        ({"sequel": sequel(150, 9 * DAY)}, "resume", 150),
        ({"resumed_from_step": 0, "sequel": sequel(0)}, "resume", 0),
        ({**DONE, "save_count": 1, "last_save_step": 180}, "finished", 180),
        ({"save_interval_steps": 70}, "checkpoint", 140),
        ({"save_interval_steps": 70, **NO_CLOCK}, "checkpoint", 140),
        ({"save_interval_steps": 90, "has_failed_save": True}, "checkpoint", 90),
        ({"save_interval_steps": 500}, "nothing_saved", 0),
        ({"save_interval_steps": 70, "is_saving_off": True}, "nothing_saved", 0),
        ({"is_saving_off": True, "earlier_kept_ms": 30 * MINUTE_MS}, "nothing_saved", 30),
        ({**DONE, "save_interval_steps": 500}, "assumed", 120),  # it may have saved at the end
        ({**DONE, "save_interval_steps": 500, "has_failed_save": True}, "nothing_saved", 0),
        ({"sequel": sequel()}, "nothing_saved", 0),
        ({"save_interval_steps": 120, **COPIED_EARLY}, "assumed", 120),
        ({"save_interval_steps": 120, **COPIED_EARLY, "ending": "error"}, "nothing_saved", 0),
        ({**SAVED, "sequel": sequel()}, "checkpoint", 102),
    ],
)
def test_the_best_evidence_decides_what_a_crash_lost(run_model, progress, basis, lost_from):
    assert run_model(
        "core_losses",
        f"lost_work_basis, lost_from_ms / {MINUTE_MS}",
        chain=True,
        core_attempts=[attempt(1, 0, 180, "failed")],
        core_workload_slices=[],
        **logged(**progress),
    ) == [(basis, lost_from)]


@pytest.mark.parametrize(
    ("traits", "progress", "is_trial"),
    [
        ({}, {"save_interval_steps": 500}, True),
        ({"outcome": "unknown", "origin": "wandb"}, {"save_interval_steps": 500}, True),
        ({"outcome": "unknown", "origin": "runs"}, {"save_interval_steps": 500}, False),
        ({}, {"save_interval_steps": 500, "sequel": sequel(100, 9 * DAY)}, False),
        ({}, {"save_interval_steps": 70}, False),
        ({}, {}, False),
        ({}, {"sequel": sequel(minute=230)}, True),
        ({}, {"sequel": sequel(minute=250)}, False),
        ({"origin": "slurm", "run_id": "71_3"}, {"save_interval_steps": 500}, False),
        ({"name": "optuna-search"}, {"save_interval_steps": 500}, False),
    ],
)
def test_a_long_stopped_run_is_discarded_only_if_it_is_shown_to_have_kept_nothing(
    run_model, traits, progress, is_trial
):
    stopped = attempt(1, 0, 180, **{"outcome": "cancelled", **traits})
    rows = lost(run_model, stopped, **logged(**progress))
    assert rows == [(0, 180, "ablation_tax", "cancelled_trial", False)] * is_trial


@pytest.mark.parametrize(
    ("name", "user", "is_trial"),
    [("llama-ft-v3-fix", "ana", True), ("llama-ft-v3", "bo", False), ("llama-eval", "ana", False)],
)
def test_a_renamed_rerun_follows_its_trial(run_model, name, user, is_trial):
    trial = attempt(1, 0, 20, "cancelled", name="llama_ft2", user="ana", experiment="ana/llama_ft2")
    rerun = attempt(2, 25, 90, name=name, user=user, experiment=f"{user}/{name}")
    assert len(lost(run_model, trial, rerun)) == is_trial


def test_siblings_that_were_launched_together_are_research(run_model):
    siblings = [attempt(number, number / 10, 20, "cancelled") for number in (1, 2, 3)]
    assert lost(run_model, *siblings, attempt(4, 30, 90)) == []


def test_the_assumed_loss_is_the_last_hour_of_work(run_model):
    crashed = attempt(1, 0, 300, "failed")
    assert lost(run_model, crashed, **worked((0, 120, True), (120, 300, False)))[0][0] == 60
    assert lost(run_model, crashed, **worked((0, 300, False)))[0][0] == 0
    assert lost(run_model, crashed, **worked((0, 120, True)))[0][0] == 240  # the logger stopped


def test_a_timeout_is_waste_once_its_loss_is_known(run_model):
    rows = lost(run_model, attempt(1, 0, 180, "timeout"), **logged(**SAVED))
    assert rows == [(102, 180, "interrupted", "timeout", False)]


def test_training_after_a_divergence_is_lost(run_model):
    diverged = logged(diverged_step=40, diverged_ms=40 * MINUTE_MS)
    assert lost(run_model, attempt(1, 0, 180), **diverged) == [
        (40, 180, "interrupted", "diverged", False)
    ]
    assert [row[:2] for row in lost(run_model, attempt(1, 0, 180, "failed"), **diverged)] == [
        (40, 120),
        (120, 180),
    ]


@pytest.mark.parametrize(
    ("cells", "progress", "is_hung"),
    [
        ({}, {}, True),
        ({"is_hard_at_work": True}, {}, False),
        ({"busy_share": 0.7}, {}, False),
        ({}, DONE, False),
        ({}, {"time_slack_ms": 120 * MINUTE_MS}, False),
    ],
)
def test_steps_that_stop_on_fully_busy_gpus_are_a_hang(run_model, cells, progress, is_hung):
    slices = worked(
        (0, 180, True), (180, 300, True), **{"busy_share": 1, "is_hard_at_work": False, **cells}
    )
    assert (
        run_model(
            "core_work_ends",
            f"worked_until_ms / {MINUTE_MS}, have_steps_stopped",
            chain=True,
            core_attempts=[attempt(1, 0, 300, "timeout")],
            **slices,
            **logged(**progress),
        )
        == [(180, True)] * is_hung
    )
