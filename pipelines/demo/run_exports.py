"""A simulated fleet's job records: sacct output, job logs, a runs file and a hosts file."""

import csv
from pathlib import Path
from typing import Any

from gpuledger.pipelines.demo.projects import project_of
from gpuledger.pipelines.demo.world import Fleet, Run

_SLURM_ENDINGS = {
    "completed": ("COMPLETED", "0:0"),
    "failed": ("FAILED", "1:0"),
    "gpu_oom": ("FAILED", "1:0"),  # only its log tells
    "host_oom": ("OUT_OF_MEMORY", "0:125"),
    "cancelled": ("CANCELLED by 1001", "0:0"),
    "timeout": ("TIMEOUT", "0:0"),
    "node_failure": ("NODE_FAIL", "0:0"),
}


def write_run_records(fleet: Fleet, folder: Path) -> None:
    logs = folder / "slurm" / "logs"
    logs.mkdir(parents=True)
    lines = [
        "JobID|Cluster|User|Account|State|ExitCode|Start|End|ElapsedRaw|AllocTRES|NodeList|JobName"
        "|Comment"
    ]
    for run in (run for run in fleet.runs if run.is_in_slurm):
        lines += _sacct_lines(fleet, run)
        if run.log:
            (logs / f"slurm-{run.run_id}.out").write_text(run.log, encoding="utf-8")
    (folder / "slurm" / "sacct.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")

    def time(second: int | None) -> str:
        return "" if second is None else f"{fleet.moment(second).isoformat()}Z"

    write_csv(
        folder / "runs.csv",
        [
            {
                "run_id": run.run_id,
                "host": run.hosts[0],
                "gpu_indices": " ".join(map(str, run.gpus)),
                "started_at": time(run.start),
                "ended_at": time(run.end),
                "outcome": run.outcome,
                "user": run.user,
                "team": run.team,
                "experiment": run.name,
                "sweep": run.sweep or "",
                "kind": run.kind,
                "project": project_of(run),
                "last_checkpoint_at": time(run.last_checkpoint),
            }
            for run in fleet.runs
            if not run.is_in_slurm
        ],
    )
    write_csv(
        folder / "hosts.csv",
        [
            {"host": machine.host, "resource_id": machine.resource_id}
            for machine in fleet.machines
            if not machine.has_name_tag
        ],
    )


def _sacct_lines(fleet: Fleet, run: Run) -> list[str]:
    gpus = len(run.gpus) * len(run.hosts)
    nodes = run.hosts[0]
    if len(run.hosts) > 1:
        nodes = f"{nodes[:-2]}[{nodes[-2:]}-{run.hosts[-1][-2:]}]"
    comment = project_of(run) and f"project={project_of(run)}"
    shared = [
        *_SLURM_ENDINGS[run.outcome],
        fleet.moment(run.start).isoformat(),
        fleet.moment(run.end).isoformat(),
        str(run.end - run.start),
        f"cpu={12 * gpus},gres/gpu:a100={gpus},gres/gpu={gpus},node={len(run.hosts)}",
        nodes,
    ]
    return [
        "|".join([run.run_id, "research", run.user, run.team, *shared, run.name, comment]),
        "|".join([f"{run.run_id}.batch", "research", "", run.team, *shared, "batch", ""]),
    ]


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    if rows:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
