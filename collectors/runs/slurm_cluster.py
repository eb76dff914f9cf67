"""Turns what scontrol, sacctmgr and sreport say of a cluster into stored rows.

A record is a dict by the column names of sacctmgr. Bad values raise ValueError.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuledger.collectors.parsing.gpu_shares import share_of
from gpuledger.collectors.runs.slurm_values import expand_nodes
from gpuledger.models.database import Row

Record = Mapping[str, str]
ParseTime = Callable[[str], datetime | None]

_FIELD = re.compile(r"(?<!\S)([A-Z][\w/:]*)=(\S*)")
_GRES = re.compile(r"(?:^|,)(gpu|shard|mps)(?::([^,]+))?:(\d{1,9})(K?)(?=,|$)")
_SECONDS_PER_UNIT = {"second": 1, "minute": 60, "hour": 3600}


@dataclass(frozen=True)
class Node:
    name: str
    cpu_count: int
    gpu_count: int
    gpu_model: str | None
    shard_count: int
    mps_count: int
    is_cloud: bool
    is_there: bool
    instance_id: str | None

    def host_record(self, cluster: str | None, since: datetime | None, now: datetime | None) -> Row:
        return {
            "host": self.name,
            "origin": "slurm_cloud" if self.is_cloud else "slurm",
            "cluster": cluster,
            "resource_id": self.instance_id,
            "gpu_count": self.gpu_count,
            "gpu_model": self.gpu_model,
            "shard_count": self.shard_count or None,
            "mps_count": self.mps_count or None,
            "is_observed": True,
            # A cloud node is another machine each time that it is started.
            "valid_from": now if self.is_cloud or self.instance_id else since,
            "valid_to": now,
        }


def parse_nodes(text: str) -> Iterator[Node]:
    """From `scontrol show node`, with or without --oneliner."""
    for block in re.split(r"^(?=[ \t]*NodeName=)", text, flags=re.MULTILINE)[1:]:
        fields = dict(reversed(_FIELD.findall(block)))  # the first wins: free text comes last
        counts = dict.fromkeys(("gpu", "shard", "mps"), 0.0)
        models = []
        resources = re.sub(r"\(.*?\)", "", fields.get("Gres", ""))
        for name, model, count, thousands in _GRES.findall(resources):
            share = share_of(model) if name == "gpu" else 1
            counts[name] += int(count) * (1024 if thousands else 1) * share
            models += [model] if name == "gpu" and model and share == 1 else []
        state = fields.get("State", "")
        is_cloud = "CLOUD" in state
        yield Node(
            fields["NodeName"],
            int(fields.get("CPUEfctv") or fields.get("CPUTot") or 0),
            math.ceil(round(counts["gpu"], 6)),
            models[0] if models else None,
            int(counts["shard"]),
            int(counts["mps"]),
            is_cloud,
            "FUTURE" not in state and not (is_cloud and re.search("POWER|~", state)),
            fields.get("InstanceId", "").replace("(null)", "") or None,
        )


def event_rows(events: Iterable[Record], parse_time: ParseTime) -> Iterator[Row]:
    """The times in which nodes were down or drained. One that still is has no end."""
    for event in events:
        state = _state_of_event(event["State"].upper())
        if state and (started_at := parse_time(event["TimeStart"])):
            for host in expand_nodes(event["NodeName"]):
                yield {
                    "cluster": event["Cluster"] or None,
                    "host": host,
                    "state": state,
                    "note": event["Reason"][:200] or None,
                    "started_at": started_at,
                    "ended_at": parse_time(event["TimeEnd"]),
                }


def _state_of_event(state: str) -> str | None:
    """Nodes that are switched off to save power, or only planned, have events too."""
    if state.startswith("DOWN") or "*" in state:
        return "node_down"
    if re.search(r"(^|\+)(DR|FAIL|MAINT|INVAL|REBOOT|BOOT)", state):
        return "drained"
    return None


class AccountTree:
    def __init__(self, associations: Iterable[Record]) -> None:
        self._parents: dict[tuple[str, str], str] = {}
        self._accounts_by_id: dict[tuple[str, str], str] = {}
        for each in associations:
            self._accounts_by_id[each["Cluster"], each["ID"]] = each["Account"]
            if each["ParentName"] and not each["User"]:
                self._parents[each["Cluster"], each["Account"]] = each["ParentName"]

    def rows(self) -> list[Row]:
        return [
            {"cluster": key[0] or None, "account": key[1], "lineage": self._lineage(*key)}
            for key in sorted(self._parents)
        ]

    def shared_account(self, cluster: str, association_ids: str) -> str | None:
        """The lowest account that all these associations are under, unless that is the root."""
        accounts = [self._accounts_by_id.get((cluster, n)) for n in association_ids.split(",") if n]
        lineages = [self._lineage(cluster, account or "root") for account in accounts]
        shared = [level[0] for level in zip(*lineages, strict=False) if len({*level}) == 1]
        return shared[-1] if shared else None

    def _lineage(self, cluster: str, account: str) -> list[str]:
        lineage: list[str] = []
        while account != "root" and account not in lineage:
            lineage.insert(0, account)
            account = self._parents.get((cluster, account), "root")
        return lineage


def reservation_rows(
    reservations: Iterable[Record],
    parse_time: ParseTime,
    accounts: AccountTree,
    nodes: Mapping[str, Node],
) -> Iterator[Row]:
    """Reservations of whole nodes. One of a few cores leaves the node's GPUs open to everyone."""
    for each in reservations:
        hosts = expand_nodes(each["NodeNames"])
        cpus = re.search(r"\bcpu=(\d+)", each["TRES"])
        if cpus and int(cpus[1]) < sum(nodes[host].cpu_count for host in hosts if host in nodes):
            continue
        is_maintenance = "MAINT" in each["Flags"]
        team = accounts.shared_account(each["Cluster"], each["Associations"])
        for host in hosts if (started_at := parse_time(each["TimeStart"])) else ():
            yield {
                "cluster": each["Cluster"] or None,
                "host": host,
                "state": "drained" if is_maintenance else "reserved",
                "team": None if is_maintenance else team,
                "note": each["Name"][:200] or None,
                "started_at": started_at,
                "ended_at": parse_time(each["TimeEnd"]),
            }


def total_rows(title: str, records: Iterable[Record], parse_time: ParseTime) -> Iterator[Row]:
    """From sreport's `cluster Utilization` or `cluster AccountUtilizationByUser`."""
    period = re.search(r"Utilization (\S+) - ([\dT:-]+)", title)
    unit = re.search(r"reported in TRES (Second|Minute|Hour)", title, re.IGNORECASE)
    if not (
        period and unit and (start := parse_time(period[1])) and (end := parse_time(period[2]))
    ):
        raise ValueError("has no title with the period and a unit of time")
    for record in records:
        is_whole_cluster = record["Account"] in ("", "root") and not record["Login"]
        if record["TRESName"] == "gres/gpu" and is_whole_cluster:
            amount = record["Used"].partition("(")[0]
            if not re.fullmatch(r"\d{1,18}", amount):
                raise ValueError(f"has {amount[:30]!r} where a whole number should be")
            yield {
                "cluster": record["Cluster"] or None,
                "started_at": start,
                "ended_at": end + timedelta(seconds=1),
                "gpu_hours": int(amount) * _SECONDS_PER_UNIT[unit[1].lower()] / 3600,
            }
