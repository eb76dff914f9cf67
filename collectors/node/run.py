"""Records a command as a run."""

from __future__ import annotations

import os
import re
import signal
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.collectors.node import machine
from gpuledger.collectors.node.helpers import Sampler
from gpuledger.collectors.node.job import Job
from gpuledger.collectors.node.labels import labels_text
from gpuledger.collectors.node.log_ending import SCHEDULER_STOPS
from gpuledger.collectors.node.messages import NodeError, Warnings, say
from gpuledger.collectors.node.owners import user_name
from gpuledger.collectors.node.readings import Recorder, Tick
from gpuledger.collectors.node.run_gpus import RunGpus
from gpuledger.collectors.node.sampling import now_ms
from gpuledger.collectors.node.spool import SpoolWriter
from gpuledger.collectors.node.trainer_settings import settings_in

# How long each step of recording may delay the exit.
_PATIENCE_S = 3
_CHECKPOINT_SCAN_MS = 60_000
# The spool gets the whole of the progress each time, so not at every reading.
_PROGRESS_MS = 600_000
_MOST_TRAININGS = 5
_NOT_A_CHECKPOINT = re.compile(
    r"^\.|^(wandb|mlruns)$|tfevents|\.(log|out|err|csv|jsonl|tmp|part|lock)$"
)
# A job that fails later than this after Ctrl-C or a hang-up had survived it.
_INTERRUPT_S = 60


class RunOptions(NamedTuple):
    spool: Path
    root: Path
    interval_s: float
    host: str | None
    resource_id: str | None
    run_id: str | None
    team: str | None
    experiment: str | None
    sweep: str | None
    checkpoint_dir: Path | None
    is_preemptible: bool
    labels: Sequence[tuple[str, str]] = ()


def run_command(command: Sequence[str], options: RunOptions) -> int:
    run_id = options.run_id or new_run_id()
    labels = {"RUN_ID": run_id, "TEAM": options.team, "EXPERIMENT": options.experiment}
    variables = {f"GPULEDGER_{name}": value for name, value in labels.items() if value}
    started_ms, job, recording = now_ms(), Job(), None
    if failure := job.start(command, variables):
        return failure
    try:
        job.output.scan.configure(settings_in(" ".join(command)))
        recording = _Recording(job, job_name(command), run_id, started_ms, options)
    except Exception as error:
        _give_up(error)
    code = job.wait()
    if recording:
        recording.finish(code)
    return job.leave_as(code)


def new_run_id() -> str:
    return f"run-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def job_name(command: Sequence[str]) -> str:
    """The script or module, else the program. No argument is kept, as one may be a secret."""
    program = Path(command[0]).name
    for position, word in enumerate(command):
        is_module = position == 2 and command[1] == "-m" and program.startswith("python")
        if (is_module and not word.startswith("torch.")) or re.fullmatch(
            r"[\w./-]+\.(py|sh)", word
        ):
            return Path(word).name
    return program


def outcome_of(code: int, job: Job, is_preemptible: bool) -> str:
    def died_of(number: int) -> bool:
        return code in (-number, 128 + number)

    named = job.output.signature()
    signature = named if code else None
    if signal.SIGTERM in job.signalled_at or died_of(signal.SIGTERM):
        if signature in SCHEDULER_STOPS:
            return signature
        if signature is None or signal.SIGTERM in job.signalled_at:
            return "preempted" if is_preemptible else "cancelled"
    if code == 0:
        return "completed"
    for number in (signal.SIGINT, signal.SIGHUP):
        since_s = time.monotonic() - job.signalled_at.get(number, float("-inf"))
        if died_of(number) or since_s < _INTERRUPT_S:
            return "cancelled"
    return signature or "failed"


def newest_checkpoint_ms(folder: Path) -> int:
    newest_ns = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not _NOT_A_CHECKPOINT.search(name)]
        for name in files:
            if not _NOT_A_CHECKPOINT.search(name):
                with suppress(OSError):
                    newest_ns = max(newest_ns, Path(parent, name).stat().st_mtime_ns)
    return newest_ns // 10**6


def _give_up(error: Exception) -> None:
    say(f"warning: recording failed, and the job is not affected: {error!r}")


