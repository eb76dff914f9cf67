"""Lists and watches a cluster's objects through the official client."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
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
from gpuledger.collectors.collector import Pull
from gpuledger.collectors.parsing.documents import parse_json
from gpuledger.collectors.runs.kubernetes_values import Object, part
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import KubernetesSource

PAGE_SIZE = 500
FORBIDDEN, NOT_FOUND, EXPIRED = 403, 404, 410

_WATCH_SECONDS = 1
_MOST_QUIET_WATCHES = 3
_DRA = ("resource.k8s.io", ("v1", "v1beta2", "v1beta1"))
# Each kind's API group, and the versions to try.
_GROUPS = {
    "Job": ("batch", ("v1",)),
    "Workload": ("kueue.x-k8s.io", ("v1beta2", "v1beta1")),
    "ResourceClaim": _DRA,
    "ResourceClaimTemplate": _DRA,
    "ResourceSlice": _DRA,
}

Call = Callable[..., Any]


@dataclass(frozen=True)
class PodList:
    namespace: str
    """Empty for all namespaces."""
    version: int | None
    """The list's resourceVersion, from which the next poll replays changes."""
    newest_pod_version: int
    uids: set[str]
    pods: list[Object]


class Api:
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
        self._timeout_seconds = source.timeout_seconds
        connection = client.ApiClient(configuration)
        self._core, self._custom = client.CoreV1Api(connection), client.CustomObjectsApi(connection)

    def pods(self, namespace: str, is_wanted: Callable[[Object], bool]) -> PodList:
        metadata: dict[str, Any] = {}
        uids, pods, newest = set(), [], 0
        for pod in self._items("Pod", self._core_call("Pod", namespace), metadata):
            with suppress(AttributeError):  # a malformed pod is reported when it is read
                uids.add(str(part(pod, "metadata").get("uid")))
                newest = max(newest, _version_in(part(pod, "metadata")) or 0)
            if is_wanted(pod):
                pods.append(pod)
        return PodList(namespace, _version_in(metadata), newest, uids, pods)

    def objects(self, kind: str, namespace: str = "") -> Iterator[Object]:
        """Raises a `RefusedError` with NOT_FOUND where the server has no such API."""
        if kind not in _GROUPS:
            yield from self._items(kind, self._core_call(kind, namespace), {})
            return
        group, versions = _GROUPS[kind]
        call = self._custom.list_cluster_custom_object
        if namespace:
            call = partial(self._custom.list_namespaced_custom_object, namespace=namespace)
        for version in versions:
            try:
                asked = partial(call, group=group, version=version, plural=plural_of(kind))
                yield from self._items(kind, asked, {})
                return
            except RefusedError as error:
                if error.status != NOT_FOUND or version == versions[-1]:
                    raise

    def pod_changes(self, since: int, until: PodList) -> Iterator[tuple[str, Object]]:
        """Replays each change between two lists, as its type and the pod's new state.

        Raises a `RefusedError` with EXPIRED where the server no longer remembers them all.
        """
        call, last = self._core_call("Pod", until.namespace), until.version
        if last is None or last < since:
            raise RefusedError(f"{self._server} has lost its history of pods.", EXPIRED)
        position, quiet_watches = since, 0
        while position < last:
            before = position
            ask = partial(self._watch, call, position, _WATCH_SECONDS * 2**quiet_watches)
            for position, change, pod in with_retries(ask):
                if position > last:
                    return
                yield change, pod
            if position == before:
                # Other kinds of object raise a list's version too, so no pod's may reach it.
                if position >= until.newest_pod_version:
                    return
                quiet_watches += 1
                if quiet_watches == _MOST_QUIET_WATCHES:
                    raise BusyError(f"{self._server}, asked to watch pods, sent no changes.")

    def log(self, namespace: str, pod: str, **arguments: Any) -> bytes:
        call = partial(self._core.read_namespaced_pod_log, name=pod, namespace=namespace)
        return self._body(f"read the log of {namespace}/{pod}", call, **arguments)

    def _core_call(self, kind: str, namespace: str) -> Call:
        if namespace:
            return partial(getattr(self._core, f"list_namespaced_{kind.lower()}"), namespace)
        suffix = "" if kind in ("Node", "Namespace") else "_for_all_namespaces"
        return partial(getattr(self._core, f"list_{kind.lower()}{suffix}"))

    def _watch(self, call: Call, version: int, seconds: int) -> list[tuple[int, str, Object]]:
        arguments = {"watch": True, "resource_version": str(version), "timeout_seconds": seconds}
        where, changes = f"{self._server}, asked to watch pods,", []
        try:
            for line in self._body("watch pods", call, **arguments).splitlines():
                event = parse_json(line)
                change, item = event["type"], event["object"]
                if change == "ERROR":
                    raise error_for_status(where, int(item["code"]), str(item.get("message")))
                changes.append((int(item["metadata"]["resourceVersion"]), change, item))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise GpuledgerError(f"{where} did not answer with a list of changes.") from None
        return changes

    def _items(self, kind: str, call: Call, metadata: dict[str, Any]) -> Iterator[Object]:
        """Fills `metadata` with the list's own."""
        action = f"list {plural_of(kind)}"

        def page_after(token: str | None) -> tuple[list[Object], str | None]:
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                page = parse_json(self._body(action, call, limit=PAGE_SIZE, _continue=token))
                items = [] if page["items"] is None else page["items"]
                token = part(page, "metadata").get("continue")
                is_list = isinstance(items, list) and all(isinstance(item, dict) for item in items)
                if is_list and isinstance(token, str | None):
                    metadata.update(part(page, "metadata"))
                    return items, token
            raise BusyError(f"{self._server}, asked to {action}, did not answer with a list.")

        return paged(self._server, lambda token: with_retries(partial(page_after, token)))

    def _body(self, action: str, call: Call, **arguments: Any) -> bytes:
        """The raw reply: the client's models are slow, and reject newer servers' fields."""
        from kubernetes.client.exceptions import ApiException
        from urllib3.exceptions import HTTPError, ReadTimeoutError, SSLError

        where = f"{self._server}, asked to {action},"
        read_seconds = self._timeout_seconds + arguments.get("timeout_seconds", 0)
        timeout = (min(CONNECT_SECONDS, read_seconds), read_seconds)
        try:
            reply = call(**arguments, _preload_content=False, _request_timeout=timeout)
            status, headers, body = reply.status, reply.headers, reply.data
        except ApiException as error:
            status, headers, body = error.status, error.headers or {}, error.body
        except SSLError:
            status = 0
        except ReadTimeoutError:
            raise BusyError(
                f"{where} did not answer in time. Try again later, or raise `timeout_seconds`."
            ) from None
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


def plural_of(kind: str) -> str:
    return f"{kind.lower()}s"


def _version_in(metadata: Object) -> int | None:
    text = str(metadata.get("resourceVersion"))
    return int(text) if text.isdecimal() else None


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
