"""Progress from job logs, event files and W&B folders reaches the store."""

import json
import os
from datetime import UTC

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.progress import TRAINING_EVENTS, TRAININGS
from gpuledger.models.stored.samples import SAMPLES
from support.scenario import iso, moment
from support.stored_rows import stored

OWN_LOG = "tick 10 of 90\nsnapshot 10 is on disk\ntick 20 of 90\nthe card is full\n"
OWN_PATTERNS = r"""
    [[log_patterns]]
    kind = "step"
    regex = 'tick (?P<step>\d+) of (?P<total>\d+)'
    [[log_patterns]]
    kind = "save"
    regex = 'snapshot (?P<step>\d+) is on disk'
    [[log_patterns]]
    kind = "gpu_oom"
    regex = 'card is full'
"""
STEPS = "last_step, total_steps, last_save_step, ending"


def epoch(minute):
    return moment(minute).replace(tzinfo=UTC).timestamp()


def test_a_log_is_read_again_with_the_users_own_patterns(scenario):
    scenario.write("train-4105.out", OWN_LOG)
    scenario.ingest()
    assert stored(scenario, TRAININGS, STEPS) == [(None,) * 4]
    scenario.settings(OWN_PATTERNS)
    scenario.ingest()
    assert stored(scenario, TRAININGS, STEPS) == [(20, 90, 10, "gpu_oom")]
    assert scenario.ingest().files_unchanged == 1
    assert stored(scenario, TRAININGS, "*", "as t where t::text like '%snapshot%'") == []


@pytest.mark.parametrize(
    ("regex", "complaint"),
    [("(", "no regular expression"), (r"\d+", "needs a group"), ("(?P<step>1)(?P<n>2)", "`n`")],
)
def test_a_bad_pattern_is_refused(scenario, regex, complaint):
    scenario.write("r1.log", OWN_LOG)
    scenario.settings(f"[[log_patterns]]\nkind = 'step'\nregex = '{regex}'")
    with pytest.raises(GpuledgerError, match=complaint):
        scenario.ingest()


def test_equal_logs_in_the_folders_of_two_jobs_are_both_kept(scenario):
    for job in (4105, 4106):
        scenario.write(f"{job}/train.log", "step 1 loss 2\n")
    scenario.write("4105/requirements.txt", "torch\n")
    assert scenario.ingest().files_skipped == 1
    assert stored(scenario, TRAININGS, "run_ids[2]") == [("4105",), ("4106",)]


def test_a_given_zone_applies_to_times_with_none(scenario):
    scenario.write("r1.log", f"{moment(60)} step 1 loss 2\n")
    scenario.write("r2.log", f"{moment(60)}Z step 2 loss 2\n")
    scenario.ingest(timezone="Europe/Oslo")
    assert stored(scenario, TRAINING_EVENTS, "step, logged_at") == [(1, moment(0)), (2, moment(60))]


def test_a_pruned_wandb_run_still_gains_its_progress(scenario):
    folder = "wandb/run-20260302_000000-abc/files"
    facts = {"startedAt": iso(0), "host": "node", "gpu": "A100", "gpu_count": 1}
    readings = ({"_timestamp": epoch(minute), "system.gpu.0.gpu": 90} for minute in range(30))
    scenario.write(f"{folder}/wandb-metadata.json", json.dumps(facts))
    scenario.write(f"{folder}/system.jsonl", "\n".join(map(json.dumps, readings)))
    scenario.write(f"{folder}/output.log", OWN_LOG)
    scenario.settings("[build]\nkeep_samples_days = 1\n")
    scenario.ingest()
    for path in scenario.home.data.glob("*/*"):
        os.utime(path, (0, 0))  # what was loaded lately is never pruned
    scenario.build()
    assert stored(scenario, SAMPLES, "count(*)") == [(0,)]
    scenario.settings(OWN_PATTERNS)
    scenario.ingest()
    assert stored(scenario, SAMPLES, "count(*)") == [(0,)]
    assert stored(scenario, TRAININGS, "max(last_step)") == [(20,)]
    assert scenario.ingest().files_unchanged == 1


def test_an_event_file_that_the_real_writer_made(scenario):
    from tensorboardX import SummaryWriter

    folder = scenario.write("runs/4105/notes.md", "").parent
    with SummaryWriter(str(folder)) as writer:
        writer.add_text("args", json.dumps({"save_steps": 30, "max_steps": 200}))
        for step in range(10, 101, 10):
            loss = 2.0 if step < 70 else float("nan")
            for tag, value in (("train/loss", loss), ("train/loss_box", 1.0), ("eval/loss", 1.0)):
                writer.add_scalar(tag, value, step, epoch(step))
    (file,) = folder.glob("events.*")
    file.write_bytes(file.read_bytes()[:-3])
    assert scenario.ingest(host="gpu01").rows_skipped == 1
    columns = (
        "run_ids[1], host, last_step, total_steps, save_interval_steps, diverged_step, last_at"
    )
    assert stored(scenario, TRAININGS, columns) == [
        ("4105", "gpu01", 100, 200, 30, 70, moment(100))
    ]


def test_real_wandb_runs(scenario, samples):
    runs = samples / "labelled_runs"
    ids = ("wh4fl2zt", "372eaod9", "6y34ms9p")
    scenario.ingest(*(next(runs.glob(f"*/wandb/run-*-{each}")) for each in ids))
    columns = f"program, {STEPS}, save_interval_steps, has_failed_save"
    assert stored(scenario, TRAININGS, columns, "order by run_ids") == [
        ("train-rg.py", 390, 1218, None, None, 2000, False),
        ("train.py", 1111, 51966, 1000, "interrupted", 500, False),
        ("train.py", 852, 852, None, "error", 2000, True),
    ]
