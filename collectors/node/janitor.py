"""Lists the processes that hold GPUs idle, and ends them if told to."""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from gpuledger.collectors.node import machine
from gpuledger.collectors.node.idle_history import Holding, holdings
from gpuledger.collectors.node.messages import NodeError, printable, say
from gpuledger.collectors.node.owners import status_of, variables_of
from gpuledger.collectors.node.readings import Device, Process
from gpuledger.collectors.node.stopping import is_alive, stop_all

# The kernel keeps 15 characters of a program's name.
_SYSTEM_PROGRAMS = ("Xorg", "Xwayland", "gnome-shell", "nvidia-*", "nv-*", "dcgm-exporter")
_WARN_COMMAND_S = 60


class Price(NamedTuple):
    per_gpu_hour: Decimal
    currency: str
    basis: str


class JanitorOptions(NamedTuple):
    spool: Path
    root: Path
    host: str
    idle_hours: float
    idle_util_pct: float
    exempt: Sequence[str]
    price_of: Callable[[str, str | None], Price | None]
    """Takes the host and the GPU's model."""
    is_json: bool
    terminates: bool
    warn_minutes: float
    warn_command: str | None
    kill_after_s: float
    log: Path


class Finding(NamedTuple):
    holding: Holding
    program: str
    exemption: str | None


def run_janitor(options: JanitorOptions) -> int:
    found = find_idle(options)
    rows = [_as_row(finding, options) for finding in found]
    print(json.dumps(rows, indent=2) if options.is_json else _table(rows, options), flush=True)
    doomed = [finding for finding in found if not finding.exemption]
    if not (options.terminates and doomed):
        return 0
    try:
        log = options.log.open("a", buffering=1)
    except OSError as error:
        raise NodeError(
            f"Cannot write {options.log}: {error.strerror}. Nothing was ended. Give another --log."
        ) from None
    with log:
        return _terminate(doomed, options, log)


def find_idle(options: JanitorOptions) -> list[Finding]:
    root = options.root
    held = holdings(options.spool, options.host, machine.boot_id(root), options.idle_util_pct)
    held = [each for each in held if is_alive(each.process, root)]
    idle = [each for each in held if each.idle_hours >= options.idle_hours]
    at_work = {job for each in held if each not in idle for job in _jobs_of(each.process, root)}
    findings = []
    for holding in sorted(idle, key=lambda each: -each.idle_hours):
        process = holding.process
        program = machine.text_of(root / f"proc/{process.pid}/comm")
        exemption = _exemption(process, program, options)
        if _jobs_of(process, root) & at_work:
            exemption = exemption or "its job has other processes that are not idle"
        findings.append(Finding(holding, program, exemption))
    return findings


def _jobs_of(process: Process, root: Path) -> set[tuple[str, object]]:
    """The ids that it shares with the other ranks of its job, which would die with it."""
    assert process.pid
    jobs: set[tuple[str, object]] = {("launcher", process.pid)}
    for field in ("slurm_job_id", "pod_uid", "run_id"):
        if value := getattr(process, field):
            jobs.add((field, value))
    is_rank = {"LOCAL_RANK", "OMPI_COMM_WORLD_RANK"} & variables_of(root, process.pid).keys()
    is_worker = "--multiprocessing-fork" in machine.text_of(root / f"proc/{process.pid}/cmdline")
    if (is_rank or is_worker) and (status := status_of(root, process.pid)):
        jobs.add(("launcher", status.parent_pid))
    return jobs


def _exemption(process: Process, program: str, options: JanitorOptions) -> str | None:
    assert process.pid
    if process.pid == 1 or any(fnmatchcase(program, name) for name in _SYSTEM_PROGRAMS):
        return "a system program"
    if variables_of(options.root, process.pid).get("GPULEDGER_KEEP", "0") not in ("", "0"):
        return "GPULEDGER_KEEP is set"
    names = [str(name) for name in (*process._replace(start_ticks=None), program) if name]
    for pattern in options.exempt:
        if any(name == pattern or fnmatchcase(name, pattern) for name in names):
            return f"--exempt {pattern}"
    return None


