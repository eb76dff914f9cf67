"""What has been sent, snoozed or is still to send: `data/alerts.json`.

It is in the raw store's folder, so backups include it. It is not in the store's index, so changing
it does not call for a new build.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from gpuledger.models.alert import Alert
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.alerts import Rule
from gpuledger.pipelines.storage.home import Home, move_into_place
from gpuledger.pipelines.storage.store import Store

_FORMAT_VERSION = 1


class OpenAlert(BaseModel):
    alert: Alert
    stages_sent: list[str] = []
    is_reminder_due: bool = False


class Message(BaseModel):
    """Holds a team, not a URL, so a retry uses the route as it is configured then."""

    team: str | None
    rule: Rule | None
    """None for a digest."""
    user: str | None = None
    """Set on a user's own digest, which no team gets."""
    title: str
    body: str
    is_warning: bool = False
    delivered_to: list[str] = []
    """Hashes of the routes that received it. The URLs themselves may hold secrets."""


class State(BaseModel):
    format_version: int = _FORMAT_VERSION
    is_simulated: bool = False
    open_alerts: dict[str, OpenAlert] = {}
    snoozed_until: dict[str, date] = {}
    outbox: list[Message] = []
    digest_week: date | None = None
    """The Monday of the last week in which digests were written."""


def _file(home: Home) -> Path:
    return home.data / "alerts.json"


def load_state(home: Home) -> State:
    """State from the demo is discarded once real data replaces it."""
    stored, is_simulated = _read(_file(home)), Store(home).is_simulated
    return stored if stored.is_simulated == is_simulated else State(is_simulated=is_simulated)


def _read(path: Path) -> State:
    if not path.exists():
        return State()
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["format_version"] > _FORMAT_VERSION:
            raise GpuledgerError(f"{path} was written by a later gpuledger. Upgrade this one.")
        return State.model_validate(stored)
    except (ValueError, KeyError, TypeError):
        raise GpuledgerError(
            f"{path} is damaged. Restore it from a backup, or delete it, and open alerts will be "
            "sent once more."
        ) from None


def save_state(home: Home, state: State) -> None:
    draft = _file(home).with_name(".alerts.json")
    draft.parent.mkdir(exist_ok=True)
    draft.write_text(state.model_dump_json(indent=1), encoding="utf-8")
    move_into_place(draft, _file(home))


@contextmanager
def sole_sender(home: Home) -> Iterator[State]:
    """Separate from the home's lock, so that a slow mail server cannot block a build."""
    from filelock import FileLock

    with FileLock(home.folder / "alerts.lock"):
        yield load_state(home)
