"""Pulls DCGM metrics and token counters from a Prometheus-compatible server.

It asks for `metrics[1h]` at an instant, which gives the stored samples. A range query would
repeat each series' last sample for five minutes.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC
from functools import partial
from urllib.parse import urlsplit

import polars as pl

from gpuledger.collectors.clients.aws import AwsAccount
from gpuledger.collectors.clients.gcp import bearer_headers, default_credentials
from gpuledger.collectors.clients.http import BusyError, Client, RefusedError, public_url
from gpuledger.collectors.collector import Batch, Collector, Pull, Rows
from gpuledger.collectors.parsing.documents import parse_json
from gpuledger.collectors.telemetry.dcgm import (
    FORMAT,
    METRICS,
    Readings,
    Series,
    readings_of,
    uses_of,
)
from gpuledger.collectors.telemetry.dcgm_labels import Hosts
from gpuledger.collectors.telemetry.prometheus_answers import parse_answers
from gpuledger.collectors.telemetry.token_counters import COUNTERS, counter_readings, thinned
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import AwsAccess, PrometheusSource
from gpuledger.models.stored.samples import GPU_USES, SAMPLES
from gpuledger.models.stored.units import UNIT_COUNTS

# Stay this far behind now: remote write is late, and time before the cursor is never read again.
SETTLING_SECONDS = 300
LONGEST_CHUNK_SECONDS = 3600
SHORTEST_CHUNK_SECONDS = 60
POINTS_PER_CHUNK = 2_000_000
SAMPLES_PER_BATCH = 3_000_000

_DAY_SECONDS = 86_400
_BAD_REQUEST, _TOO_LARGE = 400, (413, 422)
_AMAZON_HOST = re.compile(r"aps-workspaces[\w-]*\.([\w-]+)\.(amazonaws\.com(\.cn)?|api\.aws)")
_GOOGLE_HOST = "monitoring.googleapis.com"
# Thanos before 0.31 says this of a time that is older than its data.
_NO_STORES = "No StoreAPIs matched"


def _signer(source: PrometheusSource) -> Callable[[str], dict[str, str]] | None:
    """The managed services take their cloud's own credentials."""
    if source.token_env:
        return None
    host = urlsplit(source.url).hostname or ""
    amazon = _AMAZON_HOST.fullmatch(host)
    if amazon or source.sign_in == "aws":
        region = source.region or (amazon[1] if amazon else None)
        access = AwsAccess(profile=source.profile, role_arn=source.role_arn, region=region)
        return partial(AwsAccount(access).sign_get, "aps", "aps:QueryMetrics")
    if host == _GOOGLE_HOST or source.sign_in == "google":
        credentials = default_credentials()
        return lambda url: bearer_headers(credentials, host, "roles/monitoring.viewer")
    return None


def _concatenated(answers: list[Series]) -> Series:
    labels, points = [*answers[0].labels], [answers[0].points]
    for answer in answers[1:]:
        points.append(answer.points.with_columns(pl.col("series") + len(labels)))
        labels += answer.labels
    return Series(labels, pl.concat(points))


