"""Reads what kubectl saves."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from gpuledger.collectors.parsing.documents import json_documents, yaml_documents
from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading, ReadOptions
from gpuledger.collectors.parsing.saved_answers import take_time_in_name, time_in_name
from gpuledger.collectors.runs.kubernetes_listing import FORMAT, KINDS, LABEL, Listing
from gpuledger.collectors.runs.kubernetes_values import MALFORMED, Object, latest_time
from gpuledger.models.database import Row
from gpuledger.models.stored.clusters import UNREAD_REQUESTS
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.kubernetes import POD_LISTINGS, POD_SIGHTINGS, POD_STOPS

_JSON_SIGNS = (
    r'"(apiVersion"\s*:\s*"v1|nodeName|providerID)"',
    r'"kind"\s*:\s*"(Pod|Node|Event|PodList|NodeList|EventList|List|Job|Workload|ResourceClaim)"',
)
# A manifest that somebody wrote has no uid.
_YAML_SIGNS = (
    r"\A(#.*\n|(---)? *\n)*apiVersion: +v1\b",
    r"(?m)^ *kind: +(Pod|Node|Event|Job|Workload|ResourceClaim)(List)?\b",
    r"(?m)^ +uid: +\w",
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
        elif kind in KINDS:
            yield kind, document


def _is_json(text: str) -> bool:
    return bool(re.match(r"\s*[{[]", text))


def _latest_time_or_none(item: Object) -> datetime | None:
    try:
        return latest_time(item)
    except MALFORMED:
        return None


def _values(items: list[Object], section: str, key: str) -> set[str]:
    values = set()
    for item in items:
        with suppress(*MALFORMED):
            values.add(str(item[section][key]))
    return values


def _scopes(objects: dict[str, list[Object]]) -> list[Row]:
    """Where a list shows every pod. It does not say which namespaces were asked for."""
    namespaces = sorted(_values(objects["Pod"], "metadata", "namespace"))
    # Pods of two namespaces mean --all-namespaces. Its nodes tell this cluster from another.
    nodes = _values(objects["Node"], "metadata", "name") | _values(
        objects["Pod"], "spec", "nodeName"
    )
    hosts = sorted(nodes) if len(namespaces) > 1 else []
    return [*({"namespace": each} for each in namespaces), *({"host": each} for each in hosts)]


def _add_document(listing: Listing, document: Any, named_time: datetime | None) -> None:
    objects: defaultdict[str, list[Object]] = defaultdict(list)
    # A listing does not say when it was made, but it cannot be older than its last change.
    times = [named_time]
    for kind, item in _objects_in(document):
        objects[kind].append(item)
        times.append(_latest_time_or_none(item))
    if not (listed_at := max(filter(None, times), default=None)):
        return
    listing.add_objects(objects, listed_at)
    if isinstance(document, dict) and "items" in document and objects["Pod"]:
        listing.add_pods_in_events(
            objects, _values(objects["Pod"], "metadata", "uid"), None, listed_at
        )
        listing.tables[POD_LISTINGS] += [
            {**each, "listed_at": listed_at} for each in _scopes(objects)
        ]


def _read(reading: Reading) -> None:
    listing = Listing()
    named_time = take_time_in_name(reading)
    text = reading.snapshot.path.read_text(encoding="utf-8")
    parse = json_documents if _is_json(text) else yaml_documents
    documents = list(parse(text, reading.file))
    for document in documents:
        _add_document(listing, document, named_time if len(documents) == 1 else None)
    tables = listing.tables
    reading.rows_read = sum(len(tables[each]) for each in (POD_SIGHTINGS, HOST_RECORDS, POD_STOPS))
    reading.rows_skipped = len(listing.faults)
    reading.warnings += listing.warnings(tables[UNREAD_REQUESTS])
    reading.rows.update({POD_SIGHTINGS: [], **{key: rows for key, rows in tables.items() if rows}})
    if not named_time and any(not pod["is_finished"] for pod in tables[POD_SIGHTINGS]):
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
