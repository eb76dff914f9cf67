"""Asks Slurm for its nodes, their events, its reservations, its accounts and its own totals."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any

from gpuledger.collectors.runs import slurm_cluster, slurm_values
from gpuledger.collectors.runs.slurm_cluster import AccountTree, Node, Record
from gpuledger.collectors.runs.slurm_commands import SlurmCommands
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.schema import Table
from gpuledger.models.stored.clusters import ACCOUNT_RECORDS, NODE_STATES, SCHEDULER_TOTALS
from gpuledger.models.stored.hosts import HOST_RECORDS

_EVENT_COLUMNS = ("Cluster", "NodeName", "TimeStart", "TimeEnd", "State", "ClusterNodes", "Reason")
_RESERVATION_COLUMNS = (
    *("Cluster", "NodeNames", "Associations", "Flags", "TRES", "TimeStart", "TimeEnd", "Name"),
)
_ASSOCIATION_COLUMNS = ("Cluster", "ID", "ParentName", "User", "Account")
_USAGE_COLUMNS = ("Cluster", "Account", "Login", "TRESName", "Used")
_OVERLAP = timedelta(hours=1)
# slurmdbd adds up an hour shortly after it has passed.
_ROLLUP_DELAY = timedelta(minutes=10)


class ClusterPull:
    """Each subject has its own place in `state`, so one that fails is asked for again later."""

    def __init__(
        self,
        commands: SlurmCommands,
        cluster: str,
        state: dict[str, Any],
        history_start: datetime,
        now: datetime,
    ) -> None:
        self._commands, self._cluster, self._state = commands, cluster, state
        self._history_start, self._now = history_start, now
        self._accounts: AccountTree | None = None
        self._nodes: dict[str, Node] | None = None
        self._events: list[dict[str, str]] = []
        self.tables: defaultdict[Table, list[Row]] = defaultdict(list)

    def read(self, sees_all_jobs: bool) -> Iterator[str]:
        """Yields a warning for each subject that could not be read."""
        subjects: dict[str, Callable[[], None]] = {
            "accounts": self._read_accounts,
            "node events": lambda: self._read_events(sees_all_jobs),
            "nodes": self._read_nodes,
            "totals": self._read_totals,
        }
        if sees_all_jobs:
            subjects["reservations"] = self._read_reservations
        for subject, read in subjects.items():
            try:
                read()
            except GpuledgerError as error:
                yield f"its {subject} could not be read: {error}"
            except ValueError as error:
                yield f"its {subject} could not be read: a value {error}."

    def _since(self, subject: str) -> datetime:
        until = self._state.get(subject)
        return datetime.fromisoformat(until) - _OVERLAP if until else self._history_start

    def _has_changed(self, key: str, content: object) -> bool:
        earlier = self._state.get(key)
        self._state[key] = hashlib.sha256(repr(content).encode()).hexdigest()[:20]
        return bool(earlier != self._state[key])

    def _list(self, subject: str, columns: tuple[str, ...]) -> list[dict[str, str]]:
        period = f"Start={self._since(subject).isoformat()}", f"End={self._now.isoformat()}"
        return self._commands.sacctmgr(
            subject, f"Clusters={self._cluster}", *period, columns=columns
        )

    def _keep_states(self, subject: str, rows: list[Row]) -> None:
        since, kept = self._since(subject), self.tables[NODE_STATES]
        for row in rows:
            row["started_at"] = max(row["started_at"], since)
            row["ended_at"] = min(row["ended_at"] or self._now, self._now)
            if row["started_at"] < row["ended_at"]:
                kept.append(row)
        self._state[subject] = self._now.isoformat()

    def _read_accounts(self) -> None:
        listed = self._commands.sacctmgr(
            "associations", f"Clusters={self._cluster}", columns=_ASSOCIATION_COLUMNS
        )
        self._accounts = AccountTree(listed)
        rows = self._accounts.rows()
        if self._has_changed("accounts", rows):
            self.tables[ACCOUNT_RECORDS] += ({**row, "seen_at": self._now} for row in rows)

    def _read_events(self, sees_all_jobs: bool) -> None:
        self._events = self._list("events", _EVENT_COLUMNS)
        rows = slurm_cluster.event_rows(self._events, _parse_time)
        # A draining node still runs its jobs, which may be hidden.
        self._keep_states("events", [r for r in rows if sees_all_jobs or r["state"] == "node_down"])

    def _read_nodes(self) -> None:
        listed = list(slurm_cluster.parse_nodes(self._commands.scontrol(self._cluster, "nodes")))
        if not listed:
            raise GpuledgerError("scontrol listed none. PrivateData=nodes hides them.")
        self._nodes = {node.name: node for node in listed}
        nodes = [node for node in self._nodes.values() if node.gpu_count and node.is_there]
        # A listing holds until the next, so one a day is enough while nothing changes.
        if self._has_changed("listing", (nodes, self._now.date())):
            since, listed_since = self._since("nodes"), _listed_since(self._events)
            for node in nodes:
                first = max(since, listed_since.get(node.name, self._now))
                self.tables[HOST_RECORDS].append(node.host_record(self._cluster, first, self._now))
            self._state["nodes"] = self._now.isoformat()

    def _read_reservations(self) -> None:
        if self._accounts is None or self._nodes is None:
            raise GpuledgerError("they need the accounts and the nodes.")
        listed = self._list("reservations", _RESERVATION_COLUMNS)
        rows = slurm_cluster.reservation_rows(listed, _parse_time, self._accounts, self._nodes)
        self._keep_states("reservations", list(rows))

    def _read_totals(self) -> None:
        """One for each month. The open one is asked for again as each hour passes."""
        start = datetime.fromisoformat(self._state["totals_from"])
        last = (self._now - _ROLLUP_DELAY).replace(minute=0, second=0)
        while start < last and self._state.get("totals") != last.isoformat():
            next_month = (start.replace(day=1, hour=0) + timedelta(days=32)).replace(day=1)
            end = min(next_month, last)
            text = self._commands.beside_sacct(
                *("sreport", "--parsable2", "--tres=gres/gpu", "-t", "seconds"),
                *(f"--cluster={self._cluster}", "cluster", "AccountUtilizationByUser"),
                *(f"Start={start.isoformat()}", f"End={end.isoformat()}"),
                f"format={','.join(_USAGE_COLUMNS)}",
            )
            lines = (line.split("|") for line in text.splitlines() if line.count("|") == 4)
            records = [dict(zip(_USAGE_COLUMNS, cells, strict=True)) for cells in lines]
            self.tables[SCHEDULER_TOTALS] += slurm_cluster.total_rows(text, records, _parse_time)
            self._state["totals"] = end.isoformat()
            if end == next_month:
                self._state["totals_from"] = end.isoformat()
            start = end


def _listed_since(events: list[dict[str, str]]) -> dict[str, datetime]:
    """Slurm starts a cluster event, with the list of all nodes, whenever its resources change."""
    since: dict[str, datetime] = {}
    changes: list[Record] = [event for event in events if event["ClusterNodes"]]
    for event in sorted(changes, key=lambda event: event["TimeStart"]):
        if started_at := _parse_time(event["TimeStart"]):
            hosts = slurm_values.expand_nodes(event["ClusterNodes"])
            since = {host: since.get(host, started_at) for host in hosts}
    return since


def _parse_time(text: str) -> datetime | None:
    return next(iter(slurm_values.parse_time(None, text)), None)