class _Server:
    def __init__(self, source: PrometheusSource, pull: Pull, last: int) -> None:
        """`last` is where the pull ends. Times are epoch seconds."""
        self._source, self._last = source, last
        self._client = Client(
            source.url.rstrip("/").removesuffix("/api/v1"),
            source.token_env,
            source.user,
            {"X-Scope-OrgID": source.tenant} if source.tenant else {},
            ca_file=str(pull.path(source.ca_file)) if source.ca_file else None,
            sign_get=_signer(source),
        )
        self._where = public_url(source.url)
        self._nodes_of_pods: dict[str, str] = {}
        self._chunk_seconds = LONGEST_CHUNK_SECONDS
        self._names = [*METRICS, *COUNTERS]
        self._name_matchers = [f'__name__=~"{"|".join(self._names)}"']
        self.counters: list[pl.DataFrame] = []
        """The token counters' readings that no batch has taken yet."""
        self.warnings: set[str] = set()

    def next_chunk(self, start: int) -> tuple[int, Readings | None]:
        """Where the chunk after `start` ends, and what it holds."""
        while True:
            end = min(
                self._last,
                (start // LONGEST_CHUNK_SECONDS + 1) * LONGEST_CHUNK_SECONDS,
                start + self._chunk_seconds,
            )
            try:
                series = self._metrics(start, end)
                break
            except RefusedError as error:
                refuses_pattern = error.status == _BAD_REQUEST and "__name__" in str(error)
                if refuses_pattern and "=~" in self._name_matchers[0]:  # as Google's service does
                    self._name_matchers = [f'__name__="{name}"' for name in self._stored_names()]
                elif error.status not in _TOO_LARGE or not self._shorten_chunks():
                    raise
        if len(series.points) > POINTS_PER_CHUNK:
            self._shorten_chunks()
        # Before version 3, Prometheus includes both ends of a range.
        points = series.points.filter(pl.col("ms").is_between(start * 1000, end * 1000, "right"))
        if not (counters := counter_readings(Series(series.labels, points))).is_empty():
            self.counters.append(counters)
            of_gpus = [n for n, each in enumerate(series.labels) if each.get("__name__") in METRICS]
            points = points.filter(pl.col("series").is_in(of_gpus))
        if points.is_empty():
            return end, None
        hosts = Hosts(self._source.host_label, self._nodes_of_pods)
        readings = readings_of(Series(series.labels, points), hosts)
        if readings.exporter_hosts() and self._finds_new_nodes(start, end):
            readings = readings_of(Series(series.labels, points), hosts)
        if readings.samples.is_empty():
            raise GpuledgerError(
                f"no DCGM series of {self._where} has both a `gpu` label and a host. "
                "Set `host_label` to the label that names the machine."
            )
        if readings.unplaced_series:
            self.warnings.add("skipped series that name no host or have no `gpu` label.")
        if readings.exporter_hosts():
            self.warnings.add(
                "some hosts are named after the exporter's pod, and kube_pod_info does not show "
                "their nodes. Set `host_label`, or give the exporter NODE_NAME."
            )
        return end, readings

    def _metrics(self, start: int, end: int) -> Series:
        selector = (self._source.selector or "").strip("{} ")
        matchers = [",".join(filter(None, (name, selector))) for name in self._name_matchers]
        return _concatenated([self._ask(f"{{{each}}}[{end - start}s]", end) for each in matchers])

    def _stored_names(self) -> list[str]:
        """Saves a query an hour for each metric that the server has never had."""
        with suppress(RefusedError, ValueError, TypeError, KeyError):
            names = parse_json(self._client.get_bytes("api/v1/label/__name__/values"))["data"]
            return sorted(set(self._names) & set(names)) or self._names
        return self._names

    def _shorten_chunks(self) -> bool:
        was_longer = self._chunk_seconds > SHORTEST_CHUNK_SECONDS
        self._chunk_seconds = max(SHORTEST_CHUNK_SECONDS, self._chunk_seconds // 2)
        return was_longer

    def _finds_new_nodes(self, start: int, end: int) -> bool:
        """An exporter that is not told its node reports its own pod as the host."""
        known = dict(self._nodes_of_pods)
        seconds = end - start + SETTLING_SECONDS
        query = f'last_over_time(kube_pod_info{{pod=~".*dcgm.*"}}[{seconds}s])'
        for labels in self._ask(query, end).labels:
            pod = labels.get("exported_pod") or labels.get("pod")
            node = labels.get("exported_node") or labels.get("node")
            if pod and node:
                self._nodes_of_pods[pod] = node
        return self._nodes_of_pods != known

    def _ask(self, query: str, at: int) -> Series:
        # Thanos would otherwise answer with what it has while one of its stores is down.
        parameters = {"query": query, "time": at, "partial_response": "false"}
        body = self._client.get_bytes("api/v1/query", parameters)
        if not body.lstrip().startswith(b"{"):
            raise GpuledgerError(f"{self._where} did not answer as Prometheus does. Check `url`.")
        answer = parse_answers(body, f"the answer of {self._where}")
        is_empty = not answer.series.labels
        doubts = [text for text in answer.warnings if not (is_empty and _NO_STORES in text)]
        # The same warning about the latest hour means that its stores are down.
        if answer.is_partial or doubts or (answer.warnings and at >= self._last):
            detail = f" ({answer.warnings[0][:200]!r})" if answer.warnings else ""
            raise BusyError(f"{self._where} gave a partial answer{detail}. Try again later.")
        return answer.series


def _batch(
    chunks: list[Readings],
    counters: list[pl.DataFrame],
    until: int,
    source: PrometheusSource,
    warnings: list[str],
) -> Batch:
    tables = {}
    if chunks:
        tables[SAMPLES] = pl.concat(chunk.samples for chunk in chunks).to_arrow()
        tables[GPU_USES] = uses_of([chunk.spans for chunk in chunks], source.cluster).to_arrow()
    if counters:
        tables[UNIT_COUNTS] = thinned(counters).to_arrow()
    chunks.clear()
    counters.clear()
    return Batch(rows=Rows(FORMAT, "Prometheus batch", tables, warnings=warnings), cursor=until)


def _pull(source: PrometheusSource, pull: Pull) -> Iterator[Batch]:
    now = int(pull.now.replace(tzinfo=UTC).timestamp())
    last = now - SETTLING_SECONDS
    server = _Server(source, pull, last)
    first = position = pull.cursor or now - round(source.history_days * _DAY_SECONDS)
    chunks: list[Readings] = []
    warned: set[str] = set()
    has_found = False
    while position < last:
        position, readings = server.next_chunk(position)
        chunks += [readings] if readings else []
        # Storing a batch rewrites its days, so keep each batch within one day.
        is_due = position == last or position % _DAY_SECONDS == 0
        held = sum(len(each.samples) for each in chunks) + sum(map(len, server.counters))
        if held and (is_due or held >= SAMPLES_PER_BATCH):
            yield _batch(
                chunks, server.counters, position, source, sorted(server.warnings - warned)
            )
            warned, has_found = set(server.warnings), True
    if pull.cursor and first < last:
        yield Batch(cursor=last)
    if not has_found and last - first >= LONGEST_CHUNK_SECONDS:
        pull.warn(
            f"source {pull.name} found no DCGM metrics. Check `url` and `selector`, and that the "
            "server scrapes dcgm-exporter."
        )


COLLECTORS = (Collector(PrometheusSource, _pull),)
