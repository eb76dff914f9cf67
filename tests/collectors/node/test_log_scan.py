"""What is read from trainers' logs. The made-up logs follow each trainer's own wording."""

import csv
import tracemalloc
from datetime import datetime, timedelta
from random import Random

import pytest

from gpuledger.collectors.node import log_lines
from gpuledger.collectors.node.log_clock import Timestamps
from gpuledger.collectors.node.log_scan import LogScan
from gpuledger.collectors.node.step_counter import MAX_POINTS
from gpuledger.collectors.runs.progress_rows import log_rows, scanned

TRACEBACK = "Traceback (most recent call last):\n"
OOM = TRACEBACK + "torch.OutOfMemoryError: CUDA out of memory.\n"
PREEMPTED = "slurmstepd: error: *** JOB 1 ON n CANCELLED AT 2026 DUE TO PREEMPTION ***\n"


def trainings(text):
    return scanned([text.encode()], ()).trainings()


def at(second):
    return datetime(2026, 3, 2) + timedelta(seconds=second)


def each(numbers, line):
    return "".join(map(line, numbers))


def bar(step, total, seconds, label="", postfix=""):
    elapsed = f"{seconds // 60:02}:{seconds % 60:02}"
    drawn = f"{100 * step // total:3}%|██ | {step}/{total} [{elapsed}<10:00,  2.00s/it{postfix}]"
    return f"\r{label}{drawn}"


def hugging_face(first, last, total=1000, nan_from=None):
    """At its default log level: a bar, losses with no step, and evaluations' bars."""
    text = bar(0, total, 0)
    for step in range(first, last + 1):
        text += bar(step, total, 2 * (step - first) + 5)
        loss = "0.0, 'grad_norm': nan" if nan_from and step >= nan_from else "1.2, 'grad_norm': 1"
        text += f"\r{{'loss': {loss}, 'epoch': '1'}}\n" * (step % 10 == 0)
        if step % 100 == 0:
            text += each(range(41), lambda n: bar(n, 40, 2 * n)) + "\n{'eval_loss': nan}\n"
    return text + "\n"


def plain(first, last, every=1):
    return each(range(first, last + 1, every), lambda n: f"step {n} loss 2.0\n")


