"""Finds a process's owner from /proc. Command lines and other variables are never kept."""

from __future__ import annotations

import pwd
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuledger.collectors.node.machine import names_in, text_of
from gpuledger.collectors.node.messages import Warnings
from gpuledger.collectors.node.readings import Process

# Each field comes from the first of its variables that is set.
ALLOWED_VARIABLES = {
    "user": ("JUPYTERHUB_USER",),
    "cluster": ("SLURM_CLUSTER_NAME",),
    "slurm_job_id": ("SLURM_JOB_ID",),
    "run_id": ("GPULEDGER_RUN_ID", "MLFLOW_RUN_ID", "WANDB_RUN_ID"),
    "notebook": ("JPY_SESSION_NAME",),
    "team": ("GPULEDGER_TEAM", "SLURM_JOB_ACCOUNT"),
    "experiment": ("GPULEDGER_EXPERIMENT", "MLFLOW_EXPERIMENT_NAME"),
}
_MAX_VALUE_CHARS = 200
_SLURM_JOB = re.compile(r"slurm[^\n]*?/job_(\d+)")
_SLUID = re.compile(r"slurmstepd\.scope/(s[0-9A-Z]{13})\b")
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})")
_KERNEL = re.compile(r"(kernel-[0-9a-f-]{8,36})\.json")


class Status(NamedTuple):
    parent_pid: int
    start_ticks: int


def status_of(root: Path, pid: int) -> Status | None:
    """None if the process has ended."""
    # The program's name comes before these fields, and may hold spaces and brackets.
    fields = text_of(root / f"proc/{pid}/stat").rpartition(")")[2].split()
    if len(fields) < 20 or fields[0] in "ZX":
        return None
    return Status(int(fields[1]), int(fields[19]))


def variables_of(root: Path, pid: int) -> dict[str, str]:
    entries = (entry.partition("=") for entry in text_of(root / f"proc/{pid}/environ").split("\0"))
    return {name: value for name, _, value in entries}


def user_name(root: Path, uid: int) -> str:
    for line in text_of(root / "etc/passwd").splitlines():
        if line.split(":")[2:3] == [str(uid)]:
            return line.partition(":")[0]
    with suppress(KeyError):
        if root == Path("/"):  # a directory service may know it
            return pwd.getpwuid(uid).pw_name
    return str(uid)


class Owners:
    def __init__(self, root: Path, warnings: Warnings) -> None:
        self._root, self._warnings = root, warnings
        self._known: dict[int, Process] = {}

    def identify(self, pid: int) -> Process | None:
        """None if /proc has no such process, or has one that cannot be the GPU's."""
        status = status_of(self._root, pid)
        if status is None:
            return None
        known = self._known.get(pid)
        if known is None or known.start_ticks != status.start_ticks:
            if not self._may_use_a_gpu(pid):
                return None
            known = self._known[pid] = self._describe(pid, status.start_ticks)
        return known

    def keep_only(self, pids: Collection[int | None]) -> None:
        self._known = {pid: process for pid, process in self._known.items() if pid in pids}

    def _may_use_a_gpu(self, pid: int) -> bool:
        """In a container, a PID of the host may happen to name a process that has no GPU open."""
        folder = self._root / f"proc/{pid}/fd"
        if not (self._root / "proc/driver/nvidia").exists():
            return True
        targets = []
        for name in names_in(folder):
            with suppress(OSError):
                targets.append(str((folder / name).readlink()))
        return not targets or any("/dev/nvidia" in target for target in targets)

    def _describe(self, pid: int, start_ticks: int) -> Process:
        folder = self._root / f"proc/{pid}"
        variables = variables_of(self._root, pid)
        found = {
            field: value[:_MAX_VALUE_CHARS]
            for field, names in ALLOWED_VARIABLES.items()
            if (value := next(filter(None, map(variables.get, names)), None))
        }
        if uid := re.search(r"^Uid:\s+(\d+)", text_of(folder / "status"), re.MULTILINE):
            found.setdefault("user", user_name(self._root, int(uid[1])))
        if kernel := _KERNEL.search(text_of(folder / "cmdline")):
            found.setdefault("notebook", kernel[1])
        cgroups = text_of(folder / "cgroup")
        if job := _SLURM_JOB.search(cgroups):  # a process can set its variables, but not its cgroup
            found["slurm_job_id"] = job[1]
        elif sluid := _SLUID.search(cgroups):
            found.setdefault("slurm_job_id", sluid[1])
        if pod := _POD.search(cgroups):
            found.update(self._pod(pod[1].replace("_", "-")))
        if re.search("slurm|kubepods", cgroups) and not found.keys() & {"slurm_job_id", "pod_uid"}:
            self._warnings.once(
                "cgroup",
                f"the cgroup of process {pid} is in a layout that is not known, so processes like "
                f"it are attributed to a user but to no job or pod: {cgroups.splitlines()[-1]}",
            )
        return Process(pid, start_ticks, **found)

    def _pod(self, uid: str) -> dict[str, str]:
        """The kubelet names each pod's log folder NAMESPACE_NAME_UID."""
        for name in names_in(self._root / "var/log/pods"):
            if name.endswith(f"_{uid}") and name.count("_") == 2:
                namespace, pod, _ = name.split("_")
                return {"pod_uid": uid, "namespace": namespace, "pod": pod}
        return {"pod_uid": uid}
