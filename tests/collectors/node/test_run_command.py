"""`gpuledger run`: the job must not notice, and the record must be right."""

import fcntl
import os
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from gpuledger.collectors.node.readings import Device, GpuReading, Hold, Process, Tick
from gpuledger.collectors.node.run import job_name
from gpuledger.collectors.node.run_gpus import RunGpus
from gpuledger.collectors.telemetry.spool_segments import Segment, read_segments
from gpuledger.models.database import connect
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.progress import TRAININGS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from gpuledger.models.stored.samples import GPU_USES
from gpuledger.pipelines.ingest.collect import collect_all
from support.stub_nvml import gpu, host  # noqa: F401

# ruff: noqa: F811

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def shell(script, *options):
    return "run", "--interval", "0.1", *options, "--", "sh", "-c", script


def rows_of(host):
    with connect() as connection:
        segments = [Segment(path.name, path.read_bytes()) for path in host.spool.iterdir()]
        return read_segments(connection, segments).rows


def endings(host):
    return [(run["outcome"], run["exit_code"]) for run in rows_of(host)[ATTEMPT_RECORDS]]


def helpers_of(wrapper, job_pid):
    pids = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == wrapper.pid:
                pids.append(int(path.parent.name))
    return set(pids) - {job_pid}


def test_a_run_reaches_the_warehouse_with_no_settings(host, scenario):
    host.use_real_processes()
    host.spool = scenario.home.folder / "spool"
    host.show(gpu(), gpu(50, 900, [(os.getpid(), 900)]), gpu())
    command = [sys.executable, "-m", "gpuledger.pipelines.cli", "--home", scenario.home.folder]
    labels = ["--team", "nlp", "--experiment", "bert", "--sweep", "lr", "--run-id", "r1"]
    script = f"sh -c 'echo $$ $GPULEDGER_RUN_ID; read line'; echo '{OOM}' >&2; exit 1"
    with subprocess.Popen(
        [*command, "run", "--interval", "0.1", *labels, "--", "sh", "-c", script, "--help"],
        env=host.variables,
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as wrapper:
        pid, run_id = wrapper.stdout.readline().split()
        host.show(gpu(), gpu(50, 900, [(os.getpid(), 900)]), gpu(90, 5000, [(pid, 5000)]))
        host.wait_for_tick(lambda readings: readings[2].holds)
        assert wrapper.communicate("\n", timeout=60) == ("", OOM + "\n")
    assert (wrapper.returncode, run_id) == (1, "r1")
    assert rows_of(host)[ATTEMPT_RECORDS][0]["gpu_indices"] == [2]
    assert [each.error for each in collect_all(scenario.home, None, scenario.messages)] == [None]
    scenario.build()
    assert scenario.rows(
        "select team, experiment, sweep, outcome, gpu_count from runs where run_id = 'r1'"
    ) == [("nlp", "bert", "lr", "gpu_oom", 1)]
    assert set(scenario.minutes(where="run_id = 'r1'")) == {"gpu_oom"}


def test_labels_are_recorded_without_secrets(host):
    done = host.finish(*shell("true", "--label", "project=a=b", "--label", "hf_token=hunter2"))
    assert "left out 1 of the labels" in done.stderr
    assert rows_of(host)[ATTEMPT_RECORDS][0]["labels"] == "project=a=b"


def test_bytes_order_input_and_exit_codes_pass_unchanged(host):
    data = bytes(range(256)) * 9000
    (host.folder / "data").write_bytes(data)
    with (host.folder / "data").open("rb") as stdin:
        done = host.finish(
            *shell(f"cat; cat data >&2; echo {OOM}; exit 7"), stdin=stdin, text=False
        )
    assert (done.returncode, done.stderr) == (7, data)
    assert done.stdout == data + OOM.encode() + b"\n"
    mixed = "for n in $(seq 200); do echo $n; echo e$n >&2; done"
    done = host.finish(*shell(f"{mixed}; echo {OOM}"), stderr=subprocess.STDOUT)
    assert done.stdout == "".join(f"{n}\ne{n}\n" for n in range(1, 201)) + OOM + "\n"
    assert host.finish(*shell("kill -KILL $$")).returncode == -signal.SIGKILL
    assert endings(host) == [("gpu_oom", "7"), ("completed", "0"), ("failed", "SIGKILL")]


def test_the_spool_carries_the_progress_but_not_the_text(host):
    steps = "for n in $(seq 30); do echo step $n/90 loss 2; done"
    script = f"{steps}; echo Saved checkpoint to secret/checkpoint-20; echo {OOM} >&2; echo done"
    host.finish(*shell(script), "--save_steps", "20")
    (training,) = rows_of(host)[TRAININGS]
    columns = ("last_step", "total_steps", "last_save_step", "save_interval_steps", "ending")
    assert [training[name] for name in columns] == [30, 90, 20, 20, "gpu_oom"]
    assert not any("secret" in path.read_text() for path in host.spool.iterdir())


def test_a_log_file_is_written_by_the_job_itself_and_only_its_own_part_counts(host):
    for script in (f"test -f /dev/stdout && echo {OOM}; exit 1", "echo other; exit 1"):
        with (host.folder / "log").open("a") as log:
            host.finish(*shell(script), stdout=log, stderr=log)
    assert (host.folder / "log").read_text() == f"{OOM}\nother\n"
    assert endings(host) == [("gpu_oom", "1"), ("failed", "1")]


def test_commands_start_or_fail_as_in_a_shell(host):
    (host.folder / "plain").write_text("echo $1")
    assert host.finish("run", "no-such-program").returncode == 127
    assert host.finish("run", "./plain").returncode == 126
    (host.folder / "plain").chmod(0o755)
    assert host.finish("run", "./plain", "--team").stdout == "--team\n"
    assert "Give a command" in host.finish("run", "--").stderr


COUNT_SIGNALS = """
import signal, sys
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
"""


def test_a_signal_arrives_once_whether_sent_to_us_or_to_the_group(host):
    job = [sys.executable, "-Sc", COUNT_SIGNALS]
    wrapper = host.start("run", "--preemptible", "--", *job, start_new_session=True)
    assert wrapper.stdout.readline() == "ready\n"
    host.wait_for_tick()
    for send, number in [(os.killpg, signal.SIGINT), (os.kill, signal.SIGUSR1)] * 2:
        send(wrapper.pid, number)
        assert wrapper.stdout.readline() == f"{number.name}\n"
    wrapper.terminate()
    assert wrapper.communicate(timeout=60) == ("", "")
    assert wrapper.returncode == 0
    assert endings(host) == [("preempted", "0")]


def test_we_die_of_the_signal_that_the_job_died_of(host):
    wrapper = host.start(*shell("echo ready; exec sleep 60"))
    wrapper.stdout.readline()
    wrapper.terminate()
    assert wrapper.wait(60) == -signal.SIGTERM
    wrapper = host.start("run", "yes")
    wrapper.stdout.readline()
    wrapper.stdout.close()
    assert wrapper.wait(60) == -signal.SIGPIPE
    assert endings(host)[0] == ("cancelled", "SIGTERM")


def test_a_terminal_stays_a_terminal(host):
    ours, theirs = os.openpty()
    script = (
        "trap 'stty size <&2' WINCH; trap 'echo stopped; exit 130' INT; stty size <&1; "
        "test -t 0 && test -t 1 && test -t 2 && read word && echo $word!; "
        "while :; do sleep 0.05; done"
    )
    seen = bytearray()

    def expect(text):
        while text not in seen:
            seen.extend(os.read(ours, 1000))

    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    wrapper = host.start(
        *shell(script),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
    )
    os.close(theirs)
    expect(b"30 100\r\n")
    os.write(ours, b"hello\n")
    expect(b"hello!\r\n")
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    expect(b"40 120\r\n")
    os.write(ours, b"\x03")
    expect(b"stopped\r\n")
    assert wrapper.wait(60) == 130
    os.close(ours)
    assert b"\r\r" not in seen
    assert endings(host) == [("cancelled", "130")]


@pytest.mark.parametrize("fault", ["no driver", "crash", "hang", "no spool"])
def test_a_fault_of_ours_never_harms_the_job(host, fault):
    if fault == "no spool":
        host.spool.touch()
    else:
        host.show(gpu(), error={"no driver": "!9", "crash": "!crash", "hang": "!hang"}[fault])
    done = host.finish(*shell("echo fine; exit 4"))
    assert (done.returncode, done.stdout) == (4, "fine\n")
    assert done.stderr.count("warning") == (fault != "hang")
    assert fault == "no spool" or endings(host) == [("failed", "4")]


def test_the_job_and_its_output_outlive_our_processes(host):
    script = "echo $$; read line; echo one; read line; echo two"
    wrapper = host.start(*shell(script), stdin=subprocess.PIPE, bufsize=1)
    job_pid = int(wrapper.stdout.readline())
    host.wait_for_tick()
    for pid in helpers_of(wrapper, job_pid):
        os.kill(pid, signal.SIGKILL)
    wrapper.stdin.write("\n")
    assert wrapper.stdout.readline() == "one\n"
    wrapper.kill()
    assert wrapper.communicate("\n", timeout=60)[0] == "two\n"
    assert endings(host) == [("running", None)]


def test_a_child_that_outlives_the_job_keeps_its_output_and_delays_nothing(host):
    script = "exec 3<&0; (read line <&3; echo late) & echo early"
    wrapper = host.start(*shell(script), stdin=subprocess.PIPE)
    assert wrapper.wait(60) == 0
    assert wrapper.communicate("\n", timeout=60)[0] == "early\nlate\n"


def test_checkpoints_are_files_written_during_the_run_and_logs_are_not(host):
    (host.folder / "out").mkdir()
    (host.folder / "out/old.pt").touch()
    for name in ("train.log", "step-5.pt"):
        host.finish(*shell(f"sleep 0.05; touch out/{name}; exit 1", "--checkpoint-dir", "out"))
    host.finish(*shell("exit 1"))
    nothing, saved, unknown = rows_of(host)[ATTEMPT_RECORDS]
    assert nothing["last_checkpoint_at"] == nothing["started_at"]
    assert saved["started_at"] < saved["last_checkpoint_at"] <= saved["ended_at"]
    assert unknown["last_checkpoint_at"] is None


def test_a_job_relative_index_is_never_taken_for_the_hosts(host, scenario):
    host.install(2)
    host.show(gpu(98, 9000, name="NVIDIA RTX A5000", uuid="GPU-a5000"))
    inside = {"SLURM_JOB_ID": "12", "CUDA_VISIBLE_DEVICES": "0"}
    host.finish(*shell("sleep 0.3", "--run-id", "r1"), variables=inside)
    rows = rows_of(host)
    (run,) = rows[ATTEMPT_RECORDS]
    assert (run["inside_id"], run["host"], run["gpu_indices"]) == ("12", "node", [0])
    assert rows[GPU_USES] == []
    assert {record["gpu_count"] for record in rows[HOST_RECORDS]} == {None}
    scenario.analyze(host.spool)
    assert scenario.rows("select distinct host, gpu_uuid, util_pct from samples") == [
        (run["sample_host"], "GPU-a5000", 98)
    ]
    assert scenario.minutes(where="run_id = 'r1'")["no_waste_found"] > 0


MINE, THEIRS, HIDDEN = Process(41, run_id="r1"), Process(42), Process()


@pytest.mark.parametrize(
    ("visible", "models", "holders", "expected"),
    [
        (None, "aaa", {1: MINE, 2: THEIRS}, ([1], False)),
        ("1,2", "aaa", {1: MINE}, ([1, 2], False)),  # given two, and used one
        ("GPU-2", "aab", {}, ([2], False)),
        ("0", "aab", {2: MINE}, ([2], False)),  # CUDA puts the fastest first
        ("0", "aaa", {2: MINE}, ([2], False)),  # a device minor, and no NVML index
        ("", "aaa", {}, ([], False)),
        ("1,-1,2", "aaa", {}, ([1], False)),
        (None, "aaa", {0: HIDDEN, 2: THEIRS}, ([0], True)),
        (None, "aaa", {2: THEIRS}, ([], True)),
        (None, "aa", {}, ([0, 1], True)),
    ],
)
def test_which_gpus_a_run_holds(tmp_path, monkeypatch, visible, models, holders, expected):
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpus = RunGpus(tmp_path, 1, "r1")
    for held in ({}, holders, {}):
        readings = [
            GpuReading(
                Device(index, f"GPU-{index}", model),
                mem_used_mib=900 * (index in held),
                holds=(Hold(held[index], 900),) if index in held else (),
            )
            for index, model in enumerate(models)
        ]
        gpus.see(Tick(0, tuple(readings)))
    devices, is_inferred = gpus.held()
    assert ([device.gpu_index for device in devices], is_inferred) == expected


def test_a_run_is_named_by_its_script_and_never_by_an_argument():
    assert job_name(["torchrun", "--nproc", "8", "src/train.py", "--key", "k"]) == "train.py"
    assert job_name(["python3", "-m", "lab.train", "hunter2"]) == "lab.train"
    assert job_name(["python", "-m", "torch.distributed.run", "a.py"]) == "a.py"
    assert job_name(["/opt/bin/render", "-m", "hunter2", "--token=a.py"]) == "render"