# Each log's unit, last step, total, step resumed from, and last save.
LOGS = {
    "Trainer": (hugging_face(1, 650), ("step", 650, 1000, None, None)),
    "Trainer, resumed without a word": (hugging_face(501, 800), ("step", 800, 1000, 500, None)),
    "Trainer, twice": (
        hugging_face(1, 300, 300) + "{'train_runtime': 5}\n" + hugging_face(1, 150, 700),
        ("step", 150, 700, None, None),
    ),
    "Lightning": (
        "Restored all states from the checkpoint at /c/epoch=4-step=500.ckpt\n"
        + each(
            range(5, 10),
            lambda e: (
                each((0, 50, 100), lambda n: bar(n, 100, n, f"Epoch {e}: ", ", loss=0.3"))
                + each((0, 20), lambda n: bar(n, 20, n, "Validation DataLoader 0: "))
                + f"\nEpoch {e}, global step {e}00: 'val_loss' reached 1 (best 1), saving model "
                f"to '/c/epoch={e}-step={e}00.ckpt' as top 1\n"
            ),
        )
        + "`Trainer.fit` stopped: `max_epochs=10` reached.\n",
        ("epoch", 9, 10, 4, 9),
    ),
    "Keras": (
        each(
            range(1, 8),
            lambda e: (
                f"Epoch {e}/20\n500/500 ━━━━ 60s 5ms/step - loss: 1.2\nEpoch {e}: val_loss "
                + ("improved, saving model to best.keras\n" if e < 4 else "did not improve\n")
            ),
        ),
        ("epoch", 7, 20, None, 3),
    ),
    "Megatron": (
        "successfully loaded checkpoint from /c/run_1/ [ t 1/1, p 1/1 ] at iteration 2000\n"
        + each(range(2010, 2600, 10), lambda n: f" iteration {n}/ 9000 | lm loss: 2.1E+00 |\n")
        + "successfully saved checkpoint from iteration 2500 to /c\n",
        ("step", 2590, 9000, 2000, 2500),
    ),
    "MMEngine": (
        "INFO - Checkpoints will be saved to /w.\nINFO - resumed epoch: 3, iter: 300\n"
        + each(range(4, 9), lambda e: f"INFO - Epoch(train)  [{e}][ 50/100]  loss: 1.2\n")
        + "INFO - Saving checkpoint at 8 epochs\n",
        ("epoch", 8, None, 3, 8),
    ),
    "Ultralytics": (
        each(range(1, 13), lambda e: bar(25, 50, 9, f"   {e}/100   2.4G   1.1   640: ") + "\n"),
        ("epoch", 12, 100, None, None),
    ),
    "LitGPT": (
        each(range(1, 120), lambda n: f"Epoch 1 | iter {4 * n} step {n} | loss train: 1.2\n")
        + "Saving checkpoint to '/o/step-000100/lit_model.pth'\n",
        ("step", 119, None, None, 100),
    ),
    "Diffusers": (
        "Resuming from checkpoint checkpoint-1000\n\rSteps:  33%|█ | 1000/3000 [00:00<?, ?it/s]"
        + each(range(1001, 1600), lambda n: bar(n, 3000, n - 1000, "Steps: ", ", step_loss=0.1"))
        + "\nSaving current state to o/checkpoint-1500\n",
        ("step", 1599, 3000, 1000, 1500),
    ),
    "steps within epochs": (
        each(range(18), lambda n: f"Epoch [{n // 6 + 1}/5], Step [{n % 6 + 1}00/600], Loss: 0.3\n"),
        ("epoch", 3, 5, None, None),
    ),
    "steps across epochs": (
        each(range(10, 1001, 10), lambda n: f"epoch {n // 300} step {n}/3000 loss 0.3\n"),
        ("step", 1000, 3000, None, None),
    ),
    "a bar with no label": (
        each(range(80), lambda n: bar(n, 200, 30 * n)),
        ("step", 79, 200, None, None),
    ),
    "ranks that lag": (
        each(range(1, 60), lambda n: plain(n + 5, n + 5) + plain(n, n)),
        ("step", 64, None, None, None),
    ),
    "base weights": (
        "Loaded checkpoint /base/step_90000.pt\nModel saved to init.pt\n" + plain(1, 9),
        ("step", 9, None, None, None),
    ),
    "announcements": (
        plain(1, 9) + "Checkpoints will be saved to out\nSaving model card\nNot resuming from x\n",
        ("step", 9, None, None, None),
    ),
    "a script's echo after a crash": (
        plain(1, 9) + OOM + "Model saved to out\n",
        ("step", 9, None, None, None),
    ),
    "killed in a save": (
        plain(1, 5)
        + "Saving checkpoint at step 5\nFinished saving checkpoint\n"
        + plain(6, 10)
        + "Saving checkpoint at step 10\n"
        + PREEMPTED,
        ("step", 10, None, None, 5),
    ),
    "ms-swift": (
        each(range(5, 60, 5), lambda n: f"{{'loss': 1.2, 'global_step/max_steps': '{n}/90'}}\n"),
        ("step", 55, 90, None, None),
    ),
    "ESPnet": (
        each(
            range(1, 5),
            lambda e: (
                f"INFO: {e}/30epoch started\nINFO: {e}epoch:train:1-50batch: loss=3.1\n"
                + "INFO: The best model has been updated: valid.acc\n" * (e < 4)
            ),
        ),
        ("epoch", 4, 30, None, 3),
    ),
    "Ultralytics' own bar": (
        each(range(1, 9), lambda e: f"  {e}/50  2.4G  1.1  640: 100% ━━━━ 50/50 4.1it/s 12.2s\n"),
        ("epoch", 8, 50, None, None),
    ),
    "a resume that names the epoch which it begins": (
        "Resuming from epoch 6\n" + each(range(6, 9), lambda e: f"Epoch {e}/20 loss 0.3\n"),
        ("epoch", 8, 20, 5, None),
    ),
    "a save whose folder has other numbers": (
        plain(1, 60) + "Saving checkpoint at step 50 to /runs/steps_9000/last\n",
        ("step", 60, None, None, 50),
    ),
    "no training": (
        each(range(5), lambda n: bar(n, 4, 40 * n, "Loading checkpoint shards: "))
        + "\nStep 1/10 : FROM python\nEvaluating step 3 loss 2\n",
        (None,) * 5,
    ),
}
STEPS = ("last_step", "total_steps", "resumed_from_step", "last_save_step")


@pytest.mark.parametrize("name", LOGS)
def test_a_trainers_steps_saves_and_resumes(name):
    text, expected = LOGS[name]
    last = trainings(text)[-1]
    assert (last["unit"], *(last[column] for column in STEPS)) == expected


@pytest.mark.parametrize(
    ("line", "is_save"),
    [
        ("Saved sharded rolling checkpoint to out", True),
        ("Saving fine-tuned model to out", True),
        ("Checkpoint written to out/a.bin", True),
        ("saved out/model_best.pth", True),
        ("Skipping saving checkpoint, since the loss rose", False),
        ("Not saving model: no improvement", False),
        ("Loading saved checkpoint from out", False),
        ("Removing old saved model out/a", False),
        ("Saving model predictions to out.csv", False),
        ("Embeddings saved to cache/e.pt", False),
        ("Saving logs to the checkpoint folder", False),
        ('    print(f"Saving checkpoint to {path}")', False),
        ("Checkpoint failed to save", False),
    ],
)
def test_only_a_checkpoint_that_was_written_is_a_save(line, is_save):
    (training,) = trainings(f"{plain(1, 5)}{line}\n{plain(6, 9)}")
    assert training["last_save_step"] == (5 if is_save else None)