class _Recording:
    """Works in a thread, so that a disk that hangs delays neither signals nor the exit."""

    def __init__(
        self, job: Job, name: str, run_id: str, started_ms: int, options: RunOptions
    ) -> None:
        self._job, self._options, self._started_ms = job, options, started_ms
        self._is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        stated_host = options.host or machine.stated_host_name()
        self._run: dict[str, Any] = {
            "run_id": run_id,
            "name": name,
            "team": options.team,
            "experiment": options.experiment,
            "sweep": options.sweep,
            "labels": labels_text(options.labels),
            # A pod's host name is the pod's own, and says nothing of its node.
            "host": stated_host or (None if self._is_in_pod else socket.gethostname()),
            "cluster": os.environ.get("SLURM_CLUSTER_NAME"),
            "inside_id": os.environ.get("SLURM_JOB_ID")
            or (socket.gethostname() if self._is_in_pod else None),
            "started_ms": started_ms,
            "checkpoint_ms": started_ms if options.checkpoint_dir else None,
            "outcome": "running",
        }
        self._gpus = RunGpus(options.root, job.pid, run_id)
        self._writer: SpoolWriter | None = None
        self._scanned_ms = self._progress_ms = started_ms
        self._has_begun, self._has_ended = threading.Event(), threading.Event()
        self._code = self._ended_ms = 0
        self._sampler = Sampler(options.root, options.interval_s)
        self._thread = threading.Thread(target=self._record, daemon=True)
        self._thread.start()

    def finish(self, code: int) -> None:
        self._code, self._ended_ms = code, now_ms()
        self._job.output.drain(_PATIENCE_S)
        self._has_begun.wait(_PATIENCE_S)
        self._has_ended.set()
        self._sampler.stop()
        self._thread.join(_PATIENCE_S)

    def _record(self) -> None:
        try:
            self._run["user"] = os.environ.get("JUPYTERHUB_USER") or user_name(
                self._options.root, os.getuid()
            )
            self._follow()
            self._has_begun.set()
            while not self._has_ended.wait(self._options.interval_s):
                self._write(Tick(now_ms(), ()))
            self._run["outcome"] = outcome_of(self._code, self._job, self._options.is_preemptible)
            self._run.update(ended_ms=self._ended_ms, exit_code=_exit_text(self._code))
            self._write(Tick(self._ended_ms, ())).close()
        except Exception as error:
            self._has_begun.set()
            _give_up(error)

    def _follow(self) -> None:
        try:
            for tick in self._sampler:
                self._gpus.see(tick)
                self._write(tick)
                self._has_begun.set()
        except NodeError as error:
            say(f"warning: this run is recorded with no GPUs. {error}")
        else:
            if not self._has_ended.is_set():
                say("warning: GPU sampling has stopped. The job is not affected.")

    def _write(self, tick: Tick) -> SpoolWriter:
        self._job.output.catch_up(tick.at_ms)
        if self._ended_ms or tick.at_ms - self._progress_ms >= _PROGRESS_MS:
            self._progress_ms = tick.at_ms
            self._run["trainings"] = self._job.output.scan.trainings()[-_MOST_TRAININGS:]
        folder = self._options.checkpoint_dir
        if folder and (self._ended_ms or tick.at_ms - self._scanned_ms >= _CHECKPOINT_SCAN_MS):
            self._scanned_ms = tick.at_ms
            # A file server's clock may be ahead, and a job may delete its older checkpoints.
            newest_ms = min(newest_checkpoint_ms(folder), tick.at_ms)
            self._run["checkpoint_ms"] = max(self._run["checkpoint_ms"], newest_ms)
        devices, is_inferred = self._gpus.held()
        gpus = [device._asdict() for device in devices]
        self._writer = self._writer or SpoolWriter(
            self._options.spool, self._recorder(tick), Warnings()
        )
        self._writer.add(tick, {**self._run, "gpus": gpus, "are_gpus_inferred": is_inferred})
        return self._writer

    def _recorder(self, tick: Tick) -> Recorder:
        root, host = self._options.root, self._run["host"] or socket.gethostname()
        installed = machine.installed_gpu_count(root)
        if installed:
            is_renumbered = installed != len({each.device.gpu_index for each in tick.readings})
        else:
            is_renumbered = bool(self._run["inside_id"])
        needs_stand_in = is_renumbered or not self._run["host"]
        return Recorder(
            host,
            "run",
            self._options.interval_s,
            self._options.resource_id or machine.resource_id(root),
            machine.boot_id(root),
            f"run:{self._run['run_id']}:{host}" if needs_stand_in else None,
        )


def _exit_text(code: int) -> str:
    names = {-number.value: number.name for number in signal.Signals}
    return names.get(code, str(code))
