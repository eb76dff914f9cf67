"""Polls Compute Engine for GPU machines, with their names and labels."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from gpuledger.collectors.clients.failures import Failures, well_formed
from gpuledger.collectors.clients.gcp import TIMEOUT_SECONDS, call_google, default_credentials
from gpuledger.collectors.clients.http import paged
from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.parsing.saved_answers import as_utc
from gpuledger.models.database import Row
from gpuledger.models.errors import TransientError
from gpuledger.models.settings.sources import GcpInventorySource
from gpuledger.models.stored.hosts import INSTANCE_RECORDS

_ENDPOINT = "https://compute.googleapis.com"
# A machine's metadata may hold secrets, so only these fields are asked for.
_FIELDS = (
    "nextPageToken,unreachables,items/*/instances(id,name,hostname,zone,machineType,status,labels,"
    "guestAccelerators,scheduling,networkInterfaces/networkIP,creationTimestamp,"
    "lastStartTimestamp,lastStopTimestamp,lastSuspendedTimestamp)"
)


def _pull(source: GcpInventorySource, pull: Pull) -> Iterator[Batch]:
    from google.auth.transport.requests import AuthorizedSession

    failures = Failures()
    machines: list[Row] = []
    with AuthorizedSession(default_credentials()) as session:
        for project in source.projects:
            subject = f"the instances of {project}"
            url = f"{source.endpoint_url or _ENDPOINT}/compute/v1/projects/{project}"
            with failures.kept(), well_formed(subject):
                instances, unreachable = _instances(session, f"{url}/aggregated/instances", subject)
                machines += [
                    _machine(instance, project, pull.now)
                    for instance in instances
                    if instance.get("guestAccelerators")
                ]
                if unreachable:
                    raise TransientError(
                        f"Google could not list {subject} in {', '.join(unreachable)}. "
                        "Try again later."
                    )
    rows = Rows("gcp_inventory", "Google Cloud inventory", {INSTANCE_RECORDS: machines})
    yield Batch(rows=rows if machines else None)
    failures.raise_any()


def _instances(session: Any, url: str, subject: str) -> tuple[list[Row], list[str]]:
    """A project's instances, and the zones that did not answer."""
    from google.api_core.exceptions import from_http_response

    unreachable: list[str] = []

    def ask(token: str | None) -> Row:
        query = {"returnPartialSuccess": "true", "fields": _FIELDS, "pageToken": token}
        reply = session.get(url, params=query, timeout=TIMEOUT_SECONDS)
        if not reply.ok:
            raise from_http_response(reply)
        return dict(reply.json())

    def page_after(token: str | None) -> tuple[list[Row], str | None]:
        page = call_google(lambda: ask(token), subject, "compute.instances.list")
        unreachable.extend(map(_last_part, page.get("unreachables", [])))
        zones = page.get("items", {}).values()
        found = [instance for zone in zones for instance in zone.get("instances", [])]
        return found, page.get("nextPageToken")

    return list(paged(subject, page_after)), unreachable


def _machine(instance: Row, project: str, now: datetime) -> Row:
    gpus, scheduling = instance["guestAccelerators"], instance.get("scheduling", {})
    is_running = instance["status"] == "RUNNING"
    is_spot = scheduling.get("provisioningModel") == "SPOT" or scheduling.get("preemptible")
    stops = [_time(instance.get(f"last{event}Timestamp")) for event in ("Stop", "Suspended")]
    addresses = [each.get("networkIP") for each in instance.get("networkInterfaces", [])]
    return {
        "provider": "gcp",
        "account": project,
        "region": _last_part(instance["zone"]).rpartition("-")[0],
        # The bill's global name ends in this id. A name can be reused.
        "resource_id": str(int(instance["id"])),
        "instance_type": _last_part(instance["machineType"]),
        "gpu_model": _last_part(gpus[0]["acceleratorType"]),
        "gpu_count": float(sum(gpu["acceleratorCount"] for gpu in gpus)),
        "purchase_option": "spot" if is_spot else "on_demand",
        "host_names": list(filter(None, [instance["name"], instance.get("hostname"), *addresses])),
        "tags": json.dumps(dict(instance.get("labels", {})), sort_keys=True),
        "is_running": is_running,
        "launched_at": _time(instance.get("lastStartTimestamp") or instance["creationTimestamp"]),
        "stopped_at": None if is_running else max(filter(None, stops), default=None),
        "observed_at": now,
    }


def _last_part(url: str) -> str:
    return url.rpartition("/")[2]


def _time(text: str | None) -> datetime | None:
    return as_utc(datetime.fromisoformat(text)) if text else None


COLLECTORS = (Collector(GcpInventorySource, _pull),)