@pytest.mark.parametrize(
    "line",
    ["Resuming download from byte 500", "Resuming from checkpoint: None", "Cannot resume from out"],
)
def test_other_things_that_resume_are_no_resume(line):
    (training,) = trainings(f"{line}\n{plain(510, 550, 10)}")
    assert not training["is_resumed"]


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("Training time 1:02:03\n", "finished"),
        ("Training completed\nFinal loss: 0.3\n", "finished"),
        ("Once training is complete, run eval.py\n", None),
        ("Loss is nan, stopping training\n", "error"),
        ("[Rank 1] Watchdog caught collective operation timeout: WorkNCCL\n", "error"),
    ],
)
def test_wordings_of_an_ending(text, ending):
    assert trainings(plain(1, 5) + text)[-1]["ending"] == ending


def test_real_logs(samples):
    folder = samples / "training_logs"
    endings = {"crash": "error", "oom": "gpu_oom", "time_limit": "timeout", "success": "finished"}
    with (folder / "expected.csv").open() as stream:
        labels = list(csv.DictReader(stream))
    assert len(labels) == 25
    for label in labels:
        last = scanned([(folder / "logs" / label["file"]).read_bytes()], ()).trainings()[-1]
        label["last_save_step"] = label["last_checkpoint_step"]
        expected = [int(label[column]) if label[column] else None for column in STEPS]
        assert [last[column] for column in STEPS] == expected, label["file"]
        assert last["unit"] == label["unit"], label["file"]
        assert last["diverged_step"] is None, label["file"]
        assert bool(last["is_resumed"]) == bool(label["resumed_from_step"]), label["file"]
        ending = endings.get(label["ending"], label["ending"])
        may_be_silent = ending in ("finished", "unknown") or label["trainer"] == "timm"
        assert last["ending"] == ending or (may_be_silent and not last["ending"]), label["file"]
        if label["seconds_since_checkpoint"]:
            # A save is timed from its start, and the labels from its end.
            seconds = (last["last_ms"] - last["events"]["save"][-1][1]) / 1000
            assert abs(seconds - int(label["seconds_since_checkpoint"])) < 45, label["file"]


@pytest.mark.parametrize(
    ("text", "is_resumed"),
    [
        (plain(10, 50, 10), False),
        (plain(510, 550, 10), None),
        ("Resuming training from out\n" + plain(510, 550, 10), True),
        ("Resuming from step 500\n" + plain(1, 5), None),
        ("--model_name_or_path out/checkpoint-500\n" + plain(1, 5), None),
        ("Training from scratch\n", False),
    ],
)
def test_whether_it_began_from_nothing(text, is_resumed):
    (training,) = trainings(text)
    assert (training["is_resumed"], training["resumed_from_step"]) == (is_resumed, None)


@pytest.mark.parametrize("between", [PREEMPTED, ""])
def test_an_appended_log_holds_a_training_for_each_attempt(between):
    found = trainings(hugging_face(1, 650) + between + hugging_face(501, 800))
    assert [(each["last_step"], each["is_resumed"], each["ending"]) for each in found] == [
        (650, False, "preempted" if between else None),
        (800, True, None),
    ]


@pytest.mark.parametrize(
    ("settings", "interval", "is_off"),
    [
        ("+ python train.py --save_steps 500", 500, None),
        ("save_steps=0.25,\nsave_strategy=IntervalStrategy.STEPS,", 250, False),
        ("save_steps=500,\nsave_strategy=SaveStrategy.NO,", None, True),
        ("save_steps=500,\nsave_strategy=epoch,\nnum_train_epochs=4.0,", 250, False),
        ("save_interval ........ 200\ntrain_iters ....... 1000", 200, None),
        ("'save_interval': 5, save_interval_steps=1", None, None),
    ],
)
def test_the_save_interval(settings, interval, is_off):
    (training,) = trainings(f"{settings}\nstep 1/1000 loss 2\n")
    assert (training["save_interval_steps"], training["is_saving_off"]) == (interval, is_off)