def _terminate(doomed: list[Finding], options: JanitorOptions, log: TextIO) -> int:
    findings = {finding.holding.process: finding for finding in doomed}

    def tell(process: Process, action: str) -> None:
        at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        log.write(json.dumps({"at": at, "action": action, **_as_row(findings[process], options)}))
        log.write("\n")
        say(f"process {process.pid} of {process.user}: {action}")

    warned = []
    for process, finding in findings.items():
        if _warn(finding, options):
            warned.append(process)
        tell(process, "warned" if process in warned else "spared: --warn-command failed")
    if not warned:
        return 1
    say(f"waiting {options.warn_minutes:g} minutes. Ctrl-C spares them all.")
    time.sleep(options.warn_minutes * 60)
    still_idle = {each.holding.process for each in find_idle(options) if not each.exemption}
    # With --host-root the PIDs may be from another namespace, so check them in ours too.
    targets = [process for process in warned if process in still_idle and is_alive(process)]
    for process in warned:
        if process not in targets:
            tell(process, "spared: no longer idle" if is_alive(process) else "gone already")
    survivors = stop_all(targets, options.kill_after_s, tell)
    for process in targets:
        tell(process, "could not be ended" if process in survivors else "ended")
    return int(bool(survivors) or len(warned) < len(findings))


def _warn(finding: Finding, options: JanitorOptions) -> bool:
    process = finding.holding.process
    message = printable(
        f"Your process {process.pid} ({finding.program}) on {options.host} has held a GPU idle for "
        f"{finding.holding.idle_hours:.1f} hours. It will be ended in {options.warn_minutes:g} "
        "minutes, unless it uses the GPU."
    )
    _write_to_terminal(options.root / f"proc/{process.pid}/fd", f"\r\ngpuledger: {message}\r\n")
    if not options.warn_command:
        return True
    facts = {"USER": process.user or "", "PID": str(process.pid), "MESSAGE": message}
    variables = {**os.environ, **{f"GPULEDGER_{name}": value for name, value in facts.items()}}
    try:
        subprocess.run(
            options.warn_command,
            shell=True,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=2,
            timeout=_WARN_COMMAND_S,
            check=True,
        )
    except subprocess.SubprocessError:
        return False
    return True


def _write_to_terminal(descriptors: Path, message: str) -> None:
    """Only to a terminal: a file or a pipe may hold the job's data."""
    for name in "210":
        with suppress(OSError):
            if re.fullmatch(r"/dev/(pts/|tty)\d+", str((descriptors / name).readlink())):
                terminal = os.open(descriptors / name, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
                with os.fdopen(terminal, "wb", buffering=0) as stream:
                    if stream.isatty():
                        stream.write(message.encode())
                return


def _as_row(finding: Finding, options: JanitorOptions) -> dict[str, Any]:
    process, readings, idle_hours = finding.holding
    # Processes on one GPU split it, so that the rows can be added.
    gpu_hours = idle_hours * sum(_share_of(each.device) / len(each.holds) for each in readings)
    price = options.price_of(options.host, readings[0].device.gpu_model)
    held_mib = [hold.mem_mib for each in readings for hold in each.holds if hold.process == process]
    return {
        **{name: value for name, value in process._asdict().items() if name != "start_ticks"},
        "program": finding.program,
        "gpus": sorted({each.device.gpu_index for each in readings}),
        "mem_mib": None if None in held_mib else sum(filter(None, held_mib)),
        "idle_hours": round(idle_hours, 2),
        "gpu_hours": round(gpu_hours, 2),
        "cost": f"{price.per_gpu_hour * Decimal(str(gpu_hours)):.2f}" if price else None,
        "currency": price.currency if price else None,
        "price_basis": price.basis if price else None,
        "exemption": finding.exemption,
    }


def _share_of(device: Device) -> float:
    if not device.mig_profile:
        return 1
    units = 4 if "A30" in (device.gpu_model or "") else 7
    return int(device.mig_profile.partition("g")[0]) / units


def _table(rows: list[dict[str, Any]], options: JanitorOptions) -> str:
    if not rows:
        return f"No process has held a GPU idle for {options.idle_hours:g} hours."
    lines = [["PID", "User", "Process", "GPUs", "Idle hours", "GPU-hours", "Burnt", "Exempt"]]
    for row in rows:
        job = row["slurm_job_id"] and f"job {row['slurm_job_id']}"
        label = row["notebook"] or job or row["pod"] or row["pod_uid"] or row["run_id"]
        cells = [
            row["pid"],
            row["user"] or "unknown",
            f"{row['program']} ({label})" if label else row["program"],
            ",".join(map(str, row["gpus"])),
            f"{row['idle_hours']:.1f}",
            f"{row['gpu_hours']:.1f}",
            f"{row['cost']} {row['currency']}" if row["cost"] else "unknown",
            row["exemption"] or "",
        ]
        lines.append([printable(str(cell)) for cell in cells])
    widths = [max(len(line[column]) for line in lines) for column in range(len(lines[0]))]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    bases = sorted({row["price_basis"] for row in rows if row["price_basis"]})
    text.append(f"Priced at {' and '.join(bases)}." if bases else "--per-gpu-hour gives a price.")
    if not options.terminates:
        text.append("Nothing was ended. --terminate warns the owners, and then ends these.")
    return "\n".join(text)
