"""Turns a listing of pods and nodes into rows, and reads what kubectl saves."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gpuledger.collectors.parsing.documents import json_documents, yaml_documents
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading, ReadOptions
from gpuledger.collectors.parsing.saved_answers import take_time_in_name, time_in_name
from gpuledger.collectors.runs.kubernetes_gpus import gpus_of_node, has_unread_request
from gpuledger.collectors.runs.kubernetes_pods import LogReader, read_pod
from gpuledger.collectors.runs.kubernetes_values import (
    Object,
    latest_time,
    name_of,
    parse_time,
    part,
)
from gpuledger.models.database import Row
from gpuledger.models.schema import Table
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.kubernetes import CONTAINER_SIGHTINGS, NODE_SIGHTINGS, POD_SIGHTINGS

FORMAT = "kubernetes"
LABEL = "Kubernetes listing"

_JSON_SIGNS = (
    r'"(apiVersion"\s*:\s*"v1|nodeName|providerID)"',
    r'"kind"\s*:\s*"(Pod|Node|PodList|NodeList|List)"',
)
# A manifest that somebody wrote has no uid.
_YAML_SIGNS = (
    r"\A(#.*\n|(---)? *\n)*apiVersion: +v1\b",
    r"(?m)^ *kind: +(Pod|Node)(List)?\b",
    r"(?m)^ +uid: +\w",
)
# The errors that a malformed object can raise while it is read.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, ArithmeticError, RecursionError)


@dataclass
class Listing:
    cluster: str | None = None
    read_log: LogReader = lambda failure: ""
    tables: defaultdict[Table, list[Row]] = field(default_factory=lambda: defaultdict(list))
    faults: list[str] = field(default_factory=list)
    """One for each object that could not be read."""
    pods_unread: int = 0

    def add(self, kind: str, item: Object, listed_at: datetime | None) -> None:
        try:
            if listed_at and kind == "Pod":
                self._add_pod(item, listed_at)
            elif listed_at and kind == "Node":
                self._add_node(item, listed_at)
        except _MALFORMED as error:
            metadata = item.get("metadata")
            name = metadata.get("name") if isinstance(metadata, dict) else None
            cause = error if type(error) is ValueError else "it is not laid out as the API's are"
            self.faults.append(f"{kind.lower()} {str(name)[:80]!r}: {cause}")

    @property
    def warnings(self) -> list[str]:
        skipped = f"skipped {len(self.faults):,} of its objects, such as"
        warnings = [f"{skipped} {fault}." for fault in self.faults[:1]]
        if self.pods_unread:
            warnings.append(
                f"{self.pods_unread:,} of its pods ask for devices by resource claim (DRA) or "
                "`gpu-memory`, which are not read. DCGM's labels or the agent can show their GPUs."
            )
        return warnings

    def _add_pod(self, pod: Object, listed_at: datetime) -> None:
        if pod_snapshot := read_pod(pod, listed_at, self.read_log):
            self.tables[POD_SIGHTINGS].append({**pod_snapshot.pod, "cluster": self.cluster})
            self.tables[CONTAINER_SIGHTINGS] += pod_snapshot.containers
        elif has_unread_request(pod):
            self.pods_unread += 1

    def _add_node(self, node: Object, listed_at: datetime) -> None:
        gpus = gpus_of_node(node)
        if gpus is None:
            return
        row = {
            "cluster": self.cluster,
            "host": name_of(node),
            "gpu_count": gpus.count,
            "gpu_model": gpus.model,
        }
        self.tables[NODE_SIGHTINGS] += [
            {**row, "seen_at": listed_at, "resource": resource, "gpu_share": share}
            for resource, share in gpus.shares.items()
        ]
        self.tables[HOST_RECORDS].append(
            {
                **row,
                "origin": "kubernetes",
                # GPUs that are offered under an unknown name may be held by pods that are not read.
                "cluster": self.cluster if gpus.shares else None,
                "resource_id": str(part(node, "spec").get("providerID") or "") or None,
                "is_observed": True,
                "valid_from": parse_time(node["metadata"].get("creationTimestamp")) or listed_at,
                "valid_to": listed_at,
            }
        )


def _objects_in(document: Any, kind: str = "") -> Iterator[tuple[str, Object]]:
    """The API's own lists name the kind once, and a watch wraps each object in an event."""
    if isinstance(document, list):
        for item in document:
            yield from _objects_in(item, kind)
    elif isinstance(document, dict):
        kind = str(document.get("kind") or kind)
        if inside := document.get("items") or document.get("object"):
            yield from _objects_in(inside, kind.removesuffix("List"))
        elif kind in ("Pod", "Node"):
            yield kind, document


def _is_json(text: str) -> bool:
    return bool(re.match(r"\s*[{[]", text))


def _latest_time_or_none(item: Object) -> datetime | None:
    try:
        return latest_time(item)
    except _MALFORMED:
        return None


def _read(reading: Reading) -> None:
    listing = Listing()
    named_time = take_time_in_name(reading)
    text = reading.snapshot.path.read_text(encoding="utf-8")
    parse = json_documents if _is_json(text) else yaml_documents
    documents = [list(_objects_in(each)) for each in parse(text, reading.file)]
    for objects in documents:
        # A listing does not say when it was made, but it cannot be older than its last change.
        times = [_latest_time_or_none(item) for _, item in objects]
        times += [named_time] if len(documents) == 1 else []
        listed_at = max(filter(None, times), default=None)
        for kind, item in objects:
            listing.add(kind, item, listed_at)
    reading.rows.update({POD_SIGHTINGS: [], **listing.tables})
    reading.rows_read = len(listing.tables[POD_SIGHTINGS]) + len(listing.tables[HOST_RECORDS])
    reading.rows_skipped = len(listing.faults)
    reading.warnings += listing.warnings
    if not named_time and any(not pod["is_finished"] for pod in reading.rows[POD_SIGHTINGS]):
        reading.warnings.append(
            "it does not say when it was saved, so running pods end at the latest time in it. "
            "Put the time in its name, as in pods-20260302T1200Z.json."
        )


def _sniffs(head: Head) -> bool:
    text = "\n".join(head.lines)
    return all(re.search(sign, text) for sign in (_JSON_SIGNS if _is_json(text) else _YAML_SIGNS))


def _saved_at(file: InputFile, options: ReadOptions) -> str | None:
    moment = time_in_name(file, options)
    return moment.isoformat() if moment else None


READERS = (
    Reader(FORMAT, LABEL, (), _read, subject=_saved_at, options=("timezone",), sniffs=_sniffs),
)