def test_a_loss_diverges_only_if_it_stays_nan():
    nan = plain(6, 9).replace("2.0", "nan")
    assert trainings(plain(1, 5) + nan)[0]["diverged_step"] == 6
    assert trainings(plain(1, 5) + nan + plain(10, 10))[0]["diverged_step"] is None
    assert trainings(plain(1, 5) + "step 6 loss nan\n")[0]["diverged_step"] is None
    assert trainings(hugging_face(1, 650, nan_from=300))[0]["diverged_step"] == 300


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 1.5GiB", "gpu_oom"),
        ("[rank3]: Cuda failure 'out of memory'", "gpu_oom"),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "gpu_oom"),
        ("RuntimeError: Triton Error [CUDA]: out of memory", "gpu_oom"),
        ("cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 1,024 bytes", "gpu_oom"),
        ("MemoryError: std::bad_alloc: out_of_memory: CUDA error at rmm", "gpu_oom"),
        ("ray.exceptions.OutOfMemoryError: Task was killed", "host_oom"),
        ("slurmstepd: error: Exceeded job memory limit", "host_oom"),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried", "host_oom"),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB", "host_oom"),
        ("2026-03-02T01:00:00.123456789Z MemoryError", "host_oom"),
        ("  what():  std::bad_alloc", "host_oom"),
        ("OutOfResources: out of resource: shared memory, Required: 131072", "error"),
        ("RpcError: RESOURCE_EXHAUSTED: quota", "error"),
        ("    except torch.cuda.OutOfMemoryError:\nValueError: bad shard", "error"),
    ],
)
def test_wordings_of_out_of_memory(line, ending):
    assert trainings(plain(1, 3) + TRACEBACK + line)[0]["ending"] == ending


@pytest.mark.parametrize(
    "after",
    [
        plain(4, 500),
        each(range(4, 9), lambda n: f"INFO step {n} loss 2\n"),
        each(range(4, 9), lambda n: bar(n, 90, n, "Training: ")),
        "Reducing the batch size\n" + plain(4, 4),
    ],
    ids=["more than a buffer holds", "a logger", "a bar", "a retry"],
)
def test_an_oom_that_was_survived_is_no_ending(after):
    assert trainings(plain(1, 3) + OOM + after)[-1]["ending"] is None


@pytest.mark.parametrize(
    ("lines", "clock", "seconds"),
    [
        (["2026-03-02T01:00:00+01:00", "2026-03-02T00:00:30Z"], "utc", 30),
        (["[INFO|trainer.py:4] 2026-03-02 01:00:00,5", "03/02/2026 01:01:00 - INFO"], "local", 60),
        (["I1231 23:59:59.000 7 train.py", "[01/01 00:00:01 d2]"], "no_year", 2),
        (["26-03-02 01:00:00.1 - INFO", "26-03-02 01:00:09.1 - INFO"], "no_date", 9),
        (["23:59:00.1 [I]", "00:01:00.2 [I]"], "no_date", 120),
    ],
)
def test_timestamps(lines, clock, seconds):
    first, last = map(Timestamps().find, lines)
    assert (first.clock, last.clock, last.at_ms - first.at_ms) == (clock, clock, 1000 * seconds)


def test_a_long_log_is_thinned_but_keeps_its_pause_saves_and_end(monkeypatch):
    monkeypatch.setattr(log_lines, "_ROUTINE_LINES_READ", 200)
    lines = [f"{at(n + 3600 * (n > 7777))} step {n} loss 2\n" for n in range(1, 20_001)]
    lines[12_344] += "Saved checkpoint\n"
    (training,) = trainings("".join(lines))
    steps = training["events"]["step"]
    assert len(steps) <= MAX_POINTS
    assert (training["last_step"], training["last_save_step"]) == (20_000, 12_345)
    (position,) = (n for n, (*_, pause_ms) in enumerate(steps) if (pause_ms or 0) > 200_000)
    assert 7700 < steps[position - 1][0] <= 7777 < steps[position][0] < 7850


def test_a_line_with_no_end_takes_bounded_memory():
    scan, chunk = LogScan(), b"x" * (1 << 20)
    tracemalloc.start()
    for _ in range(30):
        scan.feed(chunk)
    scan.feed(b"\n" + OOM.encode())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scan.ending().kind, peak_bytes < 8 << 20) == ("gpu_oom", True)


def test_chunks_and_line_ends_change_nothing():
    data = LOGS["Lightning"][0].encode()
    chunks = [data.replace(b"\n", b"\r\n")[n : n + 7] for n in range(0, 2 * len(data), 7)]
    assert scanned(chunks, ()).trainings() == scanned([data], ()).trainings()


def test_scrambled_logs_give_rows_that_can_be_stored():
    random = Random(1)
    lines = [line for text, _ in LOGS.values() for line in text.splitlines()[:40]]
    for _ in range(60):
        chosen = (
            line.replace(random.choice("0123"), random.choice(["1", "0", "", ".", ":", "9" * 30]))
            for line in random.choices(lines, k=50)
        )
        tables = log_rows(["\n".join(chosen).encode()], "log", "1")
        cells = [cell for rows in tables.values() for row in rows for cell in row.values()]
        assert all(0 <= cell < 2**63 for cell in cells if isinstance(cell, int))
