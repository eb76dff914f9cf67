"""Files, approves and rejects disputes. A dispute's folder is its state, and its name is its id."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.disputes import (
    APPROVED_FOLDER,
    PENDING_FOLDER,
    REJECTED_FOLDER,
    Approved,
    Decided,
    Dispute,
    read_dispute,
)
from gpuledger.pipelines.storage.home import Home, move_into_place
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.formats import counted, listed
from gpuledger.reports.queries.explanation import read_attempt, read_attempts


@dataclass(frozen=True)
class Pending:
    by_id: dict[str, Dispute]
    faults: list[str]
    """Of files that cannot be read. They stop no report, since they change no figure."""


def read_pending(home: Home) -> Pending:
    pending = Pending({}, [])
    for path in sorted((home.folder / PENDING_FOLDER).glob("[!.]*.json")):
        try:
            pending.by_id[path.stem] = read_dispute(path, Dispute)
        except GpuledgerError as error:
            pending.faults.append(str(error))
    return pending


def describe_pending(home: Home) -> str:
    """Empty if there are none."""
    pending = read_pending(home)
    if not (pending.by_id or pending.faults):
        return ""
    return "\n  ".join(
        [
            f"{counted(len(pending.by_id), 'dispute')} pending. "
            "Decide with: gpuledger dispute --approve ID --by NAME, or --reject",
            *(
                f"{name}  {each.run} as {each.category}, by {each.author}: {each.reason}"
                for name, each in pending.by_id.items()
            ),
            *pending.faults,
        ]
    )


def file_dispute(home: Home, dispute: Dispute) -> Path:
    """Filing the same dispute twice gives one file."""
    dispute = dispute.model_copy(update={"run": _disputed_attempt(home, dispute)["attempt_key"]})
    name = hashlib.sha256(dispute.model_dump_json().encode()).hexdigest()[:8]
    for folder in (APPROVED_FOLDER, REJECTED_FOLDER):
        if (decided := home.folder / folder / f"{name}.json").exists():
            raise GpuledgerError(f"This dispute was {folder.name} already: see {decided}.")
    return _write(home.folder / PENDING_FOLDER / f"{name}.json", dispute)


def decide(home: Home, dispute_id: str, decided_by: str, is_approved: bool) -> Path:
    if dispute_id not in (pending := read_pending(home).by_id):
        raise GpuledgerError(
            f"No pending dispute has the id {dispute_id}. `gpuledger dispute` lists them."
        )
    now = datetime.now(UTC).replace(microsecond=0)
    record = Decided(**pending[dispute_id].model_dump(), decided_by=decided_by, decided_at=now)
    if is_approved:
        attempt = _disputed_attempt(home, record)
        record = Approved(
            **record.model_dump() | {"run": attempt["attempt_key"]},
            expires=attempt["ended_at"].date() + timedelta(days=1),
        )
    name = f"{dispute_id}.json"
    path = home.folder / (APPROVED_FOLDER if is_approved else REJECTED_FOLDER) / name
    if path.exists():
        raise GpuledgerError(
            f"{path} exists already. Delete or rename {home.folder / PENDING_FOLDER / name}."
        )
    _write(path, record)
    (home.folder / PENDING_FOLDER / name).unlink()
    return path


def _disputed_attempt(home: Home, dispute: Dispute) -> Row:
    with open_warehouse(home) as warehouse:
        attempts = [
            read_attempt(warehouse, row["allocation_key"]) if row["allocation_key"] else row
            for row in read_attempts(warehouse, dispute.run, None)
        ]
    if not attempts:
        raise GpuledgerError(
            f"No run is called {dispute.run}. `gpuledger explain` suggests similar names."
        )
    wasteful = {row["attempt_key"]: row for row in attempts if row["waste_gpu_hours"]}
    if not wasteful:
        raise GpuledgerError(f"Run {dispute.run} has no waste to dispute.")
    if len(wasteful) > 1:
        raise GpuledgerError(
            f"Run {dispute.run} has {len(wasteful)} attempts with waste. Name one by its key: "
            f"{listed(list(wasteful))}."
        )
    return wasteful.popitem()[1]


def _write(path: Path, dispute: Dispute) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(dispute.model_dump_json(indent=1) + "\n", encoding="utf-8")
    move_into_place(draft, path)
    return path
