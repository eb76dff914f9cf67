"""Lists a cluster's pods and nodes through the official client."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from gpuledger.collectors.clients.http import (
    CONNECT_SECONDS,
    BusyError,
    RefusedError,
    error_for_status,
    paged,
    public_url,
    with_retries,
)
from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.parsing.documents import parse_json
from gpuledger.collectors.runs.kubernetes_listing import FORMAT, LABEL, Listing
from gpuledger.collectors.runs.kubernetes_pods import Failure
from gpuledger.collectors.runs.kubernetes_values import Object
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.sources import KubernetesSource
from gpuledger.models.stored.kubernetes import POD_SIGHTINGS
from gpuledger.models.stored.runs import SCHEDULER_WINDOWS

PAGE_SIZE = 500
LOG_TAIL_LINES = 500
# A pod may come and go between two snapshots, so only close ones prove that GPUs were free.
LONGEST_COVERED_GAP = timedelta(minutes=15)

_READ_SECONDS = 120.0
_FORBIDDEN, _EXPIRED = 403, 410
# Most of a large cluster's pods need not be kept in memory.
_MENTIONS_GPUS = re.compile("gpu|/mig-|resourceClaims")


class _Api:
    def __init__(self, source: KubernetesSource, pull: Pull) -> None:
        try:
            from kubernetes import client
        except ImportError:
            raise GpuledgerError(
                "it needs the Kubernetes client. Run: pip install 'gpuledger[kubernetes]'"
            ) from None
        configuration = client.Configuration()
        _log_in(configuration, source, pull)
        configuration.retries = False
        self._server = public_url(configuration.host)
        self.core = client.CoreV1Api(client.ApiClient(configuration))

    def items(self, what: str, call: Callable[..., Any]) -> Iterator[Object]:
        def page_after(token: str | None) -> tuple[list[Object], str | None]:
            return with_retries(partial(self._page, f"list {what}", call, token))

        return paged(self._server, page_after)

    def body(self, action: str, call: Callable[..., Any], **arguments: Any) -> bytes:
        """The raw reply: the client's models are slow, and reject newer servers' fields."""
        from kubernetes.client.exceptions import ApiException
        from urllib3.exceptions import HTTPError, SSLError

        where = f"{self._server}, asked to {action},"
        timeout = (CONNECT_SECONDS, _READ_SECONDS)
        try:
            reply = call(**arguments, _preload_content=False, _request_timeout=timeout)
            status, headers, body = reply.status, reply.headers, reply.data
        except ApiException as error:
            status, headers, body = error.status, error.headers or {}, error.body
        except SSLError:
            status = 0
        except HTTPError:
            raise BusyError(
                f"{where} gave no whole answer. Check that it can be reached."
            ) from None
        if not status:
            raise GpuledgerError(
                f"the TLS connection to {self._server} failed. Check its certificate."
            )
        if status >= 300:
            raise error_for_status(where, status, _message_in(body), headers.get("Retry-After"))
        return bytes(body)

    def _page(
        self, action: str, call: Callable[..., Any], token: str | None
    ) -> tuple[list[Object], str | None]:
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            page = parse_json(self.body(action, call, limit=PAGE_SIZE, _continue=token))
            items = [] if page["items"] is None else page["items"]
            token = (page.get("metadata") or {}).get("continue")
            is_list = isinstance(items, list) and all(isinstance(item, dict) for item in items)
            if is_list and isinstance(token, str | None):
                return items, token
        raise BusyError(f"{self._server}, asked to {action}, did not answer with a list.")


def _message_in(body: Any) -> str:
    """Only the API's own Status is quoted: a proxy's error page may echo the request."""
    try:
        status = parse_json(body)
        return str(status["message"]) if status["kind"] == "Status" else ""
    except (ValueError, TypeError, KeyError):
        return ""


def _log_in(configuration: Any, source: KubernetesSource, pull: Pull) -> None:
    from kubernetes import config

    path = str(pull.path(source.kubeconfig)) if source.kubeconfig else os.getenv("KUBECONFIG")
    try:
        if not (path or source.context) and os.getenv("KUBERNETES_SERVICE_HOST"):
            config.load_incluster_config(configuration)
        else:
            config.load_kube_config(path, source.context, configuration, persist_config=False)
    except Exception as error:  # a YAML error quotes the file, which holds secrets
        is_context = isinstance(error, config.ConfigException) and "/contexts list" in str(error)
        cause = "it has no such context" if is_context else "it is missing or cannot be used"
        raise GpuledgerError(
            f"cannot log in with {path or 'the default kubeconfig'}: {cause}. "
            "Check `kubeconfig` and `context`."
        ) from None


class _Logs:
    """Reads each failure's log once. Only the cause is kept, in the snapshot's rows."""

    def __init__(self, api: _Api, pull: Pull, is_wanted: bool, done: list[str]) -> None:
        self._api, self._pull, self._is_wanted, self._done_before = api, pull, is_wanted, set(done)
        self._forbidden: set[str] = set()
        self._unreachable: set[str] = set()
        self.done: set[str] = set()
        self.pods_read_now: set[str] = set()

    def tail(self, failure: Failure) -> str:
        if failure.key in self._done_before:
            self.done.add(failure.key)
            return ""
        is_blocked = failure.namespace in self._forbidden or failure.host in self._unreachable
        if is_blocked or not self._is_wanted:
            return ""
        ask = partial(
            self._api.body,
            f"read the log of {failure.namespace}/{failure.pod}",
            self._api.core.read_namespaced_pod_log,
            name=failure.pod,
            namespace=failure.namespace,
            container=failure.container,
            previous=failure.is_previous,
            tail_lines=LOG_TAIL_LINES,
        )
        log = b""
        try:
            # The API passes this on to the node, which may be gone. The next pull tries again.
            log = ask()
        except TransientError:
            self._unreachable.add(failure.host)
            return ""
        except RefusedError as error:
            if error.status == _FORBIDDEN:
                self._forbidden.add(failure.namespace)
                self._pull.warn(
                    f"source {self._pull.name} may not read logs in {failure.namespace}, so a GPU "
                    "OOM there shows as a crash. Allow `get` on pods/log, or set read_logs = false."
                )
                return ""
        self.done.add(failure.key)
        self.pods_read_now.add(failure.pod_uid)
        return log.decode(errors="replace")


def _list_cluster(api: _Api, source: KubernetesSource, pull: Pull, logs: _Logs) -> Listing:
    listing = Listing(source.cluster or pull.name, logs.tail)
    calls = [partial(api.core.list_namespaced_pod, name) for name in source.namespaces]
    # Logs are read only once every page is in, since a page's token soon expires.
    pods = [
        pod
        for call in calls or [api.core.list_pod_for_all_namespaces]
        for pod in api.items("pods", call)
        if _MENTIONS_GPUS.search(json.dumps(pod))
    ]
    try:
        for node in api.items("nodes", api.core.list_node):
            listing.add("Node", node, pull.now)
    except RefusedError as error:
        if error.status != _FORBIDDEN:
            raise
        pull.warn(
            f"source {pull.name} may not list nodes, so a time-sliced GPU counts as a whole one "
            "and nodes are not matched to the bill. Allow `list` on nodes."
        )
    for pod in pods:
        listing.add("Pod", pod, pull.now)
    return listing


def _pull(source: KubernetesSource, pull: Pull) -> Iterator[Batch]:
    api, before = _Api(source, pull), pull.cursor or {}
    logs = _Logs(api, pull, source.read_logs, before.get("logs_read", []))
    try:
        listing = _list_cluster(api, source, pull, logs)
    except RefusedError as error:
        if error.status != _EXPIRED:
            raise
        listing = _list_cluster(api, source, pull, logs)
    pods = listing.tables[POD_SIGHTINGS]
    is_whole = not (source.namespaces or listing.faults or listing.pods_unread)
    # A pod that vanished held its GPUs for an unknown part of the gap.
    none_vanished = {pod["pod_uid"] for pod in pods}.issuperset(before.get("running", ()))
    if is_whole and none_vanished and before.get("whole_at"):
        since = datetime.fromisoformat(before["whole_at"])
        if since < pull.now <= since + LONGEST_COVERED_GAP:
            window = {"cluster": listing.cluster, "started_at": since, "ended_at": pull.now}
            listing.tables[SCHEDULER_WINDOWS].append(window)
    cursor = {
        "whole_at": pull.now.isoformat() if is_whole else None,
        "running": sorted(pod["pod_uid"] for pod in pods if not pod["is_finished"]),
        "finished": sorted(pod["pod_uid"] for pod in pods if pod["is_finished"]),
        "logs_read": sorted(logs.done),
    }
    # A finished pod may be listed for weeks, and says nothing new.
    stored = set(before.get("finished", ())) - logs.pods_read_now
    tables = {
        table: [row for row in rows if row.get("pod_uid") not in stored]
        for table, rows in listing.tables.items()
    }
    rows = Rows(FORMAT, LABEL, tables, len(listing.faults), listing.warnings)
    yield Batch(rows=rows, cursor=cursor)


COLLECTORS = (Collector(KubernetesSource, _pull),)
