"""Runs from W&B's GraphQL API."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any, TypeVar
from urllib.parse import quote

from gpuledger.collectors.clients.http import (
    QUOTED_CHARACTERS,
    Client,
    RefusedError,
    paged,
    secret_from,
)
from gpuledger.collectors.collector import Batch, Collector, Pull
from gpuledger.collectors.node.log_scan import LogScan
from gpuledger.collectors.runs import tracker_runs, wandb_values
from gpuledger.collectors.runs.tracker_history import flat_settings, logged_steps
from gpuledger.collectors.runs.tracker_runs import TrackerRun, from_epoch, from_iso
from gpuledger.collectors.runs.wandb_values import json_object
from gpuledger.models.database import Row
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import WandbSource

Value = TypeVar("Value")

_PROJECTS = """
query Projects($entity: String, $cursor: String) {
  models(entityName: $entity, after: $cursor, first: 100) {
    edges { node { name } }
    pageInfo { endCursor hasNextPage }
  }
}"""
_RUNS = """
query Runs($entity: String!, $project: String!, $cursor: String) {
  project(name: $project, entityName: $entity) {
    runs(after: $cursor, first: 100, order: "-heartbeat_at") {
      edges { node {
        name displayName sweepName state group tags createdAt heartbeatAt user { username }
      } }
      pageInfo { endCursor hasNextPage }
    }
  }
}"""
_DETAILS = """
query Details($entity: String!, $project: String!, $name: String!, $samples: Int) {
  project(name: $project, entityName: $entity) {
    run(name: $name) {
      summaryMetrics
      config
      history(samples: 500)
      events(samples: $samples)
      files(names: ["wandb-metadata.json", "output.log"]) {
        edges { node { name directUrl sizeBytes } }
      }
    }
  }
}"""
# Unless told otherwise, the server thins a run's system metrics to 500 rows.
_MAX_EVENTS = 100_000
LOG_TAIL_BYTES = 1 << 20
_THROTTLED_TRIES = 20  # a first pull of a large project passes the rate limit many times
_OUTCOMES = {
    "finished": "completed",
    "failed": "failed",
    "killed": "cancelled",
    "preempted": "preempted",
    "preempting": "preempted",
    "running": "running",
}


def _optional(kind: type[Value], value: Any, *path: str) -> Value | None:
    """GraphQL may give null for nearly any field, but never a value of another type."""
    for depth, key in enumerate(path, start=1):
        value = (value or {}).get(key)
        if value is not None and not isinstance(value, kind if depth == len(path) else dict):
            raise _unexpected(key)
    return value if isinstance(value, kind) else None


def _required(kind: type[Value], value: Any, *path: str) -> Value:
    found = _optional(kind, value, *path)
    if found is None or found == "":
        raise _unexpected(path[-1])
    return found


def _items(kind: type[Value], value: Any, *path: str) -> list[Value]:
    items = [item for item in _optional(list, value, *path) or () if item is not None]
    if not all(isinstance(item, kind) for item in items):
        raise _unexpected(path[-1])
    return items


def _nodes_in(connection: Row | None) -> list[Row]:
    nodes = (_optional(dict, edge, "node") for edge in _items(dict, connection, "edges"))
    return list(filter(None, nodes))


def _unexpected(field: str) -> GpuledgerError:
    return GpuledgerError(
        f"the server did not answer as W&B does: `{field}` is missing or of the wrong type. "
        "Check `url`."
    )


class _Api:
    def __init__(self, source: WandbSource, pull: Pull) -> None:
        self._source, self._pull = source, pull
        self._client = Client(
            source.url, source.token_env, user="api", throttled_tries=_THROTTLED_TRIES
        )

    def projects(self) -> list[str]:
        return [_required(str, node, "name") for node in self._nodes(_PROJECTS, "models")]

    def runs_since(self, project: str, since: datetime) -> Iterator[tuple[datetime, Row]]:
        for node in self._nodes(_RUNS, "project", "runs", project=project):
            heard_at = from_iso(node.get("heartbeatAt"))
            if heard_at and heard_at < since:
                return
            if heard_at and node.get("state") != "pending":
                yield heard_at, {**node, "project": project}

    def fetch(self, node: Row) -> TrackerRun:
        state, group, sweep = (
            _optional(str, node, key) or "" for key in ("state", "group", "sweepName")
        )
        run = TrackerRun("wandb", node["name"], outcome=_OUTCOMES.get(state, "unknown"))
        run.scan = LogScan(self._pull.log_patterns)
        answer = self._ask(_DETAILS, project=node["project"], name=run.run_id, samples=_MAX_EVENTS)
        details = _optional(dict, answer, "project", "run")  # it may have just been deleted
        files = _nodes_in(_optional(dict, details, "files"))
        download = partial(self._download, run, {_optional(str, f, "name"): f for f in files})
        run.labels = {
            "name": _optional(str, node, "displayName"),
            "user": _optional(str, node, "user", "username"),
            "tracker_url": self._page_of(node["project"], run.run_id),
        }
        wandb_values.take_metadata(run, json_object(download("wandb-metadata.json")))
        wandb_values.take_names(run, node["project"], group, sweep, _items(str, node, "tags"))
        for event in _items(str, details, "events"):
            wandb_values.take_event(run, json_object(event))
        summary = json_object(_optional(str, details, "summaryMetrics"))
        _set_times(run, node, summary)
        run.config = json_object(_optional(str, details, "config"))
        run.scan.configure(flat_settings(run.config))

        def take_log() -> None:
            if run.outcome != "running" and (run.gpus or run.devices):
                run.scan.feed(download("output.log"))
                run.scan.end_lines()
                wandb_values.take_ending(run, run.scan.ending())

        # The history is a sample, which may lack the last step. The summary has it.
        rows = [*map(json_object, _items(str, details, "history")), summary]
        times = (from_epoch(row.get("_timestamp")) for row in rows)
        steps = (logged_steps(row, at) for row, at in zip(rows, times, strict=True) if at)
        tracker_runs.take_history(run, chain.from_iterable(steps), take_log)
        return run

    def _page_of(self, project: str, run_id: str) -> str:
        # W&B's cloud serves its API from a subdomain. A server of one's own has one address.
        site = re.sub(r"://api\.(?=[^/]*wandb\.)", "://", self._source.url.rstrip("/"))
        parts = (self._source.entity, project, "runs", run_id)
        return "/".join([site, *(quote(part, safe="") for part in parts)])

    def _download(self, run: TrackerRun, files: dict[str | None, Row], name: str) -> bytes:
        """The end of a file. The server lists a file that was never uploaded with a size of 0."""
        size_bytes = int(wandb_values.as_number(files.get(name, {}).get("sizeBytes")) or 0)
        url = _optional(str, files.get(name), "directUrl")
        if not (size_bytes and url):
            return b""
        client = self._client
        if size_bytes > LOG_TAIL_BYTES:
            client = replace(client, headers={"Range": f"bytes={size_bytes - LOG_TAIL_BYTES}-"})
        try:
            return client.get_bytes(url)[-LOG_TAIL_BYTES:]
        except RefusedError as error:
            self._pull.warn(
                f"source {self._pull.name}: run {run.run_id} is read without its {name}: {error}"
            )
            return b""

    def _nodes(self, query: str, *path: str, **variables: Any) -> Iterator[Row]:
        def page_after(cursor: str | None) -> tuple[list[Row], str | None]:
            page = _optional(dict, self._ask(query, cursor=cursor, **variables), *path)
            if not page:
                raise GpuledgerError(
                    f"W&B shows nothing for the entity {self._source.entity!r}. Check `entity`, "
                    "and what the key may read."
                )
            _required(list, page, "edges")  # or the cursor would pass runs that were never listed
            has_more = _required(bool, page, "pageInfo", "hasNextPage")
            cursor = _required(str, page, "pageInfo", "endCursor") if has_more else None
            return _nodes_in(page), cursor

        return paged("W&B", page_after)

    def _ask(self, query: str, **variables: Any) -> Row:
        body = {"query": query, "variables": {"entity": self._source.entity, **variables}}
        answer = self._client.post_json("graphql", body)
        if not isinstance(answer, dict) or not (answer.get("data") or answer.get("errors")):
            raise GpuledgerError("the server did not answer as W&B does. Check `url`.")
        if answer.get("errors"):
            said = json.dumps(answer["errors"]).replace(secret_from(self._source.token_env), "...")
            raise GpuledgerError(f"W&B refused a query: {said[:QUOTED_CHARACTERS]}")
        return _required(dict, answer, "data")


def _set_times(run: TrackerRun, node: Row, summary: Row) -> None:
    """A run that was synced later has the time of the sync as its heartbeat."""
    created_at, heard_at = from_iso(node.get("createdAt")), from_iso(node.get("heartbeatAt"))
    # The metadata of a resumed run tells only of its last start.
    starts = [run.started_at or created_at, *run.reading_times()[:1]]
    run.started_at, run.ended_at = min(filter(None, starts), default=None), heard_at
    runtime = wandb_values.runtime_of(summary)
    if run.started_at and heard_at and runtime and run.outcome != "running":
        run.ended_at = min(heard_at, run.started_at + runtime)


def _pull(source: WandbSource, pull: Pull) -> Iterator[Batch]:
    api = _Api(source, pull)
    since = tracker_runs.changed_since(pull, source.history_days)
    # A run that changes while the pages are turned is listed twice.
    changes = {
        (project, _required(str, node, "name")): (heard_at, node)
        for project in sorted(tracker_runs.matching(api.projects(), source.projects, "projects"))
        for heard_at, node in api.runs_since(project, since)
    }
    return tracker_runs.pull_runs(pull, "wandb", "W&B answer", list(changes.values()), api.fetch)


COLLECTORS = (Collector(WandbSource, _pull),)
